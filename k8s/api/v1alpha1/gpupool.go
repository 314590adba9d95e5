package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GPUPool selects GPU nodes and says how gpuward treats them.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a pool's name has at most 63 characters"
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.phases.Ready`
// +kubebuilder:printcolumn:name="Verifying",type=integer,JSONPath=`.status.phases.Verifying`
// +kubebuilder:printcolumn:name="Quarantined",type=integer,JSONPath=`.status.phases.Quarantined`
// +kubebuilder:printcolumn:name="Draining",type=integer,JSONPath=`.status.phases.Draining`
// +kubebuilder:printcolumn:name="Repairing",type=integer,JSONPath=`.status.phases.Repairing`
// +kubebuilder:printcolumn:name="Certifying",type=integer,JSONPath=`.status.phases.Certifying`
// +kubebuilder:printcolumn:name="NeedsHuman",type=integer,JSONPath=`.status.phases.NeedsHuman`
// +kubebuilder:printcolumn:name="Disrupted",type=integer,JSONPath=`.status.budget.inUse`
// +kubebuilder:printcolumn:name="Budget",type=integer,JSONPath=`.status.budget.limit`
// +kubebuilder:printcolumn:name="Breaker",type=string,JSONPath=`.status.breaker.state`
// +kubebuilder:printcolumn:name="Valid",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name="Observed",type=integer,JSONPath=`.status.observed.nodes`
// +kubebuilder:printcolumn:name="GPUs",type=integer,JSONPath=`.status.capacity.gpus`,priority=1
// +kubebuilder:printcolumn:name="Conflicts",type=integer,JSONPath=`.status.conflicts.count`,priority=1
// +kubebuilder:printcolumn:name="WouldHold",type=integer,JSONPath=`.status.observed.wouldHold`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GPUPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GPUPoolSpec `json:"spec"`
	// +optional
	Status GPUPoolStatus `json:"status,omitzero"`
}

// GPUPoolList is a list of GPUPools.
//
// +kubebuilder:object:root=true
type GPUPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUPool `json:"items"`
}

// Mode says whether a pool acts.
// +kubebuilder:validation:Enum=Observe;Enforce
type Mode string

// The modes of a pool.
const (
	ModeObserve Mode = "Observe"
	ModeEnforce Mode = "Enforce"
)

// AgentUse says whether a pool's nodes run the agent.
// +kubebuilder:validation:Enum=Required;None
type AgentUse string

// The uses of the agent.
const (
	AgentRequired AgentUse = "Required"
	AgentNone     AgentUse = "None"
)

// Duration is a span such as 90s, 15m, 1h30m or 30d.
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')",message="write a duration like 90s, 15m, 1h30m or 30d"
// +kubebuilder:validation:MaxLength=28
type Duration string

// GPUPoolSpec is a pool's configuration. Only nodeSelector is required.
// +kubebuilder:validation:XValidation:rule="!has(self.verification) || !has(self.verification.rdmaPorts) || self.verification.rdmaPorts == 0 || self.agent == 'Required'",message="verification.rdmaPorts needs the agent"
// +kubebuilder:validation:XValidation:rule="!has(self.registry) || self.agent == 'Required'",message="a registry needs the agent"
// +kubebuilder:validation:XValidation:rule="!has(self.capacity) || !has(self.capacity.publish) || self.mode == 'Enforce'",message="capacity.publish needs mode Enforce, since Observe changes nothing"
type GPUPoolSpec struct {
	// NodeSelector picks the pool's nodes. It must not be empty.
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="an empty nodeSelector would select every node; name a label"
	NodeSelector metav1.LabelSelector `json:"nodeSelector"`

	// Mode Observe only reports what Enforce would do.
	// +kubebuilder:default=Observe
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// Agent None takes no host steps: a node is verified once it is Ready with GPUs allocatable.
	// +kubebuilder:default=Required
	// +optional
	Agent AgentUse `json:"agent,omitempty"`

	// ResourceName is the resource under which GPUs must be allocatable. Leave it empty where they come through DRA.
	// +kubebuilder:default="nvidia.com/gpu"
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	// +optional
	ResourceName *string `json:"resourceName,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Taints TaintKeys `json:"taints,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Verification Verification `json:"verification,omitzero"`

	// +optional
	Admission Admission `json:"admission,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Faults Faults `json:"faults,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Repair Repair `json:"repair,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Budget Budget `json:"budget,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Breaker Breaker `json:"breaker,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Certification Certification `json:"certification,omitzero"`

	// Proof is a test that a node must pass before it is released.
	// +optional
	Proof *Proof `json:"proof,omitempty"`
	// +optional
	BurnIn *BurnIn `json:"burnIn,omitempty"`
	// +optional
	Maintenance Maintenance `json:"maintenance,omitzero"`

	// +optional
	Registry *Registry `json:"registry,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Capacity Capacity `json:"capacity,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Teardown Teardown `json:"teardown,omitzero"`
}

