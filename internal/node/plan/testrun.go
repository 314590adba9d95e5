package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// testStep follows a test of gpuward's own to its verdict.
func (s *NodeState) testStep(t *record.TestRun) task.Step {
	step := task.Step{Procedure: contract.WorkflowCertification, Key: "trial/" + t.Name, Phase: v1alpha1.PhaseCertifying}
	switch {
	case s.TestVerdict != "" || s.interrupted(t, s.TestVerdict) != "" || !s.Now.Before(t.Deadline):
		step.Do, step.Doing = task.DoConcludeTest, "taking the verdict of "+testName(t)
	case t.State == record.Intended:
		step.Do, step.Doing = task.DoCreateTest, "creating "+testName(t)
	default:
		step.Do, step.Doing = task.Wait, "waiting for "+testName(t)
		step.WaitingFor = task.TestVerdict
	}
	step.Key += "/" + string(step.Do)
	if s.Now.Before(t.Deadline) {
		step.Until = t.Deadline
	}
	return step
}

func testName(t *record.TestRun) string {
	kind := "Certification"
	if t.Job {
		kind = "Job"
	}
	return fmt.Sprintf("%s %s/%s", kind, t.Namespace, t.Name)
}

// interrupted says why the test can no longer prove anything, or is no longer wanted.
func (s *NodeState) interrupted(t *record.TestRun, verdict record.TestVerdict) string {
	switch {
	case s.Leaving:
		return "the node is leaving its pool"
	case s.deleting():
		return "the Node is being deleted"
	case s.inMaintenance():
		return "the node is in maintenance"
	case t.Boot != s.boot() || s.gate() != nil:
		return "the node must be verified first"
	case len(s.Record.HoldsOf(record.Fault)) > 0:
		return "the node has a fault"
	case t.BurnIn && (s.Pool.Spec.BurnIn == nil || !s.ready() || s.Record.Work.Open()):
		return "the node is not Ready or has planned work, or the pool has no burn-in any more"
	case t.Variant == "" && !t.BurnIn && (s.hold(record.AwaitingTest) == nil || s.Pool.Spec.Proof == nil):
		return "no proof is needed any more"
	case t.Variant != "" && verdict == "" && s.CertificationsKnown &&
		!slices.ContainsFunc(s.recoverable(), func(h record.Hold) bool { return h.Variant == t.Variant }):
		return "no rerun is needed any more"
	}
	return ""
}

// TestCreated notes that the test exists.
func (s *NodeState) TestCreated() {
	s.Record.TestRun.State = record.Started
	s.note(record.ReasonTrialStarted, "created %s", testName(s.Record.TestRun))
}

// ConcludeTest copies the verdict into the record, where deleting the test cannot change it.
func (s *NodeState) ConcludeTest(verdict record.TestVerdict, message string) {
	t := s.Record.TestRun
	interrupted := s.interrupted(t, verdict)
	t.State = record.Judged
	if t.BurnIn {
		defer s.burnInEnded(t)
	}
	if interrupted != "" {
		t.Verdict, t.Message = record.NoVerdict, interrupted
		s.note(record.ReasonTrialAbandoned, "%s does not count: %s", testName(t), interrupted)
		return
	}
	t.Verdict, t.Message = verdict, message
	if t.Verdict == "" {
		t.Verdict, t.Message = record.NoVerdict, "it passed its deadline"
	}
	if t.Verdict == record.Passed {
		s.Record.LastPassed = s.Now
		s.note(record.ReasonTrialPassed, "%s passed", testName(t))
	} else {
		s.warn(record.ReasonTrialNotPassed, "%s did not pass: %s", testName(t), cmp.Or(t.Message, "it failed"))
	}
	if t.Variant != "" {
		s.rerunEnded(t)
	} else if !t.BurnIn {
		s.proofEnded(t.Verdict)
	}
}

func (s *NodeState) proofEnded(verdict record.TestVerdict) {
	unproven := s.hold(record.AwaitingTest)
	unproven.Runs, unproven.Failed = unproven.Runs+1, verdict == record.Failed
	if verdict == record.Passed {
		s.Record.Drop(unproven.ID)
	}
}

func (s *NodeState) rerunEnded(t *record.TestRun) {
	incident := s.Record.OpenIncident()
	if incident == nil {
		return
	}
	if incident.Reruns == nil {
		incident.Reruns = map[string]int{}
	}
	incident.Reruns[t.Variant]++
	incident.Progress = s.Now
	s.judgeByRerun(t.Verdict)
	if t.Verdict != record.Passed {
		incident.RerunAsked = false
	}
	// Only a real failure earns another rung. A skipped node says nothing about the last repair.
	if t.Verdict == record.Failed {
		incident.Repaired = false
	}
	if unproven := s.hold(record.AwaitingTest); unproven != nil && t.Verdict == record.Passed {
		unproven.Failed = false
	}
}

// TestFits reports whether the test is one that the planner could have named. A record that was forged can name any.
func (s *NodeState) TestFits(namespace string) bool {
	t, proof := s.Record.TestRun, s.Pool.Spec.Proof
	if b := s.Pool.Spec.BurnIn; t.BurnIn {
		return b != nil && t.Namespace == cmp.Or(b.Namespace, namespace) && t.Job == (b.Job != nil)
	}
	if t.Variant == "" {
		return proof != nil && t.Namespace == cmp.Or(proof.Namespace, namespace) && t.Job == (proof.Job != nil)
	}
	return !t.Job && slices.ContainsFunc(s.Runs, func(run certification.Run) bool { return run.Namespace == t.Namespace })
}
