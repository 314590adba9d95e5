package cluster

import (
	"context"
	"fmt"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// executor does one round of an attempt. It returns a result once the attempt has ended.
type executor func(c *Cluster, ctx context.Context, in task.StepResult, e edit.Result) (*task.RunResult, error)

var executors = map[ladder.Executor]executor{
	ladder.PodReplacer: (*Cluster).replacePod,
	ladder.HookCaller:  (*Cluster).runHook,
	ladder.PowerCycler: (*Cluster).cyclePower,
	ladder.Replacer:    (*Cluster).replaceNode,
}

// runInCluster carries out an attempt that is not the agent's. Each round finds out from the record
// and the cluster how far the attempt has come, so a retry goes on and does nothing twice.
func (c *Cluster) runInCluster(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edit.Result) (plan.Transition, error) {
		execute := executors[ladder.TraitsOf(e.Step.Attempt.Action).ClusterExecutor()]
		ran, err := execute(c, ctx, in, e)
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
	_, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, func(s *plan.NodeState) error {
		step := s.Next()
		claimed = step.Key == in.Key && s.Record.Incident.Attempt.Subject == ""
		if claimed {
			s.ClaimAttempt(subject)
		}
		return nil
	})
	return claimed && err == nil, err
}
