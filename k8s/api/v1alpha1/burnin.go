package v1alpha1

import "k8s.io/apimachinery/pkg/runtime"

// Labels on the Certifications that gpuward makes. The failures in such a run hold no node by themselves.
const (
	// LabelIsolation marks a test of two nodes, and names the isolation that it is part of.
	LabelIsolation = "gpuward.io/isolation"
	// LabelRound is the round of that isolation.
	LabelRound = "gpuward.io/round"
	// LabelWithheld keeps a pair's pass from releasing its nodes.
	LabelWithheld = "gpuward.io/withheld"
	// LabelBurnIn marks a burn-in.
	LabelBurnIn = "gpuward.io/burn-in"
)

// VariantBurnIn is the variant in the hold of a node that has failed its burn-in.
const VariantBurnIn = "burn-in"

// BurnIn is a test that idle nodes get again and again, while they stay in service.
// +kubebuilder:validation:XValidation:rule="has(self.certification) != has(self.job)",message="give either certification or job"
type BurnIn struct {
	// Interval is how long a node's last result stays good.
	// +kubebuilder:default="168h"
	// +optional
	Interval Duration `json:"interval,omitempty"`
	// MaxConcurrent caps the nodes that are tested at once.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	MaxConcurrent int32 `json:"maxConcurrent,omitempty"`
	// Namespace is where the test runs. The default is the controller's.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Certification is the spec of an NVCRE Certification, without a target.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Certification *runtime.RawExtension `json:"certification,omitempty"`
	// Job is the spec of a Job. Unless it names a priority class, any ordinary pod preempts it.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Job *runtime.RawExtension `json:"job,omitempty"`
	// Deadline bounds one run.
	// +kubebuilder:default="3h"
	// +optional
	Deadline Duration `json:"deadline,omitempty"`
}

// LemonAction says what a lemon gets.
// +kubebuilder:validation:Enum=Report;BurnIn;Human
type LemonAction string

// What a lemon can get.
const (
	LemonReport LemonAction = "Report"
	LemonBurnIn LemonAction = "BurnIn"
	LemonHuman  LemonAction = "Human"
)

// Lemons finds the nodes that keep failing, for at least two different reasons.
type Lemons struct {
	// Incidents is how many times a node must have been out within Window.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=8
	// +optional
	Incidents int32 `json:"incidents,omitempty"`
	// Window is how long an incident counts.
	// +kubebuilder:default="336h"
	// +optional
	Window Duration `json:"window,omitempty"`
	// Action Report only writes an Event. With BurnIn the node must pass the pool's burn-in before it returns, and with Human it waits for clear.
	// +kubebuilder:default=Report
	// +optional
	Action LemonAction `json:"action,omitempty"`
}
