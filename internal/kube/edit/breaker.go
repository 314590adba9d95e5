package edit

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// countFault adds a node's fault to its pool's breaker.
func (ed *Editor) countFault(ctx context.Context, poolName, node string) error {
	ed.counting.Lock()
	defer ed.counting.Unlock()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		pool := &v1alpha1.GPUPool{}
		if err := ed.Live.Get(ctx, client.ObjectKey{Name: poolName}, pool); err != nil || budget.BreakerOpen(pool) {
			return err
		}
		before := pool.Status.DeepCopy()
		budget.CountFault(pool, node, int(pool.Status.Nodes), time.Now())
		if budget.BreakerOpen(pool) {
			// The status may not have caught up with a pool that has just been created.
			var nodes corev1.NodeList
			if err := ed.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
				return err
			}
			before.DeepCopyInto(&pool.Status)
			budget.CountFault(pool, node, ownership.Size(pool, nodes.Items), time.Now())
		}
		if err := ed.Live.Status().Update(ctx, pool); err != nil {
			return err
		}
		ed.AnnouncePool(pool, before)
		return nil
	})
}
