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
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// maxWait makes a run that waits look again some time. No watcher knows of a Node that went while no controller led.
	maxWait = 24 * time.Hour
	// minWait keeps a difference between the clocks of Temporal and the controller from making a busy loop.
	minWait     = 100 * time.Millisecond
	maxMessages = 5
	// triesPerRound is how often a call is tried between two looks at the history's length: for about an hour.
	triesPerRound = 70
)

// errHistoryFull ends a run whose call keeps failing, before the server would. The next run goes on from the record.
var errHistoryFull = errors.New("the run's history is full")

// run is what all workflows share: their node, its latest assessment, and what they show of it.
type run struct {
	input  contract.Request
	target task.Target
	inbox  *inbox
	now    task.Assessment
	// incident is the one that was open at any of the run's looks, and faultCodes are the codes of its faults.
	incident   *contract.Incident
	faultCodes []string
	// legacy is true while the run follows protocol 0.
	legacy bool
	// messages are the answers to the latest commands.
	messages []string
}

func newRun(ctx workflow.Context, input converter.RawValue) (*run, error) {
	in, err := decodeInput(workflow.GetInfo(ctx), input)
	if err != nil {
		return nil, err
	}
	r := &run{input: in, target: task.Target{Node: in.Node, Run: workflow.GetInfo(ctx).OriginalRunID}, inbox: inboxOf(ctx)}
	r.now.Status = contract.Status{Node: in.Node, Doing: "reading the node from Kubernetes"}
	r.describe(ctx)
	err = workflow.SetQueryHandler(ctx, task.QueryFingerprint, func() (task.Fingerprint, error) { return r.now.Fingerprint, nil })
	if err != nil {
		return nil, err
	}
	return r, workflow.SetQueryHandler(ctx, contract.QueryStatus, func() (contract.Status, error) {
		status := r.now.Status
		status.Messages = r.messages
		return status, nil
	})
}

// callLocal runs one of the short Kubernetes activities, through any outage, and takes its assessment as the latest.
func callLocal[In any](ctx workflow.Context, r *run, activity task.Activity[In, task.Assessment], summary string, input In) error {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: 30 * time.Second, ScheduleToCloseTimeout: 365 * 24 * time.Hour, Summary: summaryOf(summary),
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: time.Minute, MaximumAttempts: triesPerRound},
	})
	for {
		var assessment task.Assessment
		switch err := workflow.ExecuteLocalActivity(ctx, r.nameOf(string(activity)), input).Get(ctx, &assessment); {
		case err == nil:
			r.legacy = assessment.Protocol == 0
			return r.setAssessment(ctx, assessment)
		case ctx.Err() != nil || final(err):
			return err
		case string(activity) == string(task.SubmitRequest): // a caller's run has no successor, so it goes on waiting
		case workflow.GetInfo(ctx).GetContinueAsNewSuggested():
			return errHistoryFull
		}
	}
}

func final(err error) bool {
	var failure *temporal.ApplicationError
	return errors.As(err, &failure) && failure.NonRetryable() //workflowcheck:ignore reflection on the error alone
}

func (r *run) setAssessment(ctx workflow.Context, now task.Assessment) error {
	r.now = now
	r.inbox.seen = &now.Seen
	if latest := now.Incident; latest != nil && (latest.Ended.IsZero() || r.incident != nil) {
		r.incident, r.faultCodes = latest, now.FaultCodes
	}
	r.describe(ctx)
	if r.legacy {
		return r.index(ctx)
	}
	return nil
}

func (r *run) assess(ctx workflow.Context) error { return callLocal(ctx, r, task.Assess, "", r.target) }

// record applies the present step to the record, with whatever the host has answered.
func (r *run) record(ctx workflow.Context, activity task.StepActivity, result task.StepResult) error {
	return callLocal(ctx, r, activity, r.now.Step.Doing, r.forCurrentStep(result))
}

func (r *run) forCurrentStep(result task.StepResult) task.StepResult {
	result.Target, result.Key, result.Knows = r.target, r.now.Step.Key, r.now.Fingerprint.Step
	return result
}

// finish adds the incident to what the run returns.
func (r *run) finish(ctx workflow.Context, outcome contract.Outcome) (contract.Outcome, error) {
	outcome.Incident = r.incident
	if i := r.incident; r.now.Vanished && i != nil && i.Ended.IsZero() && len(i.Attempts) > 0 {
		// No record is left to say so.
		if last := &i.Attempts[len(i.Attempts)-1]; last.Rung == string(v1alpha1.ActionReplace) && last.Result != "failed" {
			last.Result, outcome.Message = "succeeded", "the node was replaced"
			i.Ended = workflow.Now(ctx).UTC()
			i.OutOfService = i.Ended.Sub(i.Began).Round(time.Second).String()
		}
	}
	return outcome, r.index(ctx)
}

// listen returns on a message, or when done is true. It needs no timer: the watcher signals when until has passed.
func (r *run) listen(ctx workflow.Context, until time.Time, done func() bool) error {
	if r.legacy {
		return r.sleep(ctx, until, done)
	}
	if err := r.index(ctx); err != nil {
		return err
	}
	return workflow.Await(ctx, func() bool { return !r.inbox.empty() || done() })
}

// sleep returns on a message, when done is true, or at until.
func (r *run) sleep(ctx workflow.Context, until time.Time, done func() bool) error {
	wake := func() bool { return !r.inbox.empty() || done() }
	if wake() {
		return nil
	}
	if err := r.index(ctx); err != nil {
		return err
	}
	wait := maxWait
	if r.legacy {
		wait = legacyMaxWait
	}
	if !until.IsZero() {
		wait = min(max(until.Sub(workflow.Now(ctx)), minWait), wait)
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

// rejectCommands empties the inbox of a run that takes no commands.
func (r *run) rejectCommands(ctx workflow.Context) {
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
