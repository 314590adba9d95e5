package plan

import (
	"maps"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Busy reports whether something runs on the node that must end before its taints may go.
func (s *NodeState) Busy() bool {
	if s.Pool == nil {
		return false
	}
	a := s.Record.AttemptIn(record.Started)
	return (a != nil && s.stillRuns(a)) || s.Record.OpenTest() != nil
}

// unmanageStep is the step of a node that no pool looks after.
func (s *NodeState) unmanageStep() task.Step {
	if s.unmanaged {
		return task.Step{Do: task.Done, Final: true}
	}
	return task.Step{Do: task.DoUnmanage, Key: "let-go", Final: true, Doing: "removing gpuward's marks"}
}

// Unmanage gives the node up. DesiredMetadata then removes all that gpuward put there.
func (s *NodeState) Unmanage() {
	if s.unmanaged {
		return
	}
	if held := s.Record.HoldIDs(); len(held) > 0 {
		s.warn(record.ReasonLetGo, "gpuward no longer looks after the node%s", listed(", and has dropped its holds", held))
	} else {
		s.note(record.ReasonLetGo, "gpuward no longer looks after the node")
	}
	s.Record.Holds, s.Record.Incident = nil, nil
	s.unmanaged = true
}

// Abandon returns the marks that a deleted pool leaves behind: none, or for a node that stays held, its
// taints and its record, from which a later pool goes on.
func (s *NodeState) Abandon(release bool) DesiredMetadata {
	r := s.Record
	s.Pool = nil
	if release || len(r.Holds) == 0 {
		s.Unmanage()
		return s.DesiredMetadata(s.unmanageStep())
	}
	m := DesiredMetadata{Taints: s.Node.Spec.Taints, Labels: map[string]string{}, Annotations: map[string]string{}}
	maps.Copy(m.Labels, s.Node.Labels)
	maps.Copy(m.Annotations, s.Node.Annotations)
	Restore(r, m.Labels, m.Annotations)
	delete(m.Labels, v1alpha1.LabelPhase)
	delete(m.Annotations, v1alpha1.AnnotationAgentWanted)
	delete(m.Annotations, v1alpha1.AnnotationVerifiedBoot)
	s.stopWork(record.WorkWithdrawn, "its pool was deleted")
	if r.AttemptIn(record.Intended) != nil {
		r.Incident.Attempt = nil // its approval and its slot were this pool's
	}
	if t := r.OpenTest(); t != nil {
		t.State, t.Verdict, t.Message = record.Judged, record.NoVerdict, "its pool was deleted"
	}
	return m
}
