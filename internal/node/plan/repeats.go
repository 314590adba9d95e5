package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// faultyGPUs returns the GPUs that the faults name. It is empty unless every fault names one of the inventory.
func (s *NodeState) faultyGPUs() []v1alpha1.GPU {
	gpus := s.Record.Inventory
	if report := s.report(); report != nil {
		gpus = slices.Concat(report.GPUs, gpus) // a GPU that was swapped in may not be verified yet
	}
	var named []v1alpha1.GPU
	for _, h := range s.faultsIn(faulty) {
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

// Subjects returns what the intended attempt counts against: each faulty GPU or other device, or else all GPUs as one.
func (s *NodeState) Subjects() [][]v1alpha1.GPU {
	if s.blamelessAttempt() || s.acting() {
		return nil
	}
	if named := s.faultyGPUs(); len(named) > 0 {
		return slices.Collect(slices.Chunk(named, 1))
	}
	if devices := s.faultyDevices(); len(devices) > 0 {
		return slices.Collect(slices.Chunk(devices, 1))
	}
	return [][]v1alpha1.GPU{s.Record.Inventory}
}

// Repair is the intended attempt as the GPUs' histories have it, and the time from which earlier ones count.
func (s *NodeState) Repair() (ladder.PastRepair, time.Time) {
	incident := s.Record.Incident
	return ladder.PastRepair{
		At: s.Now, Node: s.Node.Name, Incident: incident.ID, Action: incident.Attempt.Action,
		Faults: text.Line(strings.Join(s.Record.HoldIDs(), ", "), 200),
	}, latest(s.Record.RepeatCountResetAt, s.Now.Add(-s.Pool.Spec.Faults.RepeatWindow.Value()))
}

// CheckRepeatLimit applies the number of earlier incidents that needed the same repair.
func (s *NodeState) CheckRepeatLimit(earlier int) {
	incident, faults := s.Record.Incident, s.Pool.Spec.Faults
	a := incident.Attempt
	a.RepeatsChecked = true
	if earlier >= int(faults.RepeatLimit) && !s.Choice().Asked {
		same := "GPUs"
		if len(s.faultyGPUs()) == 0 && len(s.faultyDevices()) > 0 {
			same = "devices"
		}
		incident.Repeated = fmt.Sprintf("the same %s have needed a %s in %d earlier incidents within %s", same, a.Action, earlier, faults.RepeatWindow)
		incident.Attempt = nil
	}
}

// Withdrawal is a repair that never ran, with the keys of the histories that have counted it.
type Withdrawal struct {
	Repair    ladder.PastRepair
	Histories []string
}

// acceptInventory takes the GPUs that are there as the node's own, when a person vouches for the node.
func (s *NodeState) acceptInventory() {
	if report := s.report(); report != nil && report.GPUsUnknown == "" && len(report.GPUs) > 0 && !hasLostGPU(report) {
		s.Record.Inventory = report.GPUs
	}
}
