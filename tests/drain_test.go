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
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const drainingRestart = `ladder: [{action: restart, drain: true}]`

// runPod binds a pod that uses this many GPUs to the node. Its metadata can have more fields.
func (w *world) runPod(node, name string, gpus int, metadata string) {
	w.t.Helper()
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, %s}, spec: {nodeName: %s,
		terminationGracePeriodSeconds: 1, containers: [{name: c, image: example.com/c, resources: {limits: {nvidia.com/gpu: %d}}}]}}`, w.id, name, metadata, node, gpus)))
	w.await("pod "+name+" runs", func() bool { return w.pod(name).Status.Phase == corev1.PodRunning })
}

// pod is empty once it is gone.
func (w *world) pod(name string) *corev1.Pod {
	w.t.Helper()
	pod := &corev1.Pod{}
	w.must(client.IgnoreNotFound(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: name}, pod)))
	return pod
}

func (w *world) pods(matching client.MatchingLabels) []corev1.Pod {
	w.t.Helper()
	var pods corev1.PodList
	w.must(w.Kube.List(w.ctx, &pods, client.InNamespace(w.id), matching))
	return pods.Items
}

// runDaemons makes a DaemonSet on the world's nodes, and returns its first pod.
func (w *world) runDaemons(app, selector, tolerations string) corev1.Pod {
	w.t.Helper()
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: %[1]s, name: %[2]s}, spec: {
		selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}},
		spec: {nodeSelector: {pool: %[1]s, %[3]s}, tolerations: [%[4]s], containers: [{name: c, image: example.com/c}]}}}}`, w.id, app, selector, tolerations)))
	return w.awaitDaemon(app, "")
}

// awaitDaemon waits for a running pod of the DaemonSet, other than the named one.
func (w *world) awaitDaemon(app, other string) (found corev1.Pod) {
	w.t.Helper()
	w.await("a pod of "+app+" runs", func() bool {
		return slices.ContainsFunc(w.pods(client.MatchingLabels{"app": app}), func(pod corev1.Pod) bool {
			found = pod
			return pod.Name != other && pod.Status.Phase == corev1.PodRunning
		})
	})
	return found
}

const tolerateAll = `{operator: Exists}`

func (w *world) guardPods() {
	w.t.Helper()
	w.must(w.Create(w.ctx, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: `+w.id+`, name: guard},
		spec: {minAvailable: 1, selector: {matchLabels: {guarded: "yes"}}}}`))
	w.await("the disruption budget counts its pod", func() bool {
		var budget policyv1.PodDisruptionBudget
		w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: "guard"}, &budget))
		return budget.Status.CurrentHealthy == 1
	})
}

func TestADrainLetsJobsFinishAndSparesDaemonsMirrorsAndAPersonsCordon(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: reboot, approval: false}], drain: {rules: [
		{podSelector: {matchLabels: {kind: brief}}, mode: FinishUntil, deadline: 1s},
		{podSelector: {matchLabels: {kind: web}}, mode: Evict},
		{namespaces: [` + w.id + `], mode: Finish}]}}}`)
	m := w.machine("a")
	name := m.Name()
	daemon := w.runDaemons("logs", "", tolerateAll)
	w.runPod(name, "mirror", 0, `annotations: {kubernetes.io/config.mirror: abc}`)
	w.runPod(name, "brief", 1, `labels: {kind: brief}`)
	w.runPod(name, "web", 0, `labels: {kind: web}`)
	w.runPod(name, "training", 4, ``)
	w.patch(w.node(name), `{spec: {unschedulable: true}, metadata: {annotations: {karpenter.sh/do-not-disrupt: "false"}}}`)
	w.must(m.Break(reboot))

	w.awaitStatus(name, "letting jobs finish", "pod "+w.id+"/training")
	equal(t, "pods", len(w.pods(nil)), 5)
	equal(t, "its ticket for a slot", w.record(name).Incident.Attempt.Ticket, "")
	guards := func() []string {
		annotations := w.node(name).Annotations
		return []string{annotations["karpenter.sh/do-not-disrupt"], annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"]}
	}
	equal(t, "the guards against scale-down", guards(), []string{"true", "true"})

	finish := w.block(m, reboot)
	w.must(w.Kube.Delete(w.ctx, w.pod("training")))
	w.awaitOperation(m, reboot)
	var left []string
	for _, pod := range w.pods(nil) {
		left = append(left, pod.Name)
	}
	equal(t, "the pods at the reboot", left, []string{daemon.Name, "mirror"})
	finish()
	w.awaitRecovery(m, reboot, dev.Start)
	equal(t, "cordoned", w.node(name).Spec.Unschedulable, true)
	equal(t, "the guards afterwards", guards(), []string{"false", ""})
}

