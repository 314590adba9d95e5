package starters

import (
	"cmp"
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	corev1 "k8s.io/api/core/v1"
)

// Untold gets a value when an incident has ended that is to be notified of.
func (s *Starter) Untold() <-chan struct{} { return s.archive.Untold }

// observeIncident takes a Node as the watch has it, or nil for one that is gone. The record may be nil.
func (s *Starter) observeIncident(ctx context.Context, name string, node *corev1.Node, r *record.Record) {
	r = cmp.Or(r, &record.Record{})
	if !s.archiving.Load() || !s.archive.Concerns(name, r.Summary) {
		return
	}
	var latest *v1alpha1.NodeIncident
	if node != nil {
		pool := &v1alpha1.GPUPool{}
		_ = s.cluster.Cache.Get(ctx, client.ObjectKey{Name: r.Pool}, pool, client.UnsafeDisableDeepCopy) // without it, only the rack is missing
		latest = incidents.Of(node, informer.LabelsOf(node).Map(), r, pool)
	}
	s.archive.Observe(name, latest)
}

// observeLatest reads under the lock, so that it never follows a newer event with an older state.
func (s *Starter) observeLatest(ctx context.Context, name string) {
	s.observing.Lock()
	defer s.observing.Unlock()
	node := &corev1.Node{}
	if s.watches.Get(ctx, client.ObjectKey{Name: name}, node) == nil {
		r, _ := record.Of(node) // Hold reports one that cannot be read
		s.observeIncident(ctx, name, node, r)
	}
}

// keepIncidents first catches up with what has happened while another controller led, or none.
func (s *Starter) keepIncidents(ctx context.Context) {
	s.archiving.Store(true)
	var nodes corev1.NodeList
	_ = s.logged(ctx, "cannot list the nodes", "", s.watches.List(ctx, &nodes, client.UnsafeDisableDeepCopy))
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if strings.Contains(node.Annotations[v1alpha1.AnnotationRecord], `"summary":`) {
			s.observeLatest(ctx, node.Name)
		}
	}
	go s.archive.Keep(ctx, func(err error) { _ = s.logged(ctx, "cannot remove old incidents", "", err) })
	s.archive.Queue.Run(ctx, 2, func(ctx context.Context, name string) error {
		s.Yield(ctx)
		err := s.archive.Write(ctx, name)
		if err != nil && !apierrors.IsConflict(err) {
			s.cluster.Metrics.Errors.WithLabelValues("incidents").Inc()
		}
		return s.logged(ctx, "cannot store the incident", name, err)
	})
}
