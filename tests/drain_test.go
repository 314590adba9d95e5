package tests

import (
	"context"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const drainingRestart = `ladder: [{action: restart, drain: true}]`

// runPod binds a pod that uses this many GPUs to the node. Its metadata can have more fields.
func (f *fixture) runPod(node, name string, gpus int, metadata string) {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, %s}, spec: {nodeName: %s,
		terminationGracePeriodSeconds: 1, containers: [{name: c, image: example.com/c, resources: {limits: {nvidia.com/gpu: %d}}}]}}`, f.id, name, metadata, node, gpus)))
	f.await("pod "+name+" runs", func() bool { return f.pod(name).Status.Phase == corev1.PodRunning })
}

// pod is empty once it is gone.
func (f *fixture) pod(name string) *corev1.Pod {
	f.t.Helper()
	pod := &corev1.Pod{}
	f.must(client.IgnoreNotFound(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, pod)))
	return pod
}

func (f *fixture) pods(matching client.MatchingLabels) []corev1.Pod {
	f.t.Helper()
	var pods corev1.PodList
	f.must(f.Kube.List(f.ctx, &pods, client.InNamespace(f.id), matching))
	return pods.Items
}

// runDaemons makes a DaemonSet on the fixture's nodes, and returns its first pod.
func (f *fixture) runDaemons(app, selector, tolerations string) corev1.Pod {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: %[1]s, name: %[2]s}, spec: {
		selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}},
		spec: {nodeSelector: {pool: %[1]s, %[3]s}, tolerations: [%[4]s], containers: [{name: c, image: example.com/c}]}}}}`, f.id, app, selector, tolerations)))
	return f.awaitDaemon(app, "")
}

// awaitDaemon waits for a running pod of the DaemonSet, other than the named one.
func (f *fixture) awaitDaemon(app, other string) (found corev1.Pod) {
	f.t.Helper()
	f.await("a pod of "+app+" runs", func() bool {
		return slices.ContainsFunc(f.pods(client.MatchingLabels{"app": app}), func(pod corev1.Pod) bool {
			found = pod
			return pod.Name != other && pod.Status.Phase == corev1.PodRunning
		})
	})
	return found
}

const tolerateAll = `{operator: Exists}`

func (f *fixture) guardPods() {
	f.t.Helper()
	f.must(f.Create(f.ctx, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: `+f.id+`, name: guard},
		spec: {minAvailable: 1, selector: {matchLabels: {guarded: "yes"}}}}`))
	f.await("the disruption budget counts its pod", func() bool {
		var budget policyv1.PodDisruptionBudget
		f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: "guard"}, &budget))
		return budget.Status.CurrentHealthy == 1
	})
}

func TestADrainLetsJobsFinishAndSparesDaemonsMirrorsAndAPersonsCordon(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: reboot, approval: false}], drain: {rules: [
		{podSelector: {matchLabels: {kind: brief}}, mode: FinishUntil, deadline: 1s},
		{podSelector: {matchLabels: {kind: web}}, mode: Evict},
		{namespaces: [` + f.id + `], mode: Finish}]}}}`)
	m := f.machine("a")
	name := m.Name()
	daemon := f.runDaemons("logs", "", tolerateAll)
	f.runPod(name, "mirror", 0, `annotations: {kubernetes.io/config.mirror: abc}`)
	f.runPod(name, "brief", 1, `labels: {kind: brief}`)
	f.runPod(name, "web", 0, `labels: {kind: web}`)
	f.runPod(name, "training", 4, ``)
	f.patch(f.node(name), `{spec: {unschedulable: true}, metadata: {annotations: {karpenter.sh/do-not-disrupt: "false"}}}`)
	f.must(m.Break(reboot))

	f.awaitStatus(name, "letting jobs finish", "pod "+f.id+"/training")
	f.await("the pod whose own deadline has passed is gone", func() bool { return f.pod("brief").Name == "" })
	equal(t, "pods", len(f.pods(nil)), 4)
	equal(t, "its ticket for a slot", f.record(name).Incident.Attempt.Ticket, "")
	guards := func() []string {
		annotations := f.node(name).Annotations
		return []string{annotations["karpenter.sh/do-not-disrupt"], annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"]}
	}
	equal(t, "the guards against scale-down", guards(), []string{"true", "true"})

	finish := f.block(m, reboot)
	f.must(f.Kube.Delete(f.ctx, f.pod("training")))
	f.awaitOperation(m, reboot)
	var left []string
	for _, pod := range f.pods(nil) {
		left = append(left, pod.Name)
	}
	equal(t, "the pods at the reboot", left, []string{daemon.Name, "mirror"})
	finish()
	f.awaitRecovery(m, reboot, dev.Start)
	equal(t, "cordoned", f.node(name).Spec.Unschedulable, true)
	equal(t, "the guards afterwards", guards(), []string{"false", ""})
}

