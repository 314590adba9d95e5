package workflows

import (
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// readingPickUp may be long, since a late reading does no harm. One stays queued for an agent that returns.
	readingPickUp = 10 * time.Minute
	// lockWait allows for a command that is running on the host, which others wait for.
	lockWait = time.Hour
)

// reboot verifies the node's present boot, and lifts the gate. It reboots nothing.
func reboot(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return proceed(ctx, input, (*procedure).judge)
}

// judge looks at the host, if the step calls for that, and applies what was seen.
func (p *procedure) judge(ctx workflow.Context, step task.Step) error {
	var in task.StepResult
	if step.Do == task.Inspect {
		reading, err := p.inspect(ctx, *step.Inspection)
		if err != nil {
			return err
		}
		in.Reading = reading
	}
	return p.commit(ctx, in)
}

func (p *procedure) inspect(ctx workflow.Context, inspection task.Inspection) (*task.Reading, error) {
	var reading task.Reading
	inspection.Target = p.target
	return &reading, p.onHost(ctx, task.InspectHost, inspection, &reading, readingPickUp, inspection.Settle+lockWait)
}
