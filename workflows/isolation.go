package workflows

import (
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// isolation tests a failed run's nodes in pairs, and then each suspect with nodes that have passed. The pairs'
// Certifications are its progress, so a run that is terminated loses nothing.
func isolation(ctx workflow.Context, input converter.RawValue) (contract.IsolationStatus, error) {
	step := task.IsolationStep{Began: workflow.GetInfo(ctx).WorkflowStartTime}
	if err := decode(input.Payload(), &step.Isolation, true); err != nil || step.ID() != workflow.GetInfo(ctx).WorkflowExecution.ID {
		return step.Knows, refusal(`the input must look like {"namespace":"ml","name":"burn","variant":"nccl-all-reduce"}, ` +
			"with the id isolation/<namespace>/<name>/<variant>; gpuward certify --isolate does that")
	}
	err := workflow.SetQueryHandler(ctx, contract.QueryStatus, func() (contract.IsolationStatus, error) { return step.Knows, nil })
	for err == nil && !step.Knows.Done {
		options := onController(pollTimeout, retried)
		options.Summary = fmt.Sprintf("testing pairs, round %d", max(step.Knows.Round, 1))
		var now contract.IsolationStatus
		err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), string(task.AdvanceIsolation), step).Get(ctx, &now)
		step.Knows = now
		workflow.SetCurrentDetails(ctx, fmt.Sprintf("**Round %d,** after %d tests: %s", now.Round, now.Tests, text.Code(now.Message)))
	}
	return step.Knows, err
}
