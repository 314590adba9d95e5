package plan

import (
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
)

// busy reports whether something runs on the node that must end before its taints may go.
func (f *Facts) busy() bool {
	if f.Pool == nil {
		return false
	}
	a := f.Record.AttemptIn(record.Started)
	return (a != nil && f.Now.Before(f.attemptDue(a))) || f.Record.OpenTrial() != nil
}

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
