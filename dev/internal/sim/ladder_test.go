package sim

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestASpentLadderNeedsAPersonWhoCanGrantAnotherRound(t *testing.T) {
	s := newStory(t, `{repair: {ladder: [{action: restart, attempts: 2}, {action: reinstall}, {action: rollback}]}}`)
	s.host.breakService(incurable)
	s.awaitStatus("NeedsHuman", "tried: restart x2, reinstall x1", "rollback (the version last seen healthy is the one installed)")
	equal(t, "commands", s.host.operations, actions{restart, restart, reinstall})
	equal(t, "the agent is asked to poll", s.object.Annotations[v1alpha1.AnnotationAgentWanted], "")
	contains(t, "the announcement", s.notesOf(record.ReasonNeedsHuman)[0], "the ladder is spent")

	s.changePool(`{repair: {ladder: [{action: restart}]}}`)
	equal(t, "outcome", s.request(contract.WorkflowRepair).Result, contract.NeedsHuman)
	s.host.heal()
	s.awaitRecovery(restart, restart, reinstall, restart)
}

func TestAMissingBinaryStartsAtTheReinstall(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.binaryMissing = true
	s.host.breakService(reinstall)
	s.awaitRecovery(reinstall)
}

func TestARelapseGoesOnUpTheLadder(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.breakService(restart)
	s.awaitRecovery(restart)
	incident := s.record().Incident.ID
	s.host.breakService(restart)
	s.awaitRecovery(restart, reinstall)
	contains(t, "the relapse", s.notesOf(record.ReasonRelapsed)[0], incident)
}

func TestASpentLadderTriesAPublishedVersionAndRemembersABadOne(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.published, s.host.badVersions = "3", []string{"1", "3"}
	s.host.notice()
	s.awaitStatus("NeedsHuman")
	tried := actions{restart, reinstall, update, restart, reinstall, rollback}
	equal(t, "commands", s.host.operations, tried)
	equal(t, "bad versions", s.record().BadVersions, []string{"3"})
	equal(t, "the version", s.host.version, "1")

	s.host.published = "4"
	s.host.notice()
	s.awaitRecovery(append(tried, update)...)
	equal(t, "the last good version", s.record().LastGood, "4")
}

func TestAFaultThatArrivesDuringARepairIsKept(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.onCommand = func(v1alpha1.Action) { s.host.logXid(119, resetGPU) }
	s.host.breakService(restart)
	s.await("both faults hold the node", func() bool { return len(s.record().Holds) == 2 })
	equal(t, "holds", len(s.awaitStatus("the reset-gpu of incident", "xid-119").Holds), 1)
	equal(t, "releases", s.notesOf(record.ReasonReleased), nil)
}

func TestNoActionIsTakenDuringADriverUpgradeAndTheNewDriverIsVerified(t *testing.T) {
	const state = "nvidia.com/gpu-driver-upgrade-state"
	s := newStory(t, `{repair: {upgradeDeadline: 2h}}`)
	upgradeAndBreak := func() {
		s.label(state, "pod-restart-required")
		s.host.breakService(restart)
		s.pass(time.Hour)
		equal(t, "the agent's findings", len(s.report.Findings), 1)
		equal(t, "the node serves", s.serves(), true)
	}
	s.host.nvml.DriverVersion = "580.65.06"
	upgradeAndBreak()
	s.host.heal()
	s.pass(time.Minute)
	s.label(state, "upgrade-done")
	s.awaitRecovery()
	contains(t, "the verification", s.notesOf(record.ReasonVerified)[0], "driver 580.65.06")

	upgradeAndBreak()
	s.awaitRecovery(restart)
	equal(t, "warnings of an overdue upgrade", len(s.notesOf(record.ReasonUpgradeOverdue)), 1)
}

func TestAFaultThatCanWaitLetsTheJobEndAndClearsOnFreshEvidence(t *testing.T) {
	s := newStory(t, `{repair: {ladder: [{action: reset-gpu, approval: false}]}}`)
	s.runPod("training", nil)
	s.host.breakGPU(resetGPU, func(r *health.Readings) { r.Rows = &health.Rows{Pending: true} })
	s.awaitStatus("letting jobs finish", "training")
	equal(t, "the pod's mark", s.pod("training").Annotations[v1alpha1.AnnotationGPUFault], "")
	s.host.heal()
	s.awaitRecovery()
	equal(t, "the pod's deletion", s.pod("training").DeletionTimestamp, nil)
}

