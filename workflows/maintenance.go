package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maintenance does planned work on one node, from its turn to its release. An operation with a reboot goes through the
// middle stages twice.
func maintenance(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return runStages(ctx, input,
		await(task.Window, task.BudgetSlot),
		on(task.DoBeginWork, beginWork),
		inspection(task.ToDiagnose, task.PlanAttempt),
		await(task.Backoff),
		on(task.DoAwaitJobs, letJobsFinish),
		on(task.DoDrain, drain),
		on(task.DoStartAttempt, startAttempt),
		on(task.DoRunRung, runRung),
		await(task.NodeReady),
		inspection(task.ToJudgeAttempt, task.JudgeAttempt),
		inspection(task.ToVerifyBoot, task.MarkVerified),
		on(task.DoPlanTest, planTest),
		on(task.DoCreateTest, createTest),
		await(task.TestVerdict),
		on(task.DoConcludeTest, concludeTest),
		on(task.DoReleaseHolds, releaseHolds),
		// These can come between any two stages.
		on(task.DoWarnPods, warnGPUPods),
		on(task.DoSaveEvidence, saveEvidence),
		await(task.NextCheck, task.DriverUpgrade, task.BreakerReset, task.MaintenanceEnd, task.NodeDeletion, task.Quiet, task.Network),
		await(task.NodeResume, task.PoolResume, task.FleetResume, task.Person),
	)
}

func beginWork(ctx workflow.Context, p *procedure) error {
	return p.record(ctx, task.BeginWork, task.StepResult{})
}
