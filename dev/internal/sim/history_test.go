package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/temporal"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// work leaves out a run's looks and waits.
func (r *run) work() []string {
	return slices.DeleteFunc(slices.Clone(r.steps), func(step string) bool { return step == "timer" || step == string(task.Assess) })
}

func (r *run) keyword(name string) string {
	value, _ := r.attributes.GetKeyword(temporal.NewSearchAttributeKeyKeyword(name))
	return value
}

func TestOneIncidentIsOneRepairThatTakesItsStagesInOrderAndTellsItsStory(t *testing.T) {
	s := newStory(t, `{repair: {drain: {rules: [{podSelector: {matchLabels: {kind: job}}, mode: Finish}]}}}`)
	s.runPod("training", map[string]string{"kind": "job"})
	s.runPod("web", nil)
	s.host.logXid(79, reboot)
	incident := s.awaitStatus("waits for approve").Incident
	s.pass(time.Hour)
	repair := s.runsOf(contract.WorkflowRepair)[0]
	equal(t, "what it can be filtered by", []string{repair.keyword("GpuwardIncident"), repair.keyword("GpuwardWaitingFor")}, []string{incident, "approval"})
	contains(t, "its details", repair.details, "gpuward approve gpu-1")
	s.send(contract.Approve, contract.Command{By: "ana"})
	s.awaitStatus("letting jobs finish", "tenant/training")
	s.endPod("training")
	s.awaitRecovery(reboot)

	equal(t, "runs", len(s.runs), 2)
	equal(t, "the steps", repair.work(), strings.Fields(`AlertPods CollectEvidence SaveEvidence InspectHost PlanAttempt CheckRepeatLimit AwaitPods DrainNode
		CollectEvidence SaveEvidence StartAttempt RunOnHost RecordResult InspectHost JudgeAttempt`))
	began, ended := s.notes[0].At, s.notes[len(s.notes)-1].At
	out := ended.Sub(began).Round(time.Second).String()
	equal(t, "the result", repair.outcome.Incident, &contract.Incident{
		ID: incident, Began: began, Ended: ended, OutOfService: out, Faults: []string{"xid-79/0000:00:00"},
		Attempts: []contract.Attempt{{Rung: "reboot", ApprovedBy: "ana", Result: "succeeded"}}, Evicted: []string{"tenant/web"},
	})
	contains(t, "its details", repair.details, "xid-79", "reboot", "approved by", "ana", "tenant/web", "out of service for "+out)
	codes, _ := repair.attributes.GetKeywordList(temporal.NewSearchAttributeKeyKeywordList("GpuwardFault"))
	equal(t, "its fault codes", codes, []string{"xid-79"})
	equal(t, "what it waits for at its end", repair.keyword("GpuwardWaitingFor"), "")
	for name, options := range repair.options {
		equal(t, name+" has one attempt", options.RetryPolicy.MaximumAttempts == 1, name == "RunOnHost")
	}
}

func TestALadderAndItsProofStayInOneRepair(t *testing.T) {
	s := newStory(t, `{}`)
	s.changePool(`{proof: {after: [Repair], job: {}}}`)
	s.host.breakService(rollback)
	s.awaitStatus("waiting for Job")
	s.verdict = record.Passed
	s.touch()
	s.awaitRecovery(restart, reinstall, rollback)
	equal(t, "runs", len(s.runs), 2)
	equal(t, "the attempts", s.runs[1].outcome.Incident.Attempts, []contract.Attempt{
		{Rung: "restart", Result: "failed"}, {Rung: "reinstall", Result: "failed"}, {Rung: "rollback", Version: "1", Result: "succeeded"},
	})
	steps := s.runs[1].work()
	equal(t, "the last steps", steps[len(steps)-4:], []string{"JudgeAttempt", "PlanTest", "CreateTest", "ConcludeTest"})
}

func TestNoRunIsWokenByItsOwnWrites(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.cutPower(10 * time.Second)
	s.awaitRecovery()
	equal(t, "the Node workflow's steps", s.runs[0].steps, []string{"Assess", "Assess"})
	equal(t, "the Reboot's steps", s.runs[1].steps, []string{"Assess", "InspectHost", "MarkVerified"})
	equal(t, "signals", s.signals, 0)
	equal(t, "the incident of a mere reboot", s.runs[1].outcome.Incident, nil)
}

