package v1alpha1

import "cmp"

// Faults says which signals take a node out, and what should be done about each.
type Faults struct {
	// Sources says what follows from the agent's findings beyond NVIDIA's GPUs and the host service.
	// +kubebuilder:default={}
	// +optional
	Sources FaultSources `json:"sources,omitzero"`

	// Rules override the built-in verdicts. The first that matches counts.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=name
	// +optional
	Rules []FaultRule `json:"rules,omitempty"`

	// Conditions are the Node conditions that count as faults.
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []ConditionFault `json:"conditions,omitempty"`

	// UnallocatableAfter is how long fewer GPUs may be allocatable than are there before the device plugin is restarted.
	// +kubebuilder:default="10m"
	// +optional
	UnallocatableAfter Duration `json:"unallocatableAfter,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Lemons Lemons `json:"lemons,omitzero"`

	// RepeatLimit is the number of incidents within RepeatWindow in which the same GPUs get the same repair.
	// One more needs a person.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	// +optional
	RepeatLimit int32 `json:"repeatLimit,omitempty"`
	// RepeatWindow is how long an incident counts towards RepeatLimit.
	// +kubebuilder:default="168h"
	// +optional
	RepeatWindow Duration `json:"repeatWindow,omitempty"`

	// FlapLimit is how often within FlapWindow a fault that ends with no repair may come back. At that return the node
	// stays out until it is quiet.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	// +optional
	FlapLimit int32 `json:"flapLimit,omitempty"`
	// FlapWindow is how long a return counts towards FlapLimit. With 0s none does.
	// +kubebuilder:default="1h"
	// +optional
	FlapWindow Duration `json:"flapWindow,omitempty"`
	// QuietFor is how long such a node must have no fault before it returns to service.
	// +kubebuilder:default="30m"
	// +optional
	QuietFor Duration `json:"quietFor,omitempty"`
}

// Verdict says what to do about a finding.
type Verdict struct {
	// Action is the gentlest repair that can help. With none, the finding is only an Event and a metric.
	// +kubebuilder:validation:Enum=none;reset;reboot;power-cycle;replace;human
	Action string `json:"action"`

	// Urgency job-end lets the pods that use GPUs finish before the repair.
	// +kubebuilder:validation:Enum=now;job-end
	// +kubebuilder:default=now
	// +optional
	Urgency string `json:"urgency,omitempty"`
}

// FaultRule gives a verdict to the findings that a CEL expression matches. It sees
// finding.{code,detail,device,message,logged} and node.{name,labels}.
type FaultRule struct {
	Policy  `json:",inline"`
	Verdict `json:",inline"`
}

// ConditionFault turns a Node condition into a finding.
type ConditionFault struct {
	// Type is the Node condition's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=100
	// +kubebuilder:validation:XValidation:rule="self != 'Ready' && self != 'NVCRECertFailed'",message="gpuward deals with this condition itself"
	Type string `json:"type"`

	// Status is the one that means trouble.
	// +kubebuilder:validation:Enum="True";"False"
	// +kubebuilder:default="True"
	// +optional
	Status string `json:"status,omitempty"`

	// For is how long the condition must have had that status.
	// +kubebuilder:default="1m"
	// +optional
	For Duration `json:"for,omitempty"`

	Verdict `json:",inline"`
}

// SourceMode says what follows from a source's findings: Act applies their verdicts, Report makes each an Event and a
// metric whatever the rules say, and Off ignores them.
// +kubebuilder:validation:Enum=Act;Report;Off
type SourceMode string

// The modes of a source.
const (
	SourceAct    SourceMode = "Act"
	SourceReport SourceMode = "Report"
	SourceOff    SourceMode = "Off"
)

// FaultSource is a part of the host that the agent reads.
type FaultSource string

// The sources that a pool can switch. Each has the name of its field in FaultSources.
const (
	FaultSourceNetwork     FaultSource = "network"
	FaultSourceMemory      FaultSource = "memory"
	FaultSourcePCIe        FaultSource = "pcie"
	FaultSourceDisks       FaultSource = "disks"
	FaultSourceAMDGPUs     FaultSource = "amdGPUs"
	FaultSourceExtraChecks FaultSource = "extraChecks"
)

// FaultSources has a mode for each source.
type FaultSources struct {
	// Network is the InfiniBand, RoCE and EFA ports.
	// +kubebuilder:default=Act
	// +optional
	Network SourceMode `json:"network,omitempty"`

	// Memory is the host's memory and processors.
	// +kubebuilder:default=Act
	// +optional
	Memory SourceMode `json:"memory,omitempty"`

	// PCIe is the links to the GPUs and the network cards.
	// +kubebuilder:default=Act
	// +optional
	PCIe SourceMode `json:"pcie,omitempty"`

	// Disks is the NVMe drives and the host's own file systems.
	// +kubebuilder:default=Act
	// +optional
	Disks SourceMode `json:"disks,omitempty"`

	// AMDGPUs is AMD's Instinct GPUs.
	// +kubebuilder:default=Act
	// +optional
	AMDGPUs SourceMode `json:"amdGPUs,omitempty"`

	// ExtraChecks is the commands of that name in the agent's configuration.
	// +kubebuilder:default=Act
	// +optional
	ExtraChecks SourceMode `json:"extraChecks,omitempty"`
}

// Mode is Act for a source that is not set, or has no field.
func (s FaultSources) Mode(source FaultSource) SourceMode {
	var mode SourceMode
	switch source {
	case FaultSourceNetwork:
		mode = s.Network
	case FaultSourceMemory:
		mode = s.Memory
	case FaultSourcePCIe:
		mode = s.PCIe
	case FaultSourceDisks:
		mode = s.Disks
	case FaultSourceAMDGPUs:
		mode = s.AMDGPUs
	case FaultSourceExtraChecks:
		mode = s.ExtraChecks
	}
	return cmp.Or(mode, SourceAct)
}