func TestABlockedDrainNamesItsBlockerStarvesNoOneAndIsForcedOnlyByOptIn(t *testing.T) {
	f := common(t)
	f.createPool(`{budget: {max: 1}, repair: {` + drainingRestart + `, drain: {timeout: 2s}}}`)
	blocked, other := f.machine("blocked"), f.machine("other")
	f.runPod(blocked.Name(), "database", 1, `labels: {guarded: "yes"}`)
	f.guardPods()
	f.must(blocked.Break(restart))
	f.awaitPhase(blocked.Name(), v1alpha1.PhaseDraining)
	f.must(other.Break(restart))
	f.awaitRecovery(other, restart)
	contains(t, "the Event", f.awaitEvent(blocked.Name(), "DrainBlocked", ""), "pod "+f.id+"/database", "disruption budget guard")
	f.awaitMetric(fmt.Sprintf(`gpuward_waiting_for_person{pool=%q,reason="DrainBlocked"} 1`, f.id))
	contains(t, "the task", f.awaitWaitsFor(blocked.Name(), task.Person).Next, "pod "+f.id+"/database")
	equal(t, "the pod is being deleted", f.pod("database").DeletionTimestamp != nil, false)
	equal(t, "commands", len(blocked.Operations()), 0)

	f.changePool(`{repair: {drain: {force: true}}}`)
	f.awaitRecovery(blocked, restart)
	equal(t, "pods", len(f.pods(nil)), 0)
}

func TestAnUrgentFaultMarksAndEvictsPodsAndAStuckOneDoesNotBlockTheReboot(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {drain: {evictOnUrgentFault: true, stuckAfter: 1s}}}`)
	m := f.machine("a")
	f.runPod(m.Name(), "training", 8, ``)
	f.runPod(m.Name(), "web", 0, ``)
	m.Kubelet.SetStuck(true)
	f.must(m.Xid(0, 79))
	f.awaitEvent("training", "GPUFault", "xid-79")
	f.awaitStatus(m.Name(), "waits for approve")
	contains(t, "the pod's mark", f.pod("training").Annotations[v1alpha1.AnnotationGPUFault], "xid-79")
	equal(t, "training and web are being deleted", []bool{f.pod("training").DeletionTimestamp != nil, f.pod("web").DeletionTimestamp != nil}, []bool{true, false})
	f.apply(m.Name(), contract.Approve, contract.Command{})
	f.awaitRecovery(m, reboot, dev.Start)
	equal(t, "pods that are still stuck", len(f.pods(nil)), 2)
}

func TestAGPUResetStopsWhatHoldsTheGPUsAndRestoresItAfterACrash(t *testing.T) {
	f := own(t, dev.Servers{Scheduler: true, ControllerManager: true})
	const label = "nvidia.com/gpu.deploy.dcgm-exporter"
	f.createPool(`{repair: {ladder: [{action: restart}, {action: reset-gpu, approval: false}]}}`)
	m := f.machine("a")
	f.patch(f.node(m.Name()), `{metadata: {labels: {`+label+`: "true", nvidia.com/gpu.deploy.dcgm: "false"}}}`)
	exporter := f.runDaemons("exporter", label+`: "true"`, tolerateAll)
	finish := f.block(m, resetGPU)
	f.must(m.Break(resetGPU))
	f.awaitOperation(m, resetGPU)
	equal(t, "pods at the reset", len(f.pods(nil)), 0)
	f.controller.Kill()
	f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.NodeWorkflowID(m.Name()), "", "a test"))
	finish()
	f.startController()
	f.awaitRecovery(m, resetGPU)
	equal(t, "the GPUs that were reset", m.ResetDevices(), []string{f.record(m.Name()).Inventory[0].UUID})
	f.awaitDaemon("exporter", exporter.Name)
	equal(t, "a label that was off before", f.node(m.Name()).Labels["nvidia.com/gpu.deploy.dcgm"], "false")
}

func TestADrainLeavesGpuwardsOwnPodsAndOutlastsOneThatKeepsReturning(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {` + drainingRestart + `}}`)
	m := f.machine("a")
	var deployment appsv1.Deployment
	f.must(f.rendered("{}").decode("Deployment/gpuward-controller", &deployment))
	controller := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	controller.Namespace, controller.Name, controller.Spec.NodeName = home, f.id, m.Name()
	f.must(f.Kube.Create(f.ctx, controller))
	t.Cleanup(func() { f.must(f.Kube.Delete(context.Background(), controller, client.GracePeriodSeconds(0))) })
	f.createWorkload("Deployment", "dns", "", `nodeSelector: {pool: `+f.id+`}, tolerations: [`+tolerateAll+`], containers: [{name: c, image: c}]`)
	first := f.awaitDaemon("dns", "")
	// A tenant cannot pass for gpuward by its labels.
	f.runPod(m.Name(), "impostor", 0, `labels: {app.kubernetes.io/name: gpuward}`)

	f.must(m.Break(restart))
	f.awaitRecovery(m, restart)
	equal(t, "what is left of the tenants' pods", f.pod("impostor").Name+f.pod(first.Name).Name, "")
	contains(t, "a maintenance", f.operate("maintenance", "begin", m.Name()), "drained")
	f.installed(f.id, controller)
	equal(t, "the controller is being deleted", controller.DeletionTimestamp != nil, false)
}
