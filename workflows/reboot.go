package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// reboot verifies the node's present boot, and lifts the gate. It reboots nothing.
func reboot(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return runStages(ctx, input,
		await(task.NodeReady),
		inspection(task.ToVerifyBoot, task.MarkVerified),
		await(task.NextCheck),
	)
}
