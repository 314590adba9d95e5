package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxFlaps bounds the faults whose returns are counted.
const maxFlaps = 8

// noteGone remembers a fault that has ended with no repair, and so may come back.
func (s *NodeState) noteGone(h record.Hold) {
	flaps := s.Record.Flaps
	if flaps == nil {
		flaps = map[string]record.Flap{}
	}
	maps.DeleteFunc(flaps, func(id string, flap record.Flap) bool {
		return id != h.ID && s.Record.Hold(id) == nil && !s.withinFlapWindow(flap.Gone)
	})
	if flap, known := flaps[h.ID]; h.Code != codeReported && (known || len(flaps) < maxFlaps) {
		flap.Gone = s.Now
		flaps[h.ID] = flap
	}
	s.Record.Flaps = flaps
}

func (s *NodeState) withinFlapWindow(at time.Time) bool {
	return !at.IsZero() && s.Now.Sub(at) < s.Pool.Spec.Faults.FlapWindow.Value()
}

// countReturn keeps the node out past the fault's end if it has come back too often.
func (s *NodeState) countReturn(id string) {
	flap, faults := s.Record.Flaps[id], s.Pool.Spec.Faults
	if !s.withinFlapWindow(flap.Gone) {
		return
	}
	returns := append(slices.DeleteFunc(flap.Returns, func(at time.Time) bool { return !s.withinFlapWindow(at) }), s.Now)
	s.Record.Flaps[id] = record.Flap{Returns: returns[max(0, len(returns)-int(faults.FlapLimit)):]}
	if len(returns) >= int(faults.FlapLimit) && s.hold(record.Flapping) == nil {
		why := fmt.Sprintf("%s has come back %d times within %s", id, len(returns), faults.FlapWindow)
		s.Record.Put(record.Hold{ID: string(record.Flapping), Kind: record.Flapping, Since: s.Now, Message: why})
		s.warn(record.ReasonFlapping, "%s; the node stays out until it has had no fault for %s, or is cleared", why, faults.QuietFor)
	}
}

func (s *NodeState) reconcileQuiet() {
	switch h := s.hold(record.Flapping); {
	case h == nil:
	case len(s.Record.HoldsOf(record.Fault)) > 0 || slices.ContainsFunc(s.Findings(), s.open):
		h.QuietSince = time.Time{}
	case h.QuietSince.IsZero():
		h.QuietSince = s.Now
	}
}

// quietAt is when the node will have been quiet for long enough, or zero while it is not quiet.
func (s *NodeState) quietAt(h *record.Hold) time.Time {
	if h.QuietSince.IsZero() {
		return time.Time{}
	}
	return h.QuietSince.Add(s.Pool.Spec.Faults.QuietFor.Value())
}

// quietStep ends with an inspection, since a dead agent is quiet too.
func (s *NodeState) quietStep(h *record.Hold) task.Step {
	quiet := s.quietAt(h)
	switch {
	case !s.reached(quiet):
		step := waiting(contract.WorkflowRepair, task.Quiet, "waiting for %s with no fault, or for clear", s.Pool.Spec.Faults.QuietFor)
		step.Until = quiet
		return step
	case !s.ready():
		return s.overdue(waiting(contract.WorkflowRepair, task.NodeReady, "waiting for the node to be Ready"), quiet)
	}
	return s.overdue(s.inspectStep(contract.WorkflowRepair, task.ToDiagnose, "confirming that the node is quiet"+s.unclearBecause()), quiet)
}

func (s *NodeState) dropIfQuiet() {
	if h := s.hold(record.Flapping); h != nil && s.reached(s.quietAt(h)) && s.unclearBecause() == "" {
		s.Record.Drop(string(record.Flapping))
		s.note(record.ReasonHoldDropped, "the node has had no fault for %s", s.Pool.Spec.Faults.QuietFor)
	}
}
