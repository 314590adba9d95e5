package workflows

import (
	"errors"
	"slices"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// nodeWorkflow runs while its node needs attention. It runs one procedure at a time, and is the
// only workflow that takes commands.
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
	child     workflow.ChildWorkflowFuture
	childType string
	// childFailures counts the children that have failed in a row.
	childFailures int
	// childSignal is the latest recheck for the child, or the first that has failed, and signalled its time.
	childSignal workflow.Future
	signalled   time.Time
	// manual is set if this run was started by hand under the node's id, and so must serve itself.
	manual *task.ManualRequest
	// pending are the callers that waited at the last look, and told those that have been woken.
	pending, told []task.Caller
	// updatedAt is the history's length when an update was last answered, or 0 once that answer is stored.
	updatedAt int
	// commands counts those that were applied at the history's length commandsAt, and so in one workflow task.
	commands, commandsAt int
}

func (n *node) serve(ctx workflow.Context) (contract.Outcome, error) {
	err := n.inbox.acceptUpdates(ctx, commands, func(length int) { n.updatedAt = length })
	if err == nil {
		// The first look answers the recheck that has started the run.
		n.inbox.messages = slices.DeleteFunc(n.inbox.messages, func(m *message) bool { return m.name == contract.Recheck })
		err = n.look(ctx)
	}
	for err == nil {
		served := n.manual != nil && n.now.Requested != nil
		settled := n.child == nil && n.now.Step.Do == task.Done
		spent := (n.manual == nil && workflow.GetInfo(ctx).GetContinueAsNewSuggested()) || n.childLost(ctx)
		switch {
		case !n.inbox.empty() || !workflow.AllHandlersFinished(ctx) || (!served && !settled && !spent):
			err = n.advance(ctx)
		case n.updatedAt > 0 && (n.legacy || n.updatedAt == workflow.GetInfo(ctx).GetCurrentHistoryLength()):
			// A task that closes the run fails if a signal has come meanwhile, and would take the update's answer with it.
			n.updatedAt = 0
			err = workflow.Sleep(ctx, minWait)
		case served:
			return n.finish(ctx, *n.now.Requested)
		case settled:
			return n.finish(ctx, n.now.Outcome)
		default:
			return n.continueAsNew(ctx)
		}
	}
	if wasReset(err) || (errors.Is(err, errHistoryFull) && n.manual == nil) { //workflowcheck:ignore a comparison
		return n.continueAsNew(ctx)
	}
	return contract.Outcome{}, err
}

// advance does one thing: it reads the messages, or starts what the node needs, or waits.
func (n *node) advance(ctx workflow.Context) error {
	step := n.now.Step
	switch {
	case !n.inbox.empty():
		return n.readInbox(ctx)
	case !workflow.AllHandlersFinished(ctx):
		return workflow.Await(ctx, func() bool { return !n.inbox.empty() || workflow.AllHandlersFinished(ctx) })
	case n.child != nil:
		return n.awaitChild(ctx)
	case step.Procedure != "":
		n.startChild(ctx)
		return nil
	case step.Do == task.DoUnmanage:
		return n.record(ctx, task.Unmanage, task.StepResult{})
	case step.Do != task.Wait:
		return unknownStep(ctx, step)
	}
	if err := n.sleep(ctx, step.Until, never); err != nil || !n.inbox.empty() {
		return err
	}
	return n.look(ctx)
}

// readInbox deals with the messages in order. The watcher tells the child of what they change.
func (n *node) readInbox(ctx workflow.Context) error {
	forChild := false
	for !n.inbox.empty() {
		m := n.inbox.take()
		// A command may be queued for the host, and must be withdrawn even if the watcher is behind.
		stops := m.name == contract.Pause || m.name == contract.Clear
		forChild = forChild || stops || (m.name == contract.Recheck && !m.isRefresh())
		var err error
		switch {
		case m.name != contract.Recheck:
			err = n.applyCommand(ctx, m)
		case n.inbox.empty() || n.inbox.messages[0].name != contract.Recheck:
			err = n.look(ctx)
		}
		if err != nil {
			return err
		}
	}
	// A child that should end is signalled too, which shows whether it is lost.
	if forChild || n.legacy || n.childType != n.now.Step.Procedure {
		n.recheckChild(ctx)
	}
	return nil
}

func (n *node) applyCommand(ctx workflow.Context, m *message) error {
	command, err := decodeCommand(m, commands)
	if err != nil {
		n.answer(ctx, m, contract.Answer{Message: err.Error()})
		return nil
	}
	input := task.OperatorCommand{Target: n.target, ID: text.Digest(n.target.Run, m.id), Name: m.name, Command: command, Seen: n.now.Seen}
	if m.seen != nil {
		input.Seen = *m.seen // a recheck that was queued ahead of the command may have shown the run more
	} else {
		input.SentAfter = workflow.GetInfo(ctx).WorkflowStartTime
	}
	if err := n.paceCommands(ctx); err != nil {
		return err
	}
	if err := callLocal(ctx, n.run, task.ApplyCommand, m.name, input); err != nil {
		n.answer(ctx, m, contract.Answer{Message: "the run has ended before it could store that; send the command again"})
		return err
	}
	n.answer(ctx, m, *n.now.Answer)
	if n.manual != nil {
		return n.look(ctx)
	}
	n.wakeCallers(ctx)
	return nil
}

// paceCommands ends the workflow task before it applies more commands than the record remembers.
func (n *node) paceCommands(ctx workflow.Context) (err error) {
	if length := workflow.GetInfo(ctx).GetCurrentHistoryLength(); length != n.commandsAt {
		n.commands, n.commandsAt = 0, length
	}
	if n.commands == task.CommandsPerTask && !n.legacy {
		err = workflow.Sleep(ctx, minWait)
		n.commands, n.commandsAt = 0, workflow.GetInfo(ctx).GetCurrentHistoryLength()
	}
	n.commands++
	return err
}

func (n *node) look(ctx workflow.Context) (err error) {
	if n.manual == nil {
		err = n.assess(ctx)
	} else {
		err = n.submit(ctx, n.manual)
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

// continueAsNew ends the child: its work goes on from the record. Messages
// are left only in a run that can store nothing, or was reset and replays them from the past.
func (n *node) continueAsNew(ctx workflow.Context) (contract.Outcome, error) {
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
