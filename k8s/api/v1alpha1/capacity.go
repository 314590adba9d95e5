package v1alpha1

import "k8s.io/apimachinery/pkg/runtime"

// CapacitySource says where a pool learns of its GPUs.
// +kubebuilder:validation:Enum=Nodes;Registry
type CapacitySource string

// The sources of capacity.
const (
	SourceNodes    CapacitySource = "Nodes"
	SourceRegistry CapacitySource = "Registry"
)

// Capacity says how a pool counts its schedulable GPUs, and whether it publishes them.
type Capacity struct {
	// +kubebuilder:default=Nodes
	// +optional
	Source CapacitySource `json:"source,omitempty"`

	// TypeLabel is the Node label that names the type of its GPUs.
	// +kubebuilder:default="nvidia.com/gpu.product"
	// +kubebuilder:validation:MaxLength=317
	// +optional
	TypeLabel string `json:"typeLabel,omitempty"`

	// Oversubscription applies to the source Nodes. The registry has its own targets.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Oversubscription []Oversubscription `json:"oversubscription,omitempty"`

	// Zones limits the source Registry to these zones. Empty means all.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=set
	// +optional
	Zones []string `json:"zones,omitempty"`

	// Interval is how often the registry and the GPUs in use are read, at most once a second.
	// +kubebuilder:default="30s"
	// +optional
	Interval Duration `json:"interval,omitempty"`

	// Publish offers the GPUs to the scheduler through DRA. It is for GPUs that are served over the network.
	// +optional
	Publish *Publish `json:"publish,omitempty"`
}

// Oversubscription offers each GPU more than once.
type Oversubscription struct {
	// Type is a GPU type, in any letter case. An entry without one covers all other types.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Type string `json:"type,omitempty"`
	// Percent 150 offers three GPUs for every two.
	// +kubebuilder:validation:Minimum=100
	// +kubebuilder:validation:Maximum=10000
	Percent int32 `json:"percent"`
}

// Publish names the DRA driver under which ResourceSlices and DeviceClasses are published.
type Publish struct {
	// Driver is the DRA driver's name in the ResourceSlices.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Driver string `json:"driver"`

	// Plugin is a pod template for the driver's kubelet plugin, which the pool then runs as a DaemonSet.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Plugin *runtime.RawExtension `json:"plugin,omitempty"`
}

// CapacityStatus is the last count that succeeded.
type CapacityStatus struct {
	// GPUs is the sum over all zones and types.
	GPUs int32 `json:"gpus"`
	// Offers has at most 256 entries.
	// +listType=atomic
	// +optional
	Offers []Offer `json:"offers,omitempty"`
}

// Offer is the schedulable GPUs of one type in one zone.
type Offer struct {
	// +optional
	Zone string `json:"zone,omitempty"`
	Type string `json:"type"`
	// HostGPUs are those of the hosts that are neither cordoned nor held.
	HostGPUs int32 `json:"hostGPUs"`
	// GPUs is HostGPUs after oversubscription, or the GPUs in use if those are more.
	GPUs int32 `json:"gpus"`
}
