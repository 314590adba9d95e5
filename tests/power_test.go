package tests

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	corev1 "k8s.io/api/core/v1"
)

func (f *fixture) attempt(node string) record.Attempt {
	return *cmp.Or(cmp.Or(f.record(node).Incident, &record.Incident{}).Attempt, &record.Attempt{})
}

func TestAHungNodeIsPowerCycledOnceThroughACrashOfTheController(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{repair: {notReadyAfter: 1s, ladder: [{action: reboot},
{action: power-cycle, timeout: 2m, redfish: {secretName: bmcs, offFor: 1h, outOfService: true}}]}}`)
	r := f.registration("a")
	r.SystemUUID = "00112233-4455-6677-8899-aabbccddeeff"
	m := f.boot(r, dev.Hardware{})
	f.awaitServing(r.Name)
	contains(t, "the doctor's advice", f.diagnosis()["bmcs"], r.Name, "rungRights.bmcSecrets")

	var taintedWhileOn atomic.Bool
	bmc := dev.StartBMC(dev.BMCOptions{Vendor: dev.Vendors["DGX H100"], UUID: r.SystemUUID, Delay: 300 * time.Millisecond, Switch: func(on bool) {
		if recordOf(f.node(r.Name)).OutOfService {
			taintedWhileOn.Store(true)
		}
		m.Switch(on)
	}})
	t.Cleanup(bmc.Stop)
	for _, namespace := range []string{home, f.id} {
		f.must(f.Kube.Create(f.ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bmcs"}, Data: bmc.Secret(r.Name)}))
	}
	equal(t, "the doctor's advice", f.diagnosis()["bmcs"], "")

	m.Switch(false) // it hangs, and its BMC says that it is on
	contains(t, "the question", f.awaitWaitsFor(r.Name, task.Approval).Next, "power-cycle")
	equal(t, "the power before the approval", bmc.Changes(), "")
	f.operate("approve", r.Name)
	outOfService := func() bool {
		return slices.ContainsFunc(f.node(r.Name).Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
	}
	f.await("the host is off, and tainted as out of service", outOfService, r.Name)

	f.controller.Kill()
	f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.NodeWorkflowID(r.Name), "", "a test"))
	f.startController()
	f.changePool(`{repair: {ladder: [{action: power-cycle, redfish: {secretName: bmcs, offFor: 1s}}]}}`)
	f.awaitRecovery(m, dev.Start)
	equal(t, "the power", bmc.Changes(), "Off On")
	equal(t, "the taint now, and while the host had power", []bool{outOfService(), taintedWhileOn.Load()}, []bool{false, false})
}

// owner makes an object of another project's, whose CRD it installs.
func (f *fixture) owner(group, kind, scope, name, status string) *unstructured.Unstructured {
	f.t.Helper()
	f.must(client.IgnoreAlreadyExists(dev.InstallCRD(f.ctx, f.Config, fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
metadata: {name: %[1]s.%[2]s}, spec: {group: %[2]s, scope: %[3]s, names: {kind: %[4]s, plural: %[1]s}, versions: [
{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		strings.ToLower(kind)+"s", group, scope, kind))))
	object := &unstructured.Unstructured{}
	f.must(yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: %s/v1, kind: %s, metadata: {namespace: %s, name: %s}, status: %s}`, group, kind, f.id, name, status), object))
	f.must(f.Kube.Create(f.ctx, object))
	return object
}

func (f *fixture) awaitAnnotation(object client.Object, key string) {
	f.t.Helper()
	f.await(object.GetName()+" has the annotation "+key, func() bool {
		f.must(f.Kube.Get(f.ctx, client.ObjectKeyFromObject(object), object))
		_, has := object.GetAnnotations()[key]
		return has
	})
}