func TestARunThatWaitsForADayIsHardlyWoken(t *testing.T) {
	for name, begin := range map[string]func(*story){
		"letting jobs finish": func(s *story) {
			s.runPod("training", nil)
			s.host.breakService(restart)
		},
		"waiting for the agent": func(s *story) {
			s.host.cutPower(10 * time.Second)
			s.await("the host is back", func() bool { return s.host.boot > 1 })
			s.host.stopAgent()
		},
		"waits for approve": func(s *story) { s.host.logXid(79, reboot) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, `{repair: {ladder: [{action: restart, drain: true}, {action: reboot}], drain: {rules: [{mode: Finish}]}}}`)
			begin(s)
			s.awaitStatus(name)
			s.pass(24*time.Hour + time.Minute)
			steps := len(s.runs[0].steps) + len(s.runs[1].steps)
			t.Logf("%d signals, and %d activities and timers", s.signals, steps)
			// Each adds at most 6 events to a history, and a day may add 500.
			if len(s.runs) != 2 || 6*(s.signals+steps) > 500 {
				t.Errorf("%d signals to %d runs, whose steps are %v and %v", s.signals, len(s.runs), s.runs[0].steps, s.runs[1].steps)
			}
		})
	}
}

func TestAnUnknownStepFailsItsProcedureWhichIsTriedAgainMoreAndMoreSlowly(t *testing.T) {
	for name, alter := range map[string]func(*task.Step){
		"a verb":    func(step *task.Step) { step.Do = "defragment" },
		"a wait":    func(step *task.Step) { step.Do, step.WaitingFor = task.Wait, "defragment" },
		"a purpose": func(step *task.Step) { step.Purpose = "defragment" },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, `{}`)
			s.alter = func(a *task.Assessment) { alter(&a.Step) }
			s.host.breakService(restart)
			s.pass(10 * time.Minute)
			repairs := s.runsOf(contract.WorkflowRepair)
			contains(t, "the error", fmt.Sprint(repairs[0].err), "Repair has no stage for the step", "defragment")
			if len(repairs) < 2 || len(repairs) > 20 {
				t.Errorf("%d runs have failed in ten minutes", len(repairs))
			}
			s.alter = func(*task.Assessment) {}
			s.awaitRecovery(restart)
		})
	}
}

func TestARequestIsAnsweredAtItsDeadlineWhileTheAgentIsDead(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.stopAgent()
	asked := s.now
	equal(t, "the outcome", s.request(contract.WorkflowRepair).Result, contract.CannotTell)
	equal(t, "the wait", s.now.Sub(asked).Round(time.Minute), s.pool.Spec.Verification.Deadline.Value())
	s.awaitServing()
}

func TestEnrollmentAndCertificationTakeTheirStagesInOrder(t *testing.T) {
	s := newStory(t, `{}`)
	s.changePool(`{proof: {job: {}}}`)
	s.annotate(v1alpha1.AnnotationMaintenance, "ana")
	s.awaitStatus("drained for maintenance")
	s.change(func(o *corev1.Node) { delete(o.Annotations, v1alpha1.AnnotationMaintenance) })
	s.awaitStatus("waiting for Job")
	s.certify(false)
	s.verdict = record.Passed
	s.awaitStatus("waiting for a Certification that lists the node")
	s.pass(time.Minute)
	s.certify(true)
	s.awaitServing()
	var steps []string
	for _, r := range s.runs[1:] {
		steps = append(steps, fmt.Sprint(r.kind, r.work()))
	}
	equal(t, "the runs", steps, []string{
		"Repair[DrainNode]", "Enrollment[EndMaintenance InspectHost MarkVerified]",
		"Certification[PlanTest CreateTest ConcludeTest]", "Certification[ReleaseHolds]",
	})
}

func TestAPauseOrAClearStopsAQueuedCommandEvenWhileNoControllerLeads(t *testing.T) {
	for _, command := range []string{contract.Pause, contract.Clear} {
		t.Run(command, func(t *testing.T) {
			s := newStory(t, `{}`)
			s.host.logXid(79, reboot)
			s.awaitStatus("waits for approve")
			s.send(contract.Approve, contract.Command{})
			s.await("the evidence is on its way", func() bool { return slices.Contains(s.runs[1].steps, "SaveEvidence") })
			s.host.stopAgent()
			s.await("the reboot is queued", func() bool { return len(s.host.queued) > 0 })
			s.pass(5 * time.Second)
			s.controllerDown = true
			s.send(command, contract.Command{})
			s.pass(5 * time.Second)
			s.host.startAgent()
			s.pass(10 * time.Minute)
			equal(t, "commands", s.host.operations, nil)
		})
	}
}

func TestAFaultForAPersonHasItsEvidenceSavedAndTheRecordNamesTheRun(t *testing.T) {
	s := newStory(t, `{}`)
	s.host.logXid(54, incurable)
	s.awaitStatus("calls for a person")
	s.pass(time.Minute)
	equal(t, "the Repair's work", s.runs[1].work(), []string{"CollectEvidence", "SaveEvidence"})
	equal(t, "the run in the record", s.record().Summary.Run, s.runs[1].id)
}
