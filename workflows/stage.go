package workflows

import (
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
)

// stage is one part of a procedure. It acts only while the planner says that it is due, so a fresh run falls through
// to where the record stands.
type stage struct {
	due func(task.Step) bool
	// take leaves the next step in p.now.
	take func(workflow.Context, *procedure) error
}

// on is the stage for a verb.
func on(verb task.Verb, take func(workflow.Context, *procedure) error) stage {
	return stage{due: func(step task.Step) bool { return step.Do == verb }, take: take}
}

// await waits for any of these. A step of protocol 0 does not say what it waits for.
func await(awaited ...task.Awaited) stage {
	return stage{
		due: func(step task.Step) bool {
			return step.Do == task.Wait && (step.WaitingFor == "" || slices.Contains(awaited, step.WaitingFor))
		},
		take: func(ctx workflow.Context, p *procedure) error { return p.waitAndLook(ctx, p.now.Step.Until) },
	}
}

// inspection asks the agent for a reading, if there is one to ask, and applies it. A step of protocol 0 has no purpose.
func inspection(purpose task.Purpose, apply task.StepActivity) stage {
	return stage{
		due: func(step task.Step) bool {
			return (step.Do == task.DoInspect || step.Do == task.DoJudge) && (step.Purpose == "" || step.Purpose == purpose)
		},
		take: func(ctx workflow.Context, p *procedure) (err error) {
			var result task.StepResult
			if p.now.Step.Do == task.DoInspect {
				if result.Reading, err = p.inspect(ctx, *p.now.Step.Inspection); err != nil {
					return err
				}
			}
			return p.record(ctx, apply, result)
		},
	}
}

func (p *procedure) inspect(ctx workflow.Context, inspection task.Inspection) (*task.Reading, error) {
	inspection.Target = p.target
	reading, err := runActivity(ctx, p, task.InspectHost, inspection, p.onHost(readingPickUp, inspection.Settle+lockWait, retried))
	return &reading, err
}

func unknownStep(ctx workflow.Context, step task.Step) error {
	message := fmt.Sprintf("%s has no stage for the step %q; a controller of another release may have planned it",
		workflow.GetInfo(ctx).WorkflowType.Name, strings.TrimSpace(string(step.Do)+" "+string(step.Purpose)+string(step.WaitingFor)))
	return temporal.NewNonRetryableApplicationError(message, task.ErrorUnknownStep, nil)
}
