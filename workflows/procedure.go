package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// procedure is a child of the Node workflow.
type procedure struct {
	*run
	failures int
	// evidenceTries counts the times that the agent has been asked for one attempt's evidence.
	evidenceTries int
}

// stepFunc takes one step, and leaves the next in p.now.
type stepFunc func(p *procedure, ctx workflow.Context, step task.Step) error

// errOvertaken ends a step that the node no longer needs, or that must be taken again.
var errOvertaken = errors.New("the step was overtaken")

// proceed takes steps for as long as the node needs this procedure.
func proceed(ctx workflow.Context, input converter.RawValue, take stepFunc) (contract.Outcome, error) {
	r, err := newRun(ctx, input)
	if err != nil {
		return contract.Outcome{}, err
	}
	var outcome contract.Outcome
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil && parent.ID == contract.NodeWorkflowID(r.target.Node) {
		outcome, err = (&procedure{run: r}).follow(ctx, take)
	} else {
		outcome, err = r.request(ctx)
	}
	if wasReset(err) {
		return contract.Outcome{Node: r.target.Node, Result: contract.Superseded, Message: "the run was reset, and has changed nothing"}, nil
	}
	return outcome, err
}

func (p *procedure) follow(ctx workflow.Context, take stepFunc) (contract.Outcome, error) {
	info := workflow.GetInfo(ctx)
	err := p.assess(ctx)
	p.target.UID = p.now.UID
	// With a long history it simply ends: the Node workflow starts another, which goes on from the record.
	for err == nil && p.now.Step.Procedure == info.WorkflowType.Name && !info.GetContinueAsNewSuggested() {
		if step := p.now.Step; step.Do == task.Wait {
			err = p.await(ctx, step.Until)
		} else if err = take(p, ctx, step); errors.Is(err, errOvertaken) { //workflowcheck:ignore a comparison
			err = nil
		}
	}
	if errors.Is(err, errHistoryFull) { //workflowcheck:ignore a comparison
		err = nil
	}
	return p.now.Outcome, err
}

// await waits for a recheck or for the time, and looks again.
func (p *procedure) await(ctx workflow.Context, until time.Time) error {
	if err := p.sleep(ctx, until, never); err != nil {
		return err
	}
	p.turnAway(ctx)
	return p.assess(ctx)
}

// onHost runs an activity of the node's agent. One that no agent picks up in time is withdrawn, so
// that nothing fires hours after it was decided.
func (p *procedure) onHost(ctx workflow.Context, name string, input, result any, pickUp, work time.Duration) error {
	future, err := p.watch(ctx, name, input, workflow.ActivityOptions{
		TaskQueue: contract.HostQueue(p.target.Node), HeartbeatTimeout: task.HostHeartbeat,
		ScheduleToStartTimeout: pickUp, StartToCloseTimeout: work,
	})
	if err != nil {
		return err
	}
	return future.Get(ctx, result)
}

// inCluster has the controller take a step that may be long.
func (p *procedure) inCluster(ctx workflow.Context, name string, in task.StepResult) error {
	future, err := p.watch(ctx, name, p.keyed(in), clusterOptions())
	if err != nil {
		return err
	}
	return p.learn(ctx, future)
}

func clusterOptions() workflow.ActivityOptions {
	return workflow.ActivityOptions{HeartbeatTimeout: task.ClusterHeartbeat, StartToCloseTimeout: 2 * task.MaxPollDuration}
}

// watch returns an activity that has succeeded. Meanwhile it keeps listening, and gives the activity
// up if the node comes to need another step. Temporal retries nothing: each try starts from the facts.
func (p *procedure) watch(ctx workflow.Context, name string, input any, options workflow.ActivityOptions) (workflow.Future, error) {
	step := p.now.Step
	options.RetryPolicy, options.Summary = &temporal.RetryPolicy{MaximumAttempts: 1}, summaryOf(step.Doing)
	working, abandon := workflow.WithCancel(workflow.WithActivityOptions(ctx, options))
	defer abandon()
	future := workflow.ExecuteActivity(working, name, input)
	for {
		if err := p.sleep(ctx, p.now.Step.Until, future.IsReady); err != nil {
			return nil, err
		}
		if future.IsReady() {
			return future, p.recover(ctx, name, future.Get(ctx, nil))
		}
		p.turnAway(ctx)
		if err := p.assess(ctx); err != nil {
			return nil, err
		}
		if now := p.now.Step; now.Key != step.Key || now.Do != step.Do || now.Procedure != step.Procedure {
			return nil, errOvertaken
		}
	}
}

// recover shows why an activity failed, pauses, and looks again. A failure says nothing about the node.
func (p *procedure) recover(ctx workflow.Context, name string, failure error) error {
	if failure == nil {
		p.failures = 0
		return nil
	}
	if wasReset(failure) || ctx.Err() != nil {
		return failure
	}
	pause := minWait
	if !temporal.IsTimeoutError(failure) {
		pause = time.Second << min(p.failures, 6)
		p.failures++
	}
	p.now.Status.Doing += "; " + name + " gave no answer, and is tried again: " + text.Line(failure.Error(), 400)
	p.describe(ctx)
	if err := p.await(ctx, workflow.Now(ctx).Add(pause)); err != nil {
		return err
	}
	return errOvertaken
}
