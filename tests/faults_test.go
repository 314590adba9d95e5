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
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	f.must(m.Xid(0, 94))
	f.awaitEvent(m.Name(), "Finding", "xid-94")
	f.awaitMetric(`gpuward_findings_total{action="none",code="xid-94",pool="` + f.id + `"} 1`)
	equal(t, "serves", serving(f.node(m.Name())), true)

	f.changePool(`{faults: {rules: [{name: strict, match: "finding.code == 'xid-94' && node.labels.pool == '` + f.id + `'", action: human}]}}`)
	f.awaitStatus(m.Name(), "NeedsHuman", "calls for a person")
	f.changePool(`{faults: {rules: [{name: typo, match: "finding.kode == 1", action: none}]}}`)
	contains(t, "the pool's status", f.pool().Status.Conditions[0].Message, `rule "typo" (faults.rules[0])`)
	f.must(m.Reboot())
	f.await("the new boot is inspected", func() bool { return f.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
	equal(t, "the phase after a reboot", f.settle(m.Name()).Phase, "NeedsHuman")
	f.signal(m.Name(), contract.Clear)
	f.awaitServing(m.Name())
}

func TestALoggedFaultEndsOnlyByItsRepairAndLeavesEvidence(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	gpu := f.record(m.Name()).Inventory[3]
	f.must(m.Xid(3, 119))
	f.awaitStatus(m.Name(), "the reset-gpu of incident")
	killAgent(f, m)
	request := f.start("", contract.WorkflowRepair, m.Name())
	f.await("the host has been looked at afresh", func() bool {
		requests := f.record(m.Name()).Requests
		return len(requests) == 1 && !requests[0].Unchecked
	}, m.Name())
	f.awaitStatus(m.Name(), "waits for approve")
	f.apply(m.Name(), contract.Approve, contract.Command{})
	equal(t, "outcome", f.outcome(request).Result, contract.Ready)
	equal(t, "the GPUs that were reset", m.ResetDevices(), []string{gpu.UUID})

	killAgent(f, m)
	equal(t, "outcome after another restart of the agent", f.request(contract.WorkflowReboot, m.Name()).Result, contract.Ready)
	f.must(m.SkipQuietGap())
	f.must(m.Xid(3, 119))
	f.awaitStatus(m.Name(), "the reboot of incident")

	f.must(m.Kubelet.Delete(f.ctx))
	var saved corev1.ConfigMapList
	f.must(f.Kube.List(f.ctx, &saved, client.MatchingLabels{v1alpha1.LabelKind: "evidence", v1alpha1.LabelNode: m.Name()}))
	equal(t, "pieces of evidence: of each fault, and from before the reset", len(saved.Items), 3)
	for _, piece := range saved.Items {
		contains(t, "the evidence", piece.Data["evidence.json"], "NVRM: Xid", gpu.Serial, gpu.UUID, `"readings"`, `"driverVersion":"570.86.15"`)
	}
}

func TestACuredKernelLineStaysCuredWhenTheNodeLosesItsRecord(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {` + unattended + `}}`)
	m := f.machine("a")
	f.must(m.Xid(3, 119))
	f.awaitRecovery(m, resetGPU)
	f.await("the agent knows of the cure", func() bool { return f.health(m.Name()).Findings[0].Dismissed })
	f.relabel(m.Name(), `{gpuward.io/managed: "false"}`)
	f.awaitUnmarked(m.Name())
	killAgent(f, m)
	f.relabel(m.Name(), `{gpuward.io/managed: null}`)
	f.awaitServing(m.Name())
	equal(t, "commands", m.Operations(), actions{resetGPU})
}

func TestAResetAfterWhichNVMLCannotTellLeadsToNoRebootAndNoRelease(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {` + unattended + `}}`)
	m := f.machine("a")
	finish := f.block(m, resetGPU)
	f.must(m.BreakGPU(0, "ecc-uncorrectable", resetGPU))
	f.awaitOperation(m, resetGPU)
	f.refused("is still running", "record", "reset", m.Name(), "--yes")
	f.must(m.UnloadDriver())
	finish()
	f.await("the attempt has been looked at twice", func() bool { return f.record(m.Name()).LastInspection.Tries > 1 || len(m.Reboots()) > 0 }, m.Name())
	equal(t, "the finding is unconfirmed", f.health(m.Name()).Findings[0].Unconfirmed, true)
	equal(t, "quarantined", f.tainted(m.Name(), quarantine), true)
	f.must(m.Heal())
	f.awaitRecovery(m, resetGPU)
}

func TestAGPUThatNeedsTheSameRepairTooOftenNeedsAPersonUntilItIsReplaced(t *testing.T) {
	f := common(t)
	f.createPool(`{faults: {repeatLimit: 2}, repair: {relapseWindow: 0s, ` + unattended + `}}`)
	m := f.machine("a")
	fault := func(resets int) {
		f.must(m.Break(resetGPU))
		f.await(fmt.Sprint(resets, " resets have run"), func() bool { return len(m.Operations()) >= resets && m.Healthy() }, m.Name())
		f.awaitServing(m.Name())
	}
	fault(1)
	fault(2)
	f.must(m.Kubelet.Delete(f.ctx))
	r := f.registration("a")
	r.BootID = m.BootID()
	m.Kubelet = f.register(r)
	f.awaitServing(m.Name())
	f.must(m.Break(resetGPU))
	f.awaitStatus(m.Name(), "NeedsHuman", "have needed a reset-gpu in 2 earlier incidents")
	equal(t, "commands", m.Operations(), actions{resetGPU, resetGPU})

	f.must(m.SwapGPU(0))
	f.must(m.Reboot())
	f.awaitNote(m.Name(), "Verified", "replaced")
	f.awaitServing(m.Name())
	fault(4)
	equal(t, "commands", m.Operations(), actions{resetGPU, resetGPU, dev.Start, resetGPU})
}

func TestANodeConditionHoldsOnlyOnceItHasLastedAndUnknownIsNoCure(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, faults: {conditions: [{type: DiskBroken, for: 2s, action: human}, {type: Patient, for: 1h, action: human}]}}`)
	name := f.bare("a").Name()
	f.must(f.setCondition(name, "Patient", corev1.ConditionTrue))
	f.must(f.setCondition(name, "DiskBroken", corev1.ConditionTrue))
	f.awaitHolds(name, "condition:DiskBroken")
	f.must(f.setCondition(name, "DiskBroken", corev1.ConditionUnknown))
	f.await("the node is looked at again", func() bool { return f.record(name).LastInspection.Tries > 0 }, name)
	equal(t, "quarantined", f.tainted(name, quarantine), true)
	f.must(f.setCondition(name, "DiskBroken", corev1.ConditionFalse))
	f.awaitServing(name)
}
