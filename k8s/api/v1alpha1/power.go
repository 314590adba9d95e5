package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Redfish switches a host off and on through its BMC.
type Redfish struct {
	// SecretName is a Secret in the controller's namespace. It has username, password, an optional ca.crt, and an
	// optional key for each node, named after it, with its BMC's URL.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName"`

	// AddressTemplate is the URL for a node that has no key. In it, {node} stands for the Node's name, and {host} for that up to its first dot.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	AddressTemplate string `json:"addressTemplate,omitempty"`

	// OffFor is how long the host stays off.
	// +kubebuilder:default="10s"
	// +optional
	OffFor Duration `json:"offFor,omitempty"`

	// OutOfService sets the taint node.kubernetes.io/out-of-service while the host is off, which frees its pods' volumes.
	// +optional
	OutOfService bool `json:"outOfService,omitempty"`
}

// Metal3 has the Bare Metal Operator cycle a host's power.
type Metal3 struct {
	// Namespace has the BareMetalHost whose name, or else whose host name, is the Node's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`
}

// Owner is what can replace a node.
// +kubebuilder:validation:Enum=Karpenter;ClusterAPI;GKE;Label
type Owner string

// The owners.
const (
	OwnerKarpenter  Owner = "Karpenter"
	OwnerClusterAPI Owner = "ClusterAPI"
	OwnerGKE        Owner = "GKE"
	OwnerLabel      Owner = "Label"
)

// Replace asks a node's owner for another one.
// +kubebuilder:validation:XValidation:rule="(self.owner == 'Label') == has(self.label)",message="the owner Label needs label, and no other takes it"
// +kubebuilder:validation:XValidation:rule="(self.owner == 'ClusterAPI') == has(self.machineNamespace)",message="the owner ClusterAPI needs machineNamespace, and no other takes it"
type Replace struct {
	// Owner Karpenter deletes the node's NodeClaim, ClusterAPI marks its Machine for remediation, GKE reports a faulty
	// host, and Label sets a label on the Node.
	Owner Owner `json:"owner"`

	// MachineNamespace has the cluster's Machines.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +optional
	MachineNamespace string `json:"machineNamespace,omitempty"`

	// Label is key=value, such as example.com/replace=true.
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?=([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$`
	// +kubebuilder:validation:MaxLength=381
	// +optional
	Label string `json:"label,omitempty"`
}

// Replacements bounds how fast a pool gives its nodes up.
type Replacements struct {
	// Max is the most replacements within Window.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Max int32 `json:"max,omitempty"`

	// Window is how long a replacement counts.
	// +kubebuilder:default="24h"
	// +optional
	Window Duration `json:"window,omitempty"`

	// HoldSlotFor is how long a replacement keeps its slot of the budget after the Node has gone, while the new one comes.
	// +kubebuilder:default="30m"
	// +optional
	HoldSlotFor Duration `json:"holdSlotFor,omitempty"`
}

// Replacement is one that has got a slot of the budget.
type Replacement struct {
	Node   string      `json:"node"`
	UID    string      `json:"uid"`
	Ticket string      `json:"ticket"`
	At     metav1.Time `json:"at"`
	// Ended is when the Node went, or its attempt was given up.
	// +optional
	Ended *metav1.Time `json:"ended,omitempty"`
}
