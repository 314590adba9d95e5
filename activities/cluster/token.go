package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/activities/registry"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/temporal/seal"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// mintToken returns a token only sealed, and only once its id is in the record. So every token that
// a host can have redeemed is known, and can be revoked before the next.
func (c *Cluster) mintToken(ctx context.Context, in task.MintTokenInput) (task.MintTokenResult, error) {
	defer heartbeat(ctx, func() any { return "calling the registry" })()
	e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, nil)
	if err != nil {
		return task.MintTokenResult{}, err
	}
	if e.Step.Key != in.Key || e.Record.Token != in.Unused {
		return task.MintTokenResult{Problem: "the node has changed meanwhile"}, nil
	}
	if problem := e.RegistryProblem(in.Reading); problem != "" {
		return task.MintTokenResult{Problem: problem}, nil
	}
	enrollment, err := c.replaceToken(ctx, in, e)
	if err != nil {
		c.Metrics.Errors.WithLabelValues("registry").Inc()
		minted := task.MintTokenResult{Problem: err.Error()}
		if refusal, ok := errors.AsType[*registry.Error](err); ok {
			minted.RetryAfter = refusal.RetryAfter
		}
		return minted, nil
	}
	return task.MintTokenResult{Enrollment: enrollment}, nil
}

func (c *Cluster) replaceToken(ctx context.Context, in task.MintTokenInput, e edit.Result) (*task.HostEnrollment, error) {
	api, err := c.registry(ctx, e.Pool)
	if err != nil {
		return nil, err
	}
	zone := e.Node.Labels[corev1.LabelTopologyZone]
	if zone == "" {
		return nil, fmt.Errorf("the node has no %s label", corev1.LabelTopologyZone)
	}
	zoneID, err := api.EnsureZone(ctx, zone)
	if err == nil && in.Unused != "" {
		err = api.Revoke(ctx, in.Unused)
	}
	if err != nil {
		return nil, err
	}
	lifetime := e.Pool.Spec.Registry.TokenLifetime.Value()
	token, err := api.Mint(ctx, zoneID, lifetime)
	if err != nil {
		return nil, err
	}
	sealed, err := seal.Seal(in.PublicKey, in.Node, token.ID, string(token.Secret))
	if err != nil {
		return nil, err
	}
	_, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, func(s *plan.NodeState) error {
		if s.Record.Token != in.Unused {
			return errors.New("another token has been handed out meanwhile") // ours was never seen, and expires
		}
		s.Record.Token = token.ID
		return nil
	})
	return &task.HostEnrollment{Target: in.Target, TokenID: token.ID, Sealed: sealed, Timeout: lifetime}, err
}

func (c *Cluster) registry(ctx context.Context, pool *v1alpha1.GPUPool) (*registry.Client, error) {
	s, err := c.editor().ReadSettings(ctx, false)
	if err != nil {
		return nil, err
	}
	if s.RegistryURL == "" || s.RegistryToken == "" {
		return nil, fmt.Errorf("set registry-url and registry-token in Secret %s/%s", c.Namespace, settings.Secret)
	}
	// A pool can count the registry's capacity without enrolling its hosts there.
	timeout := cmp.Or(pool.Spec.Registry, &v1alpha1.Registry{}).Timeout
	return registry.NewClient(s.RegistryURL, s.RegistryToken, timeout.Value())
}

func (c *Cluster) registryStock(ctx context.Context, pool *v1alpha1.GPUPool) (capacity.Stock, error) {
	api, err := c.registry(ctx, pool)
	if err != nil {
		return capacity.Stock{}, err
	}
	return api.Stock(ctx, pool.Spec.Capacity.Zones)
}
