package starters

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// podWatch starts only when a count of capacity first needs it.
type podWatch struct {
	informers    cache.Informers
	want         func()
	wanted, seen chan struct{}
}

func newPodWatch() podWatch {
	wanted := make(chan struct{})
	return podWatch{want: sync.OnceFunc(func() { close(wanted) }), wanted: wanted, seen: make(chan struct{})}
}

func (w *podWatch) await(ctx context.Context) error {
	w.want()
	select {
	case <-w.seen:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watchPods outlives any one count: a second subscription would count each pod twice.
func (s *Starter) watchPods(ctx context.Context) {
	select {
	case <-s.pods.wanted:
	case <-ctx.Done():
		return
	}
	for s.logged(ctx, "cannot watch the pods", "", on(ctx, s.pods.informers, &corev1.Pod{}, s.roster.PodChanged)) != nil {
		if !sleep.For(ctx, 5*time.Second) {
			return
		}
	}
	close(s.pods.seen)
}
