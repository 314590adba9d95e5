package workflows

import (
	"errors"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// lostAfter is how long the news of a child's end may take.
const lostAfter = 5 * time.Second

// nodeWorkflow runs while its node needs attention. It runs one procedure at a time, and is the
// only workflow that takes commands and waits for people.
func nodeWorkflow(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	r, err := newRun(ctx, input)
	if err != nil {
		return contract.Outcome{}, err
	}
	if id := contract.NodeWorkflowID(r.target.Node); workflow.GetInfo(ctx).WorkflowExecution.ID != id {
		return contract.Outcome{}, refusal("the Node workflow must have the id %s, which keeps it the only one", id)
	}
	return (&node{run: r}).serve(ctx)
}

type node struct {
	*run
	child workflow.ChildWorkflowFuture
	// nudge is the latest recheck for the child, or the first that has failed, and nudged its time.
	nudge  workflow.Future
	nudged time.Time
	// filing is set if this run was started by hand under the node's id, and so must serve itself.
	filing *task.ManualRequest
	// pending are the callers that waited at the last look, and told those that have been woken.
	pending, told []record.Caller
	updated       bool
}

func (n *node) serve(ctx workflow.Context) (contract.Outcome, error) {
	err := n.acceptUpdates(ctx)
	if err == nil {
		// The first look answers the recheck that has started the run.
		n.inbox.messages = slices.DeleteFunc(n.inbox.messages, func(m *message) bool { return m.name == contract.Recheck })
		err = n.look(ctx)
	}
	for err == nil {
		served := n.filing != nil && n.now.Requested != nil
		settled := n.child == nil && n.now.Step.Do == task.Done
		spent := (n.filing == nil && workflow.GetInfo(ctx).GetContinueAsNewSuggested()) || n.childLost(ctx)
		switch {
		case !n.inbox.empty() || !workflow.AllHandlersFinished(ctx) || (!served && !settled && !spent):
			err = n.turn(ctx)
		case n.updated:
			// A task that closes the run fails if a signal has come meanwhile, and would take the update's answer with it.
			n.updated, err = false, workflow.Sleep(ctx, minWait)
		case served:
			return *n.now.Requested, nil
		case settled:
			return n.now.Outcome, nil
		default:
			return n.handOver(ctx)
		}
	}
	if wasReset(err) || (errors.Is(err, errHistoryFull) && n.filing == nil) { //workflowcheck:ignore a comparison
		return n.handOver(ctx)
	}
	return contract.Outcome{}, err
}

// turn does one thing: it reads the messages, or starts what the node needs, or waits.
func (n *node) turn(ctx workflow.Context) error {
	step := n.now.Step
	switch {
	case !n.inbox.empty():
		return n.readInbox(ctx)
	case !workflow.AllHandlersFinished(ctx):
		return workflow.Await(ctx, func() bool { return !n.inbox.empty() || workflow.AllHandlersFinished(ctx) })
	case n.child != nil:
		return n.awaitChild(ctx)
	case step.Procedure != "":
		n.child = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
			WorkflowID: contract.WorkID(n.target.Node), StaticSummary: summaryOf(n.reason()),
			TypedSearchAttributes: temporal.NewSearchAttributes(n.attributes()...),
		}), step.Procedure, contract.Input{Node: n.target.Node})
		return nil
	case step.Do == task.LetGo:
		return n.commit(ctx, task.StepResult{})
	}
	if err := n.sleep(ctx, step.Until, never); err != nil || !n.inbox.empty() {
		return err
	}
	return n.look(ctx)
}

func (n *node) reason() string {
	if holds := n.now.Status.Holds; len(holds) > 0 {
		return holds[0].ID + ": " + holds[0].Message
	}
	return n.now.Step.Doing
}

