package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// standing is the fleet as it concerns one rollout.
type standing struct {
	step     task.RolloutStep
	progress task.RolloutProgress
	// ready are the nodes that could be given work, and queued those that wait for a slot, by group.
	ready, queued map[string][]*Node
	// pools are those that have such nodes, and limit is the sum of their slots. pool is the first by name.
	pools  map[string]*v1alpha1.GPUPool
	census map[string]*budget.Census
	limit  int
	pool   string
	// open counts the work that is queued or running, and canariesOpen and canariesDone the canaries among the nodes.
	open, canariesOpen, canariesDone int
	// pastCanaries is true once another node has had its turn. lastCanary is when the last one returned to service.
	pastCanaries bool
	lastCanary   time.Time
	// took is the time that timed nodes have needed together.
	took  time.Duration
	timed int
	// otherAction is one that an earlier rollout of this name has had.
	otherAction string
}

func (n *Node) key() string {
	if n.Group == "" {
		return n.Name
	}
	return n.Pool + "/" + n.Group
}

func survey(step task.RolloutStep, nodes []Node, pools []v1alpha1.GPUPool) *standing {
	s := &standing{
		step: step, ready: map[string][]*Node{}, queued: map[string][]*Node{}, pools: map[string]*v1alpha1.GPUPool{}, census: map[string]*budget.Census{},
	}
	concerned := map[string]bool{}
	for i := range nodes {
		n := &nodes[i]
		s.census[n.Pool] = cmp.Or(s.census[n.Pool], &budget.Census{})
		s.census[n.Pool].Add("", n.Domain, 1)
		if s.add(n) {
			concerned[n.Pool] = true
			s.progress.Status.Total++
		}
	}
	for i := range pools {
		if pool := &pools[i]; concerned[pool.Name] {
			s.pools[pool.Name], s.pool = pool, min(cmp.Or(s.pool, pool.Name), pool.Name)
			s.limit += budget.Limit(pool.Spec.Budget, *s.census[pool.Name])
		}
	}
	for _, names := range []*[]string{&s.progress.Status.Failures, &s.progress.Status.LeftOutNodes} {
		slices.Sort(*names)
		*names = (*names)[:min(len(*names), listed)]
	}
	return s
}

// add counts a node, and reports whether it is one of the rollout's.
func (s *standing) add(n *Node) bool {
	w, undo := record.WorkOf(n.Works, s.step.Name), s.step.Undo
	if w == nil {
		return !undo && n.Selected && s.addWaiting(n)
	}
	if w.Action != s.step.Spec.Action {
		s.otherAction = w.Action
	}
	changed := !w.Undo && w.Started > 0
	s.progress.Undoable = s.progress.Undoable || (changed && w.Undoable) || (w.Undo && w.State != record.WorkDone)
	if w.State == record.WorkQueued {
		s.queued[n.key()] = append(s.queued[n.key()], n)
	}
	triedEarlier := w.Ended.Before(s.step.Began) || s.step.Began.IsZero()
	switch {
	case w.Open():
		s.addOpen(w)
	case w.Undo == undo && triedEarlier && (w.State == record.WorkRefused || (undo && w.State == record.WorkFailed)):
		return s.addWaiting(n)
	case w.Undo == undo || (w.Undo && w.State != record.WorkDone):
		s.addEnded(n, w)
	case undo:
		return changed && s.addWaiting(n)
	default: // it was undone
		return n.Selected && s.addWaiting(n)
	}
	return true
}

func (s *standing) addWaiting(n *Node) bool {
	status := &s.progress.Status
	switch {
	case n.Latest().Open(): // another rollout has it, for now
		status.Waiting++
	case n.Paused || (n.Out && !s.step.Undo):
		status.LeftOut++
		status.LeftOutNodes = append(status.LeftOutNodes, n.Name)
	default:
		status.Waiting++
		s.ready[n.key()] = append(s.ready[n.key()], n)
	}
	return true
}

func (s *standing) addOpen(w *record.Work) {
	s.open++
	if w.State == record.WorkQueued {
		s.progress.Status.Waiting++
	} else {
		s.progress.Status.Working++
	}
	if w.Canary {
		s.canariesOpen++
	}
	s.pastCanaries = s.pastCanaries || (!w.Canary && !w.Undo)
}

func (s *standing) addEnded(n *Node, w *record.Work) {
	p := &s.progress
	s.pastCanaries = s.pastCanaries || (!w.Canary && !w.Undo && w.Started > 0)
	switch failed := failedAt(w); {
	case !failed.IsZero():
		p.Status.Failed++
		p.Status.Failures = append(p.Status.Failures, strings.TrimSuffix(n.Name+": "+w.Message, ": "))
		p.LastFailure = slices.MaxFunc([]time.Time{p.LastFailure, failed}, time.Time.Compare)
	case w.State == record.WorkSkipped:
		p.Status.Skipped++
	default:
		p.Status.Done++
		if w.Canary {
			s.canariesDone++
			s.lastCanary = slices.MaxFunc([]time.Time{s.lastCanary, w.Ended}, time.Time.Compare)
		}
		if !w.Began.IsZero() {
			s.took += w.Ended.Sub(w.Began)
			s.timed++
		}
	}
}

