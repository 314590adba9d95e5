package census

import (
	"cmp"
	"slices"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// group is what nodes have in common that can be summed up together.
type group struct {
	// member is the pool in the record, and domain is for that pool's budget.
	member, domain string
	phase          v1alpha1.Phase
	// counter is the enforcing pool that has the node, or is about to. Without one, it is the pool that observes the node.
	counter  string
	enforced bool
	key      capacity.Key
	// serving is true if the GPUs count as capacity.
	serving bool
}

type sum struct{ nodes, gpus, inUse, heldGPUs int }

func (s sum) plus(other sum, sign int) sum {
	return sum{s.nodes + sign*other.nodes, s.gpus + sign*other.gpus, s.inUse + sign*other.inUse, s.heldGPUs + sign*other.heldGPUs}
}

// entry is one node under one edition of the pools.
type entry struct {
	*NodeSummary
	group unique.Handle[group]
	sum   sum
	// rivals are the enforcing pools that select the node, but do not have it.
	rivals []string
}

func place(s *NodeSummary, pools []v1alpha1.GPUPool, taken func(corev1.ResourceName) int) *entry {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: s.labels.Map()}}
	e, g := &entry{NodeSummary: s, sum: sum{nodes: 1}}, group{member: s.Pool, phase: s.Phase}
	counter := ownership.Claimant(pools, node, s.Pool, s.Held)
	g.enforced = counter != nil
	if !g.enforced {
		counter = ownership.Observer(pools, node)
	}
	if counter != nil {
		resource := capacity.Resource(counter)
		g.counter, e.sum.gpus, e.sum.inUse = counter.Name, s.gpus(resource, node.Labels), taken(resource)
		g.key = capacity.KeyOf(node.Labels[corev1.LabelTopologyZone], cmp.Or(node.Labels[counter.Spec.Capacity.TypeLabel], s.model))
		// A node that has not been adopted or gated yet may be about to be gated.
		g.serving = !s.out && (!g.enforced || s.Pool != "")
	}
	for i := range pools {
		pool := &pools[i]
		if g.enforced && pool != counter && pool.Spec.Mode == v1alpha1.ModeEnforce && ownership.Matches(pool, node) {
			e.rivals = append(e.rivals, pool.Name)
		}
		if per := pool.Spec.Budget.Per; per != nil && pool.Name == s.Pool {
			g.domain = node.Labels[per.Label]
		}
		if s.Held && pool.Name == s.Pool {
			// A broken node may offer no GPUs, so its inventory comes first.
			allocatable := s.allocatable[capacity.Resource(pool)]
			e.sum.heldGPUs = cmp.Or(s.inventory, int(allocatable.Value()))
		}
	}
	e.group = unique.Make(g)
	return e
}

// suspect is true for an observed node, unless it is known that nothing would be done to it.
func (e *entry) suspect() bool {
	g := e.group.Value()
	return !g.enforced && g.counter != "" && (e.Observation == nil || len(e.Observation.Holds) > 0)
}

// Tally is the fleet summed up.
type Tally struct {
	edition string
	sums    map[group]sum
	// notable are the few entries that a status or a budget needs by name.
	entries, notable map[string]*entry
	portsLost        map[string]time.Time
}

func newTally(edition string) Tally {
	return Tally{edition: edition, sums: map[group]sum{}, entries: map[string]*entry{}, notable: map[string]*entry{}}
}

func (t *Tally) replace(name string, e *entry) {
	if old := t.entries[name]; old != nil {
		t.add(old, -1)
		delete(t.entries, name)
		delete(t.notable, name)
	}
	if e == nil {
		return
	}
	t.add(e, 1)
	t.entries[name] = e
	if e.Ticket != "" || len(e.rivals) > 0 || e.suspect() {
		t.notable[name] = e
	}
}

func (t *Tally) add(e *entry, sign int) {
	g := e.group.Value()
	t.sums[g] = t.sums[g].plus(e.sum, sign)
	if t.sums[g].nodes == 0 {
		delete(t.sums, g)
	}
}

// named returns the notable entries that meet a condition, by name.
func (t *Tally) named(wanted func(*entry) bool) (found []*entry) {
	for _, e := range t.notable {
		if wanted(e) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// Census counts the nodes whose records name the pool, and the GPUs of those that are held.
func (t *Tally) Census(pool string) (census budget.Census, heldGPUs int) {
	for g, s := range t.sums {
		if g.member == pool {
			census.Add(g.phase, g.domain, s.nodes)
			heldGPUs += s.heldGPUs
		}
	}
	for _, e := range t.named(func(e *entry) bool { return e.Pool == pool && e.Ticket != "" }) {
		m := e.Member
		m.Domain = e.group.Value().domain
		census.Ticketed = append(census.Ticketed, m)
	}
	return census, heldGPUs
}

// Conflicts returns the nodes that an enforcing pool selects and another has.
func (t *Tally) Conflicts(pool string) (conflicts []v1alpha1.Conflict) {
	for _, e := range t.named(func(e *entry) bool { return slices.Contains(e.rivals, pool) }) {
		conflicts = append(conflicts, v1alpha1.Conflict{Node: e.Name, Owner: e.group.Value().counter})
	}
	return conflicts
}

// Observed counts a pool's observed nodes, and returns those that it would hold or has not looked at.
func (t *Tally) Observed(pool string) (nodes int, suspects []*NodeSummary) {
	for g, s := range t.sums {
		if !g.enforced && g.counter == pool {
			nodes += s.nodes
		}
	}
	for _, e := range t.named(func(e *entry) bool { return e.suspect() && e.group.Value().counter == pool }) {
		suspects = append(suspects, e.NodeSummary)
	}
	return nodes, suspects
}

// Stock sums a pool's nodes up as hosts. The GPUs in use are those of the pods that the Fleet has been told of.
func (t *Tally) Stock(pool *v1alpha1.GPUPool) capacity.Stock {
	stock := capacity.Stock{InUse: map[capacity.Key]int{}, Targets: map[capacity.Key]float64{}}
	for g, s := range t.sums {
		if g.counter == pool.Name {
			stock.Hosts = append(stock.Hosts, capacity.Host{Key: g.key, GPUs: s.gpus, Out: !g.serving})
			stock.InUse[g.key] += s.inUse
			stock.Targets[g.key] = capacity.Target(pool.Spec.Capacity.Oversubscription, g.key.Type)
		}
	}
	return stock
}

// Out reports whether a node takes no new pods, or is another pool's. It is false for one that is unknown.
func (t *Tally) Out(pool, node string) bool {
	e := t.entries[node]
	return e != nil && (e.out || (e.group.Value().enforced && e.group.Value().counter != pool))
}
