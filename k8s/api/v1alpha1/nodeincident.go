package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Marks of incidents.
const (
	// LabelOpen is on a NodeIncident until its end, and LabelUntold from then until a notification has told of it.
	LabelOpen   = "gpuward.io/open"
	LabelUntold = "gpuward.io/untold"
	// AnnotationIncident on evidence names the incident that it belongs to.
	AnnotationIncident = "gpuward.io/incident"
)

// NodeIncident records one stretch in which a node was out of service. It outlives the Node.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.spec.node`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.spec.pool`
// +kubebuilder:printcolumn:name="Fault",type=string,JSONPath=`.spec.faults[0].code`
// +kubebuilder:printcolumn:name="Planned",type=string,JSONPath=`.spec.planned`
// +kubebuilder:printcolumn:name="Outcome",type=string,JSONPath=`.spec.outcome`
// +kubebuilder:printcolumn:name="Began",type=date,JSONPath=`.spec.began`
type NodeIncident struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec IncidentSpec `json:"spec"`
}

// NodeIncidentList is a list of NodeIncidents.
//
// +kubebuilder:object:root=true
type NodeIncidentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeIncident `json:"items"`
}

// How an incident ends.
const (
	OutcomeReleased = "Released"
	OutcomeReplaced = "Replaced"
	// OutcomeGone means that the Node was deleted, or lost its record, or left its pool.
	OutcomeGone = "Gone"
)

// IncidentSpec is written by the controller.
type IncidentSpec struct {
	Node string `json:"node"`
	Pool string `json:"pool"`
	// Rack is the node's value of the label in budget.per, or else its NVLink clique.
	// +optional
	Rack string `json:"rack,omitempty"`
	// Planned says what work took the node out. It is empty once the node has had a fault.
	// +optional
	Planned string      `json:"planned,omitempty"`
	Began   metav1.Time `json:"began"`
	// Ended and Outcome are absent while the node is out.
	// +optional
	Ended *metav1.Time `json:"ended,omitempty"`
	// +optional
	Outcome string `json:"outcome,omitempty"`
	// +optional
	GPUCount int32 `json:"gpuCount"`
	// +kubebuilder:validation:MaxItems=32
	// +optional
	GPUs []IncidentGPU `json:"gpus,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Faults []IncidentFault `json:"faults,omitempty"`
	// +optional
	Waited Waited `json:"waited,omitzero"`
	// Rungs are the last 12 attempts, oldest first.
	// +kubebuilder:validation:MaxItems=12
	// +optional
	Rungs []IncidentRung `json:"rungs,omitempty"`
	// +optional
	ClearedBy string `json:"clearedBy,omitempty"`
	// Pods are the first 20 that were warned or evicted. MorePods is true if there were others.
	// +kubebuilder:validation:MaxItems=20
	// +optional
	Pods []IncidentPod `json:"pods,omitempty"`
	// +optional
	MorePods bool `json:"morePods,omitempty"`
}

// IncidentGPU is one that the node had.
type IncidentGPU struct {
	// Serial is the UUID of a GPU that has none.
	Serial  string `json:"serial"`
	Address string `json:"address"`
}

// IncidentFault is a fault or a failed certification.
type IncidentFault struct {
	// ID is that of its hold.
	ID   string `json:"id"`
	Code string `json:"code"`
	// +optional
	Device string `json:"device,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
}

// Waited is the part of an incident in which gpuward had to wait, in seconds.
type Waited struct {
	// +optional
	People int64 `json:"people,omitempty"`
	// +optional
	Jobs int64 `json:"jobs,omitempty"`
	// Slots includes the wait for a window.
	// +optional
	Slots int64 `json:"slots,omitempty"`
}

// IncidentRung is one attempt.
type IncidentRung struct {
	Action string `json:"action"`
	// +optional
	Name string `json:"name,omitempty"`
	// +optional
	Version string `json:"version,omitempty"`
	// +optional
	ApprovedBy string `json:"approvedBy,omitempty"`
	// Planned is true for an action of planned work, whose result says only whether it has run.
	// +optional
	Planned bool `json:"planned,omitempty"`
	// Result is succeeded or failed, once that is known.
	// +optional
	Result string `json:"result,omitempty"`
}

// IncidentPod is one that the incident has affected.
type IncidentPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Owner is its job, as kind/name.
	// +optional
	Owner string `json:"owner,omitempty"`
	// Evicted is false for a pod that was only warned.
	// +optional
	Evicted bool `json:"evicted,omitempty"`
}
