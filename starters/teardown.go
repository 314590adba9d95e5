package starters

import (
	"context"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// tearDown makes sure that a deleted pool has its workflow, now and after anyone terminates it.
func (s *Starter) tearDown(ctx context.Context, pool *v1alpha1.GPUPool) error {
	if !slices.Contains(pool.Finalizers, v1alpha1.FinalizerTeardown) {
		return nil
	}
	s.poolTasks.AddAfter(pool.Name, s.waker.resync)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := s.waker.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: contract.PoolWorkflowID(pool.Name), TaskQueue: contract.TaskQueue, WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
		StaticSummary: "Removes all that the deleted pool has made, and then its finalizer.",
	}, contract.WorkflowPoolTeardown, contract.PoolInput{Pool: pool.Name})
	return err
}
