package census

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// together is how far apart losses of readiness may begin and still have one cause. Kubernetes notices each within a minute.
const together = plan.Together

// Losses tells the losses of readiness that many nodes share from those of a single node. It is kept in memory only.
type Losses struct {
	mu     sync.Mutex
	nodes  map[string]*member
	groups map[groupKey]*peers
	latest map[string]v1alpha1.ReadinessLost
}

// groupKey has no domain for a whole pool.
type groupKey struct{ pool, domain string }

type member struct {
	groupKey
	// excused is true while the node has a reason of its own to go down.
	excused bool
	// loss is nil while the node is up.
	loss *loss
}

type loss struct {
	since         time.Time
	shared, ended bool
}

// peers are the nodes of a pool, or of one of its racks.
type peers struct {
	size, excused int
	// down are their losses that may not have ended.
	down []*loss
}

// NewLosses knows no node.
func NewLosses() *Losses {
	return &Losses{nodes: map[string]*member{}, groups: map[groupKey]*peers{}, latest: map[string]v1alpha1.ReadinessLost{}}
}

// Standing is what a node has to tell of a common cause.
type Standing struct {
	// DownSince is when it lost readiness, until gpuward has dealt with its return.
	DownSince time.Time
	// Excused is true if it has a reason of its own to go down, and so tells nothing.
	Excused bool
}

// StandingOf reads a node.
func StandingOf(node *corev1.Node, r *record.Record, now time.Time) Standing {
	lost := r.Hold(string(record.NotReady))
	switch {
	case r.Quarantined() || r.NeverReady || r.VerifiedBoot == "" || node.Spec.Unschedulable || node.DeletionTimestamp != nil:
		return Standing{Excused: true}
	case lost != nil:
		return Standing{DownSince: lost.Since}
	case !plan.Ready(node):
		return Standing{DownSince: now}
	}
	return Standing{}
}

// Remove forgets a node that is in no pool.
func (l *Losses) Remove(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.move(node, groupKey{})
}

// Observe takes in where a node stands, and reports whether the pool's status has news.
func (l *Losses) Observe(pool *v1alpha1.GPUPool, node, domain string, standing Standing, now time.Time) (news bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.move(node, groupKey{pool.Name, domain})
	l.excuse(m, standing.Excused)
	switch {
	case standing.DownSince.IsZero():
		m.end()
	case m.loss == nil:
		m.loss = &loss{since: standing.DownSince}
		for _, key := range m.groups() {
			// A controller that starts finds old losses too, which are shared and no news.
			if down := l.groups[key].add(m.loss, key.threshold(pool, l.groups[key])); down > 0 && now.Sub(m.loss.since) <= together {
				l.latest[pool.Name] = merge(pool, l.latest[pool.Name], v1alpha1.ReadinessLost{
					Since: seconds(now), Last: seconds(now), Nodes: int32(down), Domain: key.domain,
				})
				news = true
			}
		}
	}
	return news
}

func seconds(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (m *member) end() {
	if m.loss != nil {
		m.loss.ended = true
		m.loss = nil
	}
}

func (k groupKey) groups() []groupKey {
	return slices.Compact([]groupKey{k, {pool: k.pool}})
}

// threshold is the breaker's for a pool, and all nodes that can tell for a rack or a tiny pool. One node alone shares nothing.
func (k groupKey) threshold(pool *v1alpha1.GPUPool, p *peers) int {
	if k.domain != "" {
		return max(p.size-p.excused, 2)
	}
	size := max(p.size, int(pool.Status.Nodes)) // a controller that starts has yet to see them all
	return max(min(size-p.excused, budget.BreakerThreshold(pool.Spec.Breaker, size)), 2)
}

func (l *Losses) excuse(m *member, excused bool) {
	if m.excused == excused {
		return
	}
	m.excused = excused
	for _, key := range m.groups() {
		if excused {
			l.groups[key].excused++
		} else {
			l.groups[key].excused--
		}
	}
}

// move puts the node into its groups, or into none for the zero key.
func (l *Losses) move(node string, to groupKey) *member {
	if m := l.nodes[node]; m != nil && m.groupKey == to {
		return m
	} else if m != nil {
		m.end()
		l.excuse(m, false)
		l.resize(m.groupKey, -1)
		delete(l.nodes, node)
	}
	if to != (groupKey{}) {
		l.nodes[node] = &member{groupKey: to}
		l.resize(to, 1)
	}
	return l.nodes[node]
}

func (l *Losses) resize(of groupKey, by int) {
	for _, key := range of.groups() {
		l.groups[key] = cmp.Or(l.groups[key], &peers{})
		l.groups[key].size += by
		if l.groups[key].size == 0 {
			delete(l.groups, key)
		}
	}
}

// add returns how many are down together if that is at least the threshold, else 0.
func (p *peers) add(latest *loss, threshold int) int {
	p.down = slices.DeleteFunc(append(p.down, latest), func(l *loss) bool { return l.ended })
	near := slices.DeleteFunc(slices.Clone(p.down), func(l *loss) bool { return latest.since.Sub(l.since).Abs() > together })
	if len(near) < threshold {
		return 0
	}
	for _, l := range near {
		l.shared = true
	}
	return len(near)
}

// Shared reports whether the node is down, or just back, from a loss that many have shared.
func (l *Losses) Shared(node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.nodes[node]
	return m != nil && m.loss != nil && m.loss.shared
}

// Note brings the pool's status up to date.
func (l *Losses) Note(pool *v1alpha1.GPUPool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := merge(pool, ptr.Deref(pool.Status.ReadinessLost, v1alpha1.ReadinessLost{}), l.latest[pool.Name])
	pool.Status.ReadinessLost = &lost
	if !now.Before(LossEnds(pool, lost)) {
		pool.Status.ReadinessLost = nil
		delete(l.latest, pool.Name)
	}
}

// LossEnds is when a shared loss is no longer shown, unless another follows.
func LossEnds(pool *v1alpha1.GPUPool, lost v1alpha1.ReadinessLost) time.Time {
	return lost.Last.Add(pool.Spec.Verification.FlapWindow.Value())
}

// merge makes one matter of losses that follow each other.
func merge(pool *v1alpha1.GPUPool, old, next v1alpha1.ReadinessLost) v1alpha1.ReadinessLost {
	switch {
	case next.Last.Before(&old.Last):
		return old
	case next.Since.After(LossEnds(pool, old)):
		return next
	case next.Nodes <= old.Nodes:
		next.Nodes, next.Domain = old.Nodes, old.Domain
	}
	next.Since = old.Since
	return next
}

// DescribeLoss words the pool's shared loss of readiness, or is empty if it has none.
func DescribeLoss(pool *v1alpha1.GPUPool) string {
	lost := pool.Status.ReadinessLost
	if lost == nil {
		return ""
	}
	where := ""
	if per := pool.Spec.Budget.Per; per != nil && lost.Domain != "" {
		where = fmt.Sprintf(" with %s=%s", per.Label, lost.Domain)
	}
	return fmt.Sprintf("%d nodes%s lost readiness together at %s; look at the network, the power and the control plane",
		lost.Nodes, where, lost.Last.UTC().Format(time.RFC3339))
}
