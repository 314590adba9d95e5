package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Budget bounds how many of a pool's nodes are disrupted at once. Each limit is a count, or a
// percentage that is rounded down, and is at least 1.
type Budget struct {
	// Max is the limit for the whole pool.
	// +kubebuilder:default="10%"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^(100|[1-9][0-9]?)%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || (self >= 1 && self <= 1000)",message="give a count from 1 to 1000, or a percentage"
	// +optional
	Max *intstr.IntOrString `json:"max,omitempty"`

	// Per adds a limit for each zone or rack.
	// +optional
	Per *DomainBudget `json:"per,omitempty"`

	// MaxNeedsHuman halts disruption while more nodes than this need a person.
	// +kubebuilder:default="20%"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^(100|[1-9][0-9]?)%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || (self >= 1 && self <= 100000)",message="give a count from 1 to 100000, or a percentage"
	// +optional
	MaxNeedsHuman *intstr.IntOrString `json:"maxNeedsHuman,omitempty"`
}

// DomainBudget is a limit for each value of a Node label.
type DomainBudget struct {
	// Label is the key, such as topology.kubernetes.io/zone. Nodes without it form one domain.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Label string `json:"label"`

	// Max is the limit for each value of the label.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^(100|[1-9][0-9]?)%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || (self >= 1 && self <= 1000)",message="give a count from 1 to 1000, or a percentage"
	Max intstr.IntOrString `json:"max"`
}

// Breaker stops disruption when many nodes fault together, which is more often a bad check or a bad
// rollout than bad nodes.
// +kubebuilder:validation:XValidation:rule="!has(self.min) || !has(self.max) || self.min <= self.max",message="min must not exceed max"
type Breaker struct {
	// Disabled turns the breaker off, and closes it.
	// +optional
	Disabled bool `json:"disabled,omitempty"`

	// Percent of the pool, kept within Min and Max, is the number of faulting nodes that opens it.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	Percent int32 `json:"percent,omitempty"`
	// Min is the fewest faulting nodes that open it.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +optional
	Min int32 `json:"min,omitempty"`
	// Max faulting nodes open it, however large the pool.
	// +kubebuilder:default=100
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Max int32 `json:"max,omitempty"`

	// Window is how long a fault counts.
	// +kubebuilder:default="10m"
	// +optional
	Window Duration `json:"window,omitempty"`
}

// BudgetStatus is the budget's ledger. It changes only by compare-and-swap on the pool.
type BudgetStatus struct {
	Limit int32 `json:"limit"`
	InUse int32 `json:"inUse"`
	// Waiting is the number of nodes that queue for a slot.
	Waiting int32 `json:"waiting"`
	// Halted says why no slot is given out, if that is so.
	// +optional
	Halted string `json:"halted,omitempty"`
	// +optional
	Slots []Slot `json:"slots,omitempty"`

	// Replacements are those that still count, or still have a slot.
	// +listType=atomic
	// +optional
	Replacements []Replacement `json:"replacements,omitempty"`
}

// Slot is one node's leave to be disrupted.
type Slot struct {
	Node string `json:"node"`
	// Ticket ties the slot to one attempt. The slot is free once the node's record no longer has it.
	Ticket string `json:"ticket"`
	// +optional
	Domain string `json:"domain,omitempty"`
}

// BreakerState is Closed or Open.
type BreakerState string

// The states of a breaker.
const (
	BreakerClosed BreakerState = "Closed"
	BreakerOpen   BreakerState = "Open"
)

// BreakerStatus is the breaker's memory.
type BreakerStatus struct {
	State BreakerState `json:"state"`
	// +optional
	OpenedAt *metav1.Time `json:"openedAt,omitempty"`
	// Faults are the nodes that faulted within the window.
	// +optional
	Faults []CountedFault `json:"faults,omitempty"`
	// Reset is the value of the reset annotation that was last acted on.
	// +optional
	Reset string `json:"reset,omitempty"`
	// ResetAt acknowledges every fault that began before it.
	// +optional
	ResetAt *metav1.MicroTime `json:"resetAt,omitempty"`
}

// CountedFault is one node that counts towards opening the breaker.
type CountedFault struct {
	Node string      `json:"node"`
	At   metav1.Time `json:"at"`
}

// ReadinessLost tells of many nodes that have lost readiness together, which counts against none of them.
// It stands until the pool's verification.flapWindow has passed with no such loss.
type ReadinessLost struct {
	Since metav1.Time `json:"since"`
	Last  metav1.Time `json:"last"`
	// Nodes is the most that were down at once.
	Nodes int32 `json:"nodes"`
	// Domain is the value of the label budget.per.label, if they all have the same.
	// +optional
	Domain string `json:"domain,omitempty"`
}

// PortsLost tells of many nodes that have lost network ports together, as when a switch restarts. They stay out of
// service meanwhile, and get no repair for it.
type PortsLost struct {
	Since metav1.Time `json:"since"`
	// Nodes is the most that were affected at once.
	Nodes int32 `json:"nodes"`
	// Domains are their values of the label budget.per.label. With none, the loss is the whole pool's.
	// +listType=atomic
	// +optional
	Domains []string `json:"domains,omitempty"`
	// Ended is when too few were left. The rest have two more minutes, and then a fault of their own.
	// +optional
	Ended *metav1.Time `json:"ended,omitempty"`
}
