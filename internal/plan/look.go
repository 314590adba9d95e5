package plan

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
)

// settle bounds one inspection. It covers the thirty checks that a transitional service gets.
const settle = 6 * time.Minute

// looking returns an inspection, or the wait before the next if the last one settled nothing.
func (f *Facts) looking(procedure, doing string) task.Step {
	step := task.Step{Procedure: procedure, Do: task.Judge, Key: f.lookKey(), Doing: doing, Agent: true}
	if f.hasAgent() && f.ready() {
		step.Do, step.Inspection = task.Inspect, &task.Inspection{Start: f.gate() != nil && f.Pause == "", Settle: settle}
	}
	return f.paced(step)
}

// lookKey changes with the question that an inspection answers, so that an earlier reading answers no later question.
func (f *Facts) lookKey() string {
	parts := []string{f.boot(), fmt.Sprint(f.ready())}
	if gate := f.gate(); gate != nil {
		parts = append(parts, gate.Stamp())
	}
	if a := f.Record.AttemptIn(record.Started); a != nil {
		parts = append(parts, a.ID)
	}
	if request := f.unchecked(); request != nil {
		parts = append(parts, request.Run)
	}
	return "look/" + text.Digest(parts...)
}

// paced turns a step into a wait while nothing has changed since it was last tried.
func (f *Facts) paced(step task.Step) task.Step {
	look := f.Record.Look
	again := look.At.Add(ladder.Backoff(f.Pool.Spec.Repair, look.Tries))
	if look.Seen == f.seen(step.Key) && f.Now.Before(again) {
		step.Do, step.Inspection, step.Until = task.Wait, nil, again
	}
	return step
}

// tried notes that the step with this key has been taken, if the node still needs the same step.
func (f *Facts) tried(key string) {
	tries := f.Record.Look.Tries
	f.Record.Look = record.Look{}
	f.Hold()
	if f.Next().Key == key {
		f.Record.Look = record.Look{At: f.Now, Seen: f.seen(key), Tries: tries + 1}
	}
}

func (f *Facts) seen(key string) string {
	report, _ := json.Marshal(f.report()) // plain data
	a := f.Record.AttemptIn(record.Started)
	late := a != nil && !f.Now.Before(a.Deadline)
	return text.Digest(key, string(report), fmt.Sprint(f.allocatable(), f.CertificationsKnown, f.Pool.Generation, late, f.Pause, len(f.faultsIn(faulty))))
}

// Judge applies an inspection: it judges the attempt, drops what is cured, lifts the gate if the
// node is fit, and picks the next attempt. The reading is nil if the agent was not asked.
func (f *Facts) Judge(reading *task.Reading) {
	key := f.Next().Key
	fresh := f.ready() && (!f.hasAgent() || (reading != nil && reading.BootID == f.boot() && f.report() != nil))
	if fresh {
		if gate := f.gate(); gate != nil {
			gate.Inspected = true
		}
		f.Hold()
		f.markChecked()
	}
	// The report may be newer than the reading, or the other way round. Each can veto a cure.
	stateOf := func(h record.Hold) state {
		if reported := f.stateOf(h, f.report()); reported != cured {
			return reported
		}
		return min(f.stateOf(h, reading), unknown)
	}
	f.judgeAttempt(fresh, stateOf)
	if fresh && f.Pause == "" && f.Record.AttemptIn(record.Started) == nil {
		f.dropCured(stateOf)
		f.verify(reading)
	}
	if fresh || !f.ready() {
		f.intend()
	}
	f.tried(key)
}

func (f *Facts) dropCured(stateOf func(record.Hold) state) {
	for _, h := range f.Record.HoldsOf(record.Fault) {
		if stateOf(h) == cured {
			f.dismiss(h)
			f.note("Cured", "the fault (%s) is cured", h.ID)
		}
	}
}
