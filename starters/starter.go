// Package starters watches the cluster, holds nodes at once, and wakes their workflows. It is
// exported for the controller's wiring, and is no API for other programs.
package starters

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	kubeclient "sigs.k8s.io/controller-runtime/pkg/client"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/dra"
)

// Starter has a queue for each kind of work. Holding comes first: the others wait while it has a backlog or is in a burst.
type Starter struct {
	cluster *cluster.Cluster
	log     *zap.Logger
	roster  *census.Fleet
	// poolSet has the names of the pools.
	poolSet   sync.Map
	pods      podWatch
	publisher *dra.Publisher
	// counts has each pool's latest *reconcile.Count, on its way to the status.
	counts sync.Map
	// recounts has the time since which a pool's next count has been due, and fresh the pools whose status has yet to follow a count.
	recounts, fresh sync.Map
	waker           *waker
	leading         atomic.Bool
	// archive is told of the nodes, under observing, once archiving is set. watches has them as they are stored.
	archive   *incidents.Archive
	archiving atomic.Bool
	observing sync.Mutex
	watches   kubeclient.Reader

	// poolTasks has the work for a pool that may be slow, and so must not delay its budget.
	holds, conditions, podMarks, isolations, pools, poolTasks *queue.Queue
	// wantedIsolations has the inputs of those that are queued, and schedules each pool's last schedule.
	wantedIsolations, schedules sync.Map
}

// New returns a Starter. Resync is the longest time for which a terminated workflow goes unnoticed.
func New(c *cluster.Cluster, temporal client.Client, publisher *dra.Publisher, resync time.Duration, maxVerifying int, log *zap.Logger) *Starter {
	s := &Starter{
		cluster: c, log: log, publisher: publisher, roster: census.New(), pods: newPodWatch(),
		waker: newWaker(c, temporal, resync, maxVerifying, log),
		holds: queue.New(10 * time.Second), conditions: queue.New(time.Minute), podMarks: queue.New(time.Minute),
		isolations: queue.New(time.Minute), pools: queue.New(5 * time.Second), poolTasks: queue.New(10 * time.Second),
	}
	s.archive = incidents.NewArchive(c.Live, func(ctx context.Context) (settings.Values, error) { return c.Reconciler().ReadSettings(ctx, false) })
	s.watches = c.Cache
	if reader, unpacks := c.Cache.(informer.Reader); unpacks {
		s.watches = reader.Cache
	}
	c.Temporal, c.Roster, c.AwaitPods = temporal, s.roster, s.pods.await
	return s
}

// Knows reports whether the watch has shown a Node of this name.
func (s *Starter) Knows(node string) bool { return s.roster.Has(node) }

// Touch has a node looked at again.
func (s *Starter) Touch(node string) { s.holds.Add(node) }

// TouchAll has every node looked at again.
func (s *Starter) TouchAll() {
	for _, name := range s.roster.Names() {
		s.Touch(name)
	}
}

// Yield waits while nodes are being held.
func (s *Starter) Yield(ctx context.Context) {
	if s.leading.Load() {
		s.holds.Yield(ctx)
	}
}

// Run works until ctx ends. Only the leader runs it, though two at once do no harm.
func (s *Starter) Run(ctx context.Context) error {
	s.leading.Store(true)
	var group sync.WaitGroup
	group.Go(func() { s.holds.Run(ctx, 16, s.hold) })

	group.Go(func() {
		s.podMarks.Run(ctx, 4, func(ctx context.Context, node string) error {
			return s.logged(ctx, "cannot mark the node's pods", node, s.cluster.Reconciler().MarkPods(ctx, node))
		})
	})
	group.Go(func() { s.pools.Run(ctx, 2, s.syncPool) })
	group.Go(func() { s.keepIncidents(ctx) })
	group.Go(func() { s.isolations.Run(ctx, 1, s.isolate) })
	group.Go(func() { s.cluster.Reconciler().Machines.Queue.Run(ctx, 2, s.saveMachines) })
	group.Go(func() { s.poolTasks.Run(ctx, 4, s.runPoolTasks) })
	group.Go(func() {
		s.conditions.Run(ctx, 4, func(ctx context.Context, node string) error {
			s.Yield(ctx)
			return s.logged(ctx, "cannot set the node's condition", node, s.cluster.Reconciler().SyncCondition(ctx, node))
		})
	})
	group.Go(func() {
		s.waker.queue.Run(ctx, 8, func(ctx context.Context, node string) error {
			s.Yield(ctx)
			return s.waker.deliver(ctx, node)
		})
	})
	group.Wait()
	s.publisher.Close()
	return nil
}

func (s *Starter) hold(ctx context.Context, node string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	held, err := s.cluster.Reconciler().Hold(ctx, node, s.waker.limiter.take)
	if err != nil {
		return s.logged(ctx, "cannot hold the node", node, err)
	}
	if held.Changed {
		s.holds.Worked()
	}
	s.waker.observe(node, held)
	if s.roster.Observe(node, held.Observation) {
		s.touchPools()
	}
	if held.Pods {
		s.podMarks.Add(node)
	}
	if i := held.Isolation; i != nil {
		s.wantedIsolations.Store(i.ID(), *i)
		s.isolations.AddAfter(i.ID(), countsDelay) // so that its first round finds all its nodes held
		s.holds.AddAfter(node, s.waker.resync)
	}
	if held.Condition {
		s.conditions.Add(node)
	}
	if until := held.Step.Until; !until.IsZero() {
		s.holds.AddAfter(node, time.Until(until)+time.Millisecond)
	}
	return nil
}

func (s *Starter) logged(ctx context.Context, message, name string, err error) error {
	if err != nil && !apierrors.IsConflict(err) && !errors.Is(ctx.Err(), context.Canceled) {
		s.log.Warn(message+"; trying again", zap.String("name", name), zap.Error(err))
	}
	return err
}
