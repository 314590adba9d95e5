package cluster

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// TeardownOptions tune Teardown.
type TeardownOptions struct {
	// Namespace is the controller's, where a kubelet plugin runs.
	Namespace string
	// ReleaseHeld also strips the nodes that are held, whatever the pool says.
	ReleaseHeld bool
	// Report, if set, is told what a step waits for, and of each node that stays held. Calls do not overlap.
	Report func(line string)
}

// Teardown deletes a pool and takes the steps of the PoolTeardown workflow, with neither a controller
// nor Temporal. It can be repeated, and for a pool that is gone it removes what is left under that name.
// It keeps trying until ctx ends, unless it lacks a permission.
func Teardown(ctx context.Context, kube client.Client, name string, options TeardownOptions) error {
	if options.Report == nil {
		options.Report = func(string) {}
	}
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	t := &teardown{Cluster: &Cluster{Live: kube, Namespace: options.Namespace}, pool: pool, options: options, unattended: true}
	if err := t.reread(ctx); err != nil {
		return fmt.Errorf("cannot read pool %s: %w", name, err)
	}
	if pool.UID != "" {
		if err := kube.Delete(ctx, pool, client.Preconditions{UID: &pool.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("cannot delete pool %s: %w", name, err)
		}
	}
	for _, step := range task.TeardownSteps() {
		if err := t.finish(ctx, step); err != nil {
			return fmt.Errorf("pool %s, step %s: %w", name, step, err)
		}
	}
	return nil
}

type teardown struct {
	*Cluster
	pool    *v1alpha1.GPUPool
	options TeardownOptions
	// unattended means that no workflow is left to end the work on the nodes.
	unattended bool
}

// reread keeps the pool in hand if the object is gone.
func (t *teardown) reread(ctx context.Context) error {
	var now v1alpha1.GPUPool
	switch err := t.Live.Get(ctx, client.ObjectKeyFromObject(t.pool), &now); {
	case apierrors.IsNotFound(err) || meta.IsNoMatchError(err):
		t.pool.Finalizers = nil
	case err != nil:
		return err
	case t.pool.UID != "" && now.UID != t.pool.UID:
		return apierrors.NewBadRequest("a new pool has taken the name")
	default:
		*t.pool = now
	}
	return nil
}

func (t *teardown) finish(ctx context.Context, step task.TeardownStep) error {
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: 2 * time.Second, Steps: math.MaxInt}
	for said := ""; ; {
		waiting, err := "", t.reread(ctx)
		if err == nil {
			waiting, err = t.take(ctx, step)
		}
		switch {
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsBadRequest(err):
			return err
		case err != nil:
			waiting = err.Error()
		case waiting == "":
			return nil
		}
		if waiting != said && ctx.Err() == nil {
			said = waiting
			t.options.Report(fmt.Sprintf("pool %s: %s", t.pool.Name, waiting))
		}
		if !sleep.For(ctx, backoff.Step()) {
			return fmt.Errorf("%s: %w", said, ctx.Err())
		}
	}
}

// tearDown is the activity. A failure is one more thing to wait for, so that the pool's status shows it.
func (c *Cluster) tearDown(ctx context.Context, in task.Teardown) (task.TeardownResult, error) {
	pool := &v1alpha1.GPUPool{}
	switch err := c.Live.Get(ctx, client.ObjectKey{Name: in.Pool}, pool); {
	case apierrors.IsNotFound(err) || (err == nil && in.UID != "" && in.UID != string(pool.UID)):
		return task.TeardownResult{Gone: true}, nil
	case err != nil:
		return task.TeardownResult{}, err
	case !ownership.Deleted(pool):
		message := fmt.Sprintf("pool %s has not been deleted; kubectl delete gpupool %[1]s starts its teardown", in.Pool)
		return task.TeardownResult{}, temporal.NewNonRetryableApplicationError(message, task.ErrorRefused, nil)
	}
	waiting, err := (&teardown{Cluster: c, pool: pool}).take(ctx, in.Step)
	if apierrors.IsConflict(err) {
		return task.TeardownResult{}, err
	} else if err != nil {
		c.Metrics.Errors.WithLabelValues("teardown").Inc()
		waiting = err.Error()
	}
	waiting = text.Line(waiting, 1024)
	if waiting != "" {
		c.showWaiting(ctx, pool, in.Step, waiting)
	}
	return task.TeardownResult{UID: string(pool.UID), Waiting: waiting}, nil
}

func (c *Cluster) showWaiting(ctx context.Context, pool *v1alpha1.GPUPool, step task.TeardownStep, waiting string) {
	if time.Since(pool.DeletionTimestamp.Time) > pool.Spec.Verification.Deadline.Value() {
		c.Events.RecordOnce(edit.PoolEvent(pool, "TeardownOverdue", fmt.Sprintf("the teardown is stuck at %s: %s", step, waiting), true))
	}
	if meta.SetStatusCondition(&pool.Status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionTerminating, Status: metav1.ConditionTrue, Reason: string(step), Message: waiting, ObservedGeneration: pool.Generation,
	}) {
		_ = c.Live.Status().Update(ctx, pool) // the next pass writes it again
	}
}

// take makes one pass at a step, and returns what it still waits for.
func (t *teardown) take(ctx context.Context, step task.TeardownStep) (waiting string, err error) {
	switch step {
	case task.StopWork:
		return t.stopWork(ctx)
	case task.DeleteTests:
		return t.deleteTests(ctx)
	case task.UnmarkNodes:
		return t.unmarkNodes(ctx)
	case task.WithdrawCapacity:
		return dra.Withdraw(ctx, t.Live, t.pool.Name)
	case task.RemovePlugin:
		return dra.RemovePlugin(ctx, t.Live, t.Namespace, t.pool.Name)
	case task.DropFinalizer:
		return t.dropFinalizer(ctx)
	}
	return "", fmt.Errorf("this release has no step %s", step)
}

func (t *teardown) deleteTests(ctx context.Context) (string, error) {
	ours := client.MatchingLabels{v1alpha1.LabelPool: t.pool.Name}
	waiting, err := objects.DeleteOwned(ctx, t.Live, t.pool.Name, batchv1.SchemeGroupVersion.WithKind("Job"), ours)
	if waiting != "" || err != nil {
		return waiting, err
	}
	return objects.DeleteOwned(ctx, t.Live, t.pool.Name, nvcre.Kind, ours)
}

// dropFinalizer first sweeps once more, for whatever a replica with a late watch has made since.
// The budget's ledger goes with the object.
func (t *teardown) dropFinalizer(ctx context.Context) (string, error) {
	for _, step := range []task.TeardownStep{task.DeleteTests, task.UnmarkNodes, task.WithdrawCapacity, task.RemovePlugin} {
		if waiting, err := t.take(ctx, step); waiting != "" || err != nil {
			return waiting, err
		}
	}
	i := slices.Index(t.pool.Finalizers, v1alpha1.FinalizerTeardown)
	if i < 0 {
		return "", nil
	}
	return "", client.IgnoreNotFound(t.Reconciler().SetFinalizers(ctx, t.pool, slices.Delete(slices.Clone(t.pool.Finalizers), i, i+1)))
}
