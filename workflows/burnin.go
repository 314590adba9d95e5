package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// burnIn is what a pool's Schedule starts. Each node that it picks runs its test in a Certification workflow of its own.
func burnIn(ctx workflow.Context, input converter.RawValue) (outcome contract.BurnInOutcome, err error) {
	pool, err := decodePool(input)
	if err != nil {
		return outcome, err
	}
	options := onController(pollTimeout, retried)
	options.Summary = "testing the idle nodes that are due"
	ctx = workflow.WithActivityOptions(ctx, options)
	err = workflow.ExecuteActivity(ctx, string(task.AdvanceBurnIn), contract.PoolInput{Pool: pool}).Get(ctx, &outcome)
	return outcome, err
}
