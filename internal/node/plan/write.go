package plan

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Write returns the Node's metadata as this edit leaves it, with the record. Call it once.
func (s *NodeState) Write(step task.Step, run Run) (DesiredMetadata, error) {
	m := s.DesiredMetadata(step)
	if step.Do == task.Wait || step.Final {
		s.nameRepair(run) // a person may come to look, and this run may never have another cause to write
	}
	// Without a note, only a comparison of the records tells whether this edit writes at all.
	if len(s.Notes) == 0 || m.Forget {
		if err := m.PutRecord(s.Record); err != nil || m.Forget || run == (Run{}) || !m.DiffersFrom(s.Node) {
			return m, err
		}
	}
	if run != (Run{}) {
		s.signWrite(run, step)
	}
	encoded, err := record.Encode(s.Record)
	m.Annotations[v1alpha1.AnnotationRecord] = encoded
	return m, err
}

// DiffersFrom reports whether the Node needs a patch.
func (m DesiredMetadata) DiffersFrom(node *corev1.Node) bool {
	return !maps.Equal(m.Annotations, node.Annotations) || !maps.Equal(m.Labels, node.Labels) ||
		!equality.Semantic.DeepEqual(m.Taints, node.Spec.Taints)
}

// PutRecord leaves a record that has not changed as it stands, with any fields of a later release.
func (m DesiredMetadata) PutRecord(r *record.Record) error {
	if m.Forget {
		delete(m.Annotations, v1alpha1.AnnotationRecord)
		return nil
	}
	after, err := record.Encode(r)
	stored := m.Annotations[v1alpha1.AnnotationRecord]
	if err != nil || after == stored {
		return err
	}
	if old, err := record.Decode(stored); err == nil {
		if before, _ := record.Encode(old); before == after {
			return nil
		}
	}
	m.Annotations[v1alpha1.AnnotationRecord] = after
	return nil
}

// Run identifies one of the node's own workflows. The zero value is anybody else.
type Run struct {
	// Workflow is the run's type.
	Workflow, ID string
}

// RunOf identifies a node's workflow by its id, type and run id. One that was started by hand is none of its own.
func RunOf(node, workflowID, workflowType, runID string) Run {
	switch workflowID {
	case contract.NodeWorkflowID(node):
		return Run{Workflow: contract.WorkflowNode, ID: runID}
	case contract.WorkID(node):
		return Run{Workflow: workflowType, ID: runID}
	}
	return Run{}
}

// signWrite notes that a run has made this edit, and so knows where the node stands after it.
func (s *NodeState) signWrite(run Run, step task.Step) {
	knows := s.Fingerprint(step)
	write := record.Write{At: s.Now, Workflow: run.Workflow, Knows: knows.Step}
	if run.Workflow == contract.WorkflowNode {
		write.Knows = knows.Status
	}
	s.Record.LastWrite = write
	s.nameRepair(run)
}

func (s *NodeState) nameRepair(run Run) {
	summary := s.Record.Summary
	if summary != nil && run.Workflow == contract.WorkflowRepair && (summary.Ended.IsZero() || summary.Ended.Equal(s.Now)) {
		summary.Run = run.ID
	}
}
