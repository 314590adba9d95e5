package record

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Planned is the hold of a node that has its turn for planned work. It stays if the work fails.
const Planned Kind = "planned-work"

// maxPastWork is how many rollouts a node remembers beside its latest work.
const maxPastWork = 6

// WorkState is how far planned work has come.
type WorkState string

// The states of planned work.
const (
	WorkQueued  WorkState = "queued"
	WorkRunning WorkState = "running"
	WorkDone    WorkState = "done"
	// WorkSkipped means that the node had the expected versions already.
	WorkSkipped WorkState = "skipped"
	// WorkWithdrawn and WorkRefused have changed nothing. The first may be asked for again.
	WorkWithdrawn WorkState = "withdrawn"
	WorkRefused   WorkState = "refused"
	WorkFailed    WorkState = "failed"
)

// Order is what someone wants done.
type Order struct {
	Action  string          `json:"action"`
	Expect  contract.Expect `json:"expect,omitzero"`
	By      string          `json:"by,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	Rollout string          `json:"rollout,omitempty"`
	Undo    bool            `json:"undo,omitempty"`
	// Canary is true for a node that goes first, and Soak is how long it must then serve.
	Canary bool          `json:"canary,omitempty"`
	Soak   time.Duration `json:"soak,omitempty"`
	// Group names the nodes that take their slots together, and GroupSize counts them.
	Group     string `json:"group,omitempty"`
	GroupSize int    `json:"groupSize,omitempty"`
}

// Work is planned work on one node.
type Work struct {
	Order
	ID      string    `json:"id,omitempty"`
	State   WorkState `json:"state"`
	Message string    `json:"message,omitempty"`
	Began   time.Time `json:"began,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Sized is when the rollout last stated GroupSize.
	Sized time.Time `json:"sized,omitzero"`
	// Todo are the actions that have yet to be judged, and Started counts those that have begun.
	Todo    []Deed `json:"todo,omitempty"`
	Started int    `json:"started,omitempty"`
	// Undoable is true if the action has a way back. Before is the service's version ahead of an update.
	Undoable bool   `json:"undoable,omitempty"`
	Before   string `json:"before,omitempty"`
	// Faulted is when a canary got a fault within its soak time.
	Faulted time.Time `json:"faulted,omitzero"`
}

// Deed is one action of planned work.
type Deed struct {
	Action  v1alpha1.Action `json:"action"`
	Name    string          `json:"name,omitempty"`
	Version string          `json:"version,omitempty"`
	// Timeout is set for an operation.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// Turn is a node's place in the budget for planned work or a maintenance. It lasts until the release.
type Turn struct {
	Ticket string    `json:"ticket"`
	Queued time.Time `json:"queued"`
	Begun  bool      `json:"begun,omitempty"`
}

// Is takes nil for work that is in no state.
func (w *Work) Is(states ...WorkState) bool { return w != nil && slices.Contains(states, w.State) }

// Open reports whether the work has yet to end.
func (w *Work) Open() bool { return w.Is(WorkQueued, WorkRunning) }

// EvenIfOut is true for work that a node gets whatever else holds it: a person has named the node, or wants a change taken back.
func (w *Work) EvenIfOut() bool { return w.Rollout == "" || w.Undo }

// Works are those that the node remembers, oldest first.
func (r *Record) Works() []Work {
	if r.Work == nil {
		return r.PastWork
	}
	return append(slices.Clip(r.PastWork), *r.Work)
}

// WorkOf returns a rollout's latest work that has not been withdrawn, or nil.
func WorkOf(works []Work, rollout string) *Work {
	for i := range slices.Backward(works) {
		if w := &works[i]; w.Rollout == rollout && w.State != WorkWithdrawn {
			return w
		}
	}
	return nil
}

// SetWork remembers the last work, if that was a rollout's.
func (r *Record) SetWork(next *Work) {
	if last := r.Work; last != nil && last.Rollout != "" && last.State != WorkWithdrawn {
		past := slices.DeleteFunc(slices.Clone(r.PastWork), func(w Work) bool { return w.Rollout == last.Rollout })
		past = append(past, last.brief())
		r.PastWork = past[max(0, len(past)-maxPastWork):]
	}
	r.Work = next
}

// brief is what a rollout needs in order to do no node twice, and to undo it.
func (w *Work) brief() Work {
	return Work{
		Order: Order{Action: w.Action, Rollout: w.Rollout, Undo: w.Undo, Canary: w.Canary},
		State: w.State, Ended: w.Ended, Started: w.Started, Undoable: w.Undoable, Before: w.Before, Faulted: w.Faulted,
	}
}
