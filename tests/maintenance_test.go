package tests

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestMaintenanceDrainsLeavesTheNodeAloneAndReturnsItOnlyOnProof(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {drain: {timeout: 1s}},
		proof: {after: [Repair], namespace: ` + w.id + `, job: {template: {spec: {containers: [{name: c, image: example.com/c}]}}}}}`)
	m := w.machine("a")
	name := m.Name()
	w.Kubelets.Node(name).OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobSucceeds })
	w.runPod(name, "web", 0, ``)
	w.runPod(name, "database", 1, `labels: {guarded: "yes"}`)
	w.guardPods()

	w.refused("pod "+w.id+"/database", "maintenance", "begin", name, "--reason", "a new GPU")
	writes := w.watchNodes(w.ctx)
	equal(t, "the phase of a blocked drain", w.explained(name).Phase, v1alpha1.PhaseNeedsHuman)
	w.patch(w.pod("database"), `{metadata: {labels: {guarded: null}}}`)
	w.awaitWaitsFor(name, plan.AwaitsMaintenanceEnd)
	contains(t, "beginning again", w.operate("maintenance", "begin", name), "drained")
	equal(t, "pods", len(w.pods(nil)), 0)
	equal(t, "guarded against scale-down", w.node(name).Annotations["karpenter.sh/do-not-disrupt"], "true")
	w.refused("maintenance end", "clear", name)
	equal(t, "clear as an update", w.command(name, contract.Clear, contract.Command{}).Applied, false)

	w.must(m.Break(restart))
	w.await("the agent reports the fault", func() bool { return len(w.health(name).Findings) > 0 })
	equal(t, "holds in spite of the fault", len(w.settle(name).Holds), 1)
	w.must(m.Heal())
	w.must(m.Reboot())
	w.awaitHolds(name, "maintenance", "unverified")
	contains(t, "after a reboot", w.settle(name).Doing, "leaves the node alone")
	equal(t, "commands", len(m.Operations()), 0)

	contains(t, "the end", w.operate("maintenance", "end", name), "in service")
	for write := range writes {
		if node, ok := write.Object.(*corev1.Node); ok && !plan.HasTaint(node.Spec.Taints, gate) && !plan.HasTaint(node.Spec.Taints, quarantine) {
			var reasons []string
			for _, entry := range recordOf(node).History {
				reasons = append(reasons, entry.Reason)
			}
			equal(t, "what came before the first untainted moment", reasons[max(0, slices.Index(reasons, "MaintenanceEnded")):],
				[]string{"MaintenanceEnded", "Gated", "Verified", "TrialStarted", "TrialPassed", "Released"})
			equal(t, "the guard", node.Annotations["karpenter.sh/do-not-disrupt"], "")
			return
		}
	}
	t.Fatal("the watch ended before the release")
}

func TestMaintenanceStopsAnApprovedRepairAndKeepsItsFault(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: restart, approval: true}]}}`)
	m := w.machine("a")
	w.must(m.Break(restart))
	w.awaitStatus(m.Name(), "waits for approve")
	w.operate("maintenance", "begin", m.Name())
	w.operate("approve", m.Name())
	contains(t, "doing", w.settle(m.Name()).Doing, "leaves the node alone")
	equal(t, "holds", w.record(m.Name()).HoldIDs(), []string{"service", "maintenance"})
	equal(t, "commands", len(m.Operations()), 0)
	w.operate("maintenance", "end", m.Name())
	equal(t, "the host is healthy", m.Healthy(), true)
}

func TestMaintenanceLetsTheJobsOfADrainRuleFinishFirst(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, repair: {drain: {rules: [{podSelector: {matchLabels: {job: long}}, mode: Finish}]}}}`)
	name := w.bare("a").Name()
	w.runPod(name, "training", 8, `labels: {job: long}`)
	w.operate("maintenance", "begin", name, "--wait=false")
	w.awaitStatus(name, "letting jobs finish before the maintenance", "training")
	equal(t, "the job is being deleted", w.pod("training").DeletionTimestamp != nil, false)
	w.must(w.Kube.Delete(w.ctx, w.pod("training")))
	w.awaitWaitsFor(name, plan.AwaitsMaintenanceEnd)
}
