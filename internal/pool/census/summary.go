package census

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// NodeSummary is the little that pools need to know of a node, so that they decode no record. A stored one is never changed.
type NodeSummary struct {
	budget.Member
	// Pool is the one in the node's record.
	Pool string
	Held bool
	// Observation is nil unless a pool in Observe mode has looked at the node.
	Observation *v1alpha1.ObservedAction
	// Works is the planned work that the node remembers.
	Works []record.Work
	// Tests is nil for a node that gpuward has never tested.
	Tests  *Tests
	Paused bool

	labels informer.Labels
	// out is true for a node that takes no new pods.
	out         bool
	allocatable corev1.ResourceList
	inventory   int
	model       string
}

// Summarize sums a Node up, as a watch has it.
func Summarize(node *corev1.Node, r *record.Record, unreadable bool) NodeSummary {
	s := NodeSummary{
		Member: budget.Member{Name: node.Name, Phase: v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])},
		labels: informer.LabelsOf(node),
	}
	if r != nil {
		s.Pool, s.Held, s.inventory = r.Pool, len(r.Holds) > 0, len(r.Inventory)
		s.Ticket, s.Queued = plan.Ticket(r)
		s.Works, s.Paused, s.Planned = r.Works(), r.Paused != "", r.Turn.Ticket != ""
		if w := r.Work; w.Is(record.WorkQueued) && w.Group != "" {
			s.Group, s.GroupSize = w.Rollout+"/"+w.Group, w.GroupSize
		}
		if r.TestRun != nil || r.BurnIn.Asked {
			s.Tests = &Tests{Running: r.BurnIn.Asked, Tried: r.BurnIn.Tried, Ended: r.BurnIn.Ended, Scores: r.Scores, ScoredBy: r.ScoredBy}
			s.Tests.Failed = slices.ContainsFunc(r.Holds, func(h record.Hold) bool { return h.Variant == v1alpha1.VariantBurnIn })
		}
		if plan.Replaces(r) {
			s.Replaces = r.UID
		}
		if len(r.Inventory) > 0 {
			s.model = r.Inventory[0].Model
		}
	}
	tainted := plan.HasTaint(node.Spec.Taints, v1alpha1.TaintUnverified) || plan.HasTaint(node.Spec.Taints, v1alpha1.TaintQuarantined)
	s.out, s.allocatable = s.Held || unreadable || tainted || !plan.Ready(node) || node.Spec.Unschedulable, node.Status.Allocatable
	return s
}

// SamePlace reports whether both would count the same towards each pool's members and conflicts.
func (s *NodeSummary) SamePlace(other *NodeSummary) bool {
	return s.Name == other.Name && s.Pool == other.Pool && s.Held == other.Held && s.labels == other.labels
}

// SameHost reports whether both would count the same towards capacity, labels aside.
func (s *NodeSummary) SameHost(other *NodeSummary) bool {
	return s.out == other.out && s.inventory == other.inventory && s.model == other.model &&
		equality.Semantic.DeepEqual(s.allocatable, other.allocatable)
}

func (s *NodeSummary) gpus(resource corev1.ResourceName, labels map[string]string) int {
	if resource != "" {
		quantity := s.allocatable[resource]
		return int(min(quantity.Value(), capacity.MaxGPUs))
	}
	labelled, _ := strconv.ParseUint(labels[stack.For(string(resource)).CountLabel], 10, 16) // 0 unless it is a number
	return cmp.Or(s.inventory, int(labelled))
}

// Out reports whether the node takes no new pods.
func (s *NodeSummary) Out() bool { return s.out }

// Labels returns a new map.
func (s *NodeSummary) Labels() map[string]string { return s.labels.Map() }

// Model is that of the node's GPUs, or empty.
func (s *NodeSummary) Model() string { return s.model }

// Tests is where a node stands with its pool's burn-in, and what its last test has scored.
type Tests struct {
	// Failed is true while a failed burn-in holds the node.
	Running, Failed bool
	ScoredBy        string
	Tried, Ended    time.Time
	Scores          map[string]float64
}
