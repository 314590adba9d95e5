package plan

import (
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// withEvidence saves the evidence of each new fault ahead of the next step of its repair. A person is told no later for that.
func (s *NodeState) withEvidence(next task.Step) task.Step {
	var unsaved []string
	for _, h := range s.faultsIn(faulty) {
		if !h.Saved {
			unsaved = append(unsaved, h.Stamp())
		}
	}
	if len(unsaved) == 0 || !s.hasAgent() || s.Record.OpenSummary() == nil || s.othersAtWork() {
		return next
	}
	step := task.Step{
		Procedure: contract.WorkflowRepair, Do: task.DoSaveEvidence, Purpose: task.ToDiagnose, Key: "preserve/" + text.Digest(unsaved...),
		Phase: next.Phase, Final: next.Final, Until: next.Until, Doing: "saving the evidence", Agent: s.ready(), AgentDown: !s.ready(),
	}
	if next.Final {
		step.Doing = next.Doing
	}
	return step
}

// EvidenceSaved notes where the evidence is, or why it is not.
func (s *NodeState) EvidenceSaved(where string, failure error) {
	if a := s.Record.AttemptIn(record.Intended); a != nil && s.Next().Purpose == "" {
		a.EvidenceSaved = true
	}
	for i := range s.Record.Holds {
		s.Record.Holds[i].Saved = s.Record.Holds[i].Kind == record.Fault
	}
	if failure != nil {
		s.warn(record.ReasonEvidenceLost, "the evidence could not be saved: %v", failure)
	} else {
		s.note(record.ReasonEvidenceSaved, "the evidence is in ConfigMap %s", where)
	}
}
