package task

import (
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Verb is what a workflow does in a step.
type Verb string

// The verbs.
const (
	// Done means that the node needs no workflow.
	Done Verb = "done"
	// Wait lasts until a recheck, or until the step's Until.
	Wait Verb = "wait"
	// LetGo removes gpuward's marks from a node that it no longer looks after.
	LetGo Verb = "let-go"

	// Register enrolls the host with the registry.
	Register Verb = "register"
	// Inspect asks the agent for a reading, and judges by it.
	Inspect Verb = "inspect"
	// Judge does without a reading, since there is no agent or the node is down.
	Judge Verb = "judge"

	// Alert marks or evicts the pods that an urgent fault affects.
	Alert Verb = "alert"
	// Recall stops the attempt if the GPUs have needed the same too often.
	Recall Verb = "recall"
	// AwaitJobs waits for the pods that may finish.
	AwaitJobs Verb = "await-jobs"
	// Drain empties the node.
	Drain Verb = "drain"
	// Preserve saves the evidence that the attempt would destroy.
	Preserve Verb = "preserve"
	// Start stores that the attempt counts from now on.
	Start Verb = "start"
	// Run carries the started attempt out, or finds out how it ended.
	Run Verb = "run"

	// Release drops the certification holds that nothing supports any more.
	Release Verb = "release"
	// PlanTrial stores the name of a test before the test is made.
	PlanTrial Verb = "plan-trial"
	// CreateTrial makes that test.
	CreateTrial Verb = "create-trial"
	// ConcludeTrial copies its verdict into the record.
	ConcludeTrial Verb = "conclude-trial"
)

// Step is what a node needs next.
type Step struct {
	// Procedure is the workflow type that takes the step. It is empty for the Node workflow itself.
	Procedure string `json:"procedure,omitempty"`
	Do        Verb   `json:"do"`
	// Key identifies the step. Its result is applied only while the node still needs the same one.
	Key   string         `json:"key,omitempty"`
	Phase v1alpha1.Phase `json:"phase,omitempty"`
	// Doing says, for a person, what the step does or waits for.
	Doing string `json:"doing,omitempty"`
	// Until is when the passing of time alone may change the step.
	Until time.Time `json:"until,omitzero"`
	// Final is true if nothing more is expected without a person or outside evidence.
	Final bool `json:"final,omitempty"`
	// Agent is true if the agent should be polling.
	Agent bool `json:"agent,omitempty"`

	Inspection *Inspection `json:"inspection,omitempty"`
	// Attempt is set for Run. InCluster says that the controller carries it out.
	Attempt   *HostRun `json:"attempt,omitempty"`
	InCluster bool     `json:"inCluster,omitempty"`
	// AgentDown is set for Preserve if there is no use in asking the agent.
	AgentDown bool `json:"agentDown,omitempty"`
	// Token is set for Register: the id of a token that may be unused.
	Token string `json:"token,omitempty"`
}
