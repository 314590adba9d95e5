package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const labelUpgradeState = "nvidia.com/gpu-driver-upgrade-state"

// activeUpgradeStates leave out upgrade-required and upgrade-failed, which can stand for weeks.
var activeUpgradeStates = []string{
	"pod-deletion-required", "drain-required", "node-maintenance-required", "post-maintenance-required",
	"pod-restart-required", "validation-required",
}

// followDriver stands back while the GPU Operator upgrades the driver, and verifies a changed one.
func (f *Facts) followDriver() {
	r := f.Record
	switch {
	case !slices.Contains(activeUpgradeStates, f.Node.Labels[labelUpgradeState]):
		if f.upgrading() {
			r.DriverChanged = f.Now
		}
		r.Upgrading, r.UpgradeOverdue = time.Time{}, false
	case r.Upgrading.IsZero():
		r.Upgrading = f.Now
	case !r.UpgradeOverdue && !f.Now.Before(f.upgradeDeadline()):
		r.UpgradeOverdue = true
		f.warn("UpgradeOverdue", "the GPU Operator has been upgrading the driver since %s; gpuward waits no longer", r.Upgrading.Format(time.RFC3339))
	}
	report := f.report()
	if report == nil || f.upgrading() || f.gate() != nil {
		return
	}
	if r.Driver != "" && report.DriverVersion != "" && report.DriverVersion != r.Driver {
		f.closeGate(contract.WorkflowReboot, fmt.Sprintf("the driver has changed from %s to %s", r.Driver, report.DriverVersion))
	}
}

// changesDriver is true for an attempt that replaces the GPU Operator's driver pod.
func changesDriver(a *record.Attempt) bool {
	return a != nil && a.InCluster && (a.Action == v1alpha1.ActionReinstall || a.Action == v1alpha1.ActionRollback)
}

func (f *Facts) upgrading() bool { return !f.Record.Upgrading.IsZero() && !f.Record.UpgradeOverdue }

func (f *Facts) upgradeDeadline() time.Time {
	return f.Record.Upgrading.Add(f.Pool.Spec.Repair.UpgradeDeadline.Value())
}
