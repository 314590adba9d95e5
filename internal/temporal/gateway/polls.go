package gateway

import (
	"context"
	"time"

	service "go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/semaphore"
)

const (
	// maxOpenPolls keeps two replicas below Temporal's default of 1,200 for a namespace, which the controllers' polls share.
	maxOpenPolls = 500
	// shortPoll is the least that Temporal takes without a warning.
	shortPoll = 11 * time.Second
	// maxQueued leaves time for a short poll before the agent's own deadline of 70 seconds.
	maxQueued = 50 * time.Second
)

// pollQueue bounds the polls that are open at Temporal. Beyond that, agents take short turns, so none is starved.
type pollQueue struct {
	temporal service.WorkflowServiceClient
	open     *semaphore.Weighted
}

func (q pollQueue) poll(ctx context.Context, request *service.PollActivityTaskQueueRequest) (*service.PollActivityTaskQueueResponse, error) {
	if !q.open.TryAcquire(1) {
		queued, stop := context.WithTimeout(ctx, maxQueued)
		defer stop()
		if q.open.Acquire(queued, 1) != nil {
			return &service.PollActivityTaskQueueResponse{}, ctx.Err() // the agent polls again
		}
		ctx, stop = context.WithTimeout(ctx, shortPoll)
		defer stop()
	}
	defer q.open.Release(1)
	return q.temporal.PollActivityTaskQueue(ctx, request)
}
