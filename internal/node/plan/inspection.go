package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
)

// settle bounds one inspection. It covers the thirty checks that a transitional service gets.
const settle = 6 * time.Minute

// inspectStep returns an inspection, or the wait before the next if the last one settled nothing.
func (s *NodeState) inspectStep(procedure string, purpose task.Purpose, doing string) task.Step {
	step := task.Step{Procedure: procedure, Do: task.DoJudge, Purpose: purpose, Key: s.inspectionKey(), Doing: doing, Agent: true}
	if s.hasAgent() && s.ready() {
		step.Do, step.Inspection = task.DoInspect, &task.Inspection{Start: s.gate() != nil && s.Pause == "", Settle: settle}
	}
	return s.withBackoff(step)
}

// inspectionKey changes with the question that an inspection answers, so that an earlier reading answers no later question.
func (s *NodeState) inspectionKey() string {
	parts := []string{s.boot(), fmt.Sprint(s.ready())}
	if gate := s.gate(); gate != nil {
		parts = append(parts, gate.Stamp())
	}
	if a := s.Record.AttemptIn(record.Started); a != nil {
		parts = append(parts, a.ID)
	}
	if request := s.unchecked(); request != nil {
		parts = append(parts, request.Run)
	}
	return "look/" + text.Digest(parts...)
}

// withBackoff turns a step into a wait while nothing has changed since it was last tried.
func (s *NodeState) withBackoff(step task.Step) task.Step {
	look := s.Record.LastInspection
	again := look.At.Add(ladder.Backoff(s.Pool.Spec.Repair, look.Tries))
	if look.Inputs == s.inputsDigest(step.Key) && s.Now.Before(again) {
		step.Do, step.WaitingFor = task.Wait, task.NextCheck
		step.Inspection, step.Until = nil, again
	}
	return step
}

// recordTry notes that the step with this key has been taken, if the node still needs the same step.
func (s *NodeState) recordTry(key string) {
	tries := s.Record.LastInspection.Tries
	s.Record.LastInspection = record.Inspection{}
	s.Reconcile()
	if s.Next().Key == key {
		s.Record.LastInspection = record.Inspection{At: s.Now, Inputs: s.inputsDigest(key), Tries: tries + 1}
	}
}

func (s *NodeState) inputsDigest(key string) string {
	report, _ := json.Marshal(s.report()) // plain data
	a := s.Record.AttemptIn(record.Started)
	late := a != nil && !s.Now.Before(a.Deadline)
	short := s.shortfall(s.report(), int(s.Pool.Spec.Verification.GPUs))
	return text.Digest(key, string(report), fmt.Sprint(short, s.CertificationsKnown, s.Pool.Generation, late, s.Pause, len(s.faultsIn(faulty))))
}

// ApplyInspection applies an inspection: it judges the attempt, drops what is cured, lifts the gate if the
// node is fit, and picks the next attempt. The reading is nil if the agent was not asked.
func (s *NodeState) ApplyInspection(reading *task.Reading) {
	key := s.Next().Key
	fresh := s.ready() && (!s.hasAgent() || (reading != nil && reading.BootID == s.boot() && s.report() != nil))
	if fresh {
		if gate := s.gate(); gate != nil {
			gate.Inspected = true
		}
		s.Reconcile()
		s.markChecked()
	}
	// The report may be newer than the reading, or the other way round. Each can veto a cure.
	stateOf := func(h record.Hold) state {
		if reported := s.stateOf(h, s.report()); reported != cured {
			return reported
		}
		return min(s.stateOf(h, reading), unknown)
	}
	s.judgeAttempt(fresh, stateOf)
	if fresh && s.Pause == "" && s.Record.AttemptIn(record.Started) == nil {
		s.dropCured(stateOf)
		s.dropIfQuiet()
		s.verify(reading)
	}
	if fresh || !s.ready() {
		s.intend()
	}
	s.recordTry(key)
}

func (s *NodeState) dropCured(stateOf func(record.Hold) state) {
	repaired := slices.ContainsFunc(s.Notes, func(note record.Entry) bool { return note.Reason == record.ReasonAttemptSucceeded })
	for _, h := range s.Record.HoldsOf(record.Fault) {
		if stateOf(h) == cured {
			s.dismiss(h)
			s.note(record.ReasonCured, "the fault (%s) is cured", h.ID)
			if !repaired && !h.Blameless {
				s.noteGone(h)
			}
		}
	}
}
