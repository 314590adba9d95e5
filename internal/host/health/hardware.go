package health

import (
	"maps"
	"slices"

	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxDoubts is the most that one list of a report can have.
const maxDoubts = 96

// Devices is one look at the memory, PCIe and the disks.
type Devices struct {
	// Counts are the uncorrected errors since the boot.
	Counts []Count `json:"uncorrected,omitempty"`
	// Corrected counts the others, by source.
	Corrected map[v1alpha1.FaultSource]uint64 `json:"corrected,omitempty"`
	// Failed are the faults that still stand.
	Failed  []kernlog.Event  `json:"-"`
	Unknown []v1alpha1.Doubt `json:"-"`
}

// Count is a counter above zero, with the event that its rise stands for.
type Count struct {
	File   string        `json:"file"`
	Errors uint64        `json:"errors"`
	Event  kernlog.Event `json:"-"`
}

// CannotTell notes a check that gave no answer.
func (d *Devices) CannotTell(source v1alpha1.FaultSource, err error) {
	d.Unknown = append(d.Unknown, doubt(source, "", err.Error()))
}

// Hardware is what is known about the host beyond its GPUs and its service. Faults that nothing but a repair or a
// person ends are in the Log, beside the kernel's lines about them.
type Hardware struct {
	// Read is false until the first look of this boot.
	Read  bool  `json:"read,omitempty"`
	Ports Ports `json:"ports,omitzero"`
	// Counts has the errors that have been told of, by file.
	Counts  map[string]uint64 `json:"counts,omitempty"`
	Unknown []v1alpha1.Doubt  `json:"unknown,omitempty"`
	Checks  []ExtraCheck      `json:"checks,omitempty"`
}

// Risen returns the events of the counters that are higher than at any earlier look.
func (h *Hardware) Risen(devices Devices) (events []kernlog.Event) {
	for _, count := range devices.Counts {
		if count.Errors > h.Counts[count.File] {
			events = append(events, count.Event)
		}
	}
	return events
}

// Observe takes in one look, whose events must be in the Log already.
func (h *Hardware) Observe(devices Devices) {
	counts := map[string]uint64{}
	maps.Copy(counts, h.Counts)
	for _, count := range devices.Counts {
		counts[count.File] = count.Errors
	}
	h.Read, h.Counts, h.Unknown = true, counts, devices.Unknown
}

// Findings are those that end when a reading shows all to be well.
func (h *Hardware) Findings() []v1alpha1.Finding {
	findings := slices.Clone(h.Ports.Findings)
	for _, check := range h.Checks {
		if check.Finding != nil {
			findings = append(findings, *check.Finding)
		}
	}
	return findings
}

// Report is nil until the first look.
func (h *Hardware) Report() *v1alpha1.Hardware {
	if !h.Read {
		return nil
	}
	var settling, unknown []v1alpha1.Doubt
	for _, check := range h.Checks {
		if check.Unknown != "" {
			unknown = append(unknown, doubt(v1alpha1.FaultSourceExtraChecks, check.Name, "the check "+check.Name+" "+check.Unknown))
		} else if why := check.settling(); why != "" {
			settling = append(settling, doubt(v1alpha1.FaultSourceExtraChecks, check.Name, "the check "+check.Name+" "+why))
		}
	}
	unknown = slices.Concat(unknown, h.Unknown, h.Ports.Unknown)
	return &v1alpha1.Hardware{
		RDMAPorts: int32(h.Ports.Active), PortsDown: int32(h.Ports.Down),
		Settling: append(settling, h.Ports.Settling...), Unknown: unknown[:min(len(unknown), maxDoubts)],
	}
}

func doubt(source v1alpha1.FaultSource, device, message string) v1alpha1.Doubt {
	return v1alpha1.Doubt{Source: source, Device: device, Message: Clip(message, 256)}
}

func doubts(source v1alpha1.FaultSource, messages []string) (all []v1alpha1.Doubt) {
	for _, message := range messages[:min(len(messages), maxDoubts)] {
		all = append(all, doubt(source, "", message))
	}
	return all
}
