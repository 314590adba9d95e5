// Package reconcile keeps the holds of nodes, and the status and capacity of pools, in step with the cluster.
package reconcile

import (
	"context"
	"errors"
	"sync"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Reconciler works outside any workflow.
type Reconciler struct {
	*edit.Editor
	// RegistryStock asks a pool's registry for its hosts.
	RegistryStock func(context.Context, *v1alpha1.GPUPool) (capacity.Stock, error)

	// podMarks has, by node, the plan.PodMarks that its pods were last given.
	podMarks sync.Map
}

// HoldResult is what the starter needs to know of a node that has been held.
type HoldResult struct {
	// Need has the step Done for a node that needs no workflow.
	wake.Need
	// Pool is the one that looks after the node, if any does.
	Pool string
	// Routine is true for a plain verification, which takes its turn behind others.
	Routine bool
	// Changed is true if this look has added to the node's history.
	Changed bool
	// Condition is true if SyncCondition has something to write.
	Condition bool
	// Pods is true if MarkPods may have.
	Pods bool
	// Isolation is one that must be running.
	Isolation *contract.Isolation
	// Observation is set for a node of a pool in Observe mode, once all the evidence has been read.
	Observation *v1alpha1.ObservedAction
}

// Hold is the first step of every workflow, for the starter to run ahead of it. It calls the agent
// for a plain verification only if takeTurn says that it is the node's turn.
func (rc *Reconciler) Hold(ctx context.Context, name string, takeTurn func(node string) bool) (HoldResult, error) {
	e, err := rc.Edit(ctx, edit.Request{Node: name, Read: edit.ReadCache}, func(s *plan.NodeState) error {
		s.Queue(func() bool { return takeTurn(name) })
		return nil
	})
	idle := HoldResult{Need: wake.Need{Step: task.Step{Do: task.Done}}}
	if unreadable, ok := errors.AsType[*edit.UnreadableError](err); ok {
		return idle, rc.guard(ctx, unreadable)
	}
	switch {
	case errors.Is(err, edit.ErrGone):
		rc.podMarks.Delete(name)
		return idle, nil
	case errors.Is(err, edit.ErrUnmanaged):
		idle.Condition = conditionChange(e.Node, nil) != nil && e.Record == nil
		_, marked := rc.podMarks.Load(name)
		idle.Pods = marked && e.Record == nil
		idle.Observation, err = rc.observe(ctx, e.NodeState)
		return idle, err
	case err != nil:
		rc.Metrics.Errors.WithLabelValues("hold").Inc()
		return idle, err
	}
	return HoldResult{
		Need: wake.Need{Step: e.Step, Fingerprint: e.Fingerprint(e.Step), LastWrite: e.Record.LastWrite},
		Pool: e.Record.Pool, Routine: e.Routine(), Changed: len(e.Notes) > 0, Condition: conditionChange(e.Node, e.Record) != nil,
		Pods: rc.podsBehind(name, e.Record), Isolation: e.Isolating(),
	}, nil
}

// guard looks after a node whose record cannot be read. It removes nothing, and still gates a reboot.
func (rc *Reconciler) guard(ctx context.Context, unreadable *edit.UnreadableError) error {
	node := unreadable.Node
	if rc.Events.RecordOnce(edit.NodeEvent(node, "RecordUnreadable", unreadable.Error(), true)) {
		rc.Metrics.Errors.WithLabelValues("record_unreadable").Inc()
	}
	pools, err := rc.Pools(ctx, false)
	pool := ownership.Owner(pools, node, "", false)
	if pool == nil || node.Annotations[v1alpha1.AnnotationVerifiedBoot] == node.Status.NodeInfo.BootID {
		return err
	}
	taints := plan.WithTaint(node.Spec.Taints, string(pool.Spec.Taints.Unverified))
	return rc.Patch(ctx, node, plan.DesiredMetadata{Taints: taints, Labels: node.Labels, Annotations: node.Annotations})
}

// observe works out what an observing pool would have done had it been enforcing, and says so in an Event.
func (rc *Reconciler) observe(ctx context.Context, s *plan.NodeState) (*v1alpha1.ObservedAction, error) {
	pools, err := rc.Pools(ctx, false)
	observer := ownership.Observer(pools, s.Node)
	if observer == nil {
		return nil, err
	}
	s.PrepareDryRun(observer)
	if err := rc.LoadEvidence(ctx, s, edit.ReadCache); err != nil || !s.CertificationsKnown {
		return nil, err
	}
	would, message := s.DryRun()
	if len(would.Holds) > 0 {
		rc.Events.RecordOnce(edit.NodeEvent(s.Node, "WouldHold", message, true))
	}
	return would, nil
}
