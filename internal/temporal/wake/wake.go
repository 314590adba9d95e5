// Package wake decides when a node's runs are told to look again. Each signal adds events to a history, so a run gets
// one only for a change that concerns it, and that it has not made itself.
package wake

import (
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// statusLag is how far the Node workflow's status may be behind. A step that is shorter costs it no event.
	statusLag = time.Second
	// maxAuditPause bounds the time for which a run can have missed a change.
	maxAuditPause = time.Hour
)

// Need is where a node stands, as the watcher last saw it.
type Need struct {
	Step        task.Step
	Fingerprint task.Fingerprint
	LastWrite   record.Write
}

// Call is something to do in Temporal.
type Call int

// The calls. The first three are signals, and the last two add nothing to a history.
const (
	None Call = iota
	// Recheck goes to the Node workflow, which passes it on to its child. It starts the run unless the node is settled.
	Recheck
	// RecheckChild goes to the procedure alone.
	RecheckChild
	// Refresh goes to the Node workflow alone, and starts it like Recheck.
	Refresh
	// Audit asks the runs for their fingerprints. One may have looked through a replica whose watch was behind.
	Audit
	// EnsureOpen makes sure that the run for the step has not been terminated.
	EnsureOpen
)

// Tracker follows one node from when it needs a workflow until it is settled.
type Tracker struct {
	resync time.Duration
	need   Need
	// due has the time of each call that is pending.
	due        [EnsureOpen + 1]time.Time
	auditPause time.Duration
}

// New assumes nothing of the runs, which may be open already.
func New(need Need, resync time.Duration, now time.Time) *Tracker {
	t := &Tracker{resync: resync, need: need}
	t.Schedule(Recheck, now)
	t.restartChecks(now)
	return t
}

// Need returns the latest.
func (t *Tracker) Need() Need { return t.need }

func (t *Tracker) settled() bool { return t.need.Step.Do == task.Done }

// Schedule has a call made at a time, unless it is due sooner.
func (t *Tracker) Schedule(call Call, at time.Time) {
	if t.due[call].IsZero() || at.Before(t.due[call]) {
		t.due[call] = at
	}
}

func (t *Tracker) restartChecks(now time.Time) {
	t.auditPause = t.resync
	t.due[Audit] = now.Add(t.resync)
	t.Schedule(EnsureOpen, now.Add(t.resync))
}

// Observe takes in a look at the node.
func (t *Tracker) Observe(need Need, now time.Time) {
	before := t.need
	t.need = need
	if need.Fingerprint == before.Fingerprint {
		return
	}
	t.restartChecks(now)
	write, isNew := need.LastWrite, !need.LastWrite.At.Equal(before.LastWrite.At)
	parentKnows := isNew && write.Workflow == contract.WorkflowNode && write.Knows == need.Fingerprint.Status
	childKnows := isNew && write.Workflow != contract.WorkflowNode && write.Knows == need.Fingerprint.Step
	// A run that waits has a timer of its own. One that has written since is past that.
	timerFired := !isNew && before.Step.Do == task.Wait && !before.Step.Until.IsZero() && !now.Before(before.Step.Until)

	switch {
	case childKnows:
		t.due[RecheckChild] = time.Time{}
	case need.Fingerprint.Step != before.Fingerprint.Step && before.Step.Procedure != "" && !timerFired:
		t.Schedule(RecheckChild, now)
	}
	switch childEnds := childKnows && write.Workflow != need.Step.Procedure; {
	case parentKnows || childEnds:
		t.due[Refresh] = time.Time{}
	case t.settled():
		t.due[Refresh] = now.Add(statusLag) // a signal to a run that is closing makes it do its last task again
	case need.Fingerprint.Urgent != before.Fingerprint.Urgent:
		t.Schedule(Refresh, now)
	default:
		t.Schedule(Refresh, now.Add(statusLag))
	}
}

// Next returns the call that is due first, and when. It is None once a settled node's runs need nothing more.
func (t *Tracker) Next() (next Call, at time.Time) {
	for call := Recheck; call <= EnsureOpen; call++ {
		if due := t.due[call]; !due.IsZero() && (next == None || due.Before(at)) && (call < Audit || !t.settled()) {
			next, at = call, due
		}
	}
	return next, at
}

// Begin comes before a call, so that a change during it is not lost. After a failure, Schedule the call again.
func (t *Tracker) Begin(call Call, now time.Time) {
	t.due[call] = time.Time{}
	switch call {
	case Recheck:
		t.due[RecheckChild], t.due[Refresh] = time.Time{}, time.Time{}
	case Audit:
		t.auditPause = min(2*t.auditPause, maxAuditPause)
		t.due[Audit] = now.Add(t.auditPause)
	case EnsureOpen:
		t.due[EnsureOpen] = now.Add(t.resync)
	case None, RecheckChild, Refresh:
	}
}

// SignalPending reports whether the run that takes the step has yet to be told of it.
func (t *Tracker) SignalPending() bool {
	return !t.due[Recheck].IsZero() || !t.due[RecheckChild].IsZero()
}
