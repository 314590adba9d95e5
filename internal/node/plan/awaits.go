package plan

import (
	"strings"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Awaited is what a person must do before a node can go on. The commands print these values, so they are fixed.
type Awaited string

// What a node can wait for.
const (
	AwaitsApproval       Awaited = "approval"
	AwaitsNodeResume     Awaited = "node-resume"
	AwaitsPoolResume     Awaited = "pool-resume"
	AwaitsFleetResume    Awaited = "fleet-resume"
	AwaitsBreakerReset   Awaited = "breaker-reset"
	AwaitsMaintenanceEnd Awaited = "maintenance-end"
	// AwaitsPerson is for trouble that no one command ends.
	AwaitsPerson Awaited = "person"
)

// Awaits says what the step needs from a person, or "".
func (s *NodeState) Awaits(step task.Step) Awaited {
	intended := s.Record.AttemptIn(record.Intended)
	switch halted := s.poolPause(); {
	case step.Phase == v1alpha1.PhaseNeedsHuman && step.Final:
		return AwaitsPerson
	case step.Procedure != "" && BlockedDrain(s.Record) != nil:
		return AwaitsPerson
	case step.Do != task.Wait || step.Procedure != "":
		return ""
	case s.Pause != "":
		return AwaitsNodeResume
	case halted != "" && strings.HasSuffix(step.Doing, halted) && PauseOf(s.Pool.Annotations) != "":
		return AwaitsPoolResume
	case halted != "" && strings.HasSuffix(step.Doing, halted):
		return AwaitsFleetResume
	case s.inMaintenance() && step.Final:
		return AwaitsMaintenanceEnd
	case s.inMaintenance() || s.upgrading():
		return ""
	case intended != nil && !intended.Approved && s.Choice().Approval:
		return AwaitsApproval
	case intended != nil && budget.BreakerOpen(s.Pool):
		return AwaitsBreakerReset
	case step.Final:
		return AwaitsPerson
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
	s := &NodeState{Record: r, Pool: pool}
	for _, h := range r.HoldsOf(record.Certification) {
		if !s.reruns() || !s.SingleNode(h) {
			return &h
		}
	}
	return nil
}
