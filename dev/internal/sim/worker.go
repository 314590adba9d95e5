package sim

import (
	"time"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
)

// worker takes a node's steps in place of its workflows, and is less careful: it is slow at random, loses the host's
// answers, and applies old ones again.
type worker struct {
	*node
	*episode
	// step is the one in hand, and turn is raised when that is given up.
	step    task.Step
	turn    int
	pending *call
}

// wake gives the step up if the node needs another.
func (w *worker) wake(need wake.Need) {
	is, was := need.Step, w.step
	if is.Key != was.Key || is.Do != was.Do || is.WaitingFor != was.WaitingFor || (is.Do == task.Wait && is.Final != was.Final) {
		w.step = need.Step
		w.restart()
	}
}

// restart goes on from the record, as a fresh run does.
func (w *worker) restart() {
	w.turn++
	if w.pending != nil && !w.chance(4) { // else the agent gets the call before its cancellation
		w.pending.over = true
	}
	w.then(0, func() { w.take(w.update(plan.Run{}, nil)) })
}

// then goes on after a pause, unless the step has been given up or nothing runs.
func (w *worker) then(pause time.Duration, do func()) {
	turn := w.turn
	w.after(pause+w.upTo(time.Second), func() {
		if turn == w.turn && !w.controllerDown && !w.temporalDown {
			do()
		}
	})
}

func (w *worker) take(assessment task.Assessment) {
	step := assessment.Step
	repeated := step.Key == w.step.Key
	w.step = step
	result := task.StepResult{Key: step.Key}
	switch step.Do {
	case task.Wait, task.Done:
	case task.DoInspect:
		w.pending = ask(w.host, 6*time.Hour, func() (task.Reading, bool) { return w.host.inspect(*step.Inspection) },
			answered(w, func(reading task.Reading) task.StepResult { return task.StepResult{Key: step.Key, Reading: &reading} }))
	case task.DoRunRung:
		w.pending = ask(w.host, time.Minute, func() (task.RunResult, bool) { return w.host.run(*step.Attempt) },
			answered(w, func(ran task.RunResult) task.StepResult { return task.StepResult{Key: step.Key, RunResult: &ran} }))
	case task.DoJudge, task.DoReleaseHolds, task.DoPlanTest, task.DoEndMaintenance, task.DoUnmanage:
		w.then(0, func() { w.take(w.apply(plan.Run{}, result)) })
	default:
		var pause time.Duration
		if repeated && (step.Do == task.DoDrain || step.Do == task.DoAwaitJobs) {
			pause = w.upTo(3 * time.Minute)
		}
		w.then(pause, func() { w.take(w.round(plan.Run{}, step.Key)) })
	}
}

// answered returns what becomes of a host's answer.
func answered[Out any](w *worker, resultOf func(Out) task.StepResult) func(Out, error) {
	turn := w.turn
	return func(answer Out, err error) {
		result := resultOf(answer)
		if err == nil && w.stormy && w.chance(10) {
			w.counts["answers repeated"]++
			w.after(w.upTo(20*time.Minute), func() { w.repeat(result) })
		}
		switch {
		case turn != w.turn:
		case err != nil:
			w.restart()
		case w.stormy && w.chance(10):
			w.counts["answers lost"]++
			w.then(task.HostHeartbeat, w.restart)
		default:
			w.then(0, func() { w.take(w.apply(plan.Run{}, result)) })
		}
	}
}

// repeat applies an old answer, as a run does whose worker was cut off and has come back.
func (w *worker) repeat(result task.StepResult) {
	if !w.controllerDown && (result.RunResult == nil || result.RunResult.State != task.NotStarted) {
		w.apply(plan.Run{}, result)
	}
}
