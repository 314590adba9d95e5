// Package census keeps running sums of the fleet, so that a pool's status costs what has changed, and not a look at every node.
package census

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Fleet has the latest summary of every node. The watches write to it, and never wait for a count.
type Fleet struct {
	mu    sync.Mutex
	nodes map[string]*NodeSummary
	// taken has the devices that pods hold.
	taken map[device]int
	// portsLost says since when each node has lacked a network port.
	portsLost map[string]time.Time
	// stale are the nodes that have changed since the last Read.
	stale map[string]bool
	// edits counts the changes of nodes.
	edits uint64

	reading sync.Mutex
	tally   Tally
}

type device struct {
	node     string
	resource corev1.ResourceName
}

func New() *Fleet {
	return &Fleet{nodes: map[string]*NodeSummary{}, taken: map[device]int{}, stale: map[string]bool{}, portsLost: map[string]time.Time{}}
}

// Swap stores a summary, or removes the node if the summary has no name. It returns the one before.
func (r *Fleet) Swap(name string, s NodeSummary) *NodeSummary {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := cmp.Or(r.nodes[name], &NodeSummary{})
	s.Observation, r.stale[name] = old.Observation, true
	r.nodes[name] = &s
	r.edits++
	if s.Name == "" {
		delete(r.nodes, name)
	}
	return old
}

// Observe stores what would be done to a node, and reports whether that is news.
func (r *Fleet) Observe(name string, would *v1alpha1.ObservedAction) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.nodes[name]
	if !known || equality.Semantic.DeepEqual(s.Observation, would) {
		return false
	}
	copied := *s
	copied.Observation, r.nodes[name], r.stale[name] = would, &copied, true
	return true
}

// PodChanged takes nil for a pod that was not there before, or is gone.
func (r *Fleet) PodChanged(before, after *corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.take(before, -1)
	r.take(after, 1)
}

func (r *Fleet) take(pod *corev1.Pod, sign int) {
	if pod == nil {
		return
	}
	for resource, quantity := range capacity.Devices(pod) {
		d := device{pod.Spec.NodeName, resource}
		r.taken[d] += sign * int(quantity.Value())
		if r.taken[d] == 0 {
			delete(r.taken, d)
		}
		r.stale[d.node] = true
	}
}

// Get returns nil for a Node that does not exist.
func (r *Fleet) Get(name string) *NodeSummary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodes[name]
}

// Has reports whether the Node exists.
func (r *Fleet) Has(name string) bool { return r.Get(name) != nil }

func (r *Fleet) Names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.nodes))
}

// Edits changes whenever a node does.
func (r *Fleet) Edits() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.edits
}

// Members returns the nodes that have a record, and the names of all whose devices are in use.
func (r *Fleet) Members() (members []*NodeSummary, busy map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	busy = map[string]bool{}
	for d := range r.taken {
		busy[d.node] = true
	}
	for _, s := range r.nodes {
		if s.Pool != "" {
			members = append(members, s)
		}
	}
	return members, busy
}

// Read shows the sums as they are under these pools. The Tally is valid only during the call.
// Every node is counted afresh only if the pools have changed in a way that could move one.
func (r *Fleet) Read(pools []v1alpha1.GPUPool, read func(*Tally)) {
	r.reading.Lock()
	defer r.reading.Unlock()
	names := r.takeStale()
	if edition := editionOf(pools); edition != r.tally.edition {
		r.tally, names = newTally(edition), r.Names()
	}
	for _, name := range names {
		r.tally.replace(name, r.entry(name, pools))
	}
	r.mu.Lock()
	r.tally.portsLost = maps.Clone(r.portsLost)
	r.mu.Unlock()
	read(&r.tally)
}

func (r *Fleet) takeStale() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.Collect(maps.Keys(r.stale))
	r.stale = map[string]bool{} // a cleared one would keep the size of the fleet
	return names
}

// entry is nil for a node that is gone.
func (r *Fleet) entry(name string, pools []v1alpha1.GPUPool) *entry {
	r.mu.Lock()
	s := r.nodes[name]
	r.mu.Unlock()
	if s == nil {
		return nil
	}
	return place(s, pools, func(resource corev1.ResourceName) int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.taken[device{name, resource}]
	})
}

func editionOf(pools []v1alpha1.GPUPool) string {
	var parts []string
	for i := range pools {
		parts = append(parts, fmt.Sprint(pools[i].UID, pools[i].Generation, ownership.Deleted(&pools[i]), pools[i].Status.Strays))
	}
	slices.Sort(parts)
	return text.Digest(parts...)
}
