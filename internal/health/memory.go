package health

import (
	"slices"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const maxFindings = 64

// Memory is all that an agent must still know after a restart, so that its report stays the same.
type Memory struct {
	BootID  string  `json:"bootID"`
	Profile string  `json:"profile,omitempty"`
	Service Service `json:"service"`
	GPUs    GPUs    `json:"gpus"`
}

// For returns what still holds on the given boot and with the given profile, which is empty for none.
func (m Memory) For(bootID, profile string) Memory {
	if m.BootID != bootID {
		m.Service, m.GPUs = Service{}, m.GPUs.NextBoot()
		m.GPUs.Unknown = "not probed yet"
	}
	if m.Profile != profile {
		m.Service = Service{}
	}
	m.BootID, m.Profile = bootID, profile
	return m
}

// Report shares no memory with m.
func (m Memory) Report(actions []v1alpha1.Action) v1alpha1.NodeHealthStatus {
	service := v1alpha1.Service{
		State: m.Service.State, Profile: m.Profile, Message: m.Service.Message,
		Version: m.Service.Version, Published: m.Service.Published, Actions: actions,
	}
	switch {
	case m.Profile == "":
		service.State = v1alpha1.ServiceNone
	case service.State == "":
		service.State, service.Message = v1alpha1.ServiceUnknown, "not checked yet"
	}
	findings := slices.Clone(m.GPUs.Findings[:min(len(m.GPUs.Findings), maxFindings-1)])
	if m.Service.Finding != nil {
		findings = append(findings, *m.Service.Finding)
	}
	return v1alpha1.NodeHealthStatus{
		BootID: m.BootID, GPUs: slices.Clone(m.GPUs.Present), GPUCount: int32(len(m.GPUs.Present)),
		DriverVersion: m.GPUs.DriverVersion, GPUsUnknown: m.GPUs.Unknown, Service: service, Findings: findings,
	}
}
