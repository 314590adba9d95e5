package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/workflows/contract"
)

// procedure is a child of the Node workflow.
type procedure struct {
	*run
	// failures counts the activities that have failed in a row.
	failures int
	// evidenceTries counts the times that the agent has been asked for one attempt's evidence.
	evidenceTries int
}

// errStepChanged ends a step that the node no longer needs, or that must be taken again.
var errStepChanged = errors.New("the step has changed")

// runStages takes steps for as long as the node needs this procedure. A run that was started by hand takes none itself.
func runStages(ctx workflow.Context, input converter.RawValue, stages ...stage) (contract.Outcome, error) {
	r, err := newRun(ctx, input)
	if err != nil {
		return contract.Outcome{}, err
	}
	var outcome contract.Outcome
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil && parent.ID == contract.NodeWorkflowID(r.target.Node) {
		outcome, err = (&procedure{run: r}).takeSteps(ctx, stages)
	} else {
		outcome, err = r.request(ctx)
	}
	if wasReset(err) {
		const message = "the run was reset, and has changed nothing"
		return contract.Outcome{Node: r.target.Node, Result: contract.Superseded, Message: message}, nil
	}
	return outcome, err
}

// takeSteps ends early if the history is long. The Node workflow then starts another run, which goes on from the record.
func (p *procedure) takeSteps(ctx workflow.Context, stages []stage) (contract.Outcome, error) {
	info := workflow.GetInfo(ctx)
	err := p.assess(ctx)
	p.target.UID = p.now.UID
	for err == nil && p.now.Step.Procedure == info.WorkflowType.Name && !info.GetContinueAsNewSuggested() {
		err = p.takeStep(ctx, stages)
	}
	if err != nil && !errors.Is(err, errHistoryFull) { //workflowcheck:ignore a comparison
		return contract.Outcome{}, err
	}
	return p.finish(ctx, p.now.Outcome)
}

func (p *procedure) takeStep(ctx workflow.Context, stages []stage) error {
	for _, s := range stages {
		if !s.due(p.now.Step) {
			continue
		}
		if err := s.take(ctx, p); !errors.Is(err, errStepChanged) { //workflowcheck:ignore a comparison
			return err
		}
		return nil
	}
	return unknownStep(ctx, p.now.Step)
}

// waitAndLook waits for a recheck or for the time, and looks again.
func (p *procedure) waitAndLook(ctx workflow.Context, until time.Time) error {
	if err := p.sleep(ctx, until, never); err != nil {
		return err
	}
	p.rejectCommands(ctx)
	return p.assess(ctx)
}
