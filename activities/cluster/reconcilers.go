package cluster

import (
	"context"

	"github.com/gpuward/gpuward/internal/kube/reconcile"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Standing is what the starter needs to know of a node that has been held.
type Standing struct {
	// Step is Done for a node that needs no workflow.
	Step task.Step
	// Pool is the one that looks after the node, if any does.
	Pool string
	// Fingerprint changes when the workflow should look again.
	Fingerprint string
	// Routine is true for a plain verification, which takes its turn behind others.
	Routine bool
	// Changed is true if this look has added to the node's history.
	Changed bool
	// Condition is true if SyncCondition has something to write.
	Condition bool
	// Observation is set for a node of a pool in Observe mode, once all the evidence has been read.
	Observation *v1alpha1.ObservedAction
}

type (
	// View is what the watches have told of the fleet, for one pool's status.
	View = reconcile.View
	// Count is the result of one SyncCapacity, for the pool's status.
	Count = reconcile.Count
)

// Hold calls the Reconciler's.
func (c *Cluster) Hold(ctx context.Context, name string, takeTurn func(node string) bool) (Standing, error) {
	held, err := c.Reconciler().Hold(ctx, name, takeTurn)
	return Standing{
		Step: held.Step, Pool: held.Pool, Fingerprint: held.Fingerprint.Status, Routine: held.Routine,
		Changed: held.Changed, Condition: held.Condition, Observation: held.Observation,
	}, err
}

// SyncCondition calls the Reconciler's.
func (c *Cluster) SyncCondition(ctx context.Context, name string) error {
	return c.Reconciler().SyncCondition(ctx, name)
}

// SyncPool calls the Reconciler's.
func (c *Cluster) SyncPool(ctx context.Context, name string, view View) error {
	return c.Reconciler().SyncPool(ctx, name, view)
}

// SyncCapacity calls the Reconciler's.
func (c *Cluster) SyncCapacity(ctx context.Context, publisher *dra.Publisher, pool *v1alpha1.GPUPool, view View) (*Count, error) {
	return c.Reconciler().SyncCapacity(ctx, publisher, pool, view)
}
