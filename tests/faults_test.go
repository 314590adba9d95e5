package tests

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const unattended = `ladder: [{action: reset-gpu, approval: false, drain: false}, {action: reboot, approval: false, drain: false}]`

func TestAHarmlessXidIsOnlyAnEventUntilARuleSaysOtherwise(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	w.must(m.Xid(0, 94))
	w.awaitEvent(m.Name(), "Finding", "xid-94")
	w.awaitMetric(`gpuward_findings_total{action="none",code="xid-94",pool="` + w.id + `"} 1`)
	equal(t, "serves", serving(w.node(m.Name())), true)

	w.changePool(`{faults: {rules: [{name: strict, match: "finding.code == 'xid-94' && node.labels.pool == '` + w.id + `'", action: human}]}}`)
	w.awaitStatus(m.Name(), "NeedsHuman", "calls for a person")
	w.changePool(`{faults: {rules: [{name: typo, match: "finding.kode == 1", action: none}]}}`)
	contains(t, "the pool's status", w.pool().Status.Conditions[0].Message, `rule "typo" (faults.rules[0])`)
	w.must(m.Reboot())
	w.await("the new boot is inspected", func() bool { return w.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
	equal(t, "the phase after a reboot", w.settle(m.Name()).Phase, "NeedsHuman")
	w.signal(m.Name(), contract.Clear)
	w.awaitServing(m.Name())
}

func TestALoggedFaultEndsOnlyByItsRepairAndLeavesEvidence(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	gpu := w.record(m.Name()).Inventory[3]
	w.must(m.Xid(3, 119))
	w.awaitStatus(m.Name(), "the reset-gpu of incident")
	killAgent(w, m)
	request := w.start("", contract.WorkflowRepair, m.Name())
	w.await("the host has been looked at afresh", func() bool {
		requests := w.record(m.Name()).Requests
		return len(requests) == 1 && !requests[0].Unchecked
	}, m.Name())
	w.awaitStatus(m.Name(), "waits for approve")
	w.apply(m.Name(), contract.Approve, contract.Command{})
	equal(t, "outcome", w.outcome(request).Result, contract.Ready)
	equal(t, "the GPUs that were reset", m.ResetDevices(), []string{gpu.UUID})

	killAgent(w, m)
	equal(t, "outcome after another restart of the agent", w.request(contract.WorkflowReboot, m.Name()).Result, contract.Ready)
	w.must(m.SkipQuietGap())
	w.must(m.Xid(3, 119))
	w.awaitStatus(m.Name(), "the reboot of incident")

	w.must(m.Kubelet.Delete(w.ctx))
	var saved corev1.ConfigMapList
	w.must(w.Kube.List(w.ctx, &saved, client.MatchingLabels{v1alpha1.LabelKind: "evidence", v1alpha1.LabelNode: m.Name()}))
	equal(t, "pieces of evidence", len(saved.Items), 1)
	contains(t, "the evidence", saved.Items[0].Data["evidence.json"], "NVRM: Xid", gpu.Serial, gpu.UUID, `"readings"`, `"driverVersion":"570.86.15"`)
}

func TestACuredKernelLineStaysCuredWhenTheNodeLosesItsRecord(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {` + unattended + `}}`)
	m := w.machine("a")
	w.must(m.Xid(3, 119))
	w.awaitRecovery(m, resetGPU)
	w.await("the agent knows of the cure", func() bool { return w.health(m.Name()).Findings[0].Dismissed })
	w.relabel(m.Name(), `{gpuward.io/managed: "false"}`)
	w.awaitUnmarked(m.Name())
	killAgent(w, m)
	w.relabel(m.Name(), `{gpuward.io/managed: null}`)
	w.awaitServing(m.Name())
	equal(t, "commands", m.Operations(), actions{resetGPU})
}

func TestAResetAfterWhichNVMLCannotTellLeadsToNoRebootAndNoRelease(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {` + unattended + `}}`)
	m := w.machine("a")
	finish := w.block(m, resetGPU)
	w.must(m.BreakGPU(0, "ecc-uncorrectable", resetGPU))
	w.awaitOperation(m, resetGPU)
	w.refused("is still running", "record", "reset", m.Name(), "--yes")
	w.must(m.UnloadDriver())
	finish()
	w.await("the attempt has been looked at twice", func() bool { return w.record(m.Name()).Look.Tries > 1 || len(m.Reboots()) > 0 }, m.Name())
	equal(t, "the finding is unconfirmed", w.health(m.Name()).Findings[0].Unconfirmed, true)
	equal(t, "quarantined", w.tainted(m.Name(), quarantine), true)
	w.must(m.Heal())
	w.awaitRecovery(m, resetGPU)
}

