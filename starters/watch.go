package starters

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// countsDelay gathers many nodes' changes into one count of their pool.
const countsDelay = time.Second

// Watch subscribes to the cache, which must be running, and returns once it has seen all that is there.
func (s *Starter) Watch(ctx context.Context, informers cache.Informers, settingsChanged func(*corev1.Secret)) error {
	s.pods.informers = informers
	go s.watchPods(ctx) // on every replica, since a rollout may run on any
	return errors.Join(
		on(ctx, informers, &corev1.ConfigMap{}, s.cluster.Reconciler().Machines.Changed),
		on(ctx, informers, &v1alpha1.GPUPool{}, s.poolChanged),
		on(ctx, informers, &corev1.Node{}, func(before, after *corev1.Node) { s.nodeChanged(ctx, before, after) }),
		on(ctx, informers, &v1alpha1.NodeHealth{}, s.reportChanged),
		on(ctx, informers, &corev1.Secret{}, func(_, after *corev1.Secret) {
			settingsChanged(either(&corev1.Secret{}, after))
			s.TouchAll()
			s.recountPools()
		}),
		on(ctx, informers, &batchv1.Job{}, func(before, after *batchv1.Job) { s.Touch(either(before, after).Annotations[v1alpha1.AnnotationNode]) }),
	)
}

// on calls changed with nil before for an object that is new, and with nil after for one that is gone.
func on[T client.Object](ctx context.Context, informers cache.Informers, kind T, changed func(before, after T)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	var none T
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(after any) { changed(none, after.(T)) },
		UpdateFunc: func(before, after any) { changed(before.(T), after.(T)) },
		DeleteFunc: func(before any) {
			if tombstone, ok := before.(toolscache.DeletedFinalStateUnknown); ok {
				before = tombstone.Obj
			}
			if last, ok := before.(T); ok {
				changed(last, none)
			}
		},
	})
	if err == nil && !toolscache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
		err = ctx.Err()
	}
	return err
}

func either[T any](before, after *T) *T {
	if after != nil {
		return after
	}
	return before
}

func (s *Starter) nodeChanged(ctx context.Context, before, after *corev1.Node) {
	name := either(before, after).Name
	var now census.NodeSummary
	s.observing.Lock()
	defer s.observing.Unlock()
	if after != nil {
		r, unreadable := record.Of(after) // Hold reports that
		now = census.Summarize(after, r, unreadable != nil)
		if unreadable == nil {
			s.observeIncident(ctx, name, after, r)
		}
		_ = s.logged(ctx, "cannot remember the node's machine", name, s.remember(ctx, before, after, r))
	} else {
		s.observeIncident(ctx, name, nil, nil)
		s.cluster.Reconciler().Losses.Remove(name)
		s.cluster.Reconciler().Machines.NodeGone(name)
		if s.leading.Load() {
			s.cluster.Reconciler().AnnounceGone(before)
		}
	}
	old := s.roster.Swap(name, now)
	s.Touch(name)
	for _, pool := range []string{old.Pool, now.Pool} {
		if pool != "" && (old.Ticket != now.Ticket || old.GroupSize != now.GroupSize) {
			s.pools.Add(pool)
		}
	}
	// Any pool may select the node, and so have it among its conflicts or its capacity.
	if !old.SamePlace(&now) || !old.SameHost(&now) {
		s.recountPools()
	}
	if !old.SamePlace(&now) {
		s.touchPools()
	}
}

func (s *Starter) reportChanged(before, after *v1alpha1.NodeHealth) {
	name := either(before, after).Name
	if s.roster.ObservePorts(name, &either(&v1alpha1.NodeHealth{}, after).Status, time.Now()) {
		for pool := range s.poolSet.Range {
			s.pools.Add(pool.(string))
		}
	}
	s.Touch(name)
}

// touchPools has every pool's status brought up to date. A count of capacity, unless it is slow, has that done sooner.
func (s *Starter) touchPools() {
	for pool := range s.poolSet.Range {
		s.pools.AddAfter(pool.(string), 2*countsDelay)
	}
}

func (s *Starter) recountPools() {
	for pool := range s.poolSet.Range {
		s.recounts.LoadOrStore(pool, time.Now())
		s.poolTasks.AddAfter(pool.(string), countsDelay)
	}
}

func (s *Starter) poolChanged(before, after *v1alpha1.GPUPool) {
	name := either(before, after).Name
	if after != nil {
		s.poolSet.Store(name, true)
	} else {
		s.poolSet.Delete(name)
	}
	s.pools.Add(name)
	if before == nil || after == nil || concernsAllNodes(before, after) {
		s.poolTasks.Add(name)
		s.touchPools()
		s.recountPools()
		s.TouchAll()
		return
	}
	for _, slot := range after.Status.Budget.Slots {
		if !slices.Contains(before.Status.Budget.Slots, slot) {
			s.Touch(slot.Node)
		}
	}
}

func concernsAllNodes(before, after *v1alpha1.GPUPool) bool {
	was, is := &before.Status, &after.Status
	return before.UID != after.UID || !before.DeletionTimestamp.Equal(after.DeletionTimestamp) ||
		before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) ||
		!was.EnforcingSince.Equal(is.EnforcingSince) || !slices.Equal(was.Policies, is.Policies) || !slices.Equal(was.FaultRules, is.FaultRules) ||
		was.Breaker.State != is.Breaker.State || was.Breaker.Reset != is.Breaker.Reset ||
		was.Budget.Halted != is.Budget.Halted || !samePortLoss(was.PortsLost, is.PortsLost)
}

func samePortLoss(a, b *v1alpha1.PortsLost) bool {
	return a == b || (a != nil && b != nil && slices.Equal(a.Domains, b.Domains))
}
