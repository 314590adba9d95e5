// Package lane runs work queues, and lets the less urgent ones give way to the most urgent.
package lane

import (
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	// maxYield keeps an urgent queue that never empties from starving the others.
	maxYield = 15 * time.Second
	// lull is the pause in a lane's work after which a burst counts as over.
	lull = 50 * time.Millisecond
)

// Lane is a queue of names. A name is handled by one worker at a time, and again if it was added meanwhile.
type Lane struct {
	workqueue.TypedRateLimitingInterface[string]
	busySince, worked atomic.Int64
}

// New returns a lane that retries a failure after a pause that doubles up to maxPause.
func New(maxPause time.Duration) *Lane {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, maxPause)
	return &Lane{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(limiter)}
}

// Run handles names until ctx ends, and returns once every worker has.
func (l *Lane) Run(ctx context.Context, workers int, handle func(ctx context.Context, name string) error) {
	context.AfterFunc(ctx, l.ShutDown)
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for name, over := l.Get(); !over && ctx.Err() == nil; name, over = l.Get() {
				if !succeeds(ctx, name, handle) {
					l.AddRateLimited(name)
				} else {
					l.Forget(name)
				}
				l.Done(name)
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

// Worked notes that a name has needed real work. A lane that keeps up with a burst has no backlog to show it.
func (l *Lane) Worked() { l.worked.Store(time.Now().UnixNano()) }

// Yield waits while this lane has a backlog, or is in a burst.
func (l *Lane) Yield(ctx context.Context) {
	for l.Len() > 0 || time.Since(time.Unix(0, l.worked.Load())) < lull {
		l.busySince.CompareAndSwap(0, time.Now().UnixNano())
		if since := l.busySince.Load(); since != 0 && time.Since(time.Unix(0, since)) > maxYield {
			return
		}
		if !Pause(ctx, 20*time.Millisecond) {
			return
		}
	}
	l.busySince.Store(0)
}

// Pause waits, and reports whether ctx still lives.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
