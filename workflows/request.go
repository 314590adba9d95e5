package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxCallerID keeps eight requests well within a record.
const maxCallerID = 1000

// request is a procedure that was started by hand. It does no work itself, so that the node still
// has one procedure at a time: it files a request, which wakes node/<name>, and waits for the outcome.
func (r *run) request(ctx workflow.Context) (contract.Outcome, error) {
	info := workflow.GetInfo(ctx)
	id := info.WorkflowExecution.ID
	manual := &task.ManualRequest{Target: r.target, Procedure: info.WorkflowType.Name, Caller: task.Caller{Workflow: id, Run: info.OriginalRunID}}
	manual.Rung, manual.Action, manual.Expect = r.input.Rung, r.input.Action, r.input.Expect
	manual.By, manual.Reason = r.input.By, r.input.Reason
	switch {
	case id == contract.NodeWorkflowID(r.target.Node):
		return (&node{run: r, manual: manual}).serve(ctx)
	case id == contract.WorkID(r.target.Node):
		return contract.Outcome{}, refusal("the id %s belongs to the procedure that the node's workflow runs; choose any other", id)
	case len(id) > maxCallerID:
		return contract.Outcome{}, refusal("the workflow id has %d bytes, and the limit is %d", len(id), maxCallerID)
	}
	// The Node workflow wakes this one. The timer is for when that is terminated at the wrong moment.
	for pause := 15 * time.Second; ; pause = min(2*pause, time.Hour) {
		r.rejectCommands(ctx)
		if err := r.submit(ctx, manual); err != nil {
			return contract.Outcome{}, err
		}
		if r.now.Requested != nil {
			return r.finish(ctx, *r.now.Requested)
		}
		if err := r.sleep(ctx, workflow.Now(ctx).Add(pause), never); err != nil {
			return contract.Outcome{}, err
		}
	}
}

// submit also ties the request to this Node object, so that it is not filed again with another of the same name.
func (r *run) submit(ctx workflow.Context, manual *task.ManualRequest) error {
	err := callLocal(ctx, r, task.SubmitRequest, "", *manual)
	if manual.UID == "" {
		manual.UID = r.now.UID
	}
	return err
}
