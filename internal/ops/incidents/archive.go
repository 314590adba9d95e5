package incidents

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// gather lets an open incident's changes share a write, and a short incident be written only once.
	gather = 5 * time.Second
	// recent is how long ago an incident may have ended for a new leader to make sure that it is stored.
	recent     = 24 * time.Hour
	sweepEvery = time.Hour
	// maxPending bounds what is kept while the API server refuses, as it does without the CRD.
	maxPending = 10_000
)

// Archive copies incidents from the nodes' records, where they are made, into NodeIncidents. So no hold and no release waits
// for it. It keeps in memory only those that are open or yet to be written.
type Archive struct {
	Live     client.Client
	Settings func(context.Context) (settings.Values, error)
	Queue    *queue.Queue
	// Untold gets a value when an incident has ended that is to be notified of.
	Untold chan struct{}

	mu sync.Mutex
	// open goes by node, and pending by the incident's name. last has the name of each node's latest that has ended.
	open, pending map[string]*v1alpha1.NodeIncident
	last          map[string]string
	created       int
	crowded       chan struct{}
}

// NewArchive knows no node.
func NewArchive(live client.Client, read func(context.Context) (settings.Values, error)) *Archive {
	return &Archive{
		Live: live, Settings: read, Queue: queue.New(time.Minute), Untold: make(chan struct{}, 1), crowded: make(chan struct{}, 1),
		open: map[string]*v1alpha1.NodeIncident{}, pending: map[string]*v1alpha1.NodeIncident{}, last: map[string]string{},
	}
}

// Concerns spares the building of an incident that has been dealt with.
func (a *Archive) Concerns(node string, s *record.Summary) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.open[node] != nil || (s != nil && a.last[node] != s.Name && (s.Ended.IsZero() || time.Since(s.Ended) < recent))
}

// Observe takes a node's latest incident, or nil if it has none or is gone.
func (a *Archive) Observe(node string, latest *v1alpha1.NodeIncident) {
	a.mu.Lock()
	defer a.mu.Unlock()
	open := a.open[node]
	delete(a.open, node)
	delete(a.last, node)
	if open != nil && (latest == nil || latest.Name != open.Name) {
		a.store(cutShort(open, time.Now()), 0)
	}
	switch {
	case latest == nil:
	case latest.Spec.Ended != nil:
		a.last[node] = latest.Name
		a.store(latest, 0)
	default:
		a.open[node] = latest
		if !equality.Semantic.DeepEqual(open, latest) {
			a.store(latest, gather)
		}
	}
}

func (a *Archive) store(incident *v1alpha1.NodeIncident, delay time.Duration) {
	if a.pending[incident.Name] != nil || len(a.pending) < maxPending {
		a.pending[incident.Name] = incident
		a.Queue.AddAfter(incident.Name, delay)
	}
}

// Write stores one incident that is pending.
func (a *Archive) Write(ctx context.Context, name string) error {
	a.mu.Lock()
	incident := a.pending[name]
	a.mu.Unlock()
	if incident == nil {
		return nil
	}
	err := a.write(ctx, incident.DeepCopy())
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pending[name] == incident && (err == nil || apierrors.IsInvalid(err)) {
		delete(a.pending, name)
	}
	return err
}

// write never changes an incident that has ended, or that is another node's.
func (a *Archive) write(ctx context.Context, incident *v1alpha1.NodeIncident) error {
	values, err := a.Settings(ctx)
	stored := &v1alpha1.NodeIncident{}
	if err = cmp.Or(err, client.IgnoreNotFound(a.Live.Get(ctx, client.ObjectKeyFromObject(incident), stored))); err != nil {
		return err
	}
	if incident.Spec.Ended != nil && values.NotifyIncidents && values.NotificationURL != "" {
		incident.Labels[v1alpha1.LabelUntold] = "true"
		defer signal(a.Untold)
	}
	switch {
	case stored.Name == "":
		a.count(values.MaxIncidents)
		return a.Live.Create(ctx, incident)
	case stored.Spec.Ended != nil || stored.Spec.Node != incident.Spec.Node:
		return nil
	}
	stored.Labels, stored.Spec = incident.Labels, incident.Spec
	return a.Live.Update(ctx, stored)
}

// count has the oldest removed before the cap is passed by more than a fiftieth.
func (a *Archive) count(limit int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.created++; a.created > limit/50 {
		a.created = 0
		signal(a.crowded)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Keep sweeps until ctx ends. Call it once every node has been observed.
func (a *Archive) Keep(ctx context.Context, failed func(error)) {
	for sleep.For(ctx, time.Second) {
		failed(a.sweep(ctx))
		select {
		case <-ctx.Done():
		case <-a.crowded:
		case <-time.After(sweepEvery):
		}
	}
}

// sweep removes the incidents that are too old or too many, and ends those whose nodes went while no controller led.
func (a *Archive) sweep(ctx context.Context) error {
	type ended struct {
		name string
		at   time.Time
	}
	var all []ended
	open := 0
	values, err := a.Settings(ctx)
	err = cmp.Or(err, Each(ctx, a.Live, nil, func(incident *v1alpha1.NodeIncident) {
		if incident.Spec.Ended != nil {
			all = append(all, ended{incident.Name, incident.Spec.Ended.Time})
			return
		}
		open++
		a.endOrphan(incident)
	}))
	slices.SortFunc(all, func(a, b ended) int { return b.at.Compare(a.at) })
	kept := sort.Search(len(all), func(i int) bool {
		return i+open >= values.MaxIncidents || time.Since(all[i].at) > values.IncidentRetention
	})
	if err != nil || kept == len(all) {
		return err
	}
	err = a.forgetUntil(ctx, all[kept].at)
	for _, old := range all[kept:] {
		if err == nil {
			err = client.IgnoreNotFound(a.Live.Delete(ctx, &v1alpha1.NodeIncident{ObjectMeta: metav1.ObjectMeta{Name: old.name}}))
		}
	}
	return err
}

// forgetUntil tells the pools, so that no statistic takes the time before for a time without faults.
func (a *Archive) forgetUntil(ctx context.Context, until time.Time) error {
	var pools v1alpha1.GPUPoolList
	err := a.Live.List(ctx, &pools)
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{"incidentsSince":%q}}`, until.UTC().Format(time.RFC3339)))
	for _, pool := range pools.Items {
		if since := pool.Status.IncidentsSince; err == nil && since != nil && since.Time.Before(until) {
			err = client.IgnoreNotFound(a.Live.Status().Patch(ctx, &pool, patch))
		}
	}
	return err
}

func (a *Archive) endOrphan(stored *v1alpha1.NodeIncident) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if open := a.open[stored.Spec.Node]; (open == nil || open.Name != stored.Name) && a.pending[stored.Name] == nil {
		orphan := &v1alpha1.NodeIncident{ObjectMeta: metav1.ObjectMeta{Name: stored.Name, Labels: labels.Merge(stored.Labels, nil)}, Spec: stored.Spec}
		a.store(cutShort(orphan, time.Now()), 0)
	}
}
