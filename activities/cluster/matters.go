package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxMatters bounds those of one pool. The oldest go first.
const maxMatters = 16

// tell has a workflow's matter stand in the pool's status for a time, from where it is notified of. One without a reason ends it.
func (c *Cluster) tell(ctx context.Context, name string, matter v1alpha1.Matter, lasts time.Duration) error {
	reader, now := c.Cache, time.Now()
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pool := &v1alpha1.GPUPool{}
		if err := reader.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil {
			return client.IgnoreNotFound(err)
		}
		reader = c.Live
		var old v1alpha1.Matter
		others := slices.DeleteFunc(pool.Status.Matters, func(m v1alpha1.Matter) bool {
			if m.Workflow == matter.Workflow {
				old = m
			}
			return m.Workflow == matter.Workflow
		})
		if old.Reason == matter.Reason && (matter.Reason == "" || old.Until.Sub(now) > lasts/2) {
			return nil
		}
		pool.Status.Matters = others
		if matter.Reason != "" {
			matter.Since, matter.Until = cmp.Or(old.Since, metav1.NewTime(now)), metav1.NewTime(now.Add(lasts))
			others = append(others, matter)
			pool.Status.Matters = others[max(0, len(others)-maxMatters):]
		}
		err := c.Live.Status().Update(ctx, pool)
		if err == nil && old.Reason == "" {
			c.Events.Record(edit.PoolEvent(pool, matter.Reason, matter.Message, true))
		}
		return err
	})
}
