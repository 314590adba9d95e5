package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// AnnotationMaintenance holds and drains a node while it is present. Its value says who and why.
	// Once it is removed, the node is enrolled again.
	AnnotationMaintenance = "gpuward.io/maintenance"
	// AnnotationWithinBudget has that maintenance wait for a slot of the budget.
	AnnotationWithinBudget = "gpuward.io/maintenance-within-budget"
)

// ActionOperation is planned work by a command that the agent's configuration names. It is no rung.
const ActionOperation Action = "operation"

// Operation is such a command, as the agent offers it.
type Operation struct {
	// +kubebuilder:validation:MaxLength=32
	Name string `json:"name"`
	// Reboot is true if the host must be rebooted afterwards, and Undo if there is a command that takes the change back.
	// +optional
	Reboot bool `json:"reboot,omitempty"`
	// +optional
	Undo bool `json:"undo,omitempty"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	TimeoutSeconds int32 `json:"timeoutSeconds"`
}

// Maintenance says how a pool meets work that others have planned.
type Maintenance struct {
	// Notices are the marks by which a cloud announces its maintenance of a node.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Notices []Notice `json:"notices,omitempty"`
}

// Notice matches one label, taint or condition of a Node, or those of a preset.
// +kubebuilder:validation:XValidation:rule="[has(self.preset), has(self.label), has(self.taint), has(self.condition)].exists_one(given, given)",message="give one of preset, label, taint and condition"
type Notice struct {
	// Preset knows the marks of GKE, of AKS, or of AWS's node termination handler.
	// +kubebuilder:validation:Enum=GKE;AKS;AWS
	// +optional
	Preset string `json:"preset,omitempty"`
	// Label is a label's key.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	// +optional
	Label string `json:"label,omitempty"`
	// Taint is a taint's key.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	// +optional
	Taint string `json:"taint,omitempty"`
	// Condition is the type of a condition that is true.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	// +optional
	Condition string `json:"condition,omitempty"`
	// StartTime is the form in which the value or the condition's message gives the start. Without a start, it is now.
	// +kubebuilder:validation:Enum=UnixSeconds;RFC3339;RFC1123
	// +optional
	StartTime string `json:"startTime,omitempty"`
	// Except passes over a value or message that begins with this.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Except string `json:"except,omitempty"`
	// HoldAhead is how long before the start the node takes no new work.
	// +kubebuilder:default="1h"
	// +optional
	HoldAhead Duration `json:"holdAhead,omitempty"`
	// DrainAhead is how long before the start its jobs are evicted.
	// +kubebuilder:default="10m"
	// +optional
	DrainAhead Duration `json:"drainAhead,omitempty"`
}

// Matter is something that a workflow over many nodes has to tell a person.
type Matter struct {
	Reason string `json:"reason"`
	// Workflow is the id of that workflow.
	Workflow string `json:"workflow"`
	Message  string `json:"message"`
	// Command is what a person can type.
	// +optional
	Command string      `json:"command,omitempty"`
	Since   metav1.Time `json:"since"`
	// Until ends the matter of a workflow that no longer renews it.
	Until metav1.Time `json:"until"`
}
