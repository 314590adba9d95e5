package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/capacity"
	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/slim"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// labelGPUCount is GPU Feature Discovery's.
const labelGPUCount = "nvidia.com/gpu.count"

// Sighting is the little that pools need to know of a node, so that they decode no record. A stored one is never changed.
type Sighting struct {
	brakes.Member
	// Pool is the one in the node's record.
	Pool string
	Held bool
	// Observation is nil unless a pool in Observe mode has looked at the node.
	Observation *v1alpha1.ObservedAction

	labels slim.Labels
	// out is true for a node that takes no new pods.
	out         bool
	allocatable corev1.ResourceList
	inventory   int
	model       string
	placed      *atomic.Pointer[place]
}

// Sight sums a Node up, as a watch has it.
func Sight(node *corev1.Node) Sighting {
	s := Sighting{
		Member: brakes.Member{Name: node.Name, Phase: v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])},
		labels: slim.LabelsOf(node), placed: &atomic.Pointer[place]{},
	}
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

// SamePlace reports whether both would count the same towards each pool's members and conflicts.
func (s *Sighting) SamePlace(other *Sighting) bool {
	return s.Name == other.Name && s.Pool == other.Pool && s.Held == other.Held && s.labels == other.labels
}

// SameHost reports whether both would count the same towards capacity, labels aside.
func (s *Sighting) SameHost(other *Sighting) bool {
	return s.out == other.out && s.inventory == other.inventory && s.model == other.model && equality.Semantic.DeepEqual(s.allocatable, other.allocatable)
}

// layout is the pools at one moment. Its edition changes with whatever could move a node between them.
type layout struct {
	pools   []v1alpha1.GPUPool
	edition string
}

// layout has this very version of the pool, which the watch may have moved past.
func (c *Cluster) layout(ctx context.Context, pool *v1alpha1.GPUPool) (layout, error) {
	pools, err := c.pools(ctx, false)
	pools = append(slices.DeleteFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == pool.Name }), *pool)
	var parts []string
	for i := range pools {
		parts = append(parts, fmt.Sprint(pools[i].UID, pools[i].Generation, ownership.Deleted(&pools[i]), pools[i].Status.Strays))
	}
	slices.Sort(parts)
	return layout{pools, text.Digest(parts...)}, err
}

// place is what follows from a node's labels. It is kept, so that one node's change does not have every node's labels read again.
type place struct {
	edition    string
	selectedBy []string
	// counter is the enforcing pool that has the node, or is about to. Without one, it is the pool that observes the node.
	counter  string
	enforced bool
	key      capacity.Key
	// domain is for the budget of the pool in the node's record.
	domain string
	gpus   int
}

func (s *Sighting) in(l layout) *place {
	if p := s.placed.Load(); p != nil && p.edition == l.edition {
		return p
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: s.labels.Map()}}
	p := &place{edition: l.edition}
	for i := range l.pools {
		pool := &l.pools[i]
		if ownership.Matches(pool, node) {
			p.selectedBy = append(p.selectedBy, pool.Name)
		}
		if per := pool.Spec.Budget.Per; per != nil && pool.Name == s.Pool {
			p.domain = node.Labels[per.Label]
		}
	}
	counter := ownership.Claimant(l.pools, node, s.Pool, s.Held)
	if p.enforced = counter != nil; !p.enforced {
		counter = ownership.Observer(l.pools, node)
	}
	if counter != nil {
		p.counter, p.gpus = counter.Name, s.gpus(resourceOf(counter), node.Labels)
		p.key = capacity.KeyOf(node.Labels[corev1.LabelTopologyZone], cmp.Or(node.Labels[counter.Spec.Capacity.TypeLabel], s.model))
	}
	s.placed.Store(p)
	return p
}

func (s *Sighting) gpus(resource corev1.ResourceName, labels map[string]string) int {
	if resource != "" {
		quantity := s.allocatable[resource]
		return int(min(quantity.Value(), capacity.MaxGPUs))
	}
	labelled, _ := strconv.ParseUint(labels[labelGPUCount], 10, 16) // 0 unless it is a number
	return cmp.Or(s.inventory, int(labelled))
}

func resourceOf(pool *v1alpha1.GPUPool) corev1.ResourceName {
	return corev1.ResourceName(ptr.Deref(pool.Spec.ResourceName, ""))
}

// ownedElsewhere reports whether an enforcing pool other than this one has the node.
func (p *place) ownedElsewhere(pool string) bool { return p.enforced && p.counter != pool }

// View is what the watches have told of the fleet, for one pool's status.
type View struct {
	Nodes []*Sighting
	// Count is nil until this process has counted the pool's GPUs.
	Count *Count
	// Recounting is true if a new count is about to follow, with which the phases can share a write.
	Recounting bool
}

func (v View) census(l layout, pool *v1alpha1.GPUPool) (census brakes.Census) {
	for _, s := range v.Nodes {
		if m := s.Member; s.Pool == pool.Name {
			if pool.Spec.Budget.Per != nil {
				m.Domain = s.in(l).domain
			}
			census.Add(m)
		}
	}
	return census
}

// sorted returns the nodes that meet a condition, by name.
func (v View) sorted(wanted func(*Sighting) bool) (found []*Sighting) {
	for _, s := range v.Nodes {
		if wanted(s) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b *Sighting) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
