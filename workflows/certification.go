package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// certification tests the node where the pool asks for that, and drops the holds that a pass has answered.
func certification(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return runStages(ctx, input,
		await(task.Certification), // the run that has failed the node may still use its GPUs
		await(task.Backoff, task.NodeReady),
		on(task.DoPlanTest, planTest),
		on(task.DoCreateTest, createTest),
		await(task.TestVerdict),
		on(task.DoConcludeTest, concludeTest),
		on(task.DoReleaseHolds, releaseHolds),
	)
}

func planTest(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.PlanTest, task.StepResult{})
}

func createTest(ctx workflow.Context, p *procedure) error {
	return p.inCluster(ctx, task.CreateTest, task.StepResult{})
}

func concludeTest(ctx workflow.Context, p *procedure) error {
	return p.inCluster(ctx, task.ConcludeTest, task.StepResult{})
}

func releaseHolds(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.ReleaseHolds, task.StepResult{})
}
