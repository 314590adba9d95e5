package starters

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// remember takes in each state of a Node, on every replica, for what its record alone cannot tell later.
func (s *Starter) remember(ctx context.Context, before, after *corev1.Node, r *record.Record) error {
	editor := s.cluster.Reconciler().Editor
	if r == nil {
		editor.Losses.Remove(after.Name)
		return s.rememberUnrecorded(ctx, after)
	}
	pool := &v1alpha1.GPUPool{}
	if err := editor.Cache.Get(ctx, client.ObjectKey{Name: r.Pool}, pool, client.UnsafeDisableDeepCopy); err != nil || !ownership.Enforces(pool) {
		editor.Losses.Remove(after.Name)
		return client.IgnoreNotFound(err)
	}
	domain, now := "", time.Now()
	if per := pool.Spec.Budget.Per; per != nil {
		domain = informer.LabelsOf(after).Map()[per.Label]
	}
	if editor.Losses.Observe(pool, after.Name, domain, census.StandingOf(after, r, now), now) {
		s.pools.AddAfter(pool.Name, 2*countsDelay)
	}
	if before != nil && before.Annotations[v1alpha1.AnnotationRecord] == after.Annotations[v1alpha1.AnnotationRecord] &&
		before.Labels[v1alpha1.LabelPhase] == after.Labels[v1alpha1.LabelPhase] {
		return nil
	}
	return editor.Machines.Put(ctx, after.Name, record.MachineOf(r, after.Status.NodeInfo.SystemUUID, ownership.Term(pool)))
}

// rememberUnrecorded takes in what a person has done to a Node that has no record.
func (s *Starter) rememberUnrecorded(ctx context.Context, node *corev1.Node) error {
	machines := s.cluster.Reconciler().Machines
	m, err := machines.Get(ctx, node.Name)
	if m == nil || m.Term == "" {
		return err
	}
	if ownership.OptedOut(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: informer.LabelsOf(node).Map()}}) {
		m.Term, m.Holds = "", nil
	}
	if plan.PauseOf(node.Annotations) != "" {
		m.Paused = "" // the annotation has outlived the record, so it is for a person to remove
	}
	return machines.Put(ctx, node.Name, m)
}

func (s *Starter) saveMachines(ctx context.Context, configMap string) error {
	s.Yield(ctx)
	err := s.cluster.Reconciler().Machines.Save(ctx, configMap, s.roster.Has)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		s.cluster.Metrics.Errors.WithLabelValues("machines").Inc()
	}
	return s.logged(ctx, "cannot store what is remembered of the machines", configMap, err)
}
