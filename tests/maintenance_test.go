package tests

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestMaintenanceDrainsLeavesTheNodeAloneAndReturnsItOnlyOnProof(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {drain: {timeout: 1s}},
		proof: {after: [Repair], namespace: ` + f.id + `, job: {template: {spec: {containers: [{name: c, image: example.com/c}]}}}}}`)
	m := f.machine("a")
	name := m.Name()
	f.Kubelets.Node(name).OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobSucceeds })
	f.runPod(name, "web", 0, ``)
	f.runPod(name, "database", 1, `labels: {guarded: "yes"}`)
	f.guardPods()

	f.refused("pod "+f.id+"/database", "maintenance", "begin", name, "--reason", "a new GPU")
	writes := f.watchNodes(f.ctx)
	equal(t, "the phase of a blocked drain", f.explained(name).Phase, v1alpha1.PhaseNeedsHuman)
	f.patch(f.pod("database"), `{metadata: {labels: {guarded: null}}}`)
	f.awaitWaitsFor(name, task.MaintenanceEnd)
	contains(t, "beginning again", f.operate("maintenance", "begin", name), "drained")
	equal(t, "pods", len(f.pods(nil)), 0)
	equal(t, "guarded against scale-down", f.node(name).Annotations["karpenter.sh/do-not-disrupt"], "true")
	f.refused("maintenance end", "clear", name)
	equal(t, "clear as an update", f.command(name, contract.Clear, contract.Command{}).Applied, false)

	f.must(m.Break(restart))
	f.await("the agent reports the fault", func() bool { return len(f.health(name).Findings) > 0 })
	equal(t, "holds in spite of the fault", len(f.settle(name).Holds), 1)
	f.must(m.Heal())
	f.must(m.Reboot())
	f.awaitHolds(name, "maintenance", "unverified")
	contains(t, "after a reboot", f.settle(name).Doing, "leaves the node alone")
	equal(t, "commands", len(m.Operations()), 0)

	contains(t, "the end", f.operate("maintenance", "end", name), "in service")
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
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart, approval: true}]}}`)
	m := f.machine("a")
	f.must(m.Break(restart))
	f.awaitStatus(m.Name(), "waits for approve")
	f.operate("maintenance", "begin", m.Name())
	f.operate("approve", m.Name())
	contains(t, "doing", f.settle(m.Name()).Doing, "leaves the node alone")
	equal(t, "holds", f.record(m.Name()).HoldIDs(), []string{"service", "maintenance"})
	equal(t, "commands", len(m.Operations()), 0)
	f.operate("maintenance", "end", m.Name())
	equal(t, "the host is healthy", m.Healthy(), true)
}

func TestMaintenanceLetsTheJobsOfADrainRuleFinishFirst(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, repair: {drain: {rules: [{podSelector: {matchLabels: {job: long}}, mode: Finish}]}}}`)
	name := f.bare("a").Name()
	f.runPod(name, "training", 8, `labels: {job: long}`)
	f.operate("maintenance", "begin", name, "--wait=false")
	f.awaitStatus(name, "letting jobs finish before the maintenance", "training")
	equal(t, "the job is being deleted", f.pod("training").DeletionTimestamp != nil, false)
	f.must(f.Kube.Delete(f.ctx, f.pod("training")))
	f.awaitWaitsFor(name, task.MaintenanceEnd)
}