func TestEachOwnerIsAskedInItsOwnWayAndReplacementsAreLimited(t *testing.T) {
	f := own(t, dev.Servers{})
	f.fleet(6)
	f.createPool(`{agent: None, ` + noBrakes + ` repair: {replacements: {max: 4, holdSlotFor: 1h}, ladder: [
{action: power-cycle, metal3: {namespace: ` + f.id + `}},
{action: replace, name: karpenter, replace: {owner: Karpenter}},
{action: replace, name: capi, replace: {owner: ClusterAPI, machineNamespace: ` + f.id + `}},
{action: replace, name: gke, replace: {owner: GKE}},
{action: replace, name: mine, replace: {owner: Label, label: example.com/replace=now}}]}}`)
	f.awaitAll(6, "are adopted", serving)
	node := func(i int) string { return fmt.Sprint(f.id, "-", i) }
	ask := func(i int, rung string) client.Object {
		f.operate("report", node(i), "--reason", "it smokes")
		f.awaitHolds(node(i), "reported")
		f.operate("repair", node(i), "--rung", rung, "--by", "ana", "--wait=false")
		return f.node(node(i))
	}
	f.refused("its rungs are power-cycle, karpenter", "repair", node(0), "--rung", "replace")

	claim := f.owner("karpenter.sh", "NodeClaim", "Cluster", "claim", `{nodeName: `+node(0)+`}`)
	other := f.owner("karpenter.sh", "NodeClaim", "Cluster", "other", `{nodeName: `+node(1)+`}`)
	f.patch(f.node(node(0)), `{metadata: {labels: {karpenter.sh/nodeclaim: other}}}`)
	ask(0, "karpenter")
	f.await("the NodeClaim is deleted", func() bool { return f.gone(claim) }, node(0))
	equal(t, "another node's is deleted", f.gone(other), false)
	f.awaitStatus(node(0), "waiting for the node's owner")
	repair := f.Temporal.GetWorkflow(f.ctx, contract.WorkID(node(0)), "")
	f.must(f.Kubelets.Node(node(0)).Delete(f.ctx))
	equal(t, "the repair has succeeded", f.outcome(repair).Replaced(), true)
	f.awaitEvent(node(0), "Replaced", "closes incident")

	machine := f.owner("cluster.x-k8s.io", "Machine", "Namespaced", "machine", `{nodeRef: {name: `+node(1)+`}}`)
	ask(1, "capi")
	f.awaitAnnotation(machine, "cluster.x-k8s.io/remediate-machine")
	f.awaitAnnotation(ask(2, "gke"), "cloud.google.com/fault-description")
	equal(t, "GKE's label", f.node(node(2)).Labels["cloud.google.com/fault-behavior"], "unspecified")
	f.awaitAnnotation(ask(3, "mine"), v1alpha1.AnnotationAttempt)
	equal(t, "the user's label", f.node(node(3)).Labels["example.com/replace"], "now")

	f.restartController()
	ask(4, "mine")
	f.awaitStatus(node(4), "it has had its 4 replacements within 24h")
	equal(t, "slots, with that of the Node that is gone", f.pool().Status.Budget.InUse, 4)

	host := f.owner("metal3.io", "BareMetalHost", "Namespaced", "host", `{hardware: {hostname: `+node(5)+`}}`)
	ask(5, "power-cycle")
	f.awaitAnnotation(host, "reboot.metal3.io")
	equal(t, "who has approved it", f.attempt(node(5)).ApprovedBy, "ana")
	f.must(f.Kubelets.Node(node(5)).Reboot(f.ctx, "boot-2"))
	f.awaitNote(node(5), "AttemptFailed", "did not help") // only a person ends a report
	f.operate("clear", node(5))
	f.awaitServing(node(5))
}

func TestTheChartGrantsNoRightOfTheseRungsUnasked(t *testing.T) {
	rights := fmt.Sprint(common(t).rendered("{}")["ClusterRole/gpuward-controller"].Object)
	contains(t, "the rights", rights, "pods/eviction")
	for _, resource := range []string{"nodeclaims", "machines", "baremetalhosts"} {
		equal(t, "it may touch "+resource, strings.Contains(rights, resource), false)
	}
}
