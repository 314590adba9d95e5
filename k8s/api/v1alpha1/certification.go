package v1alpha1

import "k8s.io/apimachinery/pkg/runtime"

// Certification says what follows from NVCRE's results.
type Certification struct {
	// Policies pick the failures that hold a node: one match is enough. With none given,
	// ThresholdViolation and WorkloadFailed hold.
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=name
	// +optional
	Policies []Policy `json:"policies,omitempty"`

	// Namespaces are those whose Certifications count. With none given, all do. gpuward's own tests always count.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +listType=set
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`

	// KeepHoldsOnDelete keeps a hold when the Certifications that reported it are deleted.
	// +optional
	KeepHoldsOnDelete bool `json:"keepHoldsOnDelete,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Recovery Recovery `json:"recovery,omitzero"`
}

// Policy is a CEL expression over failedNode.{name,reason,message} and category.{domain,variant}.
type Policy struct {
	// Name stands for the entry in messages.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Match is a CEL expression that gives true or false.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	Match string `json:"match"`
}

// Recovery brings a node back from a failed single-node variant.
type Recovery struct {
	// Enabled repairs a held node and certifies it again, with no person involved.
	// +optional
	Enabled bool `json:"enabled,omitempty"`

	// Repair climbs one rung of the ladder before each rerun.
	// +kubebuilder:default=true
	// +optional
	Repair *bool `json:"repair,omitempty"`

	// MaxReruns caps the reruns of each variant in one incident.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5
	// +optional
	MaxReruns int32 `json:"maxReruns,omitempty"`

	// Deadline bounds one rerun.
	// +kubebuilder:default="3h"
	// +optional
	Deadline Duration `json:"deadline,omitempty"`

	// Isolate tests the nodes of a failed multi-node run in pairs, and repairs those that are to blame.
	// +optional
	Isolate bool `json:"isolate,omitempty"`

	// MaxPairs caps the pairs that one isolation tests at once.
	// +kubebuilder:default=16
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=256
	// +optional
	MaxPairs int32 `json:"maxPairs,omitempty"`

	// KeepUnexplained returns the nodes that pass in pairs only once some node has been blamed. Otherwise they return at once.
	// +optional
	KeepUnexplained bool `json:"keepUnexplained,omitempty"`

	// SingleNodeVariants are the variants that one node can run alone.
	// +kubebuilder:default={nccl-loopback,nccl-loopback-nvswitch,dcgm-level4}
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	SingleNodeVariants []string `json:"singleNodeVariants,omitempty"`
}

// Occasion is an event after which a pool can ask for proof.
// +kubebuilder:validation:Enum=Enrollment;Reboot;Repair
type Occasion string

// The occasions for a proof.
const (
	AfterEnrollment Occasion = "Enrollment"
	AfterReboot     Occasion = "Reboot"
	AfterRepair     Occasion = "Repair"
)

// Proof is a test that gpuward runs on a node before it releases it.
// +kubebuilder:validation:XValidation:rule="has(self.certification) != has(self.job)",message="give either certification or job"
type Proof struct {
	// After lists when the proof is due. A Certification workflow started by hand runs it at any time.
	// +kubebuilder:default={Enrollment,Reboot,Repair}
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	// +optional
	After []Occasion `json:"after,omitzero"`

	// Namespace is where the test runs. The default is the controller's.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// Certification is the spec of an NVCRE Certification, without a target.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Certification *runtime.RawExtension `json:"certification,omitempty"`

	// Job is the spec of a Job. gpuward ties its pods to the node and lets them tolerate the node's taints.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Job *runtime.RawExtension `json:"job,omitempty"`

	// Deadline bounds one run. For dcgm-level4, which takes an hour and a half, "1h" counts as the default.
	// +kubebuilder:default="3h"
	// +optional
	Deadline Duration `json:"deadline,omitempty"`

	// MaxRuns caps the runs for one release. A run without a verdict is repeated; a failure only after a recovery.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5
	// +optional
	MaxRuns int32 `json:"maxRuns,omitempty"`
}
