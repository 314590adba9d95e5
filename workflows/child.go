package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/workflows/contract"
)

// lostAfter is how long the news of a child's end may take.
const lostAfter = 5 * time.Second

func (n *node) startChild(ctx workflow.Context) {
	reason := n.now.Step.Doing
	if holds := n.now.Status.Holds; len(holds) > 0 {
		reason = holds[0].ID
	}
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: contract.WorkID(n.target.Node), StaticSummary: summaryOf(reason), TypedSearchAttributes: n.attributes(),
	})
	n.childType = n.now.Step.Procedure
	n.child = workflow.ExecuteChildWorkflow(ctx, n.childType, contract.Input{Node: n.target.Node})
}

func (n *node) awaitChild(ctx workflow.Context) error {
	var err error
	switch {
	case n.legacy:
		err = n.listen(ctx, time.Time{}, n.child.IsReady)
	case n.signalFailed(ctx):
		err = n.sleep(ctx, n.signalled.Add(lostAfter+minWait), n.child.IsReady)
	default:
		err = n.listen(ctx, time.Time{}, func() bool { return n.child.IsReady() || n.signalFailed(ctx) })
	}
	if err != nil || !n.child.IsReady() {
		return err
	}
	return n.childEnded(ctx, n.child.Get(ctx, nil))
}

func (n *node) childEnded(ctx workflow.Context, err error) error {
	n.child, n.childSignal = nil, nil
	if err == nil {
		n.childFailures = 0
		return n.look(ctx)
	}
	workflow.GetLogger(ctx).Info("the node's procedure has ended early; the next goes on from the record", "error", err)
	if temporal.IsWorkflowExecutionAlreadyStartedError(err) {
		// The child of a run that was terminated or reset. All that it did is in the record.
		workflow.RequestCancelExternalWorkflow(ctx, contract.WorkID(n.target.Node), "")
	}
	pause := time.Second
	if temporal.IsApplicationError(err) && !n.legacy {
		pause = doubling(n.childFailures)
		n.childFailures++
	}
	if err := workflow.Sleep(ctx, pause); err != nil {
		return err
	}
	return n.look(ctx)
}

// recheckChild has the child look again. One that only waits gives way by itself when the node needs another procedure.
func (n *node) recheckChild(ctx workflow.Context) {
	if n.child == nil || n.child.IsReady() || n.child.GetChildWorkflowExecution().Get(ctx, nil) != nil {
		return
	}
	// It may have just ended, which is as good.
	if signal := n.child.SignalChildWorkflow(ctx, contract.Recheck, nil); !n.signalFailed(ctx) {
		n.childSignal, n.signalled = signal, workflow.Now(ctx)
	}
}

func (n *node) signalFailed(ctx workflow.Context) bool {
	return n.childSignal != nil && n.childSignal.IsReady() && n.childSignal.Get(ctx, nil) != nil
}

// childLost is true after a reset of an earlier run with the child's id. That ends the child, and
// Temporal never tells the parent, which then cannot start another.
func (n *node) childLost(ctx workflow.Context) bool {
	return n.signalFailed(ctx) && !n.child.IsReady() && workflow.Now(ctx).Sub(n.signalled) > lostAfter
}