// TaintKey is a Kubernetes qualified name: an optional DNS prefix and a name of up to 63 characters.
// +kubebuilder:validation:MaxLength=317
// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
// +kubebuilder:validation:XValidation:rule="self.indexOf('/') <= 253",message="the prefix has at most 253 characters"
// +kubebuilder:validation:XValidation:rule="!self.startsWith('node.kubernetes.io/')",message="Kubernetes itself adds and removes the taints under node.kubernetes.io/"
type TaintKey string

// TaintKeys are the keys of the pool's two NoSchedule taints.
// +kubebuilder:validation:XValidation:rule="!has(self.unverified) || !has(self.quarantined) || self.unverified != self.quarantined",message="the two taints need different keys"
type TaintKeys struct {
	// +kubebuilder:default="gpuward.io/unverified"
	// +optional
	Unverified TaintKey `json:"unverified,omitempty"`
	// +kubebuilder:default="gpuward.io/quarantined"
	// +optional
	Quarantined TaintKey `json:"quarantined,omitempty"`
}

// Verification tunes the gate.
type Verification struct {
	// GPUs is the fewest GPUs with which a node passes.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	// +optional
	GPUs int32 `json:"gpus,omitempty"`

	// RDMAPorts is the fewest active InfiniBand, RoCE or EFA ports with which a node passes. It needs the agent.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=64
	// +optional
	RDMAPorts int32 `json:"rdmaPorts,omitempty"`

	// Deadline is how long a node may stay gated, or its agent silent, before a person is told.
	// +kubebuilder:default="30m"
	// +optional
	Deadline Duration `json:"deadline,omitempty"`

	// FlapLimit is the number of losses of readiness within FlapWindow that makes a node flapping.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	// +optional
	FlapLimit int32 `json:"flapLimit,omitempty"`
	// FlapWindow is how long a loss of readiness counts towards FlapLimit.
	// +kubebuilder:default="10m"
	// +optional
	FlapWindow Duration `json:"flapWindow,omitempty"`
	// StableFor is how long a flapping node must stay Ready before it is verified again.
	// +kubebuilder:default="5m"
	// +optional
	StableFor Duration `json:"stableFor,omitempty"`
}

// The conditions of a pool.
const (
	// ConditionValid is false while part of the spec is refused.
	ConditionValid = "Valid"
	// ConditionConflict is true while the pool selects nodes that another pool has.
	ConditionConflict = "Conflict"
	// ConditionCapacityCurrent is false while the GPUs cannot be counted or published.
	ConditionCapacityCurrent = "CapacityCurrent"
	// ConditionTerminating names the step of a teardown that has to wait, and says for what.
	ConditionTerminating = "Terminating"
)

// GPUPoolStatus is written by the controller.
type GPUPoolStatus struct {
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// EnforcingSince is when the pool began to enforce. Older nodes are adopted, newer ones enrolled.
	// +optional
	EnforcingSince *metav1.Time `json:"enforcingSince,omitempty"`
	// IncidentsSince is the time from which on every incident of the pool is still kept.
	// +optional
	IncidentsSince *metav1.Time `json:"incidentsSince,omitempty"`
	// EnforcingRevision is the pool's resourceVersion at that moment. It decides for nodes created in the same second.
	// +optional
	EnforcingRevision string `json:"enforcingRevision,omitempty"`
	// EnforcingAfter names the nodes that were created earlier in that same second.
	// +optional
	EnforcingAfter []string `json:"enforcingAfter,omitempty"`

	// NodeSelector is the selector in force: the last one that was valid.
	// +optional
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`
	// Policies are the certification policies in force: the last ones that were all valid.
	// +optional
	Policies []Policy `json:"policies,omitempty"`
	// FaultRules are the fault rules in force, likewise.
	// +optional
	FaultRules []FaultRule `json:"faultRules,omitempty"`

	// Nodes is the number of nodes that the pool owns.
	// +optional
	Nodes int32 `json:"nodes"`
	// Phases counts those nodes by phase.
	// +optional
	Phases map[Phase]int32 `json:"phases,omitempty"`

	// +optional
	Budget BudgetStatus `json:"budget,omitzero"`
	// +optional
	Breaker BreakerStatus `json:"breaker,omitzero"`
	// +optional
	ReadinessLost *ReadinessLost `json:"readinessLost,omitempty"`
	// +optional
	PortsLost *PortsLost `json:"portsLost,omitempty"`
	// +listType=atomic
	// +optional
	Matters []Matter `json:"matters,omitempty"`

	// +optional
	Conflicts *Conflicts `json:"conflicts,omitempty"`
	// +optional
	Observed *Observed `json:"observed,omitempty"`
	// +optional
	Capacity *CapacityStatus `json:"capacity,omitempty"`
	// Strays are the nodes of a deleted pool that its selector does not match. Like those that it
	// matches, no other pool gets them until this one is gone.
	// +listType=atomic
	// +optional
	Strays []string `json:"strays,omitempty"`
}
