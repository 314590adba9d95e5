package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// SyncPool brings a pool's status up to date, and hands out its budget. The write is a
// compare-and-swap, so two controllers that both think they lead cannot exceed the budget.
func (c *Cluster) SyncPool(ctx context.Context, name string, view View) error {
	pool := &v1alpha1.GPUPool{}
	if err := c.Cache.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil {
		c.Metrics.ForgetPool(name)
		return client.IgnoreNotFound(err)
	}
	before, now := pool.Status.DeepCopy(), time.Now()
	if valid := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionValid); valid == nil || valid.ObservedGeneration != pool.Generation {
		accept(pool)
	}
	if err := c.noteMode(ctx, pool, now); err != nil {
		return err
	}
	if err := c.addFinalizer(ctx, pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	budget.ResetBreaker(pool, now)
	census, err := c.survey(ctx, pool, view)
	if err != nil {
		return err
	}
	inUse, err := c.slotsInUse(ctx, pool.Status.Budget.Slots, census.Ticketed)
	if err != nil {
		return err
	}
	pool.Status.Budget = budget.Grant(pool.Spec.Budget, inUse, census)
	pool.Status.Nodes, pool.Status.Phases = int32(census.Size), census.Phases
	c.measure(pool)
	written := *before
	if view.Recounting {
		written.Phases = pool.Status.Phases
	}
	if equality.Semantic.DeepEqual(&written, &pool.Status) {
		return nil
	}
	if err := c.Live.Status().Update(ctx, pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	c.announcePool(pool, before)
	return nil
}

// addFinalizer comes before the status that lets the pool touch a node.
func (c *Cluster) addFinalizer(ctx context.Context, pool *v1alpha1.GPUPool) error {
	if ownership.Deleted(pool) || slices.Contains(pool.Finalizers, v1alpha1.FinalizerTeardown) {
		return nil
	}
	return c.setFinalizers(ctx, pool, append(pool.Finalizers, v1alpha1.FinalizerTeardown))
}

// setFinalizers leaves the status in hand as it is, and ready to be written.
func (c *Cluster) setFinalizers(ctx context.Context, pool *v1alpha1.GPUPool, finalizers []string) error {
	stored := pool.DeepCopy()
	err := c.mergePatch(ctx, stored, map[string]map[string]any{"metadata": {"resourceVersion": pool.ResourceVersion, "finalizers": finalizers}})
	pool.ObjectMeta = stored.ObjectMeta
	return err
}

// noteMode stores when the pool began to enforce, which tells the nodes to adopt from those to enroll.
func (c *Cluster) noteMode(ctx context.Context, pool *v1alpha1.GPUPool, now time.Time) error {
	status := &pool.Status
	if pool.Spec.Mode != v1alpha1.ModeEnforce {
		status.EnforcingSince, status.EnforcingRevision, status.EnforcingAfter = nil, "", nil
	} else if status.EnforcingSince == nil {
		var nodes corev1.NodeList
		if err := c.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		status.EnforcingSince, status.EnforcingRevision = new(ownership.Began(pool, now)), pool.ResourceVersion
		status.EnforcingAfter = ownership.JustBefore(pool, nodes.Items)
	}
	return nil
}

// accept takes in a new spec. Policies or rules that are refused leave the last good ones in force.
func accept(pool *v1alpha1.GPUPool) {
	status := &pool.Status
	_, policyErr := policy.Compile(pool.Spec.Certification.Policies)
	if policyErr == nil {
		status.Policies = pool.Spec.Certification.Policies
	} else {
		policyErr = fmt.Errorf("%w; the last good policies stay in force", policyErr)
	}
	_, ruleErr := policy.CompileRules(pool.Spec.Faults.Rules)
	if ruleErr == nil {
		status.FaultRules = pool.Spec.Faults.Rules
	} else {
		ruleErr = fmt.Errorf("%w; the last good rules stay in force", ruleErr)
	}
	valid := metav1.Condition{Type: v1alpha1.ConditionValid, Status: metav1.ConditionTrue, Reason: "Accepted", ObservedGeneration: pool.Generation}
	if err := errors.Join(policyErr, ruleErr, checkSpec(&pool.Spec)); err != nil {
		valid.Status, valid.Reason, valid.Message = metav1.ConditionFalse, "Refused", text.Line(strings.ReplaceAll(err.Error(), "\n", "; "), 4096)
	}
	meta.SetStatusCondition(&status.Conditions, valid)
}

// checkSpec covers what the CRD's schema cannot.
func checkSpec(spec *v1alpha1.GPUPoolSpec) error {
	problems := []error{ladder.CheckWindows(spec.Repair.Windows), drain.Check(spec.Repair.Drain.Rules)}
	in := func(field string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", field, err))
		}
	}
	_, err := metav1.LabelSelectorAsSelector(&spec.NodeSelector)
	in("nodeSelector", err)
	for _, rung := range spec.Repair.Ladder {
		if rung.Hook != nil && rung.Hook.Job != nil {
			in("repair.ladder.hook.job", objects.CheckJob(rung.Hook.Job))
		}
	}
	if publish := spec.Capacity.Publish; publish != nil && publish.Plugin != nil {
		in("capacity.publish.plugin", dra.CheckPlugin(publish.Plugin))
	}
	if proof := spec.Proof; proof != nil && proof.Job != nil {
		in("proof.job", objects.CheckJob(proof.Job))
	} else if proof != nil {
		_, err := nvcre.ParseSpec(proof.Certification)
		in("proof.certification", err)
	}
	return errors.Join(problems...)
}

