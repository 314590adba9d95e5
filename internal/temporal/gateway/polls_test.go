package gateway

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	service "go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
)

// idleServer has no tasks. Like Temporal, it answers a poll after a minute, or a second before its deadline.
type idleServer struct {
	service.WorkflowServiceClient
	mu         sync.Mutex
	open, most int
	polled     map[string]bool
}

func (s *idleServer) note(agent string, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += change
	s.most = max(s.most, s.open)
	s.polled[agent] = true
}

func (s *idleServer) PollActivityTaskQueue(ctx context.Context, in *service.PollActivityTaskQueueRequest, _ ...grpc.CallOption) (*service.PollActivityTaskQueueResponse, error) {
	s.note(in.GetIdentity(), 1)
	defer s.note(in.GetIdentity(), -1)
	deadline, _ := ctx.Deadline()
	<-time.After(min(time.Minute, time.Until(deadline)-time.Second))
	return &service.PollActivityTaskQueueResponse{}, nil
}

func TestAgentsTakeTurnsAtPollingBeyondTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const agents, limit = 20, 5
		server := &idleServer{polled: map[string]bool{}}
		queue := pollQueue{temporal: server, open: semaphore.NewWeighted(limit)}
		var group sync.WaitGroup
		for i := range agents {
			group.Go(func() {
				for began := time.Now(); time.Since(began) < 100*time.Second; {
					ctx, cancel := context.WithTimeout(t.Context(), 70*time.Second)
					if _, err := queue.poll(ctx, &service.PollActivityTaskQueueRequest{Identity: string(rune('a' + i))}); err != nil {
						t.Error(err)
					}
					cancel()
				}
			})
		}
		group.Wait()
		if server.most != limit || len(server.polled) != agents {
			t.Fatalf("%d polls were open at once, and %d agents had a turn", server.most, len(server.polled))
		}
	})
}
