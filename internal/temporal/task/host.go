package task

import (
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// HostHeartbeat is the heartbeat timeout of host activities.
const HostHeartbeat = 10 * time.Second

// Inspection asks for a fresh look at the GPUs and the service.
type Inspection struct {
	Target
	// Start lets the agent start a service that is not healthy, once in each boot.
	Start bool `json:"start,omitempty"`
	// Settle bounds the wait for the service to prove healthy or faulty. Earlier checks do not
	// count: only the usual run of bad checks, begun afresh, makes the result Unhealthy. It also
	// bounds the wait for a GPU's problem, such as a slowdown, to pass or to last.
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
	// Operation names one of the configuration's, and Undo picks its way back.
	Operation string `json:"operation,omitempty"`
	Undo      bool   `json:"undo,omitempty"`
	// Devices are the UUIDs of the GPUs to reset. Empty means all.
	Devices []string `json:"devices,omitempty"`
	// Timeout ends the command.
	Timeout time.Duration `json:"timeout"`
	// EvenIfHealthy is set when the host's state cannot show the need. Otherwise nothing starts on a
	// host that has no open finding, and logged or harmless findings do not count.
	EvenIfHealthy bool `json:"evenIfHealthy,omitempty"`
	// SpareJobs starts nothing that would stop a running fabric manager, since the node has not been drained.
	SpareJobs bool `json:"spareJobs,omitempty"`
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

// RunResult is the result of an attempt's command. Whether it helped is judged by an Inspection.
type RunResult struct {
	State RunState `json:"state"`
	// Detail is at most 512 bytes, and free of secrets.
	Detail string `json:"detail,omitempty"`
}

// EnrollmentQuery asks where a host's enrollment stands.
type EnrollmentQuery struct {
	Target
	// Outstanding is the id of a token that was minted for this host and not revoked, if there is one.
	Outstanding string `json:"outstanding,omitempty"`
}

// TokenState says whether a host has an auth token on disk.
type TokenState string

// The states of a host's auth token.
const (
	// TokenPresent means that the host must never be enrolled again.
	TokenPresent TokenState = "Present"
	TokenAbsent  TokenState = "Absent"
	// TokenUnknown means that the file cannot be read, or that an installer may be about to write it.
	TokenUnknown TokenState = "Unknown"
)

// EnrollmentState is the agent's answer to an EnrollmentQuery.
type EnrollmentState struct {
	// Token is TokenAbsent only if no installer runs. The outstanding token can then never be used
	// on this host, so it is safe to revoke.
	Token TokenState `json:"token"`
	// Installing is true while an installer, or any other attempt, runs on the host.
	Installing bool `json:"installing,omitempty"`
	// Offered is false if the agent's configuration has no way to enroll.
	Offered bool `json:"offered,omitempty"`
	// Detail says why Token is TokenUnknown.
	Detail string `json:"detail,omitempty"`
	// PublicKey is what the next token must be sealed to. It changes when the agent restarts.
	PublicKey []byte `json:"publicKey,omitempty"`
	BootID    string `json:"bootID"`
}

// HostEnrollment asks for one run of the installer. The agent runs a token id at most once, and
// answers a repeat by waiting for that same run and returning its result.
type HostEnrollment struct {
	Target
	TokenID string `json:"tokenID"`
	// Sealed is the token, sealed to the agent's public key for this node and TokenID.
	Sealed []byte `json:"sealed"`
	// Timeout ends the installer.
	Timeout time.Duration `json:"timeout"`
}
