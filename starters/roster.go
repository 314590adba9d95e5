package starters

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// roster has the latest sighting of every node, and the names of the pools.
type roster struct {
	mu    sync.Mutex
	nodes map[string]*cluster.Sighting
	pools []string
}

// swap stores a sighting, or removes the node if the sighting has no name. It returns the one before.
func (r *roster) swap(name string, s cluster.Sighting) *cluster.Sighting {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := either(&cluster.Sighting{}, r.nodes[name])
	s.Observation = old.Observation
	if r.nodes[name] = &s; s.Name == "" {
		delete(r.nodes, name)
	}
	return old
}

// observe stores what would be done to a node, and reports whether that is news.
func (r *roster) observe(name string, would *v1alpha1.ObservedAction) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.nodes[name]
	if !known || equality.Semantic.DeepEqual(s.Observation, would) {
		return false
	}
	copied := *s
	copied.Observation, r.nodes[name] = would, &copied
	return true
}

func (r *roster) names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.nodes))
}

func (r *roster) all() []*cluster.Sighting {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(make([]*cluster.Sighting, 0, len(r.nodes)), maps.Values(r.nodes))
}

func (r *roster) notePool(name string, exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pools = slices.DeleteFunc(r.pools, func(pool string) bool { return pool == name }); exists {
		r.pools = append(r.pools, name)
	}
}

func (r *roster) poolNames() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.pools)
}
