package task

import (
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Activities on a host queue. Each heartbeats at least every HostHeartbeat/3, and publishes the
// NodeHealth before it returns a Reading, so that the NodeHealth is never older than the result.
const (
	// InspectHost takes an Inspection and returns a Reading.
	InspectHost = "InspectHost"
	// RunOnHost takes a HostRun and returns a Ran.
	RunOnHost = "RunOnHost"
)

// HostHeartbeat is the heartbeat timeout of host activities.
const HostHeartbeat = 10 * time.Second

// Inspection asks for a fresh look at the GPUs and the service.
type Inspection struct {
	Target
	// Start lets the agent start a service that is not healthy, once in each boot.
	Start bool `json:"start,omitempty"`
	// Settle bounds the wait for the service to prove healthy or faulty. Earlier checks do not
	// count: only the usual run of bad checks, begun afresh, makes the result Unhealthy.
	Settle time.Duration `json:"settle"`
}

// Reading is the report as the agent published it at the end of an Inspection.
type Reading = v1alpha1.NodeHealthStatus

// HostRun asks for one attempt of one repair. The agent runs an attempt id at most once, and
// answers a repeat by waiting for that same run and returning its result.
type HostRun struct {
	Target
	Attempt string          `json:"attempt"`
	Action  v1alpha1.Action `json:"action"`
	// BootID is the boot that the decision was made for. Nothing starts on another.
	BootID string `json:"bootID"`
	// Version is what a rollback or an update should install.
	Version string `json:"version,omitempty"`
	// Devices are the UUIDs of the GPUs to reset. Empty means all.
	Devices []string `json:"devices,omitempty"`
	// Timeout ends the command.
	Timeout time.Duration `json:"timeout"`
	// EvenIfHealthy is set when the evidence lies outside the host. Otherwise nothing starts on a
	// host that has no open finding.
	EvenIfHealthy bool `json:"evenIfHealthy,omitempty"`
	// AttachOnly waits for the attempt if it has started, and starts nothing.
	AttachOnly bool `json:"attachOnly,omitempty"`
}

// RunState says how far an attempt got.
type RunState string

// The states of a run.
const (
	// NotStarted means that a precondition failed and nothing was touched. It spends no attempt.
	NotStarted RunState = "NotStarted"
	// Unavailable means that this host has no way to do the action.
	Unavailable RunState = "Unavailable"
	// Finished means that the command succeeded. For a reboot it means only that it was asked for.
	Finished RunState = "Finished"
	// Failed means that the command failed, timed out or was cut short.
	Failed RunState = "Failed"
)

// Ran is the result of an attempt's command. Whether it helped is judged by an Inspection.
type Ran struct {
	State RunState `json:"state"`
	// Detail is at most 512 bytes, and free of secrets.
	Detail string `json:"detail,omitempty"`
}