func (n *node) awaitChild(ctx workflow.Context) error {
	if err := n.sleep(ctx, time.Time{}, n.child.IsReady); err != nil || !n.child.IsReady() {
		return err
	}
	err := n.child.Get(ctx, nil)
	n.child, n.nudge = nil, nil
	if temporal.IsWorkflowExecutionAlreadyStartedError(err) {
		// The child of a run that was terminated or reset. All that it did is in the record.
		workflow.RequestCancelExternalWorkflow(ctx, contract.WorkID(n.target.Node), "")
	}
	if err != nil {
		if err := workflow.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return n.look(ctx)
}

// readInbox deals with the messages in order, then has the child look again. A child that only
// waits gives way by itself when the node needs another procedure.
func (n *node) readInbox(ctx workflow.Context) error {
	for !n.inbox.empty() {
		m := n.inbox.take()
		var err error
		switch {
		case m.name != contract.Recheck:
			err = n.obey(ctx, m)
		case n.inbox.empty() || n.inbox.messages[0].name != contract.Recheck:
			err = n.look(ctx)
		}
		if err != nil {
			return err
		}
	}
	if n.child != nil && !n.child.IsReady() && n.child.GetChildWorkflowExecution().Get(ctx, nil) == nil {
		// It may have just ended, which is as good.
		if nudge := n.child.SignalChildWorkflow(ctx, contract.Recheck, nil); !n.nudgeFailed(ctx) {
			n.nudge, n.nudged = nudge, workflow.Now(ctx)
		}
	}
	return nil
}

func (n *node) nudgeFailed(ctx workflow.Context) bool {
	return n.nudge != nil && n.nudge.IsReady() && n.nudge.Get(ctx, nil) != nil
}

// childLost is true after a reset of an earlier run with the child's id. That ends the child, and
// Temporal never tells the parent, which then cannot start another.
func (n *node) childLost(ctx workflow.Context) bool {
	return n.nudgeFailed(ctx) && !n.child.IsReady() && workflow.Now(ctx).Sub(n.nudged) > lostAfter
}

func (n *node) obey(ctx workflow.Context, m *message) error {
	command, err := decodeCommand(m)
	if err != nil {
		n.answer(ctx, m, contract.Answer{Message: err.Error()})
		return nil
	}
	order := task.OperatorCommand{Target: n.target, ID: text.Digest(n.target.Run, m.id), Name: m.name, Command: command, Seen: n.now.Seen}
	if m.seen != nil {
		order.Seen = *m.seen // a recheck that was queued ahead of the command may have shown the run more
	}
	if err := n.call(ctx, task.Obey, m.name, order); err != nil {
		n.answer(ctx, m, contract.Answer{Message: "the run has ended before it could store that; send the command again"})
		return err
	}
	n.answer(ctx, m, *n.now.Answer)
	if n.filing != nil {
		return n.look(ctx)
	}
	n.wakeCallers(ctx)
	return nil
}

func (n *node) look(ctx workflow.Context) (err error) {
	if n.filing == nil {
		err = n.assess(ctx)
	} else {
		err = n.file(ctx, n.filing)
	}
	if err == nil {
		n.wakeCallers(ctx)
	}
	return err
}

// wakeCallers tells the workflows that were started by hand to fetch their outcomes.
func (n *node) wakeCallers(ctx workflow.Context) {
	var signals []workflow.Future
	for _, caller := range slices.Concat(n.pending, n.now.Answered) {
		self := caller.Workflow == contract.NodeWorkflowID(n.target.Node)
		if !self && !slices.Contains(n.now.Pending, caller) && !slices.Contains(n.told, caller) {
			n.told = append(n.told, caller)
			signals = append(signals, workflow.SignalExternalWorkflow(ctx, caller.Workflow, caller.Run, contract.Recheck, nil))
		}
	}
	n.pending = n.now.Pending
	for _, signal := range signals {
		_ = signal.Get(ctx, nil) // a caller that has gone needs no outcome
	}
}

func (n *node) acceptUpdates(ctx workflow.Context) error {
	for _, name := range commands {
		asMessage := func(input converter.RawValue) *message {
			return &message{name: name, payloads: []*commonpb.Payload{input.Payload()}}
		}
		handle := func(ctx workflow.Context, input converter.RawValue) (contract.Answer, error) {
			m := asMessage(input)
			m.id = workflow.GetCurrentUpdateInfo(ctx).ID
			n.inbox.put(m)
			if err := workflow.Await(ctx, func() bool { return m.answer != nil }); err != nil {
				return contract.Answer{}, err
			}
			n.updated = true
			return *m.answer, nil
		}
		validate := func(input converter.RawValue) error {
			_, err := decodeCommand(asMessage(input))
			return err
		}
		if err := workflow.SetUpdateHandlerWithOptions(ctx, name, handle, workflow.UpdateHandlerOptions{Validator: validate}); err != nil {
			return err
		}
	}
	return nil
}

// handOver goes on in a fresh run, which ends the child: its work goes on from the record. Messages
// are left only in a run that can store nothing, or was reset and replays them from the past.
func (n *node) handOver(ctx workflow.Context) (contract.Outcome, error) {
	for !n.inbox.empty() || !workflow.AllHandlersFinished(ctx) {
		for !n.inbox.empty() {
			n.inbox.take().answer = &contract.Answer{Message: "the run was reset; send the command again"}
		}
		if err := workflow.Await(ctx, func() bool { return !n.inbox.empty() || workflow.AllHandlersFinished(ctx) }); err != nil {
			return contract.Outcome{}, err
		}
	}
	return contract.Outcome{}, workflow.NewContinueAsNewError(ctx, contract.WorkflowNode, contract.Input{Node: n.target.Node})
}
