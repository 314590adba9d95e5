// Package checker watches a pool, and judges what gpuward does by the simulated hosts' own truth.
package checker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/fakeregistry"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

const tick = 50 * time.Millisecond

// Bounds are what a pool is held to.
type Bounds struct {
	// Budget is how many nodes may be disrupted at once.
	Budget int
	// Patience is how long a node may be out without cause, or serve with a fault.
	Patience time.Duration
	// Registry is nil if the hosts enroll with none.
	Registry *fakeregistry.Registry
	// Now is the clock by which patience runs out. Nil means the real one.
	Now func() time.Time
}

// Host is the truth about one machine.
type Host interface {
	Name() string
	BootID() string
	Healthy() bool
	// Runs reports whether the host is up, on this boot.
	Runs(bootID string) bool
	// Served are the boots in which the service has run, and Reboots those that gpuward has ended.
	Served() []string
	Reboots() []string
}

// Fault is one that a host is about to get. It stands until the node has been held and released.
type Fault struct {
	// GPU allows gpuward to reboot the host once.
	GPU bool
	// Lasting is for one that only a person can mend. Until Mended, it allows a reboot in any boot.
	Lasting bool
	// Stands, if set, tells of a fault that the host's Healthy does not see.
	Stands func() bool
}

// Violation is a rule that was broken.
type Violation struct{ Rule, Node, Detail string }

// Checker is safe for concurrent use.
type Checker struct {
	bounds Bounds

	mu         sync.Mutex
	nodes      map[string]*subject
	violations []Violation
	releases   int
	peak       int
}

// subject is one node as the watch last showed it, beside the truth about its host.
type subject struct {
	node *corev1.Node // nil while there is none
	// disrupted is true while the node counts against the budget.
	disrupted bool
	// overdue is the id of the attempt that has given its slot up to wait for a person.
	overdue string
	host    Host
	// since is when the node was last held or released, or its truth last changed.
	since time.Time
	fault *Fault
	// judged is true if the node has been held for more than a loss of readiness since its last release.
	judged bool
	// mayEnd are the boots that gpuward had cause to end.
	mayEnd []string
	// planned counts the reboots that a person has asked for, and that have yet to come.
	planned int
	// unbudgeted is true from the loss of the Node or its record, which frees its slot, to its next release.
	unbudgeted bool
}

// New returns a Checker that sees nothing until Run.
func New(bounds Bounds) *Checker {
	if bounds.Now == nil {
		bounds.Now = time.Now
	}
	return &Checker{bounds: bounds, nodes: map[string]*subject{}}
}

// See judges one write to a Node, for a caller that has no API server to Run on.
func (c *Checker) See(node *corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.see(node)
	c.checkBudget()
}

// Run checks the Nodes with these labels until ctx ends. It outlasts a stop of the API server.
func (c *Checker) Run(ctx context.Context, kube client.WithWatch, labels client.MatchingLabels) {
	var clock sync.WaitGroup
	defer clock.Wait()
	clock.Go(func() {
		for sleep.For(ctx, tick) {
			c.CheckHosts()
		}
	})
	for ; ctx.Err() == nil; sleep.For(ctx, tick) {
		var list corev1.NodeList
		if kube.List(ctx, &list, labels) != nil {
			continue
		}
		c.seeAll(list.Items)
		from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
		if watcher, err := kube.Watch(ctx, &corev1.NodeList{}, from, labels); err == nil {
			c.follow(watcher)
		}
	}
}

func (c *Checker) follow(watcher watch.Interface) {
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			return
		}
		c.mu.Lock()
		if event.Type == watch.Deleted {
			c.subject(node.Name).vanish(c.bounds.Now())
		} else {
			c.see(node)
		}
		c.checkBudget()
		c.mu.Unlock()
	}
}

func (c *Checker) seeAll(nodes []corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, s := range c.nodes {
		if !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Name == name && (s.node == nil || n.UID == s.node.UID) }) {
			s.vanish(c.bounds.Now())
		}
	}
	for i := range nodes {
		c.see(&nodes[i])
	}
	c.checkBudget()
}

func (s *subject) vanish(now time.Time) {
	s.node, s.disrupted = nil, false
	s.unbudgeted = true
	s.since = now
}

func (c *Checker) subject(name string) *subject {
	if c.nodes[name] == nil {
		c.nodes[name] = &subject{since: c.bounds.Now()}
	}
	return c.nodes[name]
}

func (c *Checker) with(name string, do func(*subject)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do(c.subject(name))
}

// Add gives a node its truth.
func (c *Checker) Add(host Host) { c.with(host.Name(), func(s *subject) { s.host = host }) }

// Retire ends the checks of a host that is taken away.
func (c *Checker) Retire(name string) { c.with(name, func(s *subject) { s.host = nil }) }

// Begin comes just before a host gets a fault, and only once it is Settled.
func (c *Checker) Begin(name string, fault Fault) {
	c.with(name, func(s *subject) {
		s.fault, s.since = &fault, c.bounds.Now()
		s.planned = 0
		if fault.GPU {
			s.mayEnd = append(s.mayEnd, s.host.BootID())
		}
	})
}

// Plan allows gpuward to reboot a healthy host once.
func (c *Checker) Plan(name string) { c.with(name, func(s *subject) { s.planned = 1 }) }

// Mended comes just before a person ends a lasting fault.
func (c *Checker) Mended(name string) {
	c.with(name, func(s *subject) {
		if s.fault == nil {
			return
		}
		if s.fault.GPU {
			s.mayEnd = append(append(s.mayEnd, s.host.Reboots()...), s.host.BootID())
		}
		s.fault, s.since = &Fault{}, c.bounds.Now()
	})
}

// Node is the latest that the watch has shown, or nil. It must not be changed.
func (c *Checker) Node(name string) (node *corev1.Node) {
	c.with(name, func(s *subject) { node = s.node })
	return node
}

// Settled reports whether the node serves on its host's present boot, and its last fault is over.
func (c *Checker) Settled(name string) (settled bool) {
	c.with(name, func(s *subject) {
		settled = s.node != nil && s.fault == nil && !s.unbudgeted && !held(s.node) && s.host.Runs(verifiedBoot(s.node))
	})
	return settled
}

// Out counts the nodes that are held.
func (c *Checker) Out() (out int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.nodes {
		if s.node != nil && held(s.node) {
			out++
		}
	}
	return out
}

// Tally returns how many releases have been judged, and the most nodes that were disrupted at once.
func (c *Checker) Tally() (releases, peak int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.releases, c.peak
}

// Violations has the first breach of each rule by each node, the oldest first.
func (c *Checker) Violations() []Violation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.violations)
}

func (c *Checker) violate(rule, node, format string, args ...any) {
	if !slices.ContainsFunc(c.violations, func(v Violation) bool { return v.Rule == rule && v.Node == node }) {
		c.violations = append(c.violations, Violation{rule, node, c.bounds.Now().UTC().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)})
	}
}
