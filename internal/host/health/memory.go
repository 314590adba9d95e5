package health

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// MaxFindings is the most findings that a report can list.
const MaxFindings = 64

// Memory is all that an agent must still know after a restart, so that its report stays the same.
type Memory struct {
	BootID  string  `json:"bootID"`
	Profile string  `json:"profile,omitempty"`
	Service Service `json:"service"`
	GPUs    GPUs    `json:"gpus"`
	Log     Log     `json:"log"`

	Hardware Hardware `json:"hardware,omitzero"`
	// Disruptive and GPUHolders are as in the report.
	Disruptive []v1alpha1.Action    `json:"disruptive,omitempty"`
	GPUHolders []v1alpha1.GPUHolder `json:"gpuHolders,omitempty"`
}

// For returns what still holds on the given boot and with the given profile, which is empty for none.
func (m Memory) For(bootID, profile string) Memory {
	if m.BootID != bootID {
		m.Service, m.GPUs, m.Log = Service{}, m.GPUs.NextBoot(), Log{}
		m.Hardware, m.GPUHolders = Hardware{Ports: m.Hardware.Ports.NextBoot()}, nil
		m.GPUs.Unknown = "not probed yet"
	}
	if m.Profile != profile {
		m.Service, m.Disruptive = Service{}, nil
	}
	m.BootID, m.Profile = bootID, profile
	return m
}

// ObserveService takes in one check, and says whether the checks now prove the service healthy or faulty.
func (m *Memory) ObserveService(check Check, debounce Debounce, now time.Time) (settled bool) {
	if check.Verdict == Good && m.Service.State != v1alpha1.ServiceHealthy {
		m.GPUs.awaitTraining(now)
	}
	return m.Service.Observe(check, debounce, now)
}

// Report shares no memory with m.
func (m Memory) Report(actions []v1alpha1.Action) v1alpha1.NodeHealthStatus {
	service := v1alpha1.Service{
		State: m.Service.State, Profile: m.Profile, Message: m.Service.Message,
		Version: m.Service.Version, Published: m.Service.Published, Actions: actions, Disruptive: slices.Clone(m.Disruptive),
	}
	switch {
	case m.Profile == "":
		service.State = v1alpha1.ServiceNone
	case service.State == "":
		service.State, service.Message = v1alpha1.ServiceUnknown, "not checked yet"
	}
	return v1alpha1.NodeHealthStatus{
		BootID: m.BootID, GPUs: slices.Clone(m.GPUs.Present), GPUCount: int32(len(m.GPUs.Present)),
		DriverVersion: m.GPUs.DriverVersion, GPUsUnknown: m.GPUs.Unknown, GPUsSettling: m.GPUs.settling(), ChecksUnknown: m.GPUs.Unchecked,
		KernelLogUnknown: m.Log.Unknown, Service: service, Hardware: m.Hardware.Report(), Findings: m.findings(),
		GPUHolders: slices.Clone(m.GPUHolders), VBIOS: slices.Clone(m.GPUs.VBIOS),
	}
}

// findings are the most serious that fit. The service's always has a place, ahead of the harmless ones.
func (m Memory) findings() []v1alpha1.Finding {
	all := slices.Concat(m.Log.findings(), m.GPUs.Findings, m.Hardware.Findings())
	slices.SortStableFunc(all, func(a, b v1alpha1.Finding) int { return weight(b.Code, b.Detail) - weight(a.Code, a.Detail) })
	if m.Service.Finding == nil {
		return all[:min(len(all), MaxFindings)]
	}
	all = all[:min(len(all), MaxFindings-1)]
	at := slices.IndexFunc(all, func(f v1alpha1.Finding) bool { return !Actionable(f.Code, f.Detail) })
	if at < 0 {
		at = len(all)
	}
	return slices.Insert(all, at, *m.Service.Finding)
}
