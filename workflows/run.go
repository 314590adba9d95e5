package workflows

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// maxWait makes every wait look again some time, in case a recheck was lost.
	maxWait = time.Hour
	// minWait keeps a difference between the clocks of Temporal and the controller from making a busy loop.
	minWait     = 100 * time.Millisecond
	maxMessages = 5
	// triesPerRound is how often a call is tried between two looks at the history's length: for about an hour.
	triesPerRound = 70
)

// errHistoryFull ends a run whose call keeps failing, before the server would. The next run goes on from the record.
var errHistoryFull = errors.New("the run's history is full")

// run is what all workflows share: their node, the latest word on it, and what they show of it.
type run struct {
	target task.Target
	inbox  *inbox
	now    task.Assessment
	// messages are the answers to the latest commands.
	messages []string
}

func newRun(ctx workflow.Context, input converter.RawValue) (*run, error) {
	node, err := decodeInput(workflow.GetInfo(ctx), input)
	if err != nil {
		return nil, err
	}
	r := &run{target: task.Target{Node: node, Run: workflow.GetInfo(ctx).OriginalRunID}, inbox: inboxOf(ctx)}
	r.now.Status = contract.Status{Node: node, Doing: "reading the node from Kubernetes"}
	r.describe(ctx)
	return r, workflow.SetQueryHandler(ctx, contract.QueryStatus, func() (contract.Status, error) {
		status := r.now.Status
		status.Messages = r.messages
		return status, nil
	})
}

// call runs one of the short Kubernetes activities, through any outage, and takes its assessment as the latest word.
func (r *run) call(ctx workflow.Context, name, summary string, input any) error {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: 30 * time.Second, ScheduleToCloseTimeout: 365 * 24 * time.Hour, Summary: summaryOf(summary),
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: time.Minute, MaximumAttempts: triesPerRound},
	})
	for {
		result := workflow.ExecuteLocalActivity(ctx, name, input)
		if err := result.Get(ctx, nil); err == nil || ctx.Err() != nil || final(err) {
			return r.learn(ctx, result)
		}
		// A caller's run has no successor, so it goes on waiting.
		if name != task.File && workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return errHistoryFull
		}
	}
}

func final(err error) bool {
	var failure *temporal.ApplicationError
	return errors.As(err, &failure) && failure.NonRetryable() //workflowcheck:ignore reflection on the error alone
}

func (r *run) learn(ctx workflow.Context, assessment workflow.Future) error {
	var now task.Assessment
	if err := assessment.Get(ctx, &now); err != nil {
		return err
	}
	r.now, r.inbox.seen = now, &now.Seen
	r.describe(ctx)
	return r.index(ctx)
}

func (r *run) assess(ctx workflow.Context) error { return r.call(ctx, task.Assess, "", r.target) }

// commit applies the present step to the record, with whatever the host has answered.
func (r *run) commit(ctx workflow.Context, in task.StepResult) error {
	return r.call(ctx, task.Commit, r.now.Step.Doing, r.keyed(in))
}

// keyed ties a turn to the present step.
func (r *run) keyed(in task.StepResult) task.StepResult {
	in.Target, in.Key = r.target, r.now.Step.Key
	return in
}

// sleep returns on a message, when done is true, or at until.
func (r *run) sleep(ctx workflow.Context, until time.Time, done func() bool) error {
	wake := func() bool { return !r.inbox.empty() || done() }
	if wake() {
		return nil
	}
	wait := maxWait
	if !until.IsZero() {
		wait = min(max(until.Sub(workflow.Now(ctx)), minWait), maxWait)
	}
	timing, cancel := workflow.WithCancel(ctx)
	defer cancel()
	timer := workflow.NewTimerWithOptions(timing, wait, workflow.TimerOptions{Summary: summaryOf(r.now.Step.Doing)})
	if err := workflow.Await(ctx, func() bool { return wake() || timer.IsReady() }); err != nil {
		return err
	}
	return ctx.Err() // cancelling the run also makes the timer ready
}

func never() bool { return false }

// answer shows the sender what came of a message.
func (r *run) answer(ctx workflow.Context, m *message, answer contract.Answer) {
	m.answer = &answer
	verdict := "refused"
	if answer.Applied {
		verdict = "applied"
	}
	line := fmt.Sprintf("%s %s %s: %s", workflow.Now(ctx).UTC().Format(time.RFC3339), text.Line(m.name, 40), verdict, text.Line(answer.Message, 500))
	r.messages = append(r.messages[max(0, len(r.messages)-maxMessages+1):], line)
	r.describe(ctx)
}

// turnAway empties the inbox of a run that takes no commands.
func (r *run) turnAway(ctx workflow.Context) {
	for !r.inbox.empty() {
		if m := r.inbox.take(); m.name != contract.Recheck {
			r.answer(ctx, m, contract.Answer{Message: "this run takes no commands; send them to " + contract.NodeWorkflowID(r.target.Node)})
		}
	}
}

func wasReset(err error) bool {
	var failure *temporal.ApplicationError
	return errors.As(err, &failure) && failure.Type() == task.ErrorReset //workflowcheck:ignore reflection on the error alone
}
