package cluster

import (
	"context"
	"errors"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/pool/ownership"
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

// Hold is the first step of every workflow, for the starter to run ahead of it. It calls the agent
// for a plain verification only if takeTurn says that it is the node's turn.
func (c *Cluster) Hold(ctx context.Context, name string, takeTurn func(node string) bool) (Standing, error) {
	e, err := c.editCounted(ctx, name, "", readCache, func(s *plan.NodeState) error {
		s.Queue(func() bool { return takeTurn(name) })
		return nil
	})
	idle := Standing{Step: task.Step{Do: task.Done}}
	if unreadable, ok := errors.AsType[*unreadableError](err); ok {
		return idle, c.guard(ctx, unreadable)
	}
	switch {
	case errors.Is(err, errGone):
		return idle, nil
	case errors.Is(err, errUnmanaged):
		idle.Condition = conditionChange(e.Node, nil) != nil && e.Record == nil
		idle.Observation, err = c.observe(ctx, e.NodeState)
		return idle, err
	case err != nil:
		c.Metrics.Errors.WithLabelValues("hold").Inc()
		return idle, err
	}
	return Standing{
		Step: e.step, Pool: e.Record.Pool, Fingerprint: e.Fingerprint(e.step), Routine: e.Routine(), Changed: len(e.Notes) > 0,
		Condition: conditionChange(e.Node, e.Record) != nil,
	}, nil
}

// guard looks after a node whose record cannot be read. It removes nothing, and still gates a reboot.
func (c *Cluster) guard(ctx context.Context, unreadable *unreadableError) error {
	node := unreadable.node
	if c.Events.RecordOnce(nodeEvent(node, "RecordUnreadable", unreadable.Error(), true)) {
		c.Metrics.Errors.WithLabelValues("record_unreadable").Inc()
	}
	pools, err := c.pools(ctx, false)
	pool := ownership.Owner(pools, node, "", false)
	if pool == nil || node.Annotations[v1alpha1.AnnotationVerifiedBoot] == node.Status.NodeInfo.BootID {
		return err
	}
	taints := plan.WithTaint(node.Spec.Taints, string(pool.Spec.Taints.Unverified))
	return c.patch(ctx, node, plan.DesiredMetadata{Taints: taints, Labels: node.Labels, Annotations: node.Annotations})
}

// observe works out what an observing pool would have done had it been enforcing, and says so in an Event.
func (c *Cluster) observe(ctx context.Context, s *plan.NodeState) (*v1alpha1.ObservedAction, error) {
	pools, err := c.pools(ctx, false)
	observer := ownership.Observer(pools, s.Node)
	if observer == nil {
		return nil, err
	}
	s.PrepareDryRun(observer)
	if err := c.loadEvidence(ctx, s, readCache); err != nil || !s.CertificationsKnown {
		return nil, err
	}
	would, message := s.DryRun()
	if len(would.Holds) > 0 {
		c.Events.RecordOnce(nodeEvent(s.Node, "WouldHold", message, true))
	}
	return would, nil
}
