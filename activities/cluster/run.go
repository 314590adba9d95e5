package cluster

import (
	"context"
	"fmt"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// runInCluster carries out an attempt that is not the agent's. Each round finds out from the record
// and the cluster how far the attempt has come, so a retry goes on and does nothing twice.
func (c *Cluster) runInCluster(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edited) (func(*plan.NodeState), error) {
		run := c.replacePod
		if e.step.Attempt.Action == v1alpha1.ActionHook {
			run = c.runHook
		}
		ran, err := run(ctx, in, e)
		if err != nil || ran == nil {
			return nil, err
		}
		return func(s *plan.NodeState) { s.RecordResult(*ran) }, nil
	})
}

func ended(state task.RunState, format string, args ...any) (*task.RunResult, error) {
	return &task.RunResult{State: state, Detail: fmt.Sprintf(format, args...)}, nil
}

func lapsed() (*task.RunResult, error) {
	return ended(task.NotStarted, "it is no longer needed, or no longer allowed")
}

// claimSubject stores what the attempt is about to act on. Only one caller ever gets true.
func (c *Cluster) claimSubject(ctx context.Context, in task.StepResult, subject string) (claimed bool, err error) {
	_, err = c.updateNode(ctx, in.Target, readNodeLive, func(s *plan.NodeState) error {
		step := s.Next()
		claimed = step.Key == in.Key && s.Record.Incident.Attempt.Subject == ""
		if claimed {
			s.Record.Incident.Attempt.Subject = subject
		}
		return nil
	})
	return claimed && err == nil, err
}
