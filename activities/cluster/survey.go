package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxListed bounds the nodes that a pool's status names.
const maxListed = 100

// Sighting is the little that pools need to know of a node, so that they decode no record.
type Sighting struct {
	brakes.Member
	// Pool is the one in the node's record.
	Pool string
	Held bool
	// Observation is nil unless a pool in Observe mode has looked at the node.
	Observation *v1alpha1.ObservedAction

	// out is true for a node that takes no new pods.
	out         bool
	allocatable corev1.ResourceList
	inventory   int
	model       string
}

// Sight sums a Node up.
func Sight(node *corev1.Node) Sighting {
	s := Sighting{Member: brakes.Member{Name: node.Name, Phase: v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase]), Labels: node.Labels}}
	r, unreadable := RecordOf(node) // Hold reports that
	if r != nil {
		s.Pool, s.Held, s.inventory = r.Pool, len(r.Holds) > 0, len(r.Inventory)
		if s.Ticket, s.Queued = plan.Ticket(r); len(r.Inventory) > 0 {
			s.model = r.Inventory[0].Model
		}
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	tainted := plan.HasTaint(node.Spec.Taints, v1alpha1.TaintUnverified) || plan.HasTaint(node.Spec.Taints, v1alpha1.TaintQuarantined)
	s.out, s.allocatable = s.Held || unreadable != nil || tainted || !ready || node.Spec.Unschedulable, node.Status.Allocatable
	return s
}

// SameHost reports whether both would count the same towards capacity, labels aside.
func (s Sighting) SameHost(other Sighting) bool {
	return s.out == other.out && s.inventory == other.inventory && s.model == other.model && equality.Semantic.DeepEqual(s.allocatable, other.allocatable)
}

func (s Sighting) node() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: s.Labels}}
}

// claimant returns the name of the enforcing pool that has the node, or is about to.
func (s Sighting) claimant(pools []v1alpha1.GPUPool) string {
	if pool := ownership.Claimant(pools, s.node(), s.Pool, s.Held); pool != nil {
		return pool.Name
	}
	return ""
}

// observer returns the name of the pool that observes the node, if no pool enforces on it.
func (s Sighting) observer(pools []v1alpha1.GPUPool) string {
	if pool := ownership.Observer(pools, s.node()); pool != nil && s.claimant(pools) == "" {
		return pool.Name
	}
	return ""
}

// View is what the watches have told of the fleet, for one pool's status.
type View struct {
	Nodes []Sighting
	// Count is nil until this process has counted the pool's GPUs.
	Count *Count
}

func (v View) members(pool string) []brakes.Member {
	var members []brakes.Member
	for _, s := range v.Nodes {
		if s.Pool == pool {
			members = append(members, s.Member)
		}
	}
	return members
}

// survey fills in the parts of the status that only report.
func (c *Cluster) survey(ctx context.Context, pool *v1alpha1.GPUPool, view View) error {
	pools, err := c.pools(ctx, false)
	if err != nil {
		return err
	}
	selects := ownership.Selects(pool)
	selected := slices.DeleteFunc(slices.Clone(view.Nodes), func(s Sighting) bool { return !selects(s.Labels) })
	slices.SortFunc(selected, func(a, b Sighting) int { return cmp.Compare(a.Name, b.Name) })
	noteConflicts(pool, pools, selected)
	noteObserved(pool, pools, selected)
	noteCapacity(pool, view.Count)
	return nil
}

func noteConflicts(pool *v1alpha1.GPUPool, pools []v1alpha1.GPUPool, selected []Sighting) {
	var conflicts v1alpha1.Conflicts
	var examples []string
	for _, s := range selected {
		owner := s.claimant(pools)
		if pool.Spec.Mode != v1alpha1.ModeEnforce || owner == "" || owner == pool.Name {
			continue
		}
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
func noteObserved(pool *v1alpha1.GPUPool, pools []v1alpha1.GPUPool, selected []Sighting) {
	before := cmp.Or(pool.Status.Observed, &v1alpha1.Observed{})
	if pool.Status.Observed = nil; pool.Spec.Mode != v1alpha1.ModeObserve {
		return
	}
	now := &v1alpha1.Observed{}
	for _, s := range selected {
		if s.observer(pools) != pool.Name {
			continue
		}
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
