package starters

import (
	"context"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/reconcile"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// runPoolTasks keeps a pool's capacity true, or has a deleted pool torn down. One queue does both, so
// that nothing is published any more once the teardown starts.
func (s *Starter) runPoolTasks(ctx context.Context, name string) error {
	s.Yield(ctx)
	if _, awaited := s.recounts.LoadAndDelete(name); awaited {
		defer s.counted(name)
	}
	pool := &v1alpha1.GPUPool{}
	err := s.cluster.Cache.Get(ctx, client.ObjectKey{Name: name}, pool)
	switch {
	case apierrors.IsNotFound(err):
		s.publisher.Stop(name)
		s.counts.Delete(name)
		return nil
	case err != nil:
		return err
	case ownership.Deleted(pool):
		s.publisher.Stop(name)
		return s.logged(ctx, "cannot start the pool's teardown", name, s.tearDown(ctx, pool))
	case pool.Spec.Mode == v1alpha1.ModeEnforce && !ownership.Enforces(pool):
		return nil // it has no finalizer yet, and is queued again when it begins
	}
	s.syncCapacity(ctx, pool)
	return s.logged(ctx, "cannot make the Schedule of the pool's burn-in", name, s.keepSchedule(ctx, pool))
}

// syncCapacity tries again at the pool's interval, also after a failure: the registry must not be hammered.
func (s *Starter) syncCapacity(ctx context.Context, pool *v1alpha1.GPUPool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	view := s.view(pool.Name)
	count, err := s.cluster.Reconciler().SyncCapacity(ctx, s.publisher, pool, view)
	again := max(pool.Spec.Capacity.Interval.Value(), time.Second)
	if count.Shrank(view.Count) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		again = time.Second
	}
	s.poolTasks.AddAfter(pool.Name, again)
	if !reflect.DeepEqual(count, view.Count) {
		_ = s.logged(ctx, "cannot bring the pool's capacity up to date", pool.Name, err)
		s.counts.Store(pool.Name, count)
		s.counted(pool.Name)
	}
}

func (s *Starter) view(pool string) reconcile.View {
	view := reconcile.View{Roster: s.roster, AwaitPods: s.pods.await}
	if count, ok := s.counts.Load(pool); ok {
		view.Count = count.(*reconcile.Count)
	}
	return view
}

// counted has the status written, even if the next count is due already.
func (s *Starter) counted(pool string) {
	s.fresh.Store(pool, true)
	s.pools.Add(pool)
}

func (s *Starter) syncPool(ctx context.Context, pool string) error {
	_, fresh := s.fresh.LoadAndDelete(pool)
	since, due := s.recounts.Load(pool)
	view := s.view(pool)
	view.Recounting = !fresh && due && time.Since(since.(time.Time)) < 2*countsDelay
	view.LookAgain = func(at time.Time) { s.pools.AddAfter(pool, time.Until(at)) }
	return s.logged(ctx, "cannot update the pool", pool, s.cluster.Reconciler().SyncPool(ctx, pool, view))
}
