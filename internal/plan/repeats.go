package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/repeats"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// faultyGPUs returns the GPUs that the faults name. It is empty unless every fault names one of the inventory.
func (f *Facts) faultyGPUs() []v1alpha1.GPU {
	gpus := f.Record.Inventory
	if report := f.report(); report != nil {
		gpus = slices.Concat(report.GPUs, gpus) // a GPU that was swapped in may not be verified yet
	}
	var named []v1alpha1.GPU
	for _, h := range f.faultsIn(faulty) {
		i := slices.IndexFunc(gpus, func(gpu v1alpha1.GPU) bool { return gpu.Address == h.Device })
		if i < 0 {
			return nil
		}
		if !slices.Contains(named, gpus[i]) {
			named = append(named, gpus[i])
		}
	}
	return named
}

// Subjects returns what the intended attempt counts against: each faulty GPU, or else all GPUs as one.
func (f *Facts) Subjects() [][]v1alpha1.GPU {
	if named := f.faultyGPUs(); len(named) > 0 {
		return slices.Collect(slices.Chunk(named, 1))
	}
	return [][]v1alpha1.GPU{f.Record.Inventory}
}

// Repair is the intended attempt as the GPUs' histories have it, and the time from which earlier ones count.
func (f *Facts) Repair() (repeats.Repair, time.Time) {
	incident := f.Record.Incident
	return repeats.Repair{
		At: f.Now, Node: f.Node.Name, Incident: incident.ID, Action: incident.Attempt.Action,
		Faults: text.Line(strings.Join(f.Record.HoldIDs(), ", "), 200),
	}, latest(f.Record.Forgiven, f.Now.Add(-f.Pool.Spec.Faults.RepeatWindow.Value()))
}

// Recalled applies the number of earlier incidents that needed the same repair.
func (f *Facts) Recalled(earlier int) {
	incident, faults := f.Record.Incident, f.Pool.Spec.Faults
	a := incident.Attempt
	a.Recalled = true
	switch {
	case earlier >= int(faults.RepeatLimit):
		incident.Repeated = fmt.Sprintf("the same GPUs have needed a %s in %d earlier incidents within %s", a.Action, earlier, faults.RepeatWindow)
		incident.Attempt = nil
	case f.Choice().Approval && !a.Approved:
		f.warn("ApprovalNeeded", "the %s of incident %s waits for: gpuward approve %s", a.Action, incident.ID, f.Node.Name)
	}
}

// Preserved notes where the evidence is, or why it is not.
func (f *Facts) Preserved(where string, failure error) {
	f.Record.AttemptIn(record.Intended).Preserved = true
	if failure != nil {
		f.warn("EvidenceLost", "the evidence could not be saved: %v", failure)
	} else {
		f.note("EvidenceSaved", "the evidence is in ConfigMap %s", where)
	}
}

// acceptInventory takes the GPUs that are there as the node's own, when a person vouches for the node.
func (f *Facts) acceptInventory() {
	if report := f.report(); report != nil && report.GPUsUnknown == "" && len(report.GPUs) > 0 && !hasLostGPU(report) {
		f.Record.Inventory = report.GPUs
	}
}
