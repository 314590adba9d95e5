// Package index keeps what every NVCRE Certification says, by node. The work for one change
// grows with that Certification, not with the fleet.
package index

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/node/record"
)

// Entry is one Certification. Both parts are shared, and must not be changed.
type Entry struct {
	Object *unstructured.Unstructured
	Result *nvcre.Result
}

// links is a many-to-many relation that can be followed both ways.
type links struct{ to, from map[string]map[string]bool }

func newLinks() links { return links{map[string]map[string]bool{}, map[string]map[string]bool{}} }

func (l links) add(certification, other string) {
	link := func(side map[string]map[string]bool, a, b string) {
		if side[a] == nil {
			side[a] = map[string]bool{}
		}
		side[a][b] = true
	}
	link(l.to, certification, other)
	link(l.from, other, certification)
}

func (l links) drop(certification string) {
	for other := range l.to[certification] {
		if delete(l.from[other], certification); len(l.from[other]) == 0 {
			delete(l.from, other)
		}
	}
	delete(l.to, certification)
}

// store is the index proper, keyed by namespace/name.
type store struct {
	mu      sync.Mutex
	known   bool
	entries map[string]Entry
	// nodes links a Certification to each node that it has ever listed or that a hold ties to it,
	// since those must hear of its deletion too.
	nodes      links
	configMaps links
}

// Runs returns the Certifications that list the node, and those behind its holds. Known is false
// until all have been read once.
func (s *store) Runs(node string, held []record.Hold) (runs []certification.Run, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range held {
		for _, source := range h.Sources {
			if key := source.Namespace + "/" + source.Name; s.entries[key].Result != nil {
				s.nodes.add(key, node)
			}
		}
	}
	for key := range s.nodes.from[node] {
		runs = append(runs, s.entries[key].Result.For(node))
	}
	return runs, s.known
}

// Get returns one Certification.
func (s *store) Get(namespace, name string) (Entry, bool) { return s.get(namespace + "/" + name) }

func (s *store) get(key string) (Entry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, ok := s.entries[key]
	return entry, ok
}

// Known reports whether all Certifications have been read once.
func (s *store) Known() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// put stores an entry, or removes the key if the entry is empty. It returns the nodes concerned.
func (s *store) put(key string, entry Entry) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if entry.Result == nil {
		concerned := slices.Collect(maps.Keys(s.nodes.to[key]))
		delete(s.entries, key)
		s.nodes.drop(key)
		s.configMaps.drop(key)
		return concerned
	}
	s.entries[key] = entry
	for node := range entry.Result.Nodes {
		s.nodes.add(key, node)
	}
	if entry.Result.Subject != "" {
		s.nodes.add(key, entry.Result.Subject)
	}
	return slices.Collect(maps.Keys(s.nodes.to[key]))
}

func (s *store) keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.entries))
}

func (s *store) dependOn(key, configMap string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.configMaps.add(key, configMap)
}

func (s *store) dependents(configMap string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.configMaps.from[configMap]))
}
