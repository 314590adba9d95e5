package starters

import (
	"context"
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

// scheduleCheck is how soon a Schedule that Temporal has lost is made again.
const scheduleCheck = time.Hour

// isolate makes sure that the isolation which a node waits for is running, now and after anyone terminates it.
func (s *Starter) isolate(ctx context.Context, id string) error {
	wanted, _ := s.wantedIsolations.LoadAndDelete(id)
	if wanted == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := request.StartIsolation(ctx, s.waker.temporal, wanted.(contract.Isolation))
	_ = s.logged(ctx, "cannot start the isolation", id, err) // its nodes ask again
	return nil
}

type schedule struct {
	period  time.Duration
	checked time.Time
}

// keepSchedule calls Temporal only for a pool that has a burn-in. A Schedule that is left over is removed by its own next run.
func (s *Starter) keepSchedule(ctx context.Context, pool *v1alpha1.GPUPool) error {
	if pool.Spec.BurnIn == nil || !ownership.Enforces(pool) {
		s.schedules.Delete(pool.Name)
		return nil
	}
	wanted := schedule{census.BurnInPeriod(pool.Spec.BurnIn), time.Now()}
	if known, ok := s.schedules.Load(pool.Name); ok && known.(schedule).period == wanted.period && time.Since(known.(schedule).checked) < scheduleCheck {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	id, schedules := contract.BurnInID(pool.Name), s.waker.temporal.ScheduleClient()
	spec := client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: wanted.period}}}
	_, err := schedules.Create(ctx, client.ScheduleOptions{
		ID: id, Spec: spec, Overlap: enumspb.SCHEDULE_OVERLAP_POLICY_SKIP, CatchupWindow: time.Minute, TriggerImmediately: true,
		Action: &client.ScheduleWorkflowAction{
			ID: id, Workflow: contract.WorkflowBurnIn, Args: []any{contract.PoolInput{Pool: pool.Name}}, TaskQueue: contract.TaskQueue,
		},
	})
	if errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		setSpec := func(in client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
			in.Description.Schedule.Spec = &spec // a person's pause stays
			return &client.ScheduleUpdate{Schedule: &in.Description.Schedule}, nil
		}
		err = schedules.GetHandle(ctx, id).Update(ctx, client.ScheduleUpdateOptions{DoUpdate: setSpec})
	}
	if err == nil {
		s.schedules.Store(pool.Name, wanted)
	}
	return err
}
