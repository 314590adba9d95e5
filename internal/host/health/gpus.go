package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// MaxGPUs is the most GPUs that a report can list.
const MaxGPUs = 32

// Probe is the result of one look through NVML.
type Probe struct {
	DriverVersion string `json:"driverVersion,omitempty"`
	// Devices are in NVML's order, which follows their addresses.
	Devices []Device `json:"devices,omitempty"`
	// Unknown says why the answer is incomplete. Faults in it count, but their absence does not.
	Unknown string `json:"unknown,omitempty"`
	// Hung is true if there is no answer because NVML did not return.
	Hung bool `json:"hung,omitempty"`
	// Mismatch is true if there is no answer because the library is of another version than the loaded driver.
	Mismatch bool `json:"mismatch,omitempty"`
	// AMD is true if the answer is from sysfs, about AMD's GPUs.
	AMD bool `json:"-"`
	// Bus is not from NVML, and is there without its answer too.
	Bus Bus `json:"-"`
}

// Device is one GPU as NVML answered for it. A faulty one may come without its identity.
type Device struct {
	v1alpha1.GPU
	// Fault is the code of a finding, or empty.
	Fault string `json:"fault,omitempty"`
	// Silent says why the GPU gave no answer, where it is lost if that lasts.
	Silent   string   `json:"silent,omitempty"`
	Readings Readings `json:"readings,omitzero"`

	unlisted bool
}

// GPUs is what is known about the GPUs during one boot.
type GPUs struct {
	Present       []v1alpha1.GPU     `json:"present,omitempty"`
	DriverVersion string             `json:"driverVersion,omitempty"`
	Unknown       string             `json:"unknown,omitempty"`
	Findings      []v1alpha1.Finding `json:"findings,omitempty"`
	// AMD is true for a host whose GPUs are AMD's, even once all have left the bus.
	AMD bool `json:"amd,omitempty"`
	// VBIOS has each version of the last complete probe.
	VBIOS []string `json:"vbios,omitempty"`
	// Unchecked names the calls that failed in the last complete probe.
	Unchecked string `json:"unchecked,omitempty"`
	// Hangs counts the probes that hung in a row, up to the number that makes a finding.
	Hangs      int         `json:"hangs,omitempty"`
	Suspicions []Suspicion `json:"suspicions,omitempty"`
	Best       []Best      `json:"best,omitempty"`
	// Reset is true from the start of a GPU reset to the first probe after it.
	Reset bool `json:"reset,omitempty"`
	// Seen has every GPU of this boot. One that leaves NVML's list is lost.
	Seen []v1alpha1.GPU `json:"seen,omitempty"`
	// Earlier is Seen of an earlier boot. It only names a GPU that cannot be read, since GPUs may
	// be taken out while a host is off.
	Earlier []v1alpha1.GPU `json:"earlier,omitempty"`
}

// NextBoot returns what still holds after a reboot. Lost GPUs, hangs and a mismatch show by themselves in the next boot.
func (g *GPUs) NextBoot() GPUs {
	next := GPUs{AMD: g.AMD, Earlier: g.Seen, Best: unlinked(g.Best), Findings: g.Findings}
	if len(g.Seen) == 0 {
		next.Earlier = g.Earlier
	}
	next.doubt()
	next.Findings = slices.DeleteFunc(next.Findings, func(f v1alpha1.Finding) bool { return !f.Unconfirmed || f.Dismissed })
	return next
}

// doubt has the findings shown anew, since a repair may have cured them. One that may pass must last anew, too.
func (g *GPUs) doubt() {
	g.Findings, g.Suspicions = slices.Clone(g.Findings), nil
	for i, f := range g.Findings {
		g.Findings[i].Unconfirmed = f.Code != finding.GPULost && f.Code != finding.NVMLHangs && f.Code != finding.DriverMismatch
	}
}

// Observe takes in one probe. An incomplete one changes no inventory. A problem that may pass, such
// as a slowdown, is a finding once it has lasted as long as sustained.
func (g *GPUs) Observe(probe Probe, sustained time.Duration, now time.Time) {
	if g.Reset {
		g.Reset = false
		g.doubt()
	}
	g.AMD = probe.AMD
	if probe.Bus.allPassedThrough() {
		probe = Probe{Bus: probe.Bus}
	}
	j := &judgement{earlier: g.Suspicions, sustained: sustained, now: now}
	devices := g.identify(probe)
	if probe.Unknown == "" {
		devices = g.addUnlisted(devices, probe.Bus)
		probe.Unknown = g.judgeSilence(j, devices)
	}
	complete := probe.Unknown == ""
	g.Unknown, g.Hangs = Clip(probe.Unknown, MaxMessage), min(g.Hangs+1, confirmations)
	if !probe.Hung {
		g.Hangs = 0
		if len(devices) == 0 {
			g.Best = unlinked(g.Best) // the driver is gone, and the next one trains the links anew
		}
	}
	g.forgetReplaced(devices, complete)
	if complete {
		version := Clip(probe.DriverVersion, 64)
		if version != g.DriverVersion {
			g.Best = unlinked(g.Best)
		}
		devices = g.takeInventory(devices)
		g.DriverVersion, g.Unchecked, g.VBIOS = version, unchecked(devices), vbiosOf(devices)
	}
	g.judge(j, devices, probe)
}

