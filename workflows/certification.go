package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// certification tests the node where the pool asks for that, and drops the holds that a pass has answered.
func certification(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return proceed(ctx, input, func(p *procedure, ctx workflow.Context, step task.Step) error {
		if step.Do == task.CreateTrial || step.Do == task.ConcludeTrial {
			return p.inCluster(ctx, task.ManageTrial, task.StepResult{})
		}
		return p.commit(ctx, task.StepResult{})
	})
}
