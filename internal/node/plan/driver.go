package plan

import (
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/workflows/contract"
)

// reconcileDriver stands back while the GPU Operator upgrades the driver, and verifies a changed one.
func (s *NodeState) reconcileDriver() {
	r := s.Record
	switch {
	case !s.Stack().Upgrading(s.Node.Labels):
		if s.upgrading() {
			r.DriverChanged = s.Now
		}
		r.Upgrading, r.UpgradeOverdue = time.Time{}, false
	case r.Upgrading.IsZero():
		r.Upgrading = s.Now
	case !r.UpgradeOverdue && !s.Now.Before(s.upgradeDeadline()):
		r.UpgradeOverdue = true
		s.warn(
			record.ReasonUpgradeOverdue,
			"the GPU Operator has been upgrading the driver since %s; gpuward waits no longer",
			r.Upgrading.Format(time.RFC3339),
		)
	}
	report := s.report()
	if report == nil || s.upgrading() || s.gate() != nil {
		return
	}
	if r.Driver != "" && report.DriverVersion != "" && report.DriverVersion != r.Driver {
		s.closeGate(contract.WorkflowReboot, fmt.Sprintf("the driver has changed from %s to %s", r.Driver, report.DriverVersion))
	}
}

// changesDriver is true for an attempt that replaces the GPU Operator's driver pod.
func changesDriver(a *record.Attempt) bool {
	return a != nil && a.InCluster && traitsOf(a).ReplacesPod == stack.Driver
}

func (s *NodeState) upgrading() bool { return !s.Record.Upgrading.IsZero() && !s.Record.UpgradeOverdue }

func (s *NodeState) upgradeDeadline() time.Time {
	return s.Record.Upgrading.Add(s.Pool.Spec.Repair.UpgradeDeadline.Value())
}
