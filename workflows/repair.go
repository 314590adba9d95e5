package workflows

import (
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// commandPickUp is how old a decision may be when the agent acts on it.
const commandPickUp = time.Minute

// repair climbs the ladder. Each attempt goes: look, await clearance, drain, save evidence, start, run, judge.
func repair(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return proceed(ctx, input, func(p *procedure, ctx workflow.Context, step task.Step) error {
		switch step.Do {
		case task.Alert:
			return p.inCluster(ctx, task.AlertPods, task.StepResult{})
		case task.Recall, task.Start:
			return p.call(ctx, task.CountRepair, step.Doing, p.keyed(task.StepResult{}))
		case task.AwaitJobs:
			return p.inCluster(ctx, task.AwaitPods, task.StepResult{})
		case task.Drain:
			return p.inCluster(ctx, task.DrainNode, task.StepResult{})
		case task.Preserve:
			return p.preserve(ctx, step)
		case task.Run:
			return p.attempt(ctx, step)
		default:
			return p.judge(ctx, step)
		}
	})
}

// preserve asks the agent a few times only, so that a silent one does not keep a hook from running.
func (p *procedure) preserve(ctx workflow.Context, step task.Step) error {
	var in task.StepResult
	if p.evidenceTries++; !step.AgentDown && p.evidenceTries <= 3 {
		in.Evidence = &task.Evidence{}
		if err := p.onHost(ctx, task.CollectEvidence, p.target, in.Evidence, commandPickUp, 5*time.Minute); err != nil {
			return err
		}
	}
	p.evidenceTries = 0
	return p.inCluster(ctx, task.SaveEvidence, in)
}

// attempt may be taken any number of times: whoever carries it out does so once for each id.
func (p *procedure) attempt(ctx workflow.Context, step task.Step) error {
	if step.InCluster {
		return p.inCluster(ctx, task.RunInCluster, task.StepResult{})
	}
	var ran task.RunResult
	order := *step.Attempt
	order.Target = p.target
	if err := p.onHost(ctx, task.RunOnHost, order, &ran, commandPickUp, order.Timeout+lockWait); err != nil {
		return err
	}
	return p.commit(ctx, task.StepResult{RunResult: &ran})
}
