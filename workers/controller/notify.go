package controller

import (
	"context"

	"github.com/gpuward/gpuward/internal/ops/notify"
)

// notify tells the webhook what waits for a person, once this replica leads.
func (c *controller) notify(ctx context.Context) error {
	select {
	case <-c.manager.Elected():
	case <-ctx.Done():
		return nil
	}
	c.cluster.Metrics.Leader.Set(1)
	n := notify.Notifier{
		Live: c.cluster.Live, Cache: c.manager.GetCache(), Namespace: c.cluster.Namespace,
		Settings: &c.cluster.Settings, Metrics: c.cluster.Metrics, Log: c.log, Untold: c.starter.Untold(),
	}
	return n.Run(ctx)
}
