package v1alpha1

// Faults says which signals take a node out, and what should be done about each.
type Faults struct {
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
	// +kubebuilder:validation:Enum=none;reset;reboot;human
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
