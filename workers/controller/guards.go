package controller

import (
	"context"
	"fmt"
	"net"

	"k8s.io/client-go/dynamic"

	"github.com/gpuward/gpuward/internal/kube/admission"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/temporal/gateway"
)

// openGateway takes the address at once, so that a bad one stops the start. Every replica serves.
func (c *controller) openGateway(options Options) (serve func(context.Context) error, err error) {
	if options.GatewayAddr == "" {
		return func(context.Context) error { return nil }, nil
	}
	listener, err := net.Listen("tcp", options.GatewayAddr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the gateway on %q: choose another --gateway-addr: %w", options.GatewayAddr, err)
	}
	c.gateway = gateway.New(gateway.Options{
		Kube: c.cluster.Live, Namespace: options.Namespace, AgentAccount: options.AgentAccount,
		Temporal: c.temporal.WorkflowService(), TemporalNamespace: conn.Namespace(),
		Metrics: c.cluster.Metrics.Registry, Log: c.log,
	})
	return func(ctx context.Context) error { return c.gateway.Serve(ctx, listener) }, nil
}

// keepAdmission runs on the leader.
func (c *controller) keepAdmission(ctx context.Context) error {
	objects, err := dynamic.NewForConfigAndClient(c.manager.GetConfig(), c.manager.GetHTTPClient())
	if err != nil {
		return err
	}
	keeper := &admission.Keeper{Dynamic: objects, Live: c.cluster.Live, Cache: c.manager.GetCache(), Events: c.cluster.Events, Log: c.log}
	select {
	case <-c.manager.Elected():
		return keeper.Run(ctx, c.starter.Yield)
	case <-ctx.Done():
		return nil
	}
}
