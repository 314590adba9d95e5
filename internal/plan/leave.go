package plan

import (
	"maps"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// busy reports whether something runs on the node that must end before its taints may go.
func (f *Facts) busy() bool {
	if f.Pool == nil {
		return false
	}
	a := f.Record.AttemptIn(record.Started)
	return (a != nil && f.Now.Before(f.attemptDue(a))) || f.Record.OpenTrial() != nil
}

// Busy is busy for a caller that decides whether to look after the node at all.
func (f *Facts) Busy() bool { return f.busy() }

// lettingGo is the step of a node that no pool looks after.
func (f *Facts) lettingGo() task.Step {
	if f.letGo {
		return task.Step{Do: task.Done, Final: true}
	}
	return task.Step{Do: task.LetGo, Key: "let-go", Final: true, Doing: "removing gpuward's marks"}
}

// LetGo gives the node up. Marks then removes all that gpuward put there.
func (f *Facts) LetGo() {
	if f.letGo {
		return
	}
	if held := f.Record.HoldIDs(); len(held) > 0 {
		f.warn("LetGo", "gpuward no longer looks after the node%s", listed(", and has dropped its holds", held))
	} else {
		f.note("LetGo", "gpuward no longer looks after the node")
	}
	f.Record.Holds, f.Record.Incident, f.letGo = nil, nil, true
}

// Abandon returns the marks that a deleted pool leaves behind: none, or for a node that stays held, its
// taints and its record, from which a later pool goes on.
func (f *Facts) Abandon(release bool) Marks {
	r := f.Record
	if f.Pool = nil; release || len(r.Holds) == 0 {
		f.LetGo()
		return f.Marks(f.lettingGo())
	}
	m := Marks{Taints: f.Node.Spec.Taints, Labels: map[string]string{}, Annotations: map[string]string{}}
	maps.Copy(m.Labels, f.Node.Labels)
	maps.Copy(m.Annotations, f.Node.Annotations)
	GiveBack(r, m.Labels, m.Annotations)
	delete(m.Labels, v1alpha1.LabelPhase)
	delete(m.Annotations, v1alpha1.AnnotationAgentWanted)
	delete(m.Annotations, v1alpha1.AnnotationVerifiedBoot)
	if r.AttemptIn(record.Intended) != nil {
		r.Incident.Attempt = nil // its approval and its slot were this pool's
	}
	if t := r.OpenTrial(); t != nil {
		t.State, t.Verdict, t.Message = record.Judged, record.NoVerdict, "its pool was deleted"
	}
	return m
}
