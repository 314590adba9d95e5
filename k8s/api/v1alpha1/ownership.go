package v1alpha1

// FinalizerTeardown keeps a deleted pool until all that it made is removed.
const FinalizerTeardown = "gpuward.io/teardown"

// LabelComponent marks the DeviceClasses that pools publish, and the DaemonSet and pods of a kubelet plugin.
const LabelComponent = "gpuward.io/component"

// HeldNodes says what deleting a pool does to a node that is held.
// +kubebuilder:validation:Enum=Keep;Release
type HeldNodes string

// The fates of a held node.
const (
	KeepHeld    HeldNodes = "Keep"
	ReleaseHeld HeldNodes = "Release"
)

// Teardown tunes the deletion of a pool.
type Teardown struct {
	// HeldNodes Keep leaves a held node its taints and its record. Release puts it back in service, unproven.
	// +kubebuilder:default=Keep
	// +optional
	HeldNodes HeldNodes `json:"heldNodes,omitempty"`
}

// Conflicts are the nodes that an enforcing pool selects and another pool has.
type Conflicts struct {
	Count int32 `json:"count"`
	// Nodes are the first 100 by name.
	// +listType=atomic
	// +optional
	Nodes []Conflict `json:"nodes,omitempty"`
}

// Conflict is one such node.
type Conflict struct {
	Node  string `json:"node"`
	Owner string `json:"owner"`
}

// Observed is what a pool in Observe mode would do if it were switched to Enforce now.
type Observed struct {
	// Nodes is the number that it would adopt.
	Nodes int32 `json:"nodes"`
	// WouldHold is the number of those that it would taint.
	WouldHold int32 `json:"wouldHold"`
	// Actions are the first 100 of these by name.
	// +listType=atomic
	// +optional
	Actions []ObservedAction `json:"actions,omitempty"`
}

// ObservedAction is what would be done to one node.
type ObservedAction struct {
	Node string `json:"node"`
	// +listType=atomic
	Holds []string `json:"holds"`
	// Logged are the holds that rest on kernel lines. A switch to Enforce ignores the lines from before it.
	// +listType=atomic
	// +optional
	Logged []string `json:"logged,omitempty"`
	// Repair is the first rung that would be tried.
	// +optional
	Repair Action `json:"repair,omitempty"`
	// Approval is true if that rung would wait for a person.
	// +optional
	Approval bool `json:"approval,omitempty"`
}
