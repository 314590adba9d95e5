package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const labelUpgradeState = "nvidia.com/gpu-driver-upgrade-state"

// activeUpgradeStates leave out upgrade-required and upgrade-failed, which can stand for weeks.
var activeUpgradeStates = []string{
	"pod-deletion-required", "drain-required", "node-maintenance-required", "post-maintenance-required",
	"pod-restart-required", "validation-required",
}

// reconcileDriver stands back while the GPU Operator upgrades the driver, and verifies a changed one.
func (s *NodeState) reconcileDriver() {
	r := s.Record
	switch {
	case !slices.Contains(activeUpgradeStates, s.Node.Labels[labelUpgradeState]):
		if s.upgrading() {
			r.DriverChanged = s.Now
		}
		r.Upgrading, r.UpgradeOverdue = time.Time{}, false
	case r.Upgrading.IsZero():
		r.Upgrading = s.Now
	case !r.UpgradeOverdue && !s.Now.Before(s.upgradeDeadline()):
		r.UpgradeOverdue = true
		s.warn("UpgradeOverdue", "the GPU Operator has been upgrading the driver since %s; gpuward waits no longer", r.Upgrading.Format(time.RFC3339))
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
	return a != nil && a.InCluster && (a.Action == v1alpha1.ActionReinstall || a.Action == v1alpha1.ActionRollback)
}

func (s *NodeState) upgrading() bool { return !s.Record.Upgrading.IsZero() && !s.Record.UpgradeOverdue }

func (s *NodeState) upgradeDeadline() time.Time {
	return s.Record.Upgrading.Add(s.Pool.Spec.Repair.UpgradeDeadline.Value())
}
