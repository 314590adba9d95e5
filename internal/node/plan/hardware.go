package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Together is how far apart the losses of many nodes may begin and still have one cause.
const Together = 2 * time.Minute

// sourceOf is empty for a finding about NVIDIA's GPUs, the service or the Node.
func sourceOf(code string) v1alpha1.FaultSource {
	row, _ := finding.Of(code, "")
	return row.Source
}

// modeOf says what the pool wants done about a finding. Both vendors' GPUs share the codes for one that is gone.
func (s *NodeState) modeOf(code string) v1alpha1.SourceMode {
	source := sourceOf(code)
	if (code == finding.GPULost || code == codeGPUMissing) && s.Stack() == &stack.AMD {
		source = v1alpha1.FaultSourceAMDGPUs
	}
	return s.Pool.Spec.Faults.Sources.Mode(source)
}

// hardwareState is the state of a fault of the network, the memory, PCIe or a disk, or of an extra check.
func (s *NodeState) hardwareState(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	switch {
	case h.Code == finding.PortFlapping && h.Blameless:
		return cured // the switch has flapped
	case s.stands(h, report):
		return faulty
	case report.Hardware == nil || doubtAbout(h, report.Hardware) != "":
		return unknown
	}
	return cured
}

func doubtAbout(h record.Hold, hardware *v1alpha1.Hardware) string {
	for _, doubt := range slices.Concat(hardware.Settling, hardware.Unknown) {
		if doubt.Device != "" && doubt.Device == h.Device && doubt.Source == sourceOf(h.Code) {
			return doubt.Message
		}
	}
	return ""
}

// heldDoubt says why the report shows neither a held fault nor its cure, or is empty.
func (s *NodeState) heldDoubt(report *v1alpha1.NodeHealthStatus) (why string) {
	for _, h := range s.Record.HoldsOf(record.Fault) {
		why = cmp.Or(why, doubtAbout(h, cmp.Or(report.Hardware, &v1alpha1.Hardware{})))
	}
	return why
}

// hardwareProblem says what, beyond the GPUs and the service, keeps the gate closed.
func (s *NodeState) hardwareProblem(report *v1alpha1.NodeHealthStatus) string {
	for _, f := range s.reported(report) {
		if sourceOf(f.Code) != "" && s.open(f) {
			return "the agent reports " + f.ID
		}
	}
	// An agent of an earlier release reports none.
	hardware := cmp.Or(cmp.Or(report, &v1alpha1.NodeHealthStatus{}).Hardware, &v1alpha1.Hardware{})
	for _, doubt := range hardware.Settling {
		if s.Pool.Spec.Faults.Sources.Mode(doubt.Source) == v1alpha1.SourceAct {
			return "the agent waits to see whether this lasts: " + doubt.Message
		}
	}
	if wanted := s.Pool.Spec.Verification.RDMAPorts; hardware.RDMAPorts < wanted {
		return fmt.Sprintf("%d of %d RDMA ports are active", hardware.RDMAPorts, wanted)
	}
	return ""
}

// faultyDevices returns what the faults name, as subjects of a history. It is empty unless all are of a host's source.
// These have no serial, so each is told by its node and its place.
func (s *NodeState) faultyDevices() (devices []v1alpha1.GPU) {
	for _, h := range s.faultsIn(faulty) {
		if h.Symptom != v1alpha1.SymptomOutside || sourceOf(h.Code) == "" {
			return nil
		}
		device := v1alpha1.GPU{Address: h.Device, Serial: path.Join(s.Node.Name, string(sourceOf(h.Code)), h.Device)}
		if !sharedPortLoss(h) && !slices.Contains(devices, device) {
			devices = append(devices, device)
		}
	}
	return devices
}

// LosesPort is true for the findings that a switch can give to all its nodes.
func LosesPort(code string) bool { return code == finding.PortDown || code == finding.PortFlapping }

func sharedPortLoss(h record.Hold) bool { return h.Blameless && LosesPort(h.Code) }

func (s *NodeState) awaitsNetwork() bool {
	faults := s.Record.HoldsOf(record.Fault)
	return len(faults) > 0 && len(slices.DeleteFunc(faults, sharedPortLoss)) == 0
}

// sharesPortLoss leaves a node that was held before the others lost their ports with its own fault.
func (s *NodeState) sharesPortLoss(f v1alpha1.Finding) bool {
	lost := s.Pool.Status.PortsLost
	if lost == nil || !LosesPort(f.Code) {
		return false
	}
	if held := s.Record.Hold(record.FaultID(f)); held != nil && held.Since.Before(lost.Since.Add(-Together)) {
		return false
	}
	per := s.Pool.Spec.Budget.Per
	return len(lost.Domains) == 0 || (per != nil && slices.Contains(lost.Domains, s.Node.Labels[per.Label]))
}
