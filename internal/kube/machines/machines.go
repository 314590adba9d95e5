// Package machines keeps what must outlive a Node and its record, in a bounded number of ConfigMaps.
package machines

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// Kind is the value of the ConfigMaps' label.
	Kind = "machines"
	// shards keeps each ConfigMap small, and their number too.
	shards = 256
	// maxGone is how many machines without a Node one ConfigMap keeps.
	maxGone = 32
	// keyGone lists those in the order in which they went. No Node can have this name.
	keyGone = "_gone"
	// delay gathers the changes whose loss could only keep a node out for longer.
	delay = 10 * time.Second
)

// Store answers from the watch on the ConfigMaps, and from the changes that they do not show yet.
// Every replica takes those in, and the leader saves them.
type Store struct {
	live      client.Client
	cache     client.Reader
	namespace string
	// Queue has the names of the ConfigMaps that need Save.
	Queue *queue.Queue

	mu sync.Mutex
	// unsaved has entries by ConfigMap and node.
	unsaved map[string]map[string]string
}

// New takes a cache that watches the ConfigMaps of this Kind.
func New(live client.Client, cache client.Reader, namespace string) *Store {
	return &Store{live: live, cache: cache, namespace: namespace, Queue: queue.New(time.Minute), unsaved: map[string]map[string]string{}}
}

func shardOf(node string) string {
	return fmt.Sprintf("gpuward-%s-%02x", Kind, crc32.ChecksumIEEE([]byte(node))%shards)
}

// stored is empty for a ConfigMap that does not exist. It must not be changed.
func (s *Store) stored(ctx context.Context, shard string) (*corev1.ConfigMap, error) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.namespace, Name: shard, Labels: map[string]string{v1alpha1.LabelKind: Kind},
	}}
	err := s.cache.Get(ctx, client.ObjectKeyFromObject(configMap), configMap, client.UnsafeDisableDeepCopy)
	return configMap, client.IgnoreNotFound(err)
}

// decode returns nil for an entry that is absent, or that this release cannot read.
func decode(entry string) *record.Machine {
	var m record.Machine
	if json.Unmarshal([]byte(entry), &m) != nil || m.Version != record.Version {
		return nil
	}
	return &m
}

// Get returns a copy of what is remembered under a Node's name, or nil.
func (s *Store) Get(ctx context.Context, node string) (*record.Machine, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shard := shardOf(node)
	stored, err := s.stored(ctx, shard)
	return decode(cmp.Or(s.unsaved[shard][node], stored.Data[node])), err
}

// Put remembers a machine.
func (s *Store) Put(ctx context.Context, node string, m *record.Machine) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shard := shardOf(node)
	stored, err := s.stored(ctx, shard)
	// An entry that is on its way to the ConfigMap may yet replace the stored one.
	if err != nil || (stored.Data[node] == string(data) && s.unsaved[shard][node] == "") {
		return err
	}
	s.setUnsaved(shard, node, string(data))
	if old := decode(stored.Data[node]); old == nil || len(m.Holds) > 0 || len(m.Inventory) != len(old.Inventory) {
		s.Queue.Add(shard)
	} else {
		s.Queue.AddAfter(shard, delay)
	}
	return nil
}

func (s *Store) setUnsaved(shard, node, entry string) {
	if s.unsaved[shard] == nil {
		s.unsaved[shard] = map[string]string{}
	}
	s.unsaved[shard][node] = entry
}

// NodeGone has the node's machine counted among those that may be forgotten.
func (s *Store) NodeGone(node string) { s.Queue.AddAfter(shardOf(node), delay) }

// Changed takes in a ConfigMap's change. One that has been deleted is written again.
func (s *Store) Changed(before, after *corev1.ConfigMap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after != nil {
		maps.DeleteFunc(s.unsaved[after.Name], func(node, entry string) bool { return after.Data[node] == entry })
		if len(s.unsaved[after.Name]) > 0 {
			s.Queue.AddAfter(after.Name, delay)
		}
		return
	}
	for node, entry := range before.Data {
		s.setUnsaved(before.Name, node, cmp.Or(s.unsaved[before.Name][node], entry))
	}
	s.Queue.AddAfter(before.Name, delay)
}

// Save writes one ConfigMap, if it is behind.
func (s *Store) Save(ctx context.Context, shard string, nodeExists func(name string) bool) error {
	s.mu.Lock()
	stored, err := s.stored(ctx, shard)
	wanted := stored.DeepCopy()
	wanted.Data = labels.Merge(stored.Data, s.unsaved[shard])
	for _, node := range forgetOldest(wanted.Data, nodeExists) {
		delete(s.unsaved[shard], node)
	}
	s.mu.Unlock()
	switch {
	case err != nil || maps.Equal(wanted.Data, stored.Data):
		return err
	case stored.ResourceVersion == "":
		return s.live.Create(ctx, wanted)
	}
	return s.live.Update(ctx, wanted)
}

// forgetOldest drops the machines that went first, but those that were held only last. It returns their names.
func forgetOldest(entries map[string]string, nodeExists func(string) bool) (forgotten []string) {
	gone := slices.DeleteFunc(strings.Fields(entries[keyGone]), nodeExists)
	delete(entries, keyGone)
	for _, node := range slices.Sorted(maps.Keys(entries)) {
		if !nodeExists(node) && !slices.Contains(gone, node) {
			gone = append(gone, node)
		}
	}
	for len(gone) > maxGone {
		i := max(0, slices.IndexFunc(gone, func(node string) bool {
			m := decode(entries[node])
			return m == nil || len(m.Holds) == 0
		}))
		delete(entries, gone[i])
		forgotten = append(forgotten, gone[i])
		gone = slices.Delete(gone, i, i+1)
	}
	if len(gone) > 0 {
		entries[keyGone] = strings.Join(gone, " ")
	}
	return forgotten
}
