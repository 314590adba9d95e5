package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxListed bounds the nodes that a pool's status names.
const maxListed = 100

// View is what the watches have told of the fleet, for one pool's status.
type View struct {
	Roster *census.Fleet
	// AwaitPods starts the watch on pods if need be, and returns once the census has them all.
	AwaitPods func(context.Context) error
	// Count is nil until this process has counted the pool's GPUs.
	Count *Count
	// Recounting is true if a new count is about to follow, with which the phases can share a write.
	Recounting bool
	// LookAgain, if set, is told when time alone will change the status.
	LookAgain func(time.Time)
}

// tally reads the census under this very version of the pool, which the watch may have moved past.
func (rc *Reconciler) tally(ctx context.Context, pool *v1alpha1.GPUPool, view View, read func(*census.Tally)) error {
	pools, err := rc.Pools(ctx, false)
	if err == nil {
		view.Roster.Read(append(slices.DeleteFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == pool.Name }), *pool), read)
	}
	return err
}

// survey fills in the parts of the status that only report, and returns the pool's members.
func (rc *Reconciler) survey(ctx context.Context, pool *v1alpha1.GPUPool, view View) (members budget.Census, err error) {
	noteCapacity(pool, view.Count)
	err = rc.tally(ctx, pool, view, func(t *census.Tally) {
		var heldGPUs int
		members, heldGPUs = t.Census(pool.Name)
		rc.Metrics.KnowPool(pool.Name)
		rc.Metrics.Outage.Set(pool.Name, heldGPUs)
		noteConflicts(pool, t.Conflicts(pool.Name))
		noteObserved(pool, t)
		census.NotePorts(pool, t.PortLosses(pool.Name), members, time.Now())
	})
	return members, err
}

func noteConflicts(pool *v1alpha1.GPUPool, all []v1alpha1.Conflict) {
	conflicts := v1alpha1.Conflicts{Count: int32(len(all)), Nodes: all[:min(len(all), maxListed)]}
	var examples []string
	for _, c := range all[:min(len(all), 3)] {
		examples = append(examples, c.Node+" belongs to pool "+c.Owner)
	}
	condition := metav1.Condition{
		Type:               v1alpha1.ConditionConflict,
		Status:             metav1.ConditionFalse,
		Reason:             "NoOverlap",
		ObservedGeneration: pool.Generation,
	}
	pool.Status.Conflicts = nil
	if conflicts.Count > 0 {
		pool.Status.Conflicts, condition.Status, condition.Reason = &conflicts, metav1.ConditionTrue, "NodesOwnedElsewhere"
		condition.Message = fmt.Sprintf(
			"other pools have %d of the selected nodes, and the rest are served: %s",
			conflicts.Count,
			strings.Join(examples, ", "),
		)
	}
	meta.SetStatusCondition(&pool.Status.Conditions, condition)
}

// noteObserved goes by the stored list for a node that this process has not looked at yet, so that a restart writes nothing.
func noteObserved(pool *v1alpha1.GPUPool, t *census.Tally) {
	before := cmp.Or(pool.Status.Observed, &v1alpha1.Observed{})
	pool.Status.Observed = nil
	if pool.Spec.Mode != v1alpha1.ModeObserve {
		return
	}
	nodes, suspects := t.Observed(pool.Name)
	now := &v1alpha1.Observed{Nodes: int32(nodes)}
	for _, s := range suspects {
		would := s.Observation
		if i := slices.IndexFunc(before.Actions, func(a v1alpha1.ObservedAction) bool { return would == nil && a.Node == s.Name }); i >= 0 {
			would = &before.Actions[i]
		}
		if would == nil || len(would.Holds) == 0 {
			continue
		}
		now.WouldHold++
		if now.WouldHold <= maxListed {
			now.Actions = append(now.Actions, v1alpha1.ObservedAction{
				Node: s.Name, Holds: would.Holds[:min(len(would.Holds), 8)], Logged: would.Logged[:min(len(would.Logged), 8)],
				Repair: would.Repair, Approval: would.Approval,
			})
		}
	}
	pool.Status.Observed = now
}

func noteCapacity(pool *v1alpha1.GPUPool, count *Count) {
	if count == nil || count.pool != pool.UID {
		return
	}
	condition := metav1.Condition{
		Type:               v1alpha1.ConditionCapacityCurrent,
		Status:             metav1.ConditionTrue,
		Reason:             "Counted",
		ObservedGeneration: count.generation,
	}
	if count.problem != "" {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "CannotPublish", count.problem
	}
	if count.status == nil {
		condition.Reason = "CannotCount"
	} else {
		pool.Status.Capacity = count.status.DeepCopy()
	}
	meta.SetStatusCondition(&pool.Status.Conditions, condition)
}
