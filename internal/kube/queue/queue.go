// Package queue runs work queues, and lets the less urgent ones give way to the most urgent.
package queue

import (
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/gpuward/gpuward/internal/ops/sleep"
)

const (
	// maxYield keeps an urgent queue that never empties from starving the others.
	maxYield = 15 * time.Second
	// lull is the pause in a queue's work after which a burst counts as over.
	lull = 50 * time.Millisecond
)

// Queue is a queue of names. A name is handled by one worker at a time, and again if it was added meanwhile.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	busySince, worked atomic.Int64
}

// New returns a queue that retries a failure after a pause that doubles up to maxPause.
func New(maxPause time.Duration) *Queue {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, maxPause)
	return &Queue{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(limiter)}
}

// Run handles names until ctx ends, and returns once every worker has.
func (q *Queue) Run(ctx context.Context, workers int, handle func(ctx context.Context, name string) error) {
	context.AfterFunc(ctx, q.ShutDown)
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for name, over := q.Get(); !over && ctx.Err() == nil; name, over = q.Get() {
				if !succeeds(ctx, name, handle) {
					q.AddRateLimited(name)
				} else {
					q.Forget(name)
				}
				q.Done(name)
			}
		})
	}
	group.Wait()
}

// succeeds turns a panic into a failure, so that one bad object does not stop the rest.
func succeeds(ctx context.Context, name string, handle func(ctx context.Context, name string) error) bool {
	defer func() {
		if cause := recover(); cause != nil {
			klog.ErrorS(nil, "this is a bug in gpuward; trying again", "name", name, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	return handle(ctx, name) == nil
}

// Worked notes that a name has needed real work. A queue that keeps up with a burst has no backlog to show it.
func (q *Queue) Worked() { q.worked.Store(time.Now().UnixNano()) }

// Yield waits while this queue has a backlog, or is in a burst.
func (q *Queue) Yield(ctx context.Context) {
	for q.Len() > 0 || time.Since(time.Unix(0, q.worked.Load())) < lull {
		q.busySince.CompareAndSwap(0, time.Now().UnixNano())
		if since := q.busySince.Load(); since != 0 && time.Since(time.Unix(0, since)) > maxYield {
			return
		}
		if !sleep.For(ctx, 20*time.Millisecond) {
			return
		}
	}
	q.busySince.Store(0)
}
