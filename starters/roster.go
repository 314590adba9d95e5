package starters

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// roster has the little that pools need to know of every node, so that they decode no record.
type roster struct {
	mu    sync.Mutex
	nodes map[string]entry
}

type entry struct {
	pool string
	brakes.Member
}

func entryOf(node *corev1.Node) entry {
	e := entry{Member: brakes.Member{Name: node.Name, Phase: v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase]), Labels: node.Labels}}
	if r, _ := cluster.RecordOf(node); r != nil { // Hold reports one that is unreadable
		e.pool = r.Pool
		e.Ticket, e.Queued = plan.Ticket(r)
	}
	return e
}

// swap stores an entry, or removes the node if the entry has no name. It returns the one before.
func (r *roster) swap(name string, e entry) entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.nodes[name]
	if r.nodes[name] = e; e.Name == "" {
		delete(r.nodes, name)
	}
	return old
}

func (r *roster) names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.nodes))
}

func (r *roster) members(pool string) []brakes.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	var members []brakes.Member
	for _, e := range r.nodes {
		if e.pool == pool {
			members = append(members, e.Member)
		}
	}
	return members
}