func TestAFaultThatCanWaitLetsTheJobEndAndClearsOnFreshEvidence(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: reset-gpu, approval: false}]}}`)
	m := w.machine("a")
	w.runPod(m.Name(), "training", 8, ``)
	w.must(m.BreakGPU(0, "row-remap-pending", resetGPU))
	w.awaitStatus(m.Name(), "letting jobs finish", "training")
	equal(t, "the pod's mark", w.pod("training").Annotations[v1alpha1.AnnotationGPUFault], "")
	w.must(m.Heal())
	w.awaitRecovery(m)
	equal(t, "the pod", w.pod("training").Status.Phase, corev1.PodRunning)
}

func TestAGPUThatNeedsTheSameRepairTooOftenNeedsAPersonUntilItIsReplaced(t *testing.T) {
	w := common(t)
	w.createPool(`{faults: {repeatLimit: 2}, repair: {relapseWindow: 0s, ` + unattended + `}}`)
	m := w.machine("a")
	fault := func(resets int) {
		w.must(m.Break(resetGPU))
		w.await(fmt.Sprint(resets, " resets have run"), func() bool { return len(m.Operations()) >= resets && m.Healthy() }, m.Name())
		w.awaitServing(m.Name())
	}
	fault(1)
	fault(2)
	w.must(m.Kubelet.Delete(w.ctx))
	r := w.registration("a")
	r.BootID = m.BootID()
	m.Kubelet = w.register(r)
	w.awaitServing(m.Name())
	w.must(m.Break(resetGPU))
	w.awaitStatus(m.Name(), "NeedsHuman", "have needed a reset-gpu in 2 earlier incidents")
	equal(t, "commands", m.Operations(), actions{resetGPU, resetGPU})

	w.must(m.SwapGPU(0))
	w.must(m.Reboot())
	w.awaitNote(m.Name(), "Verified", "replaced")
	w.awaitServing(m.Name())
	fault(4)
	equal(t, "commands", m.Operations(), actions{resetGPU, resetGPU, dev.Start, resetGPU})
}

func TestASevenGPUNodeNeverPassesWhereThePoolExpectsEight(t *testing.T) {
	w := common(t)
	adopted := w.boot(w.registration("adopted"), dev.Hardware{GPUs: 7})
	w.createPool(`{verification: {gpus: 8, deadline: 2s}}`)
	enrolled := w.boot(w.registration("enrolled"), dev.Hardware{GPUs: 7})
	w.awaitStatus(adopted.Name(), "NeedsHuman", "gpu-missing", "7 of 8 GPUs are there")
	w.awaitStatus(enrolled.Name(), "NeedsHuman", "7 of 8 GPUs are there")
	equal(t, "gated", w.tainted(enrolled.Name(), gate), true)
}

func TestAPersonsReportHoldsTheNodeAndClearAcceptsASwappedGPU(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	old := w.record(m.Name()).Inventory[5].UUID
	w.patch(w.node(m.Name()), `{metadata: {annotations: {gpuward.io/report: "GPU 5 is to be replaced"}}}`)
	w.awaitStatus(m.Name(), "NeedsHuman", "GPU 5 is to be replaced")
	w.must(m.SwapGPU(5))
	w.await("the agent reports the new GPU", func() bool { gpus := w.health(m.Name()).GPUs; return len(gpus) == 8 && gpus[5].UUID != old })
	w.settle(m.Name())
	w.apply(m.Name(), contract.Clear, contract.Command{Reason: "swapped"})
	w.awaitServing(m.Name())
	equal(t, "the inventory", w.record(m.Name()).Inventory, w.health(m.Name()).GPUs)
	equal(t, "the report", w.node(m.Name()).Annotations[v1alpha1.AnnotationReport], "")
}

func TestANodeConditionHoldsOnlyOnceItHasLastedAndUnknownIsNoCure(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, faults: {conditions: [{type: DiskBroken, for: 2s, action: human}, {type: Patient, for: 1h, action: human}]}}`)
	name := w.bare("a").Name()
	w.must(w.setCondition(name, "Patient", corev1.ConditionTrue))
	w.must(w.setCondition(name, "DiskBroken", corev1.ConditionTrue))
	w.awaitHolds(name, "condition:DiskBroken")
	w.must(w.setCondition(name, "DiskBroken", corev1.ConditionUnknown))
	w.await("the node is looked at again", func() bool { return w.record(name).Look.Tries > 0 }, name)
	equal(t, "quarantined", w.tainted(name, quarantine), true)
	w.must(w.setCondition(name, "DiskBroken", corev1.ConditionFalse))
	w.awaitServing(name)
}
