package host

import (
	"context"
	"testing"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"

	"github.com/gpuward/gpuward/internal/temporal/task"
)

// heartbeatSpy hands over the context of each heartbeat.
type heartbeatSpy struct {
	interceptor.WorkerInterceptorBase
	interceptor.ActivityInboundInterceptorBase
	beats chan context.Context
}

type spiedCalls struct {
	interceptor.ActivityOutboundInterceptorBase
	beats chan context.Context
}

func (s *heartbeatSpy) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	s.Next = next
	return s
}

func (s *heartbeatSpy) Init(next interceptor.ActivityOutboundInterceptor) error {
	calls := &spiedCalls{beats: s.beats}
	calls.Next = next
	return s.Next.Init(calls)
}

func (s *spiedCalls) RecordHeartbeat(ctx context.Context, _ ...any) { s.beats <- ctx }

// The SDK logs a warning for a heartbeat whose call is cancelled.
func TestTheEndOfAnActivityDoesNotCancelItsHeartbeat(t *testing.T) {
	r := newRig(t)
	r.open("")
	spy := &heartbeatSpy{beats: make(chan context.Context, 1)}
	work := func(ctx context.Context) error {
		_, end, err := r.begin(ctx, task.Target{Node: target.Node, Run: activity.GetInfo(ctx).WorkflowExecution.RunID})
		if err != nil {
			return err
		}
		beat := <-spy.beats
		end()
		return beat.Err()
	}
	env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{spy}}).RegisterActivity(work)
	_, err := env.ExecuteActivity(work)
	r.do(err)
}
