package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/certification/scores"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	corev1 "k8s.io/api/core/v1"
)

// advanceBurnIn also removes the Schedule of a pool that has no burn-in any more.
func (c *Cluster) advanceBurnIn(ctx context.Context, in contract.PoolInput) (contract.BurnInOutcome, error) {
	defer heartbeat(ctx, func() any { return "following the nodes' tests" })()
	outcome, began := contract.BurnInOutcome{Pool: in.Pool}, time.Now()
	if err := c.AwaitPods(ctx); err != nil {
		return outcome, err
	}
	for time.Since(began) < activity.GetInfo(ctx).StartToCloseTimeout/2 {
		pool := &v1alpha1.GPUPool{}
		values, err := c.editor().ReadSettings(ctx, false)
		if err = cmp.Or(err, client.IgnoreNotFound(c.Cache.Get(ctx, client.ObjectKey{Name: in.Pool}, pool))); err != nil {
			return outcome, err
		}
		if pool.Spec.BurnIn == nil || !ownership.Enforces(pool) {
			return outcome, c.dropSchedule(ctx, in.Pool)
		}
		if stopped, err := c.stopBurnIn(ctx, in.Pool); stopped || err != nil {
			return outcome, err
		}
		due, running := c.Roster.DueForBurnIn(pool, began, time.Now())
		if values.Paused() != "" || plan.PauseOf(pool.Annotations) != "" || budget.BreakerOpen(pool) || len(due)+running == 0 {
			break
		}
		for _, name := range due {
			if err := c.changeNode(ctx, name, (*plan.NodeState).AskBurnIn); err != nil {
				return outcome, err
			}
			outcome.Tested++
		}
		if !sleep.For(ctx, time.Second) {
			return outcome, ctx.Err()
		}
	}
	return outcome, nil
}

// stopBurnIn keeps a broken test from taking every idle node out, and tells a person.
func (c *Cluster) stopBurnIn(ctx context.Context, pool string) (stopped bool, err error) {
	matter := v1alpha1.Matter{Workflow: contract.BurnInID(pool)}
	if doubt := c.Roster.BurnInDoubt(pool); doubt != "" {
		matter.Reason, matter.Command = notify.BurnInStopped, "gpuward status --pool "+pool
		matter.Message = "the burn-in has stopped, since " + doubt + "; check the test, and then certify or clear those nodes"
	}
	return matter.Reason != "", c.tell(ctx, pool, matter, time.Hour)
}

// dropSchedule asks the API server first: the watch may be behind a pool that has just got its burn-in.
func (c *Cluster) dropSchedule(ctx context.Context, name string) error {
	pool := &v1alpha1.GPUPool{}
	err := c.Live.Get(ctx, client.ObjectKey{Name: name}, pool)
	if client.IgnoreNotFound(err) != nil || (pool.Spec.BurnIn != nil && ownership.Enforces(pool)) {
		return err
	}
	err = c.Temporal.ScheduleClient().GetHandle(ctx, contract.BurnInID(name)).Delete(ctx)
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
		return nil
	}
	return err
}

func (c *Cluster) buildBurnIn(ctx context.Context, e edit.Result) (object client.Object, err error) {
	t, spec := e.Record.TestRun, e.Pool.Spec.BurnIn
	if t.Job {
		if err := c.Live.Create(ctx, objects.Preemptible(e.Pool)); client.IgnoreAlreadyExists(err) != nil {
			return nil, err
		}
		object, err = objects.BurnInJob(e.Pool, e.Node.Name, testTaints(e.Node))
	} else if parsed, parseErr := nvcre.ParseSpec(spec.Certification); parseErr != nil {
		return nil, parseErr
	} else {
		object, err = nvcre.New(t.Namespace, t.Name, parsed, []string{e.Node.Name}, testTaints(e.Node))
	}
	if err != nil {
		return nil, err
	}
	object.SetNamespace(t.Namespace)
	object.SetName(t.Name)
	object.SetLabels(map[string]string{v1alpha1.LabelBurnIn: "true"})
	return object, nil
}

// scoresOf reads what a Job that has passed reports, and compares that with the pool's nodes of the same model.
func (c *Cluster) scoresOf(ctx context.Context, e edit.Result) (own map[string]float64, outlier *record.Slow, err error) {
	t := e.Record.TestRun
	var pods corev1.PodList
	if t.Job && e.TestVerdict == record.Passed {
		err = c.Live.List(ctx, &pods, client.InNamespace(t.Namespace), client.MatchingLabels{batchv1.JobNameLabel: t.Name})
	}
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			if ended := container.State.Terminated; ended != nil && pod.Status.Phase == corev1.PodSucceeded && len(own) == 0 {
				own = scores.Parse(ended.Message)
			}
		}
	}
	self := c.Roster.Get(e.Node.Name)
	if len(own) == 0 || self == nil {
		return own, nil, err
	}
	var peers []map[string]float64
	members, _ := c.Roster.Members()
	for _, m := range members {
		if m.Name != self.Name && m.Pool == self.Pool && m.Model() == self.Model() && m.Tests != nil && m.Tests.ScoredBy == e.ScoredBy() {
			peers = append(peers, m.Tests.Scores)
		}
	}
	return own, scores.Compare(own, peers), nil
}
