package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Repair configures the ladder.
type Repair struct {
	// Ladder lists the rungs in the order in which they are tried.
	// +kubebuilder:default={{action: restart},{action: reinstall},{action: rollback},{action: "reset-gpu", for: {GPU,Outside}},{action: reboot, for: {GPU,Outside}}}
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, (has(a.name) ? a.name : a.action) == (has(b.name) ? b.name : b.action)))",message="Duplicate rung: give each a name of its own"
	// +listType=atomic
	// +optional
	Ladder []Rung `json:"ladder,omitzero"`

	// Backoff is the pause after the first failed attempt. It doubles up to MaxBackoff.
	// +kubebuilder:default="10s"
	// +optional
	Backoff Duration `json:"backoff,omitempty"`
	// MaxBackoff is the longest pause between attempts.
	// +kubebuilder:default="5m"
	// +optional
	MaxBackoff Duration `json:"maxBackoff,omitempty"`

	// RelapseWindow is how long after a repair a returning fault continues the same incident.
	// +kubebuilder:default="1h"
	// +optional
	RelapseWindow Duration `json:"relapseWindow,omitempty"`

	// NotReadyAfter is how long a node may stay NotReady before that is a fault for a power-cycle, hook or replace rung.
	// +kubebuilder:default="10m"
	// +optional
	NotReadyAfter Duration `json:"notReadyAfter,omitempty"`

	// UpgradeDeadline is how long a driver upgrade by the GPU Operator keeps gpuward off a node.
	// +kubebuilder:default="2h"
	// +optional
	UpgradeDeadline Duration `json:"upgradeDeadline,omitempty"`

	// DriverLabel is the Node label by which the GPU Operator's NVIDIADriver objects pick their nodes.
	// With it, the gpu-operator profile can roll back by moving a node to the object with the last good version.
	// +kubebuilder:validation:MaxLength=317
	// +optional
	DriverLabel string `json:"driverLabel,omitempty"`

	// Windows are the times at which a disruptive rung may start. With none, it may start at any time.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Windows []Window `json:"windows,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Drain Drain `json:"drain,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Replacements Replacements `json:"replacements,omitzero"`
}

// Symptom is a class of trouble.
// +kubebuilder:validation:Enum=Service;GPU;DevicePlugin;Outside;NotReady;Certification
type Symptom string

// The classes of trouble. Outside is a Node condition, a person's report, an extra check, or hardware other than the GPUs.
const (
	SymptomService       Symptom = "Service"
	SymptomGPU           Symptom = "GPU"
	SymptomDevicePlugin  Symptom = "DevicePlugin"
	SymptomOutside       Symptom = "Outside"
	SymptomNotReady      Symptom = "NotReady"
	SymptomCertification Symptom = "Certification"
)

// Unlimited is the value of Rung.Attempts for a rung that is never spent.
const Unlimited = "unlimited"

// Rung is one step of the ladder. Every rung but a restart without a drain is disruptive.
// +kubebuilder:validation:XValidation:rule="(self.action == 'hook') == has(self.hook)",message="the hook rung needs hook, and no other rung takes it"
// +kubebuilder:validation:XValidation:rule="self.action == 'power-cycle' ? has(self.redfish) != has(self.metal3) : !has(self.redfish) && !has(self.metal3)",message="the power-cycle rung needs either redfish or metal3, and no other rung takes them"
// +kubebuilder:validation:XValidation:rule="(self.action == 'replace') == has(self.replace)",message="the replace rung needs replace, and no other rung takes it"
type Rung struct {
	// +kubebuilder:validation:Enum=restart;reinstall;rollback;reset-gpu;reboot;power-cycle;replace;hook
	// +kubebuilder:validation:MaxLength=16
	Action Action `json:"action"`

	// Name tells apart several rungs with one action. It defaults to the action.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=32
	// +optional
	Name string `json:"name,omitempty"`

	// For limits the rung to some symptoms. With none, it serves all.
	// +kubebuilder:validation:MaxItems=6
	// +listType=set
	// +optional
	For []Symptom `json:"for,omitempty"`

	// Attempts is a number, or "unlimited".
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000 : self == 'unlimited'",message="give a number from 1 to 1000, or unlimited"
	// +optional
	Attempts *intstr.IntOrString `json:"attempts,omitempty"`

	// Timeout bounds one attempt. From a reboot up, it includes the node's return.
	// +kubebuilder:default="15m"
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// Drain empties the node first. It defaults to true from reset-gpu up, for the replacement of a driver pod, and
	// where a running fabric manager would be stopped.
	// +optional
	Drain *bool `json:"drain,omitempty"`

	// Approval makes each attempt wait for the approve signal. It defaults to true from reset-gpu up.
	// +optional
	Approval *bool `json:"approval,omitempty"`

	// +optional
	Hook *Hook `json:"hook,omitempty"`
	// +optional
	Redfish *Redfish `json:"redfish,omitempty"`
	// +optional
	Metal3 *Metal3 `json:"metal3,omitempty"`
	// +optional
	Replace *Replace `json:"replace,omitempty"`
}