// forgetReplaced drops the doubts about a GPU whose slot has another, or has gone while the host has as many GPUs as before.
func (g *GPUs) forgetReplaced(devices []Device, complete bool) {
	g.Findings = slices.DeleteFunc(slices.Clone(g.Findings), func(f v1alpha1.Finding) bool {
		at := slices.IndexFunc(devices, func(d Device) bool { return d.Address == f.Device })
		if !f.Unconfirmed || at < 0 {
			return complete && f.Unconfirmed && len(g.Seen) == 0 && len(devices) >= len(g.Earlier)
		}
		return devices[at].UUID != "" && slices.ContainsFunc(g.Best, func(b Best) bool { return b.Address == f.Device && b.UUID != devices[at].UUID })
	})
}

// Follow takes from the node's record which findings a person has cleared. A doubt that is cleared is over.
func (g *GPUs) Follow(r *record.Record) {
	for _, f := range g.Findings {
		if f.Code == finding.NVLinkDown && f.Detail == finding.DetailPending && r.Dismisses(f) {
			g.forgetLinks(f.Device)
		}
	}
	g.Findings = slices.DeleteFunc(slices.Clone(g.Findings), func(f v1alpha1.Finding) bool { return f.Unconfirmed && !f.Dismissed && r.Dismisses(f) })
	for i, f := range g.Findings {
		g.Findings[i].Dismissed = r.Dismisses(f)
	}
}

// identify names the faulty devices from memory or from the bus: by address, or else by their place in a list that still fits.
func (g *GPUs) identify(probe Probe) []Device {
	devices := slices.Clone(probe.Devices[:min(len(probe.Devices), MaxGPUs)])
	for i := range devices {
		d := &devices[i]
		d.UUID, d.Address, d.Serial, d.Model = Clip(d.UUID, 96), Clip(d.Address, 32), Clip(d.Serial, 32), Clip(d.Model, 96)
	}
	known := g.Seen
	for _, other := range [][]v1alpha1.GPU{g.Earlier, probe.Bus.GPUs} {
		if len(known) == 0 {
			known = other
		}
	}
	known = slices.DeleteFunc(slices.Clone(known), func(gpu v1alpha1.GPU) bool {
		return probe.Bus.passedThrough(gpu.Address)
	})
	fits := slices.EqualFunc(devices, known, func(d Device, gpu v1alpha1.GPU) bool {
		return d.Address == "" || d.Address == gpu.Address
	})
	for i, device := range devices {
		place := slices.IndexFunc(known, func(gpu v1alpha1.GPU) bool { return gpu.Address == device.Address })
		if fits {
			place = i
		}
		if device.Fault+device.Silent != "" && place >= 0 && (device.UUID == "" || device.UUID == known[place].UUID) {
			devices[i].GPU = known[place]
			devices[i].Passthrough = false
		}
	}
	return devices
}

// takeInventory updates the lists, and returns the devices with those added that have vanished.
func (g *GPUs) takeInventory(devices []Device) []Device {
	for _, gpu := range g.Seen {
		if !slices.ContainsFunc(devices, func(d Device) bool { return d.Address == gpu.Address }) {
			// A lost device without a name is one of those that vanished, so it must not count twice.
			devices = slices.DeleteFunc(devices, func(d Device) bool { return d.Address == "" && d.Fault == v1alpha1.FindingGPULost })
			devices = append(devices, Device{GPU: gpu, Fault: v1alpha1.FindingGPULost})
		}
	}
	slices.SortStableFunc(devices, func(a, b Device) int { return cmp.Compare(a.Address, b.Address) })
	devices = devices[:min(len(devices), MaxGPUs)]
	g.Present, g.Seen = nil, nil
	for _, device := range devices {
		if device.Address == "" {
			continue
		}
		g.Seen = append(g.Seen, device.GPU)
		if device.Fault != v1alpha1.FindingGPULost && (device.UUID != "" || device.Passthrough) {
			g.Present = append(g.Present, device.GPU)
		}
	}
	return devices
}
