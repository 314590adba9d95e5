package controller

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"github.com/gpuward/gpuward/internal/ops/agentcount"
)

// countAgents runs on the leader. Agents that come through the gateway are pods, so those are watched too.
func (c *controller) countAgents(ctx context.Context) error {
	counter := &agentcount.Counter{Cache: c.manager.GetCache(), Missing: c.cluster.Metrics.AgentsMissing, Blind: c.cluster.Metrics.Blind, Log: c.log}
	if c.gateway != nil {
		kube, err := kubernetes.NewForConfigAndClient(c.manager.GetConfig(), c.manager.GetHTTPClient())
		if err != nil {
			return err
		}
		if counter.Pods, err = agentcount.WatchPods(kube, c.options.Namespace, c.options.AgentAccount); err != nil {
			return err
		}
	}
	select {
	case <-c.manager.Elected():
		counter.Run(ctx, 3*c.options.Resync)
	case <-ctx.Done():
	}
	return nil
}