func TestANodeWithTooFewGPUsNeverPasses(t *testing.T) {
	const spec = `{verification: {gpus: 3}}`
	t.Run("enrolled", func(t *testing.T) {
		s := newStory(t, spec, func(*host) {})
		s.awaitStatus("NeedsHuman", "2 of 3 GPUs are there")
		equal(t, "gated", plan.HasTaint(s.object.Spec.Taints, v1alpha1.TaintUnverified), true)
	})
	t.Run("adopted", func(t *testing.T) {
		s := newStory(t, spec, func(h *host) {
			h.started = true
			h.change(func(o *corev1.Node) { o.CreationTimestamp.Time = h.now.Add(-48 * time.Hour) })
		})
		s.awaitStatus("NeedsHuman", "gpu-missing", "2 of 3 GPUs are there")
		equal(t, "it began with", s.notes[0].Reason, record.ReasonAdopted)
	})
}

func TestAPersonsReportHoldsTheNodeAndClearAcceptsASwappedGPU(t *testing.T) {
	s := newStory(t, `{}`)
	old := s.record().Inventory[1].UUID
	s.annotate(v1alpha1.AnnotationReport, "GPU 1 is to be replaced")
	s.awaitStatus("NeedsHuman", "GPU 1 is to be replaced")
	s.host.swapGPU(1)
	s.host.notice()
	s.pass(time.Minute)
	s.send(contract.Clear, contract.Command{By: "ana", Reason: "swapped"})
	s.awaitServing()
	equal(t, "the inventory", s.record().Inventory, s.report.GPUs)
	equal(t, "the old GPU is in it", s.record().Inventory[1].UUID == old, false)
	equal(t, "the report", s.object.Annotations[v1alpha1.AnnotationReport], "")
	equal(t, "who has ended the incident", s.runs[1].outcome.Incident.ClearedBy, "ana")
}

func TestRepairsWaitForAPausedPoolAPausedFleetAndAWindow(t *testing.T) {
	s := newStory(t, `{repair: {windows: [{start: "03:00", duration: 1h}]}}`)
	s.annotatePool(v1alpha1.AnnotationPaused, "on-call: a rollout")
	s.fleetPause = "the change board: a freeze"
	s.host.breakService(reinstall)
	s.awaitStatus("the restart waits", "is paused (on-call: a rollout)")
	s.annotatePool(v1alpha1.AnnotationPaused, "")
	s.awaitStatus("all pools are paused (the change board: a freeze)")
	equal(t, "commands", s.host.operations, nil)

	s.fleetPause = ""
	s.poolChanged()
	s.awaitStatus("the reinstall waits for a maintenance window")
	equal(t, "commands", s.host.operations, actions{restart})
	s.awaitRecovery(restart, reinstall)
	equal(t, "the hour of the release", s.now.Hour(), 3)
}

func TestARebootThatNeverComesBackEscalatesToTheHookAtTheRungsTimeout(t *testing.T) {
	s := newStory(t, `{repair: {ladder: [{action: reboot, approval: false, attempts: 3, timeout: 2h},
		{action: hook, approval: false, hook: {url: "http://bmc.example.com"}}]}}`)
	s.host.staysDown = true
	s.host.logXid(79, reboot)
	s.await("the reboot is given up", func() bool { return len(s.notesOf(record.ReasonAttemptFailed)) > 0 })
	equal(t, "the hour", s.now.Hour(), 2)
	s.host.staysDown = false
	s.awaitRecovery(reboot)
	equal(t, "the attempts", s.runs[1].outcome.Incident.Attempts, []contract.Attempt{{Rung: "reboot", Result: "failed"}, {Rung: "hook", Result: "succeeded"}})
}

// The agent is dead from the attempt's start, so the host never hears of the reboot.
func TestAMomentOfNotReadyDoesNotSpendARebootThatIsStillToCome(t *testing.T) {
	for name, blip := range map[string]time.Duration{"at the timeout": 10*time.Minute - 5*time.Second, "after it": 20 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, `{repair: {ladder: [{action: reboot, approval: false, timeout: 10m}]}}`)
			s.host.logXid(79, reboot)
			s.await("the attempt starts", func() bool { return len(s.notesOf(record.ReasonAttemptStarted)) > 0 })
			s.host.stopAgent()
			s.after(blip, func() { s.loseReadiness(15 * time.Second) })
			s.after(25*time.Minute, s.host.startAgent)
			s.await("the agent is back", func() bool { return s.host.agentUp })
			equal(t, "the failures", s.notesOf(record.ReasonAttemptFailed), nil)
			s.awaitRecovery(reboot)
		})
	}
}
