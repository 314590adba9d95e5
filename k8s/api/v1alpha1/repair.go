package v1alpha1

// Repair configures the ladder.
type Repair struct {
	// Ladder lists the rungs in the order in which they are tried.
	// +kubebuilder:default={{action: restart},{action: reinstall},{action: rollback}}
	// +kubebuilder:validation:MaxItems=6
	// +listType=map
	// +listMapKey=action
	// +optional
	Ladder []Rung `json:"ladder,omitzero"`

	// Backoff is the pause after the first failed attempt. It doubles up to MaxBackoff.
	// +kubebuilder:default="10s"
	// +optional
	Backoff Duration `json:"backoff,omitempty"`
	// +kubebuilder:default="5m"
	// +optional
	MaxBackoff Duration `json:"maxBackoff,omitempty"`

	// RelapseWindow is how long after a repair a returning fault continues the same incident.
	// +kubebuilder:default="1h"
	// +optional
	RelapseWindow Duration `json:"relapseWindow,omitempty"`
}

// Rung is one step of the ladder.
type Rung struct {
	// +kubebuilder:validation:Enum=restart;reinstall;rollback
	// +kubebuilder:validation:MaxLength=16
	Action Action `json:"action"`

	// Timeout bounds one attempt.
	// +kubebuilder:default="15m"
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// Approval makes each attempt wait for the approve signal.
	// +optional
	Approval *bool `json:"approval,omitempty"`
}
