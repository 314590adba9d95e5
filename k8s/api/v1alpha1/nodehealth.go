package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NodeHealth is an agent's report on its node, and has the node's name. The agent writes it only
// when something changed. It has no status subresource, so that a report is one write.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=nodehealths
// +kubebuilder:printcolumn:name="GPUs",type=integer,JSONPath=`.status.gpuCount`
// +kubebuilder:printcolumn:name="Driver",type=string,JSONPath=`.status.driverVersion`
// +kubebuilder:printcolumn:name="Service",type=string,JSONPath=`.status.service.state`
// +kubebuilder:printcolumn:name="Finding",type=string,JSONPath=`.status.findings[0].code`
// +kubebuilder:printcolumn:name="Unknown",type=string,JSONPath=`.status.gpusUnknown`,priority=1
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.service.version`,priority=1
// +kubebuilder:printcolumn:name="Boot",type=string,JSONPath=`.status.bootID`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type NodeHealth struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status NodeHealthStatus `json:"status"`
}

// NodeHealthList is a list of NodeHealths.
//
// +kubebuilder:object:root=true
type NodeHealthList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeHealth `json:"items"`
}

// NodeHealthStatus is what the agent saw during one boot.
type NodeHealthStatus struct {
	// BootID is the boot that this report belongs to. A report of another boot counts for nothing.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	BootID string `json:"bootID"`

	// GPUs are those that NVML could read and those that virtual machines have, ordered by address.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	GPUs []GPU `json:"gpus,omitempty"`

	// GPUCount is the length of GPUs.
	// +kubebuilder:validation:Minimum=0
	// +optional
	GPUCount int32 `json:"gpuCount"`

	// +kubebuilder:validation:MaxLength=64
	// +optional
	DriverVersion string `json:"driverVersion,omitempty"`
	// Kernel is the kernel's release.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Kernel string `json:"kernel,omitempty"`
	// VBIOS has each version that the GPUs have.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=64
	// +optional
	VBIOS []string `json:"vbios,omitempty"`
	// Operations are what the agent's configuration offers as planned work.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Operations []Operation `json:"operations,omitempty"`

	// GPUsUnknown says why NVML gave no answer. That is no fault.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	GPUsUnknown string `json:"gpusUnknown,omitempty"`

	// GPUsSettling names a problem of the fabric or the links that has yet to last. It is no fault, and keeps the gate shut.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	GPUsSettling string `json:"gpusSettling,omitempty"`
	// ChecksUnknown names the NVML calls that failed while the rest answered. That is no fault.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	ChecksUnknown string `json:"checksUnknown,omitempty"`

	// KernelLogUnknown says why the kernel log cannot be read. That is no fault.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	KernelLogUnknown string `json:"kernelLogUnknown,omitempty"`

	Service Service `json:"service"`

	// GPUHolders are what had a GPU open at the last inspection of a repair, and the built-in reset cannot stop.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	GPUHolders []GPUHolder `json:"gpuHolders,omitempty"`

	// Hardware is absent until the agent has read the host beyond its GPUs.
	// +optional
	Hardware *Hardware `json:"hardware,omitempty"`

	// Findings are the open faults and all that were logged during this boot, the most serious first.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Findings []Finding `json:"findings,omitempty"`
}

// GPUHolder is a process that has a GPU open.
type GPUHolder struct {
	// +kubebuilder:validation:MaxLength=64
	Process string `json:"process"`
	// Pod is the UID of its pod, if it has one.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Pod string `json:"pod,omitempty"`
}

// Hardware is what the agent saw of the network, the memory, PCIe and the disks, and what its extra checks said.
type Hardware struct {
	// RDMAPorts counts the active ports, leaving out virtual functions and management ports.
	// +kubebuilder:validation:Minimum=0
	// +optional
	RDMAPorts int32 `json:"rdmaPorts"`
	// PortsDown counts those that have been active during this boot, and are not now.
	// +kubebuilder:validation:Minimum=0
	// +optional
	PortsDown int32 `json:"portsDown,omitempty"`
	// Settling are the problems that have yet to last. They are no faults, and keep the gate shut.
	// +kubebuilder:validation:MaxItems=96
	// +optional
	Settling []Doubt `json:"settling,omitempty"`
	// Unknown are the checks that gave no answer. They are no faults.
	// +kubebuilder:validation:MaxItems=96
	// +optional
	Unknown []Doubt `json:"unknown,omitempty"`
}

// Doubt is something that shows neither a fault nor its cure.
type Doubt struct {
	// +kubebuilder:validation:MaxLength=32
	Source FaultSource `json:"source"`
	// Device is as in the finding that the doubt is about. It is empty if it is about none.
	// +kubebuilder:validation:MaxLength=32
	// +optional
	Device string `json:"device,omitempty"`
	// +kubebuilder:validation:MaxLength=256
	Message string `json:"message"`
}

// GPU identifies one device.
type GPU struct {
	// +kubebuilder:validation:MaxLength=96
	UUID string `json:"uuid"`
	// Address is the PCI address as the kernel spells it, such as 0000:07:00.
	// +kubebuilder:validation:MaxLength=32
	Address string `json:"address"`
	// +kubebuilder:validation:MaxLength=32
	// +optional
	Serial string `json:"serial,omitempty"`
	// +kubebuilder:validation:MaxLength=96
	// +optional
	Model string `json:"model,omitempty"`
	// MIG is true when the GPU is partitioned, and so may be advertised under other resource names.
	// +optional
	MIG bool `json:"mig,omitempty"`
	// Passthrough is true when the GPU is handed to a virtual machine. NVML cannot read it then, and its UUID may be empty.
	// +optional
	Passthrough bool `json:"passthrough,omitempty"`
}

// ServiceState is the debounced result of the host service's check.
// +kubebuilder:validation:Enum=None;Healthy;Unhealthy;Unknown
type ServiceState string

// The states of a host service.
const (
	// ServiceNone means that the agent has no service to look after.
	ServiceNone    ServiceState = "None"
	ServiceHealthy ServiceState = "Healthy"
	// ServiceUnhealthy always comes with a finding.
	ServiceUnhealthy ServiceState = "Unhealthy"
	// ServiceUnknown means that the check gave no answer, or has not settled yet.
	ServiceUnknown ServiceState = "Unknown"
)

// Service describes the host service that the agent looks after.
type Service struct {
	State ServiceState `json:"state"`
	// Profile is the kind of host profile that the agent runs with.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Profile string `json:"profile,omitempty"`
	// Message says why the state is not Healthy.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Message string `json:"message,omitempty"`
	// Version identifies what is installed: a package version or a checksum.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Version string `json:"version,omitempty"`
	// Published is the version that an update would install. It is looked up only while the service is unhealthy.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Published string `json:"published,omitempty"`
	// Actions are the repairs that the agent is configured to carry out.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=32
	// +optional
	Actions []Action `json:"actions,omitempty"`

	// Disruptive are those that would now stop a running fabric manager, and with it the jobs.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=32
	// +optional
	Disruptive []Action `json:"disruptive,omitempty"`
}

// Finding is one open fault.
type Finding struct {
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=63
	Code string `json:"code"`
	// Detail tells apart the meanings of one code, such as fatal and nonfatal.
	// +kubebuilder:validation:MaxLength=32
	// +optional
	Detail string `json:"detail,omitempty"`
	// Logged is true for a finding from the kernel log or an error counter. It stays for the rest of the boot, even if
	// the fault is cured, and its Since moves when the fault recurs.
	// +optional
	Logged bool `json:"logged,omitempty"`
	// Dismissed is true for a finding that has been cleared, or a logged one that has been cured. A logged
	// one stays so for the boot, even if the node loses its record.
	// +optional
	Dismissed bool `json:"dismissed,omitempty"`
	// Unconfirmed is true for a finding of which no reading has told since a reset or a reboot. It
	// calls for no repair, and is not cured either.
	// +optional
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Device is the PCI address of the device concerned, if it is known, or the name of an extra check.
	// +kubebuilder:validation:MaxLength=32
	// +optional
	Device string `json:"device,omitempty"`
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Message string `json:"message,omitempty"`
	// Since identifies this occurrence: it stays the same while the fault lasts, across restarts of the agent.
	Since metav1.MicroTime `json:"since"`
}

// The codes of findings.
const (
	FindingServiceUnhealthy = "service-unhealthy"
	FindingServiceMissing   = "service-missing"
	FindingGPULost          = "gpu-lost"
	FindingGPUResetRequired = "gpu-reset-required"
)