// slotsInUse frees a slot only on the live Node's word, and never on a timer.
func (c *Cluster) slotsInUse(ctx context.Context, slots []v1alpha1.Slot, members []budget.Member) ([]v1alpha1.Slot, error) {
	var inUse []v1alpha1.Slot
	for _, slot := range slots {
		if !slices.ContainsFunc(members, func(m budget.Member) bool { return m.Ticket == slot.Ticket }) {
			var node corev1.Node
			if err := c.Live.Get(ctx, client.ObjectKey{Name: slot.Node}, &node); apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			r, unreadable := record.Of(&node)
			if ticket, _ := plan.Ticket(r); unreadable == nil && ticket != slot.Ticket {
				continue
			}
		}
		inUse = append(inUse, slot)
	}
	return inUse, nil
}

// count adds a node's fault to its pool's breaker.
func (c *Cluster) count(ctx context.Context, poolName, node string) error {
	c.counting.Lock()
	defer c.counting.Unlock()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		pool := &v1alpha1.GPUPool{}
		if err := c.Live.Get(ctx, client.ObjectKey{Name: poolName}, pool); err != nil || budget.BreakerOpen(pool) {
			return err
		}
		before := pool.Status.DeepCopy()
		if budget.CountFault(pool, node, int(pool.Status.Nodes), time.Now()); budget.BreakerOpen(pool) {
			// The status may not have caught up with a pool that has just been created.
			var nodes corev1.NodeList
			if err := c.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
				return err
			}
			before.DeepCopyInto(&pool.Status)
			budget.CountFault(pool, node, ownership.Size(pool, nodes.Items), time.Now())
		}
		if err := c.Live.Status().Update(ctx, pool); err != nil {
			return err
		}
		c.announcePool(pool, before)
		return nil
	})
}

func (c *Cluster) announcePool(pool *v1alpha1.GPUPool, before *v1alpha1.GPUPoolStatus) {
	say := func(reason, message string, warning bool) {
		c.Events.Record(poolEvent(pool, reason, message, warning))
	}
	now := &pool.Status
	if budget.BreakerOpen(pool) && before.Breaker.State != v1alpha1.BreakerOpen {
		say("BreakerOpened", fmt.Sprintf("%d nodes faulted within %s, so no disruptive step starts. To go on: kubectl annotate --overwrite gpupool %s %s=\"$(date)\"",
			len(now.Breaker.Faults), pool.Spec.Breaker.Window, pool.Name, v1alpha1.AnnotationBreakerReset), true)
	}
	if now.Breaker.Reset != before.Breaker.Reset {
		say("BreakerReset", "the present faults are acknowledged: "+now.Breaker.Reset, false)
	}
	if now.Budget.Halted != "" && before.Budget.Halted == "" {
		say("DisruptionHalted", now.Budget.Halted, true)
	}
	if now.Conflicts != nil && before.Conflicts == nil {
		say("NodeConflict", meta.FindStatusCondition(now.Conditions, v1alpha1.ConditionConflict).Message, true)
	}
	valid, was := meta.FindStatusCondition(now.Conditions, v1alpha1.ConditionValid), meta.FindStatusCondition(before.Conditions, v1alpha1.ConditionValid)
	if valid != nil && valid.Message != "" && (was == nil || was.Message != valid.Message) {
		say("SpecRefused", valid.Message, true)
	}
}

func (c *Cluster) measure(pool *v1alpha1.GPUPool) {
	for _, phase := range []v1alpha1.Phase{
		v1alpha1.PhaseVerifying, v1alpha1.PhaseReady, v1alpha1.PhaseQuarantined, v1alpha1.PhaseDraining,
		v1alpha1.PhaseRepairing, v1alpha1.PhaseCertifying, v1alpha1.PhaseNeedsHuman,
	} {
		c.Metrics.Nodes.WithLabelValues(pool.Name, string(phase)).Set(float64(pool.Status.Phases[phase]))
	}
	c.Metrics.BudgetInUse.WithLabelValues(pool.Name).Set(float64(pool.Status.Budget.InUse))
	c.Metrics.BudgetLimit.WithLabelValues(pool.Name).Set(float64(pool.Status.Budget.Limit))
	c.Metrics.SchedulableGPUs.DeletePartialMatch(map[string]string{"pool": pool.Name})
	if counted := pool.Status.Capacity; counted != nil {
		for _, offer := range counted.Offers {
			c.Metrics.SchedulableGPUs.WithLabelValues(pool.Name, offer.Zone, offer.Type).Set(float64(offer.GPUs))
		}
	}
	open := 0.0
	if budget.BreakerOpen(pool) {
		open = 1
	}
	c.Metrics.BreakerOpen.WithLabelValues(pool.Name).Set(open)
}
