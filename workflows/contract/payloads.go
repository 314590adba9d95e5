package contract

import (
	"slices"
	"time"
)

// MaxPayload is the most bytes that an Input or a Command may have.
const MaxPayload = 4096

// Input starts a workflow.
type Input struct {
	Node string `json:"node"`
}

// Request starts a workflow by hand, like an Input, and says more.
type Request struct {
	Node string `json:"node"`
	// Rung has a Repair try the rung of this name next. Asking for it is its approval.
	Rung string `json:"rung,omitempty"`
	// Action is what a Maintenance does: a rung's name or action, update, or one of the agent's operations.
	Action string `json:"action,omitempty"`
	Expect Expect `json:"expect,omitzero"`
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// PoolInput starts a PoolTeardown.
type PoolInput struct {
	Pool string `json:"pool"`
}

// PoolOutcome is what a PoolTeardown returns once the pool is gone.
type PoolOutcome struct {
	Pool   string `json:"pool"`
	Result Result `json:"result"`
}

// PoolStatus answers the status query of a PoolTeardown.
type PoolStatus struct {
	Pool string `json:"pool"`
	Step string `json:"step"`
	// Waiting says what keeps the step from ending.
	Waiting string `json:"waiting,omitempty"`
}

// Result says in one word how a workflow ended.
type Result string

// The results of a workflow.
const (
	// Ready means that no hold is left.
	Ready Result = "Ready"
	// Held means that the node waits for something outside gpuward, such as a passing Certification.
	Held Result = "Held"
	// NeedsHuman means that gpuward has nothing left to try, or that a deadline passed.
	NeedsHuman Result = "NeedsHuman"
	// CannotTell means that a requested check gave no answer. The node was left in service.
	CannotTell Result = "CannotTell"
	// NotDone means that planned work never began, and has changed nothing.
	NotDone Result = "NotDone"
	// Yielded ends a procedure whose node now needs another one.
	Yielded Result = "Yielded"
	// Gone means that the Node was deleted, or that gpuward no longer looks after it.
	Gone Result = "Gone"
	// Superseded ends a run that was reset. It changed nothing.
	Superseded Result = "Superseded"
)

// Outcome is what every workflow returns.
type Outcome struct {
	Node    string `json:"node"`
	Result  Result `json:"result"`
	Message string `json:"message,omitempty"`
	// Holds are the ids of the holds that remain.
	Holds []string `json:"holds,omitempty"`
	// Incident is set if the node had a fault or a failed certification during the run.
	Incident *Incident `json:"incident,omitempty"`
}

// Replaced reports whether the Node is gone because its replacement has succeeded.
func (o Outcome) Replaced() bool {
	return o.Result == Gone && o.Incident != nil &&
		slices.ContainsFunc(o.Incident.Attempts, func(a Attempt) bool { return a.Rung == "replace" && a.Result == "succeeded" })
}

// Incident tells of one stretch in which a fault or a failed certification kept a node out of service.
type Incident struct {
	ID    string    `json:"id"`
	Began time.Time `json:"began"`
	// Ended and OutOfService, a duration such as 4m12s, are set once the node has been released.
	Ended        time.Time `json:"ended,omitzero"`
	OutOfService string    `json:"outOfService,omitempty"`
	// Faults are the ids of the first 16 holds that it has had.
	Faults []string `json:"faults"`
	// Attempts are the last 12 repairs, oldest first.
	Attempts []Attempt `json:"attempts,omitempty"`
	// Evicted names the first 20 pods that were evicted, as namespace/name. MoreEvicted is true if there were others.
	Evicted     []string `json:"evicted,omitempty"`
	MoreEvicted bool     `json:"moreEvicted,omitempty"`
	// ClearedBy is the last person who has cleared one of its holds.
	ClearedBy string `json:"clearedBy,omitempty"`
}

// Attempt is one use of a rung.
type Attempt struct {
	// Rung is the action, and Name the rung's own, if it has one.
	Rung       string `json:"rung"`
	Name       string `json:"name,omitempty"`
	Version    string `json:"version,omitempty"`
	ApprovedBy string `json:"approvedBy,omitempty"`
	// Planned is true for an action of planned work, whose result says only whether it has run.
	Planned bool `json:"planned,omitempty"`
	// Result is succeeded or failed. It is empty until the attempt has been judged.
	Result string `json:"result,omitempty"`
}

// HoldUnverified is the Command.Hold with which clear lifts the gate.
const HoldUnverified = "unverified"

// Command is the optional input of clear, approve, pause and resume. An unknown field refuses the whole command.
type Command struct {
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Incident, if set, refuses the command unless this is the node's open incident.
	Incident string `json:"incident,omitempty"`
	// Hold makes clear drop only the hold with this id.
	Hold string `json:"hold,omitempty"`
}

// Answer says what came of a Command.
type Answer struct {
	Applied bool   `json:"applied"`
	Message string `json:"message"`
}

// Status answers the status query.
type Status struct {
	Node  string `json:"node"`
	Pool  string `json:"pool,omitempty"`
	Phase string `json:"phase,omitempty"`
	// Procedure is the type of the workflow that the node needs now, if any.
	Procedure string `json:"procedure,omitempty"`
	// Doing is the present step, or what the node waits for.
	Doing string `json:"doing,omitempty"`
	// WaitingFor says in one word what the node waits for, if anything, as the search attribute does.
	WaitingFor string `json:"waitingFor,omitempty"`
	// Until is when gpuward looks again if nothing happens.
	Until    time.Time `json:"until,omitzero"`
	Incident string    `json:"incident,omitempty"`
	Holds    []Hold    `json:"holds,omitempty"`
	// Messages are the answers to the latest commands, oldest first.
	Messages []string `json:"messages,omitempty"`
}

// Hold is one reason for which a node is out of service.
type Hold struct {
	ID      string    `json:"id"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
	// Gate is true for a hold behind the unverified taint, and false for a quarantine.
	Gate bool `json:"gate,omitempty"`
}

// HookCall is the body of the POST that a hook's URL gets.
type HookCall struct {
	Node       string `json:"node"`
	ProviderID string `json:"providerID,omitempty"`
	Pool       string `json:"pool"`
	Incident   string `json:"incident"`
	// Attempt is unique to this call.
	Attempt string   `json:"attempt"`
	Holds   []string `json:"holds"`
}
