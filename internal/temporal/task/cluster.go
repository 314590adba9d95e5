package task

import (
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Local activities. Each holds the node first, changes it in one patch, and returns an Assessment.
const (
	// Assess takes a Target.
	Assess = "Assess"
	// Commit takes a Turn, and applies its step to the record.
	Commit = "Commit"
	// CountRepair takes a Turn.
	CountRepair = "CountRepair"
	// Obey takes an Order.
	Obey = "Obey"
	// File takes a Filing, and adds it to the record unless it is there.
	File = "File"
)

// Activities on the workflows' own queue that may take long. Each takes a Turn, heartbeats, and returns an Assessment.
const (
	AlertPods    = "AlertPods"
	AwaitPods    = "AwaitPods"
	DrainNode    = "DrainNode"
	RunInCluster = "RunInCluster"
	SaveEvidence = "SaveEvidence"
	ManageTrial  = "ManageTrial"
)

const (
	// ClusterHeartbeat is the heartbeat timeout of those activities.
	ClusterHeartbeat = 10 * time.Second
	// MaxPollDuration is how long one of them waits before it returns with nothing new.
	MaxPollDuration = 30 * time.Minute
)

// StepResult names the step that a workflow has taken, with the host's answer if there was one.
type StepResult struct {
	Target
	Key       string     `json:"key"`
	Reading   *Reading   `json:"reading,omitempty"`
	RunResult *RunResult `json:"ran,omitempty"`
	Evidence  *Evidence  `json:"evidence,omitempty"`
	// Registration is the result of Register.
	Registration *Registration `json:"registration,omitempty"`
}

// Registration says whether the host has its auth token, and otherwise why not.
type Registration struct {
	Done    bool   `json:"done,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// MintToken is an activity on the workflows' own queue. It takes a Minting and returns a Minted.
const MintToken = "MintToken"

// MintTokenInput asks for an enrollment token, for a host whose agent has confirmed that it has none.
type MintTokenInput struct {
	StepResult
	// Unused is the id of the token that the agent has promised never to use, if there was one.
	Unused    string `json:"unused,omitempty"`
	PublicKey []byte `json:"publicKey"`
}

// MintTokenResult is a sealed token, or why there is none.
type MintTokenResult struct {
	Enrollment *HostEnrollment `json:"enrollment,omitempty"`
	Problem    string          `json:"problem,omitempty"`
	// RetryAfter is the pause that the registry asked for.
	RetryAfter time.Duration `json:"retryAfter,omitempty"`
}

// OperatorCommand is a person's command.
type OperatorCommand struct {
	Target
	// ID lets a repeat of the same order get the same answer, and change nothing.
	ID      string           `json:"id"`
	Name    string           `json:"name"`
	Command contract.Command `json:"command"`
	// Seen is what the workflow knew when the command arrived. A command applies to nothing newer.
	Seen Seen `json:"seen"`
}

// Seen identifies the evidence and the question that a person could see.
type Seen struct {
	Holds   []string `json:"holds,omitempty"`
	Attempt string   `json:"attempt,omitempty"`
}

// ManualRequest is the request of a workflow that was started by hand.
type ManualRequest struct {
	Target
	Procedure string        `json:"procedure"`
	Caller    record.Caller `json:"caller"`
}

// ErrorRefused is the type of the error for a request that cannot be served.
const ErrorRefused = "Refused"

// Assessment is where a node stands after an activity.
type Assessment struct {
	UID    string          `json:"uid,omitempty"`
	Step   Step            `json:"step"`
	Status contract.Status `json:"status"`
	// Outcome is what a workflow that ends now returns.
	Outcome contract.Outcome `json:"outcome"`
	Seen    Seen             `json:"seen,omitzero"`
	// Pending are the callers that wait for an outcome, and Answered those that have just got one.
	Pending  []record.Caller `json:"pending,omitempty"`
	Answered []record.Caller `json:"answered,omitempty"`
	// Advice is a manifest that a person can apply.
	Advice string `json:"advice,omitempty"`
	// Searchable is true if the search attributes are registered. Setting one that is not would block the run.
	Searchable bool `json:"searchable,omitempty"`

	// Answer is set by Obey.
	Answer *contract.Answer `json:"answer,omitempty"`
	// Requested is set by File once the request has its outcome.
	Requested *contract.Outcome `json:"requested,omitempty"`
}
