package record

import (
	"time"

	"github.com/gpuward/gpuward/workflows/contract"
)

// Lemon is the hold of a node that keeps failing. It goes when the pool's burn-in passes, or by a person.
const Lemon Kind = "lemon"

// Isolation is a node's part in the search for those to blame for a failed Certification.
type Isolation struct {
	contract.Isolation
	// UID is that Certification's.
	UID   string `json:"uid"`
	Round int    `json:"round,omitempty"`
	// Partners are the nodes that it has been tested with.
	Partners []string `json:"partners,omitempty"`
	// Blamed is true once it has failed with two good nodes. Good has some of those, for its tests after a repair.
	Blamed bool     `json:"blamed,omitempty"`
	Good   []string `json:"good,omitempty"`
	// Unexplained says why the isolation has ended with the node neither blamed nor released.
	Unexplained string `json:"unexplained,omitempty"`
}

// Open takes nil for none.
func (i *Isolation) Open() bool { return i != nil && !i.Blamed && i.Unexplained == "" }

// Of reports whether it is about the hold's latest failure.
func (i *Isolation) Of(h Hold) bool {
	return i != nil && h.Variant == i.Variant && len(h.Sources) > 0 && h.Sources[len(h.Sources)-1].UID == i.UID
}

// BurnIn is where a node stands with its pool's.
type BurnIn struct {
	Asked bool `json:"asked,omitempty"`
	// Tried is the end of the last run, and Ended that of the last with a verdict.
	Tried time.Time `json:"tried,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Failure is that run, if it has failed.
	Failure *TestRun `json:"failure,omitempty"`
}

// Slow is a score that was far from those of the other nodes.
type Slow struct {
	Score   string `json:"score"`
	Message string `json:"message"`
	// Confirmed is when a second test has shown the same.
	Confirmed time.Time `json:"confirmed,omitzero"`
}

// Trouble is the beginning of one stretch out of service.
type Trouble struct {
	At   time.Time `json:"at"`
	Code string    `json:"code"`
}
