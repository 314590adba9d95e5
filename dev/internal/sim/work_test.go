package sim

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestAPlannedRebootIsOneMaintenanceRun(t *testing.T) {
	s := newStory(t, `{proof: {after: [Repair], job: {}}, repair: {drain: {rules: [{mode: Finish}]}}}`)
	s.runPod("training", nil)
	s.update(plan.Run{}, func(state *plan.NodeState) error { return state.AssignWork(record.Order{Action: "reboot"}) })
	s.awaitStatus("letting jobs finish")
	s.endPod("training")
	s.awaitStatus("waiting for Job")
	equal(t, "slots in use during the proof", s.pool.Status.Budget.InUse, 1)
	s.verdict = record.Passed
	s.touch()
	s.awaitRecovery(reboot)
	equal(t, "runs beside the Node workflow", []int{len(s.runsOf(contract.WorkflowMaintenance)), len(s.runs)}, []int{1, 2})
	equal(t, "slots in use", s.pool.Status.Budget.InUse, 0)
}

func (s *story) order(order record.Order) {
	s.update(plan.Run{}, func(state *plan.NodeState) error { return state.AssignWork(order) })
}

func (s *story) awaitWork(state record.WorkState) {
	s.t.Helper()
	s.await("the work is "+string(state), func() bool { return s.record().Work.Is(state) })
}

const patientPool = `{maintenance: {notices: [{label: notice}]}, repair: {drain: {rules: [{mode: Finish}]}}}`

func TestACanaryThatDiesOrRebootsDuringItsSoakHasFailed(t *testing.T) {
	for _, downtime := range []time.Duration{time.Second, 30 * time.Minute} {
		t.Run(downtime.String(), func(t *testing.T) {
			s := newStory(t, `{}`)
			s.order(record.Order{Action: "reboot", Canary: true, Soak: time.Hour})
			s.awaitRecovery(reboot)
			equal(t, "it counts as good after its planned reboot", s.record().Work.Faulted.IsZero(), true)
			s.host.cutPower(downtime)
			s.pass(5 * time.Minute)
			equal(t, "it still counts as good", s.record().Work.Faulted.IsZero(), false)
		})
	}
}

func TestWorkThatHasEndedKeepsNoSlotForANodeThatIsOutForAnotherReason(t *testing.T) {
	s := newStory(t, `{}`)
	s.update(plan.Run{}, func(state *plan.NodeState) error {
		state.Record.BurnIn = record.BurnIn{Ended: state.Now, Failure: &record.TestRun{Namespace: "gpuward", Name: "burn-in"}}
		return nil
	})
	s.pass(time.Minute)
	s.order(record.Order{Action: "reboot"})
	s.awaitWork(record.WorkDone)
	s.pass(time.Minute)
	equal(t, "holds", s.holds(), []string{"burn-in/WorkloadFailed"})
	equal(t, "slots in use", s.pool.Status.Budget.InUse, 0)
}

func TestAMomentsLossOfReadinessDoesNotEndWorkThatWaitsForAJob(t *testing.T) {
	s := newStory(t, patientPool)
	s.runPod("training", nil)
	s.order(record.Order{Action: "reboot"})
	s.pass(2 * time.Hour)
	s.setCondition(corev1.NodeReady, corev1.ConditionUnknown)
	s.pass(10 * time.Second)
	s.setCondition(corev1.NodeReady, corev1.ConditionTrue)
	s.endPod("training")
	s.awaitRecovery(reboot)
}

func TestANoticeDuringTheLastVerificationDoesNotFailTheWork(t *testing.T) {
	s := newStory(t, `{maintenance: {notices: [{label: notice}]}, proof: {after: [Repair], job: {}}}`)
	s.order(record.Order{Action: "reboot"})
	s.awaitStatus("waiting for Job")
	s.label("notice", "now")
	s.pass(time.Minute)
	s.verdict = record.Passed
	s.touch()
	s.awaitStatus("waiting until that notice ends")
	s.change(func(o *corev1.Node) { delete(o.Labels, "notice") })
	s.awaitStatus("waiting for Job")
	s.verdict = record.Passed
	s.touch()
	s.awaitWork(record.WorkDone)
}

func TestANoticeEndsEvenIfTheNodeWasRegisteredAgainMeanwhile(t *testing.T) {
	s := newStory(t, patientPool)
	s.label("notice", "now")
	s.awaitStatus("waiting until that notice ends")
	s.registerAgain()
	s.awaitRecovery()
}

func TestAFaultDuringPlannedWorkHasItsEvidenceAndIsNotPlanned(t *testing.T) {
	s := newStory(t, patientPool)
	s.runPod("training", nil)
	s.order(record.Order{Action: "reboot"})
	s.awaitStatus("letting jobs finish")
	s.host.logXid(79, reboot)
	s.pass(time.Minute)
	s.endPod("training")
	s.awaitRecovery(reboot)
	equal(t, "times that evidence was saved", len(s.notesOf(record.ReasonEvidenceSaved)), 1)
	equal(t, "the summary", fmt.Sprintf("%q %v", s.record().Summary.Planned, s.record().Summary.Attempts[0].Planned), `"" true`)
}

func TestAGroupWhoseRolloutHasGoneDoesNotWaitForItsLastMemberForEver(t *testing.T) {
	s := newStory(t, `{}`)
	s.order(record.Order{Action: "reboot", Group: "r7", GroupSize: 2})
	s.pass(5 * time.Minute)
	equal(t, "it still waits", s.record().Work.State, record.WorkQueued)
	s.pass(10 * time.Minute)
	equal(t, "it is still queued", s.record().Work.Is(record.WorkQueued), false)
}

func TestTheTimeOutOfANodeThatLosesItsRecordIsCountedOnce(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.logXid(54, incurable)
	s.pass(time.Hour)
	lost := s.now
	s.replace()
	s.pass(time.Minute)
	equal(t, "the new incident begins before the old one has ended", s.record().Summary.Began.Before(lost.Add(-maxSkew)), false)
	equal(t, "troubles", len(s.record().Troubles), 1)
}

func TestARungThatWasAskedForAndCannotWorkIsSkippedOnce(t *testing.T) {
	s := newStory(t, `{repair: {ladder: [{action: reset-gpu}, {action: reboot}]}}`)
	s.host.logXid(79, reboot)
	s.awaitStatus("waits for approve")
	s.host.holders = []v1alpha1.GPUHolder{{Process: "dcgm"}}
	s.update(plan.Run{}, func(state *plan.NodeState) error {
		return state.SubmitRequest(task.ManualRequest{Procedure: contract.WorkflowRepair, Rung: "reset-gpu", Caller: task.Caller{Workflow: "by-hand", Run: "1"}})
	})
	s.pass(10 * time.Minute)
	equal(t, "skips", len(s.notesOf(record.ReasonRungSkipped)), 1)
	s.awaitStatus("the reboot", "waits for approve")
}
