// Package index keeps what every NVCRE Certification says, by node. The work for one change
// grows with that Certification, and that for one look at a node with neither.
package index

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/lru"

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
	// nodes links a Certification to each node that a hold or a test ties to it, since those must hear of its deletion.
	nodes      links
	configMaps links
	// relevant has, by node, the runs that matter. It is emptied when any Certification changes.
	relevant *lru.Cache
}

// maxRelevant is above the size of any fleet, and bounds the nodes that are remembered after they have gone.
const maxRelevant = 50_000

type relevantKey struct{ node, namespaces string }

// Runs returns the Certifications in these namespaces, or in any, that matter to the node, and those that gpuward has
// made for it. The record may be nil. Known is false until all have been read once.
func (s *store) Runs(node string, r *record.Record, namespaces []string) (runs []certification.Run, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := func(namespace string) bool { return len(namespaces) == 0 || slices.Contains(namespaces, namespace) }
	runs = slices.Clone(s.listing(relevantKey{node, strings.Join(namespaces, " ")}, counts))
	for _, source := range sourcesOf(r) {
		key := source.Namespace + "/" + source.Name
		result := s.entries[key].Result
		if result == nil {
			continue
		}
		run, _ := result.For(node)
		run.Own = source.Own && (source.UID == run.UID || (source.UID == "" && result.Subject == node))
		switch i := slices.IndexFunc(runs, func(other certification.Run) bool { return other.UID == run.UID }); {
		case i >= 0:
			runs[i].Own = runs[i].Own || run.Own
		case run.Own || counts(run.Namespace):
			runs = append(runs, run)
		}
		s.nodes.add(key, node)
	}
	return runs, s.known
}

// sourcesOf names the runs behind the holds, and the last test. Only the record says which runs are gpuward's own.
func sourcesOf(r *record.Record) (sources []record.Source) {
	if r == nil {
		return nil
	}
	for _, h := range r.Holds {
		sources = append(sources, h.Sources...)
	}
	if t := r.TestRun; t != nil && !t.Job {
		sources = append(sources, record.Source{Namespace: t.Namespace, Name: t.Name, Own: true})
	}
	return sources
}

func (s *store) listing(key relevantKey, counts func(namespace string) bool) (runs []certification.Run) {
	if cached, ok := s.relevant.Get(key); ok || len(s.entries) == 0 {
		runs, _ = cached.([]certification.Run)
		return runs
	}
	for _, entry := range s.entries {
		if run, listed := entry.Result.For(key.node); listed && counts(run.Namespace) {
			runs = append(runs, run)
		}
	}
	runs = certification.Reduce(runs, time.Now())
	s.relevant.Add(key, runs)
	return runs
}

// Get returns one Certification.
func (s *store) Get(namespace, name string) (Entry, bool) { return s.get(namespace + "/" + name) }

func (s *store) get(key string) (Entry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, ok := s.entries[key]
	return entry, ok
}

// Labelled returns the Certifications of a namespace that have a label's value.
func (s *store) Labelled(namespace, key, value string) (entries []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.entries {
		if entry.Result.Run.Namespace == namespace && entry.Result.Run.Blameless && entry.Object.GetLabels()[key] == value {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Known reports whether all Certifications have been read once.
func (s *store) Known() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// put stores an entry, or removes the key if the entry is empty. It returns the nodes concerned, beside those that
// the entry lists.
func (s *store) put(key string, entry Entry) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relevant.Clear()
	concerned := slices.Collect(maps.Keys(s.nodes.to[key]))
	if entry.Result == nil {
		delete(s.entries, key)
		s.nodes.drop(key)
		s.configMaps.drop(key)
		return concerned
	}
	s.entries[key] = entry
	if subject := entry.Result.Subject; subject != "" {
		s.nodes.add(key, subject)
		concerned = append(concerned, subject)
	}
	return concerned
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