func (s *standing) soaking(now time.Time) bool {
	return !s.step.Undo && !s.pastCanaries && s.canariesDone > 0 && now.Before(s.lastCanary.Add(soak(s.step.Spec)))
}

// stage returns how many more nodes may be given work. Each node that is done makes room for two, so the waves double. As
// many as there are slots wait beside those that run, so that no slot stays empty.
func (s *standing) stage(now time.Time) (room int, canary bool, doing string) {
	missing := canaries(s.step.Spec) - s.canariesDone - s.canariesOpen
	switch {
	case s.step.Undo:
		return 2*s.limit - s.open, false, "taking the change back"
	case !s.pastCanaries && (s.canariesOpen > 0 || (missing > 0 && s.progress.Status.Waiting > 0)):
		return missing, true, "changing the canaries"
	case s.soaking(now):
		return 0, false, "the canaries serve until " + s.lastCanary.Add(soak(s.step.Spec)).UTC().Format(time.RFC3339)
	}
	return min(s.progress.Status.Done+1, 2*s.limit) - s.open, false, "changing the nodes in waves"
}

func (s *standing) brakes() (why string) {
	for _, name := range slices.Sorted(maps.Keys(s.pools)) {
		switch pool := s.pools[name]; {
		case metav1.HasAnnotation(pool.ObjectMeta, v1alpha1.AnnotationPaused):
			why += "; pool " + name + " is paused"
		case budget.BreakerOpen(pool):
			why += "; the breaker of pool " + name + " is open"
		case pool.Status.Budget.Halted != "":
			why += "; in pool " + name + ", " + pool.Status.Budget.Halted
		}
	}
	return why
}

func (s *standing) timeLeft(now time.Time) string {
	left := s.progress.Status.Waiting + s.progress.Status.Working
	if s.timed == 0 || s.limit == 0 || (left == 0 && !s.soaking(now)) {
		return ""
	}
	span := s.took / time.Duration(s.timed) * time.Duration((left+s.limit-1)/s.limit)
	if s.soaking(now) {
		span += s.lastCanary.Add(soak(s.step.Spec)).Sub(now)
	}
	return span.Round(time.Second).String()
}

// inOrder has idle groups ahead of busy ones. It takes the budget's domains in turn, so that a full one leaves no slot empty.
func (s *standing) inOrder() [][]*Node {
	type place struct {
		busy, turn int
		nodes      []*Node
	}
	var places []place
	turns := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(s.ready)) {
		p := place{nodes: s.ready[key]}
		slices.SortFunc(p.nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
		if slices.ContainsFunc(p.nodes, func(n *Node) bool { return n.Busy }) {
			p.busy = 1
		}
		domain := p.nodes[0].Pool + "/" + p.nodes[0].Domain
		turns[domain]++
		p.turn = turns[domain]
		places = append(places, p)
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Or(a.busy-b.busy, a.turn-b.turn) })
	groups := make([][]*Node, len(places))
	for i, p := range places {
		groups[i] = p.nodes
	}
	return groups
}

func (s *standing) order(n *Node, canary bool, groupSize int) record.Order {
	spec := s.step.Spec
	order := record.Order{Action: spec.Action, By: spec.By, Reason: spec.Reason, Rollout: s.step.Name, Undo: s.step.Undo, Canary: canary}
	if !order.Undo {
		order.Expect = spec.Expect
	}
	if canary {
		order.Soak = soak(spec)
	}
	if n.Group != "" {
		order.Group, order.GroupSize = n.Group, groupSize
	}
	return order
}

// tooLarge names a group that could never have its slots.
func (s *standing) tooLarge() (why string) {
	for _, groups := range []map[string][]*Node{s.ready, s.queued} {
		for _, together := range groups {
			first := together[0]
			if first.Group == "" || s.pools[first.Pool] == nil {
				continue
			}
			var members []budget.Member
			for _, n := range together {
				members = append(members, budget.Member{Domain: n.Domain})
			}
			if !budget.Fits(s.pools[first.Pool].Spec.Budget, *s.census[first.Pool], members) {
				why = max(why, fmt.Sprintf("the %d nodes with %s=%s are more than the budget of pool %s allows at once; raise budget.max or budget.per",
					len(together), s.step.Spec.GroupBy, first.Group, first.Pool))
			}
		}
	}
	return why
}

// refusal says why a rollout cannot start.
func (s *standing) refusal() string {
	switch {
	case s.otherAction != "":
		return fmt.Sprintf("an earlier rollout of this name had the action %s; choose another name", s.otherAction)
	case s.progress.Status.Total == 0:
		return fmt.Sprintf("%q matches no node of a pool in Enforce mode", s.step.Spec.Selector)
	}
	return ""
}
