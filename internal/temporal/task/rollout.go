package task

import (
	"time"

	"github.com/gpuward/gpuward/workflows/contract"
)

// QueryRolloutStep returns the RolloutStep that is in force. A node asks for it just before its work begins.
const QueryRolloutStep = "step"

// RolloutStep is all that a rollout knows beside what the nodes' records say.
type RolloutStep struct {
	Name string           `json:"name"`
	Spec contract.Rollout `json:"spec"`
	// Began is when this run of the rollout first looked, by the controller's clock. A step without it only looks.
	Began   time.Time `json:"began,omitzero"`
	Undo    bool      `json:"undo,omitempty"`
	Aborted bool      `json:"aborted,omitempty"`
	// Paused says why. Alarm is true if no person has asked for the pause.
	Paused string `json:"paused,omitempty"`
	Alarm  bool   `json:"alarm,omitempty"`
	// Acknowledged is the time of the last failure that a person has resumed after.
	Acknowledged time.Time `json:"acknowledged,omitzero"`
	// Run is the id that the workflow's run was started with.
	Run string `json:"run,omitempty"`
	// Knows is the digest of the progress that the workflow has.
	Knows string `json:"knows,omitempty"`
}

// Stopped reports whether no further node may begin.
func (s RolloutStep) Stopped() bool { return s.Aborted || s.Paused != "" || s.Began.IsZero() }

// RolloutProgress is what the nodes' records say of a rollout.
type RolloutProgress struct {
	Status contract.RolloutStatus `json:"status"`
	At     time.Time              `json:"at"`
	Digest string                 `json:"digest"`
	// Halt says why the rollout must pause, and LastFailure is what a resume acknowledges.
	Halt        string    `json:"halt,omitempty"`
	LastFailure time.Time `json:"lastFailure,omitzero"`
	// Undoable is true if a node has a change that can be taken back.
	Undoable bool `json:"undoable,omitempty"`
	Finished bool `json:"finished,omitempty"`
}
