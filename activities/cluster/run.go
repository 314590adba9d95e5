package cluster

import (
	"context"
	"fmt"

	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// runInCluster carries out an attempt that is not the agent's. Each round finds out from the record
// and the cluster how far the attempt has come, so a retry goes on and does nothing twice.
func (c *Cluster) runInCluster(ctx context.Context, turn task.Turn) (task.Assessment, error) {
	return c.follow(ctx, turn, func(ctx context.Context, e edited) (func(*plan.Facts), error) {
		run := c.replacePod
		if e.step.Attempt.Action == v1alpha1.ActionHook {
			run = c.runHook
		}
		ran, err := run(ctx, turn, e)
		if err != nil || ran == nil {
			return nil, err
		}
		return func(f *plan.Facts) { f.Ended(*ran) }, nil
	})
}

func ended(state task.RunState, format string, args ...any) (*task.Ran, error) {
	return &task.Ran{State: state, Detail: fmt.Sprintf(format, args...)}, nil
}

func lapsed() (*task.Ran, error) {
	return ended(task.NotStarted, "it is no longer needed, or no longer allowed")
}

// claimSubject stores what the attempt is about to act on. Only one caller ever gets true.
func (c *Cluster) claimSubject(ctx context.Context, turn task.Turn, subject string) (claimed bool, err error) {
	_, err = c.act(ctx, turn.Target, live, func(f *plan.Facts) error {
		step := f.Next()
		claimed = step.Key == turn.Key && f.Record.Incident.Attempt.Subject == ""
		if claimed {
			f.Record.Incident.Attempt.Subject = subject
		}
		return nil
	})
	return claimed && err == nil, err
}
