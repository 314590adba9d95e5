package reconcile

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// SyncPool brings a pool's status up to date, and hands out its budget. The write is a
// compare-and-swap, so two controllers that both think they lead cannot exceed the budget.
func (rc *Reconciler) SyncPool(ctx context.Context, name string, view View) error {
	pool := &v1alpha1.GPUPool{}
	if err := rc.Cache.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil {
		rc.Metrics.ForgetPool(name)
		return client.IgnoreNotFound(err)
	}
	before, now := pool.Status.DeepCopy(), time.Now()
	valid := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionValid)
	if valid == nil || valid.ObservedGeneration != pool.Generation || pool.Status.NodeSelector == nil {
		accept(pool)
	}
	if err := rc.noteMode(ctx, pool, now); err != nil {
		return err
	}
	if err := rc.addFinalizer(ctx, pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	budget.ResetBreaker(pool, now)
	rc.Losses.Note(pool, now)
	pool.Status.Matters = slices.DeleteFunc(pool.Status.Matters, func(m v1alpha1.Matter) bool { return !now.Before(m.Until.Time) })
	census, err := rc.survey(ctx, pool, view)
	if err != nil {
		return err
	}
	if err := rc.freeSlots(ctx, pool, census.Ticketed, now); err != nil {
		return err
	}
	pool.Status.Budget = budget.Grant(pool, census, now)
	view.schedule(pool, now)
	pool.Status.Nodes, pool.Status.Phases = int32(census.Size), census.Phases
	rc.measure(pool)
	written := *before
	if view.Recounting {
		written.Phases = pool.Status.Phases
	}
	if equality.Semantic.DeepEqual(&written, &pool.Status) {
		return nil
	}
	if err := rc.Live.Status().Update(ctx, pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	rc.AnnouncePool(pool, before)
	return nil
}

// addFinalizer comes before the status that lets the pool touch a node.
func (rc *Reconciler) addFinalizer(ctx context.Context, pool *v1alpha1.GPUPool) error {
	if ownership.Deleted(pool) || slices.Contains(pool.Finalizers, v1alpha1.FinalizerTeardown) {
		return nil
	}
	return rc.SetFinalizers(ctx, pool, append(pool.Finalizers, v1alpha1.FinalizerTeardown))
}

// SetFinalizers leaves the status in hand as it is, and ready to be written.
func (rc *Reconciler) SetFinalizers(ctx context.Context, pool *v1alpha1.GPUPool, finalizers []string) error {
	stored := pool.DeepCopy()
	err := rc.MergePatch(ctx, stored, map[string]map[string]any{"metadata": {"resourceVersion": pool.ResourceVersion, "finalizers": finalizers}})
	pool.ObjectMeta = stored.ObjectMeta
	return err
}

// noteMode stores when the pool began to enforce, which tells the nodes to adopt from those to enroll.
func (rc *Reconciler) noteMode(ctx context.Context, pool *v1alpha1.GPUPool, now time.Time) error {
	status := &pool.Status
	if pool.Spec.Mode != v1alpha1.ModeEnforce {
		status.EnforcingSince, status.EnforcingRevision, status.EnforcingAfter = nil, "", nil
	} else if status.EnforcingSince == nil {
		var nodes corev1.NodeList
		if err := rc.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		status.EnforcingSince, status.EnforcingRevision = new(ownership.Began(pool, now)), pool.ResourceVersion
		status.EnforcingAfter = ownership.JustBefore(pool, nodes.Items)
	}
	if status.EnforcingSince != nil && status.IncidentsSince == nil {
		status.IncidentsSince = new(metav1.NewTime(now))
	}
	return nil
}

// freeSlots frees a slot only on the live Node's word. Only that of a replacement then has a timer.
func (rc *Reconciler) freeSlots(ctx context.Context, pool *v1alpha1.GPUPool, members []budget.Member, now time.Time) error {
	for _, slot := range slices.Clone(pool.Status.Budget.Slots) {
		if slices.ContainsFunc(members, func(m budget.Member) bool { return m.Ticket == slot.Ticket }) {
			continue
		}
		var node corev1.Node
		if err := rc.Live.Get(ctx, client.ObjectKey{Name: slot.Node}, &node); client.IgnoreNotFound(err) != nil {
			return err
		}
		r, unreadable := record.Of(&node)
		if ticket, _ := plan.Ticket(r); unreadable != nil || ticket == slot.Ticket {
			continue
		}
		spared := ""
		if r != nil && r.ReplacementAsked != slot.Ticket {
			spared = r.UID
		}
		budget.Free(pool, slot.Ticket, spared, now)
	}
	return nil
}

func (v View) schedule(pool *v1alpha1.GPUPool, now time.Time) {
	times := budget.Expiries(pool)
	for _, m := range pool.Status.Matters {
		times = append(times, m.Until.Time)
	}
	if lost := pool.Status.ReadinessLost; lost != nil {
		times = append(times, census.LossEnds(pool, *lost))
	}
	if lost := pool.Status.PortsLost; lost != nil && lost.Ended != nil {
		times = append(times, census.PortLossEnds(lost))
	}
	if times = slices.DeleteFunc(times, now.After); len(times) > 0 && v.LookAgain != nil {
		v.LookAgain(slices.MinFunc(times, time.Time.Compare))
	}
}

func (rc *Reconciler) measure(pool *v1alpha1.GPUPool) {
	for _, phase := range []v1alpha1.Phase{
		v1alpha1.PhaseVerifying, v1alpha1.PhaseReady, v1alpha1.PhaseQuarantined, v1alpha1.PhaseDraining,
		v1alpha1.PhaseRepairing, v1alpha1.PhaseCertifying, v1alpha1.PhaseNeedsHuman,
	} {
		rc.Metrics.Nodes.WithLabelValues(pool.Name, string(phase)).Set(float64(pool.Status.Phases[phase]))
	}
	rc.Metrics.BudgetInUse.WithLabelValues(pool.Name).Set(float64(pool.Status.Budget.InUse))
	rc.Metrics.BudgetLimit.WithLabelValues(pool.Name).Set(float64(pool.Status.Budget.Limit))
	rc.Metrics.SchedulableGPUs.DeletePartialMatch(map[string]string{"pool": pool.Name})
	if counted := pool.Status.Capacity; counted != nil {
		for _, offer := range counted.Offers {
			rc.Metrics.SchedulableGPUs.WithLabelValues(pool.Name, offer.Zone, offer.Type).Set(float64(offer.GPUs))
		}
	}
	open := 0.0
	if budget.BreakerOpen(pool) {
		open = 1
	}
	rc.Metrics.BreakerOpen.WithLabelValues(pool.Name).Set(open)
}
