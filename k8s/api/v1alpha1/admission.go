package v1alpha1

// Admission is about the moment between a node's joining or rebooting and its gate, in which the scheduler can use it.
type Admission struct {
	// Disabled leaves out the MutatingAdmissionPolicies that close that gap.
	// +optional
	Disabled bool `json:"disabled,omitempty"`
	// EvictSlipped evicts the GPU pods that were scheduled in the gap. They are reported either way.
	// +optional
	EvictSlipped bool `json:"evictSlipped,omitempty"`
}

const (
	// ConditionAdmission is true while the API server itself keeps pods off the pool's unverified nodes.
	ConditionAdmission = "Admission"
	// AnnotationGatedOnAdmission has the key of the gate that a policy put on a Node, while that gate stands.
	AnnotationGatedOnAdmission = "gpuward.io/gated-on-admission"
)
