package health

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// confirmations is how many probes in a row must see a hang, or a problem that may pass.
const confirmations = 3

// Best is the most that one GPU has shown in one slot. It outlives a reboot, so that a link which
// does not come back is not taken for cured.
type Best struct {
	UUID    string `json:"uuid"`
	Address string `json:"address"`
	NVLinks int    `json:"nvLinks,omitempty"`
	// Linked says that a link has been up during this boot, with this driver and MIG mode.
	Linked bool `json:"linked,omitempty"`
	Width  int  `json:"width,omitempty"`
}

// Suspicion is a problem that has not lasted long enough to be a finding.
type Suspicion struct {
	Code   string    `json:"code"`
	Detail string    `json:"detail,omitempty"`
	Device string    `json:"device"`
	First  time.Time `json:"first"`
	Probes int       `json:"probes"`
}

// Suspects says whether further probes may bring a finding that asks for an action.
func (g *GPUs) Suspects() bool {
	return slices.ContainsFunc(g.Suspicions, func(s Suspicion) bool { return Actionable(s.Code, s.Detail) })
}

// Actionable says whether the built-in verdict asks for anything.
func Actionable(code, detail string) bool { return weight(code, detail) > 0 }

func weight(code, detail string) int {
	v, _ := finding.Of(code, detail)
	return v.Weight()
}

// judgeSilence takes a GPU for lost once it has been silent for long while others answer. Until then it returns why
// the probe cannot tell. If none answers, the cause may as well lie with the agent's container.
func (g *GPUs) judgeSilence(j *judgement, devices []Device) (unknown string) {
	othersAnswer := slices.ContainsFunc(devices, func(d Device) bool { return d.Silent+d.Fault == "" && !d.Passthrough })
	for i, d := range devices {
		lost := slices.ContainsFunc(g.Findings, func(f v1alpha1.Finding) bool { return f.Code == finding.GPULost && f.Device == d.Address })
		switch {
		case d.Silent == "":
		case lost || ((othersAnswer || d.unlisted) && j.lasted(d.subject(), sign{code: finding.GPULost})):
			devices[i].Fault = finding.GPULost
		default:
			unknown = cmp.Or(unknown, d.Silent)
		}
	}
	return unknown
}

// judge replaces the findings and suspicions. Only a reading that shows all to be well closes a finding.
func (g *GPUs) judge(j *judgement, devices []Device, probe Probe) {
	j.open = slices.Clone(g.Findings)
	if probe.Unknown == "" {
		// These may name no device, so no reading would ever close them.
		j.open = slices.DeleteFunc(j.open, func(f v1alpha1.Finding) bool {
			return slices.Contains([]string{finding.GPULost, finding.GPUResetRequired, finding.NVMLHangs, finding.DriverMismatch}, f.Code) &&
				!slices.ContainsFunc(devices, func(d Device) bool { return d.Fault == f.Code && d.Address == f.Device })
		})
	}
	if probe.Mismatch {
		const problem = "has a driver of another version than its library"
		j.take(Device{}.subject(), sign{code: finding.DriverMismatch, known: true, passing: true, problem: problem})
	}
	if g.Hangs >= confirmations {
		j.take(Device{}.subject(), sign{code: finding.NVMLHangs, known: true, problem: "makes NVML hang, or its driver does"})
	}
	for _, d := range devices {
		switch d.Fault {
		case finding.GPULost:
			j.take(d.subject(), sign{code: d.Fault, known: true, problem: "cannot be reached"})
		case finding.GPUResetRequired:
			j.take(d.subject(), sign{code: d.Fault, known: true, problem: "needs a reset"})
		}
		for _, s := range signs(d, g.learn(d), peersOf(devices, d.Model, probe.Bus)) {
			j.take(d.subject(), s)
		}
	}
	g.Findings, g.Suspicions = j.result()
}

// learn raises what is known of a GPU's best. Another GPU in its slot starts afresh.
func (g *GPUs) learn(d Device) Best {
	if d.UUID == "" || d.Fault+d.Silent != "" {
		return Best{}
	}
	best := Best{UUID: d.UUID, Address: d.Address}
	var others []Best
	for _, known := range g.Best {
		if known.Address != d.Address {
			others = append(others, known)
		} else if known.UUID == d.UUID {
			best = known
		}
	}
	if d.MIG || d.Passthrough {
		best.Linked = false
	} else if up := d.Readings.NVLinks; up != nil && *up > 0 {
		best.NVLinks, best.Linked = max(best.NVLinks, *up), true
	}
	if link := d.Readings.PCIe; link != nil {
		best.Width = max(best.Width, link.Width)
	}
	g.Best = slices.Concat(others[:min(len(others), 2*MaxGPUs)], []Best{best})
	slices.SortFunc(g.Best, func(a, b Best) int { return strings.Compare(a.Address, b.Address) })
	return best
}

// unlinked is for when the links have to be trained again.
func unlinked(all []Best) []Best {
	all = slices.Clone(all)
	for i := range all {
		all[i].Linked = false
	}
	return all
}

// unchecked names the calls that failed, once each.
func unchecked(devices []Device) string {
	var failed []string
	for _, d := range devices {
		failed = append(failed, d.Readings.Failed...)
	}
	slices.Sort(failed)
	return Clip(strings.Join(slices.Compact(failed), "; "), MaxMessage)
}
