package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// groupFailure returns the first hold from a run in which the node was one of many, or nil.
func (s *NodeState) groupFailure() *record.Hold {
	for _, h := range s.Record.HoldsOf(record.Certification) {
		if !s.SingleNode(h) && len(h.Sources) > 0 && !h.Sources[len(h.Sources)-1].Own {
			return &h
		}
	}
	return nil
}

// Isolations are those that could be run for the node's holds.
func Isolations(r *record.Record, pool *v1alpha1.GPUPool) (all []contract.Isolation) {
	s := &NodeState{Inputs: Inputs{Pool: pool}, Record: r}
	for _, h := range r.HoldsOf(record.Certification) {
		if !s.SingleNode(h) && len(h.Sources) > 0 && h.Variant != v1alpha1.VariantBurnIn {
			all = append(all, isolationOf(h))
		}
	}
	return slices.Compact(all)
}

func isolationOf(h record.Hold) contract.Isolation {
	source := h.Sources[len(h.Sources)-1]
	return contract.Isolation{Namespace: source.Namespace, Name: source.Name, Variant: h.Variant}
}

// Isolating returns the isolation that the node waits for, or nil.
func (s *NodeState) Isolating() *contract.Isolation {
	if s.Pool == nil {
		return nil
	}
	switch h, i := s.groupFailure(), s.Record.Isolation; {
	case i.Open():
		return &i.Isolation
	case i == nil && h != nil && s.Pool.Spec.Certification.Recovery.Isolate:
		return new(isolationOf(*h))
	}
	return nil
}

func (s *NodeState) blamed(h record.Hold) bool {
	return s.Record.Isolation.Of(h) && s.Record.Isolation.Blamed
}

// NoteIsolation stores the node's part in an isolation, unless it is in another one or no longer held for that run.
func (s *NodeState) NoteIsolation(now record.Isolation) {
	old := s.Record.Isolation
	if !slices.ContainsFunc(s.Record.Holds, now.Of) || (old != nil && (old.Isolation != now.Isolation || old.Blamed)) {
		return
	}
	s.Record.Isolation = &now
	if now.Blamed {
		s.Record.Incident.Progress = s.Now
		s.warn(record.ReasonBlamed, "for the failure of %s", DescribeIsolation(&now))
	}
}

// DescribeIsolation names the failed run, the round and the partners.
func DescribeIsolation(i *record.Isolation) string {
	return fmt.Sprintf("Certification %s/%s, in round %d%s", i.Namespace, i.Name, max(i.Round, 1), listed("; its partners", i.Partners))
}

// certificationWait is the step of a node that only failed certifications hold.
func (s *NodeState) certificationWait() task.Step {
	i, awaited := s.Record.Isolation, s.Isolating()
	if awaited != nil {
		step := waiting("", task.Certification, "waiting for the isolation of %s", DescribeIsolation(cmp.Or(i, &record.Isolation{Isolation: *awaited})))
		return s.dueBy(step, s.QuarantinedSince().Add(s.Pool.Spec.Repair.Drain.JobDeadline.Value()))
	}
	step := waiting("", task.Certification, "waiting for a Certification that lists the node as passed, or for clear")
	if h := s.groupFailure(); i != nil {
		step.Doing += "; " + cmp.Or(i.Unexplained, "it is blamed") + " (" + DescribeIsolation(i) + ")"
	} else if h != nil {
		step.Doing += fmt.Sprintf("; to find the node at fault: gpuward certify --isolate %s/%s", isolationOf(*h).Namespace, isolationOf(*h).Name)
	}
	step.Final = true
	return step
}