// Hook hands a node to something else, such as a power cycle or a replacement.
// +kubebuilder:validation:XValidation:rule="has(self.url) != has(self.job)",message="give either url or job"
type Hook struct {
	// URL gets one POST for each attempt.
	// +kubebuilder:validation:Pattern=`^https?://[^@\s/]+(/\S*)?$`
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	URL string `json:"url,omitempty"`

	// Job is the spec of a Job, which runs in the controller's namespace and away from the node.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Job *runtime.RawExtension `json:"job,omitempty"`
}

// Weekday is a day of the week.
// +kubebuilder:validation:Enum=Mon;Tue;Wed;Thu;Fri;Sat;Sun
type Weekday string

// Window is a time that recurs.
type Window struct {
	// Days are those on which the window opens. With none, it opens every day.
	// +kubebuilder:validation:MaxItems=7
	// +optional
	Days []Weekday `json:"days,omitempty"`
	// Start is a time of day, such as "22:00".
	// +kubebuilder:validation:Pattern=`^([01][0-9]|2[0-3]):[0-5][0-9]$`
	Start string `json:"start"`
	// Duration is how long the window stays open.
	Duration Duration `json:"duration"`
	// TimeZone is an IANA name, such as Europe/Berlin.
	// +kubebuilder:default=UTC
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
}

// Drain says how a node is emptied. DaemonSet and mirror pods always stay.
type Drain struct {
	// Rules say which pods may finish first. The first that matches counts; other pods are evicted.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Rules []DrainRule `json:"rules,omitempty"`

	// Timeout is how long evictions may be refused before the node gives its slot to another and queues again.
	// +kubebuilder:default="10m"
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// Force deletes the pods that are left at the timeout, whatever their disruption budgets say.
	// +optional
	Force bool `json:"force,omitempty"`

	// StuckAfter is how long past its grace period a pod counts as stuck. A stuck pod does not block a reboot or a hook.
	// +kubebuilder:default="2m"
	// +optional
	StuckAfter Duration `json:"stuckAfter,omitempty"`

	// JobDeadline is how long a node waits for jobs before a person is told. It goes on waiting.
	// +kubebuilder:default="24h"
	// +optional
	JobDeadline Duration `json:"jobDeadline,omitempty"`

	// EvictOnUrgentFault evicts the pods that use GPUs as soon as one is lost, without waiting for a rung.
	// +optional
	EvictOnUrgentFault bool `json:"evictOnUrgentFault,omitempty"`
}

// DrainMode says what happens to a pod.
// +kubebuilder:validation:Enum=Evict;Finish;FinishUntil;Ignore
type DrainMode string

// The modes of a drain.
const (
	DrainEvict       DrainMode = "Evict"
	DrainFinish      DrainMode = "Finish"
	DrainFinishUntil DrainMode = "FinishUntil"
	// DrainIgnore neither evicts a pod nor waits for it.
	DrainIgnore DrainMode = "Ignore"
)

// DrainRule gives a mode to the pods that match both its namespaces and its selector.
// +kubebuilder:validation:XValidation:rule="(self.mode == 'FinishUntil') == has(self.deadline)",message="FinishUntil needs a deadline, and no other mode takes one"
type DrainRule struct {
	// Namespaces limits the rule to the pods in them.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`
	Mode        DrainMode             `json:"mode"`
	// Deadline counts from the start of the incident.
	// +optional
	Deadline Duration `json:"deadline,omitempty"`
}

// Registry enrolls new hosts with the control plane that the settings name.
type Registry struct {
	// MinDriverVersion is the oldest driver with which a host is enrolled.
	// +kubebuilder:validation:Pattern=`^[0-9]{1,6}(\.[0-9]{1,6}){0,3}$`
	// +optional
	MinDriverVersion string `json:"minDriverVersion,omitempty"`

	// Timeout bounds each request to the registry.
	// +kubebuilder:default="30s"
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// TokenLifetime is how long an enrollment token can be used.
	// +kubebuilder:default="30m"
	// +optional
	TokenLifetime Duration `json:"tokenLifetime,omitempty"`
}
