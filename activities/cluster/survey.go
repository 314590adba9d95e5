package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxListed bounds the nodes that a pool's status names.
const maxListed = 100

// survey fills in the parts of the status that only report.
func survey(pool *v1alpha1.GPUPool, l layout, view View) {
	noteConflicts(pool, l, view)
	noteObserved(pool, l, view)
	noteCapacity(pool, view.Count)
}

func noteConflicts(pool *v1alpha1.GPUPool, l layout, view View) {
	var conflicts v1alpha1.Conflicts
	var examples []string
	for _, s := range view.sorted(func(s *Sighting) bool {
		return len(l.pools) > 1 && pool.Spec.Mode == v1alpha1.ModeEnforce && s.in(l).ownedElsewhere(pool.Name) && slices.Contains(s.in(l).selectedBy, pool.Name)
	}) {
		owner := s.in(l).counter
		if conflicts.Count++; conflicts.Count <= maxListed {
			conflicts.Nodes = append(conflicts.Nodes, v1alpha1.Conflict{Node: s.Name, Owner: owner})
		}
		if conflicts.Count <= 3 {
			examples = append(examples, s.Name+" belongs to pool "+owner)
		}
	}
	condition := metav1.Condition{Type: v1alpha1.ConditionConflict, Status: metav1.ConditionFalse, Reason: "NoOverlap", ObservedGeneration: pool.Generation}
	if pool.Status.Conflicts = nil; conflicts.Count > 0 {
		pool.Status.Conflicts, condition.Status, condition.Reason = &conflicts, metav1.ConditionTrue, "NodesOwnedElsewhere"
		condition.Message = fmt.Sprintf("other pools have %d of the selected nodes, and the rest are served: %s", conflicts.Count, strings.Join(examples, ", "))
	}
	meta.SetStatusCondition(&pool.Status.Conditions, condition)
}

// noteObserved goes by the stored list for a node that this process has not looked at yet, so that a restart writes nothing.
func noteObserved(pool *v1alpha1.GPUPool, l layout, view View) {
	before := cmp.Or(pool.Status.Observed, &v1alpha1.Observed{})
	if pool.Status.Observed = nil; pool.Spec.Mode != v1alpha1.ModeObserve {
		return
	}
	now := &v1alpha1.Observed{}
	for _, s := range view.sorted(func(s *Sighting) bool { return !s.in(l).enforced && s.in(l).counter == pool.Name }) {
		would := s.Observation
		if i := slices.IndexFunc(before.Actions, func(a v1alpha1.ObservedAction) bool { return would == nil && a.Node == s.Name }); i >= 0 {
			would = &before.Actions[i]
		}
		if now.Nodes++; would == nil || len(would.Holds) == 0 {
			continue
		}
		if now.WouldHold++; now.WouldHold <= maxListed {
			now.Actions = append(now.Actions, v1alpha1.ObservedAction{
				Node: s.Name, Holds: would.Holds[:min(len(would.Holds), 8)], Repair: would.Repair, Approval: would.Approval,
			})
		}
	}
	pool.Status.Observed = now
}

func noteCapacity(pool *v1alpha1.GPUPool, count *Count) {
	if count == nil || count.pool != pool.UID {
		return
	}
	condition := metav1.Condition{Type: v1alpha1.ConditionCapacityCurrent, Status: metav1.ConditionTrue, Reason: "Counted", ObservedGeneration: count.generation}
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
