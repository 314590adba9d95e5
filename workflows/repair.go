package workflows

import (
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// commandPickUp is how old a decision may be when the agent acts on it.
const commandPickUp = time.Minute

// repair climbs the ladder. Each attempt goes: look, await clearance, drain, start, run, judge.
func repair(ctx workflow.Context, input converter.RawValue) (contract.Outcome, error) {
	return proceed(ctx, input, func(p *procedure, ctx workflow.Context, step task.Step) error {
		switch step.Do {
		case task.Alert:
			return p.inCluster(ctx, task.AlertPods)
		case task.AwaitJobs:
			return p.inCluster(ctx, task.AwaitPods)
		case task.Drain:
			return p.inCluster(ctx, task.DrainNode)
		case task.Start:
			return p.commit(ctx, task.Turn{})
		case task.Run:
			return p.attempt(ctx, step)
		default:
			return p.judge(ctx, step)
		}
	})
}

// attempt may be taken any number of times: whoever carries it out does so once for each id.
func (p *procedure) attempt(ctx workflow.Context, step task.Step) error {
	if step.InCluster {
		return p.inCluster(ctx, task.RunInCluster)
	}
	var ran task.Ran
	order := *step.Attempt
	order.Target = p.target
	if err := p.onHost(ctx, task.RunOnHost, order, &ran, commandPickUp, order.Timeout+lockWait); err != nil {
		return err
	}
	return p.commit(ctx, task.Turn{Ran: &ran})
}
