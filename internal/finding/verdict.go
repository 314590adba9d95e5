// Package finding declares each kind of fault that an agent can report, with its built-in verdict. A pool can
// override any verdict.
package finding

import (
	"slices"
)

// Action is the mildest repair that can cure a finding.
type Action string

const (
	None   Action = "none"
	Reset  Action = "reset"
	Reboot Action = "reboot"
	Human  Action = "human"
)

// Urgency says whether running jobs may finish first.
type Urgency string

const (
	Now    Urgency = "now"
	JobEnd Urgency = "job-end"
)

// Verdict says what to do about a finding. One with no action has the urgency JobEnd.
type Verdict struct {
	Action  Action
	Urgency Urgency
	// BypassesBreaker evidence is so certain that it quarantines even when many nodes fault at once.
	BypassesBreaker bool
	// Passes is true for a state that the driver may take back by itself, so that it counts only while it stands.
	Passes bool
	// FollowsService is true for a fault that a dead host service explains. That service is repaired first.
	FollowsService bool
}

// Weight orders verdicts: the higher, the more serious. It is 0 only for no action.
func (v Verdict) Weight() int {
	weight := 4 * slices.Index([]Action{None, Reset, Reboot, Human}, v.Action)
	if weight <= 0 {
		return 0
	}
	if v.Urgency == Now {
		weight += 2
	}
	if v.BypassesBreaker {
		weight++
	}
	return weight
}
