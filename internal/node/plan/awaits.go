package plan

import (
	"fmt"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Awaits says what the step needs from a person, or "".
func (s *NodeState) Awaits(step task.Step) task.Awaited {
	switch {
	case step.Phase == v1alpha1.PhaseNeedsHuman && step.Final:
		return task.Person
	case step.WaitingFor.NeedsPerson():
		return step.WaitingFor
	case step.WaitingFor == task.NodeDeletion:
	case BlockedDrain(s.Record) != nil, step.Do == task.Wait && step.Final:
		return task.Person
	}
	return ""
}

// BlockedDrain returns the attempt whose drain has timed out, or nil. It is tried again and again, and so is no NeedsHuman.
func BlockedDrain(r *record.Record) *record.Attempt {
	if a := r.AttemptIn(record.Intended); a != nil && a.Blocked && r.Hold(string(record.Maintenance)) == nil {
		return a
	}
	return nil
}

// AwaitsPass returns a certification hold that gpuward does not rerun, or nil.
func AwaitsPass(r *record.Record, pool *v1alpha1.GPUPool) *record.Hold {
	s := &NodeState{Inputs: Inputs{Pool: pool}, Record: r}
	for _, h := range r.HoldsOf(record.Certification) {
		if (!s.reruns() || !s.rerunnable(h)) && s.Isolating() == nil {
			return &h
		}
	}
	return nil
}

// ApprovalRequest asks for the approval that the node's attempt waits for, or is empty if it waits for none.
func ApprovalRequest(node string, r *record.Record) string {
	a := r.AttemptIn(record.Intended)
	if a == nil || !a.NeedsApproval {
		return ""
	}
	return fmt.Sprintf("the %s of incident %s waits for: gpuward approve %s", a.Rung(), r.Incident.ID, node)
}
