package cluster

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// pollFunc does one round of a step's work, and returns what that means for the record, or nil.
type pollFunc func(ctx context.Context, e edit.Result) (plan.Transition, error)

// pollStep repeats a round until the workflow has something new to learn. Waiting here adds no event to its history:
// what the step waits for is shown in the heartbeat.
func (c *Cluster) pollStep(ctx context.Context, in task.StepResult, round pollFunc) (task.Assessment, error) {
	var doing atomic.Value
	defer heartbeat(ctx, doing.Load)()
	end, knows := time.Now().Add(activity.GetInfo(ctx).StartToCloseTimeout/2), in.Knows
	over := func(e edit.Result) bool {
		doing.Store(e.Step.Doing)
		fingerprint := e.Fingerprint(e.Step).Step
		knows = cmp.Or(knows, fingerprint) // a run of protocol 0 does not say
		return e.Step.Key != in.Key || fingerprint != knows || time.Now().After(end)
	}
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Cap: 5 * time.Second, Steps: math.MaxInt}
	for {
		e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, nil)
		if err != nil || over(e) {
			return c.assessment(in.Target, e, err)
		}
		transition, err := round(ctx, e)
		if err != nil {
			return c.assessment(in.Target, e, err)
		}
		if transition != nil {
			e, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, plan.IfDue(in.Key, transition))
			if err != nil || over(e) {
				return c.assessment(in.Target, e, err)
			}
		}
		if !sleep.For(ctx, backoff.Step()) {
			return task.Assessment{}, ctx.Err()
		}
	}
}

// heartbeat beats until it is stopped. A call that is on its way then is left alone, or the SDK would warn of it.
func heartbeat(ctx context.Context, details func() any) (stop func()) {
	beating, stop := context.WithCancel(ctx)
	go func() {
		for sleep.For(beating, task.ClusterHeartbeat/4) {
			activity.RecordHeartbeat(ctx, details())
		}
	}()
	return stop
}
