package starters

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func (s *Starter) doDuties(ctx context.Context, name string) error {
	pool := &v1alpha1.GPUPool{}
	if err := s.cluster.Cache.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil || !ownership.Deleted(pool) {
		return client.IgnoreNotFound(err)
	}
	return s.logged(ctx, "cannot start the pool's teardown", name, s.tearDown(ctx, pool))
}
