package plan

import (
	"slices"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const maxBadVersions = 8

func (s *NodeState) judgeAttempt(fresh bool, stateOf func(record.Hold) state) {
	a := s.Record.AttemptIn(record.Started)
	if a == nil {
		return
	}
	if a.Planned {
		s.judgeDeed(a, fresh)
		return
	}
	if s.lost(a) {
		failure := "has not come back from the " + a.Rung()
		if traitsOf(a).RemovesNode {
			failure = "was not replaced"
		}
		s.warn(record.ReasonAttemptFailed, "the node %s (attempt %s)", failure, a.ID)
		s.summarizeResult(false)
		a.AwaitsRerun = false
		s.judged(a, faulty)
		if traitsOf(a).EndsBoot {
			s.exhaust(a) // the first may still be on its way
		}
		return
	}
	result, faults := cured, s.Record.HoldsOf(record.Fault)
	for _, h := range slices.DeleteFunc(slices.Clone(faults), sharedPortLoss) {
		result = max(result, stateOf(h))
	}
	switch forTest := a.AwaitsRerun && len(faults) == 0; {
	case !fresh || !a.CommandEnded || (traitsOf(a).EndsBoot && a.Boot == s.boot()) || result == unknown || s.tooEarly(a, result):
		return
	case forTest && !a.CommandFailed:
		s.note(record.ReasonAttemptEnded, "the %s has ended (attempt %s); a rerun tells whether it helped", a.Action, a.ID)
	default:
		s.tellResult(a, result == cured && !forTest)
	}
	s.judged(a, result)
}

// judgeByRerun gives a repair for a failed certification its result.
func (s *NodeState) judgeByRerun(verdict record.TestVerdict) {
	if a := s.Record.AttemptIn(record.Judged); a != nil && a.AwaitsRerun && verdict != record.NoVerdict {
		s.tellResult(a, verdict == record.Passed)
	}
}

func (s *NodeState) tellResult(a *record.Attempt, helped bool) {
	a.AwaitsRerun = false
	s.summarizeResult(helped)
	if helped {
		s.note(record.ReasonAttemptSucceeded, "the node is healthy after the %s (attempt %s)", a.Action, a.ID)
	} else {
		s.warn(record.ReasonAttemptFailed, "the %s did not help (attempt %s)", a.Action, a.ID)
	}
}

// tooEarly gives an attempt its whole timeout where its effect shows late. A power cycle comes some
// time after the hook has answered, even if the node has recovered, and others take their time to update the Node.
func (s *NodeState) tooEarly(a *record.Attempt, result state) bool {
	slow := !slices.ContainsFunc(s.faultsIn(faulty), func(h record.Hold) bool { return h.Code != codeCondition && h.Code != codeUnallocatable })
	return s.Now.Before(a.Deadline) && ((slow && result == faulty) || (traitsOf(a).TakesNodeDown && !traitsOf(a).EndsBoot && a.Boot == s.boot()))
}

func (s *NodeState) judged(a *record.Attempt, result state) {
	incident := s.Record.Incident
	a.State, incident.Progress, incident.Repaired = record.Judged, s.Now, true
	if changesDriver(a) {
		s.Record.DriverChanged = s.Now
	}
	dequeue(a)
	switch {
	case s.hold(record.RepairRunning) != nil:
		s.Record.Drop(string(record.RepairRunning)) // a person has cleared the node, and wants no proof
	case a.Blameless && result == cured:
		delete(incident.Spent, a.Counter())
	default:
		s.askProof(v1alpha1.AfterRepair)
	}
	if a.Action != v1alpha1.ActionUpdate {
		return
	}
	incident.Update, incident.Spent, incident.Exhausted = a.Version, nil, nil
	if result != cured {
		bad := append(slices.Clone(s.Record.BadVersions), a.Version) // learnBaseline takes it back if the new round ends well
		s.Record.BadVersions = bad[max(0, len(bad)-maxBadVersions):]
	}
}
