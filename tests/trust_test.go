package tests

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.temporal.io/sdk/worker"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestAReportThatCannotBeDecodedAffectsOnlyItsNode(t *testing.T) {
	f := own(t, dev.Servers{})
	report := func(suffix, since string) string {
		name := f.register(f.registration(suffix)).Name()
		f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: gpuward.io/v1alpha1, kind: NodeHealth, metadata: {name: %s}, status: {
			bootID: boot-1, gpuCount: 0, service: {state: None}, findings: [{code: row-remap-failed, since: %q}]}}`, name, since)))
		return name
	}
	seconds, odd := report("seconds", "2026-01-01T00:00:00Z"), report("odd", "2026-01-01t00:00:00z")
	f.restartController()
	f.createPool(`{}`)
	f.awaitHolds(seconds, "row-remap-failed")
	f.awaitServing(odd)
	contains(t, "the status", f.operate("status"), seconds)
	contains(t, "the diagnosis", f.diagnosis()["agents"], odd, "cannot be read")
}

func TestAKubeletCannotChangeGpuwardsMarksAndARecordCannotHaveAnotherJobDeleted(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, admission: null}`)
	f.awaitAdmission("Installed")
	r := f.registration("a")
	f.kubectl("create", "clusterrolebinding", f.id+"-kubelet", "--clusterrole=system:node", "--user=system:node:"+r.Name)
	config := rest.CopyConfig(f.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + r.Name, Groups: []string{"system:nodes"}}
	kubelet, err := client.New(config, client.Options{Scheme: f.Kube.Scheme(), Mapper: f.Kube.RESTMapper()})
	f.must(err)
	f.await("a kubelet may register, and is gated", func() bool {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: r.Labels}}
		return kubelet.Create(f.ctx, node, client.DryRunAll) == nil && plan.HasTaint(node.Spec.Taints, gate)
	})
	name := f.bare("a").Name()
	for marks, allowed := range map[string]bool{
		`{"annotations":{"gpuward.io/record":"{}"}}`: false, `{"annotations":{"gpuward.io/record":null}}`: false,
		`{"annotations":null}`: false, `{"annotations":{"gpuward.io/paused":"me"}}`: false,
		`{"labels":{"gpuward.io/phase":"NeedsHuman"}}`: false, `{"labels":{"gpuward.io/managed":"false"}}`: false,
		`{"labels":{"nvsentinel.dgxc.nvidia.com/managed":"false"}}`: false, `{"labels":{"k8saas.nvidia.com/ManagedByNVSentinel":"false"}}`: false,
		`{"annotations":{"example.com/a":"b"},"labels":{"example.com/a":"b"}}`: true,
	} {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":`+marks+`}`))
		for _, err := range []error{kubelet.Patch(f.ctx, f.node(name), patch), kubelet.Status().Patch(f.ctx, f.node(name), patch)} {
			if allowed != (err == nil) || (err != nil && !strings.Contains(err.Error(), "a kubelet may not")) {
				t.Fatalf("a kubelet has set %s, and got %v", marks, err)
			}
		}
	}

	f.must(f.Create(f.ctx, `{apiVersion: batch/v1, kind: Job, metadata: {namespace: `+f.id+`, name: training},
		spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: a, image: example.com/a}]}}}}`))
	f.must(f.editNode(name, func(node *corev1.Node) {
		forged := recordOf(node)
		forged.TestRun = &record.TestRun{Namespace: f.id, Name: "training", Job: true, State: record.Intended}
		node.Annotations[v1alpha1.AnnotationRecord], err = record.Encode(forged)
	}))
	f.must(err)
	f.awaitNote(name, "TrialAbandoned", "training")
	f.kubectl("get", "job", "training", "-n", f.id)
}

func TestAResultCountsOnlyForItsRunsNodesAndInThePoolsNamespaces(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	a, b := f.bare("a").Name(), f.bare("b").Name()
	onlyB := func(result dev.Result) dev.Result {
		result.Spec = targeting(b)
		return result
	}
	f.publish(onlyB(f.failed("too-wide", 1, a, b)))
	f.awaitHolds(b, loopback)
	f.awaitEvent("too-wide", "ResultIgnored", a)
	f.stillHeld(a)
	f.publish(f.failed("real", 2, a))
	f.awaitHolds(a, loopback)
	f.publish(onlyB(f.passed("too-kind", 3, a, b)))
	f.awaitServing(b)
	f.stillHeld(a, loopback)

	contains(t, "the diagnosis", f.diagnosis()["certification-namespaces"], "warning", "certification.namespaces")
	f.changePool(`{certification: {namespaces: [` + f.id + `]}}`)
	tenant := newFixture(t, f.cluster)
	tenant.publish(tenant.passed("lax", 4, a))
	tenant.publish(tenant.failed("hostile", 4, b))
	f.stillHeld(a, loopback)
	f.stillHeld(b)
	equal(t, "the diagnosis", f.diagnosis()["certification-namespaces"], "")
}

func TestAPodThatOnlyClaimsToBeADaemonIsDrained(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	// The garbage collector leaves a pod whose owner is of a kind that it does not know.
	f.runPod(name, "hidden", 1, `ownerReferences: [{apiVersion: example.com/v1, kind: DaemonSet, name: none, uid: none, controller: true}]`)
	f.operate("maintenance", "begin", name)
	f.awaitNote(name, "Drained", "")
	equal(t, "pods that are left", len(f.pods(nil)), 0)
}

func TestANodeThatReportsAnothersGPUsAddsNothingToTheirHistory(t *testing.T) {
	f := common(t)
	f.createPool(`{faults: {repeatLimit: 1}}`)
	honest := f.machine("honest")
	liar, report := f.registration("liar"), f.health(honest.Name())
	report.BootID, report.Service.State = liar.BootID, v1alpha1.ServiceUnhealthy
	report.Findings = []v1alpha1.Finding{{Code: v1alpha1.FindingServiceUnhealthy, Since: metav1.NowMicro()}}
	f.register(liar)
	f.awaitTaint(liar.Name, gate)
	f.operate("clear", liar.Name, "--hold", "unverified")
	healthy := f.health(honest.Name())
	healthy.BootID = liar.BootID
	stored := &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: liar.Name}, Status: healthy}
	f.must(f.Kube.Create(f.ctx, stored))
	f.await("the GPUs are in its inventory", func() bool { return len(f.record(liar.Name).Inventory) == 8 })

	agent := worker.New(f.Temporal, contract.HostQueue(liar.Name), worker.Options{DisableWorkflowWorker: true})
	task.InspectHost.Register(agent, func(context.Context, task.Inspection) (task.Reading, error) { return report, nil })
	task.RunOnHost.Register(agent, func(context.Context, task.HostRun) (task.RunResult, error) {
		return task.RunResult{State: task.Finished}, nil
	})
	f.must(agent.Start())
	t.Cleanup(agent.Stop)
	stored.Status = report
	f.must(f.Kube.Update(f.ctx, stored))
	f.awaitNote(liar.Name, "AttemptFailed", "restart")

	f.must(honest.Break(restart))
	f.awaitRecovery(honest, restart)
}
