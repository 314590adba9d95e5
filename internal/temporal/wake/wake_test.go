package wake

import (
	"slices"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// callsUntil makes the calls that are due by then.
func callsUntil(t *Tracker, end time.Time) (calls []Call) {
	for call, at := t.Next(); call != None && !at.After(end); call, at = t.Next() {
		t.Begin(call, at)
		calls = append(calls, call)
	}
	return calls
}

func need(procedure string, do task.Verb, step, status, urgent string) Need {
	return Need{Step: task.Step{Procedure: procedure, Do: do}, Fingerprint: task.Fingerprint{Step: step, Status: status, Urgent: urgent}}
}

func (n Need) writtenBy(workflow, knows string) Need {
	n.LastWrite = record.Write{At: start, Workflow: workflow, Knows: knows}
	return n
}

func TestAChangeWakesOnlyTheRunsThatDoNotKnowOfIt(t *testing.T) {
	moved, settled := need("Repair", task.DoDrain, "2", "2", "1"), need("", task.Done, "2", "2", "2")
	for name, c := range map[string]struct {
		now          Need
		atOnce, soon []Call
	}{
		"nothing has changed":                  {need("Repair", task.Wait, "1", "1", "1"), nil, nil},
		"only a message has":                   {need("Repair", task.Wait, "1", "2", "1"), nil, []Call{Refresh}},
		"a hold is added":                      {need("Repair", task.Wait, "1", "2", "2"), []Call{Refresh}, nil},
		"the watcher finds another step":       {moved, []Call{RecheckChild}, []Call{Refresh}},
		"the procedure has taken a step":       {moved.writtenBy("Repair", "2"), nil, []Call{Refresh}},
		"but more has changed since its write": {moved.writtenBy("Repair", "0"), []Call{RecheckChild}, []Call{Refresh}},
		"a command has changed the step":       {moved.writtenBy("Node", "2"), []Call{RecheckChild}, nil},
		"the procedure has released the node":  {settled.writtenBy("Repair", "2"), nil, nil},
		"the Node is deleted":                  {Need{Step: task.Step{Do: task.Done}}, []Call{RecheckChild}, []Call{Refresh}},
	} {
		tracker := New(need("Repair", task.Wait, "1", "1", "1"), time.Minute, start)
		if first := callsUntil(tracker, start); !slices.Equal(first, []Call{Recheck}) {
			t.Fatalf("a new tracker makes the calls %v", first)
		}
		tracker.Observe(c.now, start)
		if atOnce, soon := callsUntil(tracker, start), callsUntil(tracker, start.Add(statusLag)); !slices.Equal(atOnce, c.atOnce) || !slices.Equal(soon, c.soon) {
			t.Errorf("%s: got %v and then %v, want %v and then %v", name, atOnce, soon, c.atOnce, c.soon)
		}
	}
}

func TestARunThatWaitsIsLookedForAtEachResyncAndAuditedLessAndLess(t *testing.T) {
	tracker := New(need("Repair", task.Wait, "1", "1", "1"), time.Minute, start)
	counts := map[Call]int{}
	for _, call := range callsUntil(tracker, start.Add(24*time.Hour)) {
		counts[call]++
	}
	// Six audits double their pause in the first 63 minutes, and the rest come hourly.
	if len(counts) != 3 || counts[Recheck] != 1 || counts[EnsureOpen] != 24*60 || counts[Audit] != 6+22 {
		t.Errorf("got %v", counts)
	}
}

func TestARunsOwnTimerCoversOnlyTheEndOfItsWait(t *testing.T) {
	waiting, next := need("Repair", task.Wait, "1", "1", "1"), need("Repair", task.DoDrain, "2", "2", "1")
	waiting.Step.Until = start
	for name, c := range map[string]struct {
		now  Need
		want []Call
	}{
		"the wait has ended": {next, nil},
		"the run has gone on since, and the step has changed again": {next.writtenBy("Repair", "0"), []Call{RecheckChild}},
	} {
		tracker := New(waiting, time.Minute, start)
		callsUntil(tracker, start)
		tracker.Observe(c.now, start)
		if got := callsUntil(tracker, start); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
