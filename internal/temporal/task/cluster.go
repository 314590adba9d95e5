package task

import (
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/workflows/contract"
)

// ClusterHeartbeat is the heartbeat timeout of the activities on the workflows' own queue.
const ClusterHeartbeat = 10 * time.Second

// Protocol numbers the sequence of commands that the workflows issue. An assessment carries it into the history, and
// so tells a replay which sequence the release that wrote the history has used.
const Protocol = 1

// StepResult names the step that a workflow has taken, with the host's answer if there was one.
type StepResult struct {
	Target
	Key string `json:"key"`
	// Knows is the fingerprint of the step as the workflow has it. A long activity returns once that is out of date.
	Knows     string     `json:"knows,omitempty"`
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
	// SentAfter is set if the command came before the run's first look. It then applies to nothing newer than this.
	SentAfter time.Time `json:"sentAfter,omitzero"`
}

// CommandsPerTask is the most commands that one workflow task applies, and so that a record must remember in case the
// task is run again.
const CommandsPerTask = 4

// Seen identifies the evidence and the question that a person could see.
type Seen struct {
	Holds   []string `json:"holds,omitempty"`
	Attempt string   `json:"attempt,omitempty"`
}

// ManualRequest is the request of a workflow that was started by hand.
type ManualRequest struct {
	Target
	Procedure string          `json:"procedure"`
	Caller    Caller          `json:"caller"`
	Rung      string          `json:"rung,omitempty"`
	Action    string          `json:"action,omitempty"`
	Expect    contract.Expect `json:"expect,omitzero"`
	By        string          `json:"by,omitempty"`
	Reason    string          `json:"reason,omitempty"`
}

// Caller identifies the run of a workflow that was started by hand.
type Caller = record.Caller

// ErrorRefused is the type of the error for a request that cannot be served.
const ErrorRefused = "Refused"

// ErrorUnknownStep is the type of the error with which a workflow refuses a step that it has no stage for.
const ErrorUnknownStep = "UnknownStep"

// Assessment is where a node stands after an activity.
type Assessment struct {
	UID    string          `json:"uid,omitempty"`
	Step   Step            `json:"step"`
	Status contract.Status `json:"status"`
	// Outcome is what a workflow that ends now returns.
	Outcome contract.Outcome `json:"outcome"`
	Seen    Seen             `json:"seen,omitzero"`
	// Pending are the callers that wait for an outcome, and Answered those that have just got one.
	Pending  []Caller `json:"pending,omitempty"`
	Answered []Caller `json:"answered,omitempty"`
	// Vanished is true if the Node has been deleted.
	Vanished bool `json:"vanished,omitempty"`
	// Advice is a manifest that a person can apply.
	Advice string `json:"advice,omitempty"`
	// Incident is the node's latest, which may have ended long ago. FaultCodes are the codes of its faults.
	Incident   *contract.Incident `json:"incident,omitempty"`
	FaultCodes []string           `json:"faultCodes,omitempty"`
	// Searchable is true if the search attributes for node, pool and phase are registered, and SearchableByIncident if
	// the others are too. Setting one that is not would block the run.
	Searchable           bool        `json:"searchable,omitempty"`
	SearchableByIncident bool        `json:"searchableByIncident,omitempty"`
	Fingerprint          Fingerprint `json:"fingerprint,omitzero"`
	Protocol             int         `json:"protocol,omitempty"`

	// Answer is set by ApplyCommand.
	Answer *contract.Answer `json:"answer,omitempty"`
	// Requested is set by SubmitRequest once the request has its outcome.
	Requested *contract.Outcome `json:"requested,omitempty"`
}

// Fingerprint has digests of an assessment. A run is woken only when one that concerns it changes.
type Fingerprint struct {
	// Step concerns the procedure that takes the step.
	Step string `json:"step"`
	// Status covers all that the Node workflow shows.
	Status string `json:"status"`
	// Urgent is the part of that by which it answers commands and requests, and starts procedures.
	Urgent string `json:"urgent"`
}

// QueryFingerprint returns the Fingerprint of a run's latest assessment.
const QueryFingerprint = "fingerprint"

// Refresh is the input of a recheck that is for the Node workflow alone. One without it is passed on to the procedure.
const Refresh = "refresh"
