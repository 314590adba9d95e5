package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// commandPickUp is how old a decision may be when the agent acts on it.
	commandPickUp = time.Minute
	// readingPickUp may be long, since a late reading does no harm. One stays queued for an agent that returns.
	readingPickUp = 6 * time.Hour
	// lockWait allows for a command that is running on the host, which others wait for.
	lockWait = time.Hour
	// pollTimeout bounds an activity that waits in the controller, which returns after half of it.
	pollTimeout = 24 * time.Hour
)

// attempts is how often Temporal tries an activity.
type attempts int32

const (
	// retried is for an activity that is safe to repeat. The web UI shows its attempts and its last error.
	retried attempts = 0
	// once is for one whose input may be out of date by the second try. The workflow looks at the node again first.
	once attempts = 1
)

func (a attempts) policy() *temporal.RetryPolicy {
	return &temporal.RetryPolicy{MaximumAttempts: int32(a), InitialInterval: 500 * time.Millisecond, MaximumInterval: 30 * time.Second}
}

// onHost is for an activity of the node's agent. One that no agent picks up in time is withdrawn, so that nothing
// fires hours after it was decided.
func (p *procedure) onHost(pickUp, work time.Duration, tries attempts) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		TaskQueue: contract.HostQueue(p.target.Node), HeartbeatTimeout: task.HostHeartbeat,
		ScheduleToStartTimeout: pickUp, StartToCloseTimeout: work, RetryPolicy: tries.policy(),
	}
}

func onController(work time.Duration, tries attempts) workflow.ActivityOptions {
	return workflow.ActivityOptions{HeartbeatTimeout: task.ClusterHeartbeat, StartToCloseTimeout: work, RetryPolicy: tries.policy()}
}

// inCluster has the controller take a step that may be long. Each try checks that the node still needs it.
func (p *procedure) inCluster(ctx workflow.Context, activity task.StepActivity, result task.StepResult) error {
	assessment, err := runActivity(ctx, p, activity, p.forCurrentStep(result), onController(pollTimeout, retried))
	if err != nil {
		return err
	}
	return p.setAssessment(ctx, assessment)
}

// runActivity keeps listening while the activity runs, and gives it up if the node comes to need another step.
func runActivity[In, Out any](
	ctx workflow.Context, p *procedure, activity task.Activity[In, Out], input In, options workflow.ActivityOptions,
) (result Out, err error) {
	step := p.now.Step
	options.Summary = summaryOf(step.Doing)
	working, abandon := workflow.WithCancel(workflow.WithActivityOptions(ctx, options))
	defer abandon()
	future := workflow.ExecuteActivity(working, p.nameOf(string(activity)), input)
	for {
		if err := p.listen(ctx, p.now.Step.Until, future.IsReady); err != nil {
			return result, err
		}
		if future.IsReady() {
			break
		}
		p.rejectCommands(ctx)
		if err := p.assess(ctx); err != nil {
			return result, err
		}
		if !p.stillNeeds(step) {
			return result, errStepChanged
		}
	}
	if err := future.Get(ctx, &result); err != nil {
		return result, p.backOff(ctx, string(activity), err)
	}
	p.failures = 0
	return result, nil
}

func (p *procedure) stillNeeds(step task.Step) bool {
	now := p.now.Step
	return now.Key == step.Key && now.Do == step.Do && now.Procedure == step.Procedure &&
		(p.legacy || now.StartsService() == step.StartsService())
}

// backOff shows why an activity has failed, pauses, and looks again. A failure says nothing about the node.
func (p *procedure) backOff(ctx workflow.Context, activity string, failure error) error {
	if wasReset(failure) || ctx.Err() != nil {
		return failure
	}
	pause := minWait
	if !temporal.IsTimeoutError(failure) {
		pause = doubling(p.failures)
		p.failures++
	}
	p.now.Status.Doing += "; " + activity + " gave no answer, and is tried again: " + text.Line(failure.Error(), 400)
	p.describe(ctx)
	if err := p.waitAndLook(ctx, workflow.Now(ctx).Add(pause)); err != nil {
		return err
	}
	return errStepChanged
}

// doubling is a pause of one second that grows to about a minute.
func doubling(failures int) time.Duration { return time.Second << min(failures, 6) }
