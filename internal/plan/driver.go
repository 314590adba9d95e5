package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/verdict"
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
		f.excuseUpgrade()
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

// excuseUpgrade forgets the failed starts that a change of driver brings about. A GPU that stays away is missed in the inventory.
func (f *Facts) excuseUpgrade() {
	if !f.upgrading() || len(f.Record.Inventory) == 0 {
		return
	}
	for _, finding := range f.reported(f.report()) {
		if finding.Code == verdict.InitFailed && !finding.Since.Time.Before(f.Record.Upgrading) && f.Record.Hold(finding.ID) == nil {
			f.dismiss(record.Hold{ID: finding.ID, Finding: finding.Since.UTC()})
		}
	}
}

func (f *Facts) upgrading() bool { return !f.Record.Upgrading.IsZero() && !f.Record.UpgradeOverdue }

func (f *Facts) upgradeDeadline() time.Time {
	return f.Record.Upgrading.Add(f.Pool.Spec.Repair.UpgradeDeadline.Value())
}
