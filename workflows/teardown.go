package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// poolTeardown removes what a deleted pool has made. Each step looks at the cluster, so a run that is
// terminated or reset can start from the top.
func poolTeardown(ctx workflow.Context, input converter.RawValue) (contract.PoolOutcome, error) {
	pool, err := decodePool(input)
	if err != nil {
		return contract.PoolOutcome{}, err
	}
	t := &teardown{pool: pool}
	err = workflow.SetQueryHandler(ctx, contract.QueryStatus, func() (contract.PoolStatus, error) {
		return contract.PoolStatus{Pool: pool, Step: string(t.step), Waiting: t.last.Waiting}, nil
	})
	for _, step := range task.TeardownSteps() {
		if err == nil && !t.last.Gone {
			err = t.finish(ctx, step)
		}
	}
	return contract.PoolOutcome{Pool: pool, Result: contract.Gone}, err
}

type teardown struct {
	pool string
	step task.TeardownStep
	last task.TeardownResult
}

// finish repeats a step until it has nothing left to wait for.
func (t *teardown) finish(ctx workflow.Context, step task.TeardownStep) error {
	t.step, t.last.Waiting = step, ""
	acting := workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: time.Minute, ScheduleToCloseTimeout: 365 * 24 * time.Hour, Summary: string(step),
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: time.Minute},
	})
	for pause := minWait; ; pause = min(pause*3/2, 30*time.Second) {
		var now task.TeardownResult
		err := workflow.ExecuteLocalActivity(acting, string(task.TearDown), task.Teardown{Pool: t.pool, UID: t.last.UID, Step: step}).Get(ctx, &now)
		if now.Waiting != t.last.Waiting {
			pause = minWait
		}
		t.last = now
		if err != nil || now.Waiting == "" {
			return err
		}
		workflow.SetCurrentDetails(ctx, string(step)+": "+text.Code(now.Waiting))
		if workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return workflow.NewContinueAsNewError(ctx, contract.WorkflowPoolTeardown, contract.PoolInput{Pool: t.pool})
		}
		if err := workflow.NewTimerWithOptions(ctx, pause, workflow.TimerOptions{Summary: summaryOf(now.Waiting)}).Get(ctx, nil); err != nil {
			return err
		}
	}
}

func decodePool(input converter.RawValue) (string, error) {
	var in contract.PoolInput
	err := decode(input.Payload(), &in, true)
	if err == nil && len(validation.IsDNS1123Subdomain(in.Pool)) > 0 { //workflowcheck:ignore a regular expression
		err = errors.New("it has no pool's name")
	}
	if err != nil {
		return "", refusal(`the input must look like {"pool":"h100"}, but: %v`, err)
	}
	return in.Pool, nil
}