func TestABlockedDrainNamesItsBlockerStarvesNoOneAndIsForcedOnlyByOptIn(t *testing.T) {
	w := common(t)
	w.createPool(`{budget: {max: 1}, repair: {` + drainingRestart + `, drain: {timeout: 2s}}}`)
	blocked, other := w.machine("blocked"), w.machine("other")
	w.runPod(blocked.Name(), "database", 1, `labels: {guarded: "yes"}`)
	w.guardPods()
	w.must(blocked.Break(restart))
	w.awaitPhase(blocked.Name(), v1alpha1.PhaseDraining)
	w.must(other.Break(restart))
	w.awaitRecovery(other, restart)
	contains(t, "the Event", w.awaitEvent(blocked.Name(), "DrainBlocked", ""), "pod "+w.id+"/database", "disruption budget guard")
	w.awaitMetric(fmt.Sprintf(`gpuward_waiting_for_person{pool=%q,reason="DrainBlocked"} 1`, w.id))
	contains(t, "the task", w.awaitWaitsFor(blocked.Name(), plan.AwaitsPerson).Next, "pod "+w.id+"/database")
	equal(t, "the pod is being deleted", w.pod("database").DeletionTimestamp != nil, false)
	equal(t, "commands", len(blocked.Operations()), 0)

	w.changePool(`{repair: {drain: {force: true}}}`)
	w.awaitRecovery(blocked, restart)
	equal(t, "pods", len(w.pods(nil)), 0)
}

func TestAnUrgentFaultMarksAndEvictsPodsAndAStuckOneDoesNotBlockTheReboot(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {drain: {evictOnUrgentFault: true, stuckAfter: 1s}}}`)
	m := w.machine("a")
	w.runPod(m.Name(), "training", 8, ``)
	w.runPod(m.Name(), "web", 0, ``)
	m.Kubelet.SetStuck(true)
	w.must(m.Xid(0, 79))
	w.awaitEvent("training", "GPUFault", "xid-79")
	w.awaitStatus(m.Name(), "waits for approve")
	contains(t, "the pod's mark", w.pod("training").Annotations[v1alpha1.AnnotationGPUFault], "xid-79")
	equal(t, "training and web are being deleted", []bool{w.pod("training").DeletionTimestamp != nil, w.pod("web").DeletionTimestamp != nil}, []bool{true, false})
	w.apply(m.Name(), contract.Approve, contract.Command{})
	w.awaitRecovery(m, reboot, dev.Start)
	equal(t, "pods that are still stuck", len(w.pods(nil)), 2)
}

func TestAGPUResetStopsWhatHoldsTheGPUsAndRestoresItAfterACrash(t *testing.T) {
	w := own(t, dev.Servers{Scheduler: true, ControllerManager: true})
	const label = "nvidia.com/gpu.deploy.dcgm-exporter"
	w.createPool(`{repair: {ladder: [{action: restart}, {action: reset-gpu, approval: false}]}}`)
	m := w.machine("a")
	w.patch(w.node(m.Name()), `{metadata: {labels: {`+label+`: "true", nvidia.com/gpu.deploy.dcgm: "false"}}}`)
	exporter := w.runDaemons("exporter", label+`: "true"`, tolerateAll)
	finish := w.block(m, resetGPU)
	w.must(m.Break(resetGPU))
	w.awaitOperation(m, resetGPU)
	equal(t, "pods at the reset", len(w.pods(nil)), 0)
	w.controller.Kill()
	w.must(w.Temporal.TerminateWorkflow(w.ctx, contract.NodeWorkflowID(m.Name()), "", "a test"))
	finish()
	w.startController()
	w.awaitRecovery(m, resetGPU)
	equal(t, "the GPUs that were reset", m.ResetDevices(), []string{w.record(m.Name()).Inventory[0].UUID})
	w.awaitDaemon("exporter", exporter.Name)
	equal(t, "a label that was off before", w.node(m.Name()).Labels["nvidia.com/gpu.deploy.dcgm"], "false")
}

func TestADrainLeavesGpuwardsOwnPodsAndOutlastsOneThatKeepsReturning(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {` + drainingRestart + `}}`)
	m := w.machine("a")
	var deployment appsv1.Deployment
	w.must(w.rendered("{}").decode("Deployment/gpuward-controller", &deployment))
	controller := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	controller.Namespace, controller.Name, controller.Spec.NodeName = home, w.id, m.Name()
	w.must(w.Kube.Create(w.ctx, controller))
	t.Cleanup(func() { w.must(w.Kube.Delete(context.Background(), controller, client.GracePeriodSeconds(0))) })
	w.createWorkload("Deployment", "dns", "", `nodeSelector: {pool: `+w.id+`}, tolerations: [`+tolerateAll+`], containers: [{name: c, image: c}]`)
	first := w.awaitDaemon("dns", "")
	// A tenant cannot pass for gpuward by its labels.
	w.runPod(m.Name(), "impostor", 0, `labels: {app.kubernetes.io/name: gpuward}`)

	w.must(m.Break(restart))
	w.awaitRecovery(m, restart)
	equal(t, "what is left of the tenants' pods", w.pod("impostor").Name+w.pod(first.Name).Name, "")
	contains(t, "a maintenance", w.operate("maintenance", "begin", m.Name()), "drained")
	w.installed(w.id, controller)
	equal(t, "the controller is being deleted", controller.DeletionTimestamp != nil, false)
}
