package cluster

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/plan"
)

// drainForMaintenance is one round of evictions. It never forces: someone is at hand who can decide that.
func (c *Cluster) drainForMaintenance(ctx context.Context, e edited, pods []corev1.Pod) func(*plan.NodeState) {
	seen := plan.Pods{Job: runningJob(e, pods)}
	for i := range pods {
		if pod := &pods[i]; seen.Job == "" && e.EvictsForMaintenance(pod) {
			refused := c.evict(ctx, pod, false)
			seen.Blocker = cmp.Or(seen.Blocker, podName(pod)+refused)
		}
	}
	return func(s *plan.NodeState) { s.MaintenanceDrainSeen(seen) }
}
