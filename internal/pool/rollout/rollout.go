// Package rollout decides from the nodes' records which of them a rollout takes next.
package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// listed is how many nodes a status names.
const listed = 10

// Node is one node of a pool, as a rollout sees it.
type Node struct {
	Name, Pool string
	// Selected is true if the rollout's selector matches. Group is the value of its groupBy label, and Domain that of the budget's.
	Selected      bool
	Group, Domain string
	// Out is true for a node that is held, cordoned or paused, and Busy for one whose GPUs are in use.
	Out, Held, Paused, Busy bool
	Works                   []record.Work
}

// Place fills in what follows from a node's labels.
func (n *Node) Place(spec contract.Rollout, selector labels.Selector, pool *v1alpha1.GPUPool, all map[string]string) {
	n.Selected, n.Group = selector.Matches(labels.Set(all)), all[spec.GroupBy]
	if pool != nil && pool.Spec.Budget.Per != nil {
		n.Domain = all[pool.Spec.Budget.Per.Label]
	}
}

// Latest is the node's latest planned work, or nil.
func (n *Node) Latest() *record.Work {
	if len(n.Works) == 0 {
		return nil
	}
	return &n.Works[len(n.Works)-1]
}

// Check reads a rollout's selector, and refuses what else cannot work.
func Check(spec contract.Rollout) (labels.Selector, error) {
	selector, err := labels.Parse(spec.Selector)
	_, soakErr := text.Span(cmp.Or(spec.Soak, "0"))
	switch {
	case err != nil || selector.Empty():
		return nil, fmt.Errorf("selector: %.100q is no label selector, such as pool=h100", spec.Selector)
	case spec.Action == "" || len(spec.Action) > 32:
		return nil, errors.New("action is needed, such as reboot, with at most 32 characters")
	case spec.GroupBy != "" && len(validation.IsQualifiedName(spec.GroupBy)) > 0:
		return nil, fmt.Errorf("groupBy: %.100q is no label's key", spec.GroupBy)
	case soakErr != nil:
		return nil, fmt.Errorf("soak: %w", soakErr)
	case canaries(spec) < 0 || spec.MaxFailures < 0:
		return nil, errors.New("canary and maxFailures must not be below zero")
	}
	return selector, nil
}

func canaries(spec contract.Rollout) int { return ptr.Deref(spec.Canary, 1) }

func soak(spec contract.Rollout) time.Duration {
	span, _ := text.Span(spec.Soak) // Check has refused a bad one
	return span
}

// Round is what a rollout should do now.
type Round struct {
	Progress task.RolloutProgress
	// Assign has, by node, new work, or queued work whose group has changed its size. Withdraw names the nodes that lose theirs.
	Assign   map[string]record.Order
	Withdraw []string
	// Pool is where a person is told.
	Pool string
}

// Next is a pure function, and does not depend on the order of the nodes.
func Next(step task.RolloutStep, nodes []Node, pools []v1alpha1.GPUPool, now time.Time) Round {
	s := survey(step, nodes, pools)
	round := Round{Progress: s.progress, Assign: map[string]record.Order{}, Pool: s.pool}
	p := &round.Progress
	p.At = now
	p.Halt = cmp.Or(Halt(step, nodes), s.tooLarge())
	room, canary, doing := s.stage(now)
	p.Finished = p.Status.Waiting+p.Status.Working == 0 && !s.soaking(now) && p.Halt == ""
	p.Status.Doing, p.Status.TimeLeft = doing+s.brakes(), s.timeLeft(now)
	p.Digest = text.Digest(fmt.Sprint(p.Status.RolloutCounts, p.Status.Doing, p.Halt, p.Finished, p.Undoable, p.LastFailure.UnixMilli()))
	for _, together := range s.queued {
		for _, n := range together {
			switch order := n.Latest().Order; {
			case step.Aborted || step.Paused != "" || p.Halt != "" || order.Undo != step.Undo:
				round.Withdraw = append(round.Withdraw, n.Name)
			case order.Group != "" && order.GroupSize != len(together):
				order.GroupSize = len(together)
				round.Assign[n.Name] = order
			}
		}
	}
	if room > 0 && !step.Stopped() && p.Halt == "" {
		for _, together := range take(s.inOrder(), room) {
			for _, n := range together {
				round.Assign[n.Name] = s.order(n, canary, len(together)+len(s.queued[n.key()]))
			}
		}
	}
	return round
}

// take returns whole groups, until they have this many nodes.
func take(groups [][]*Node, nodes int) [][]*Node {
	for i, together := range groups {
		if nodes <= 0 {
			return groups[:i]
		}
		nodes -= len(together)
	}
	return groups
}

// failedAt is zero unless the work has failed, or its canary has had a fault since.
func failedAt(w *record.Work) time.Time {
	if w.Is(record.WorkFailed, record.WorkRefused) {
		return w.Ended
	}
	return w.Faulted
}

// Halt says why a rollout must pause. A failure from before its start counts only while the node is still out.
func Halt(step task.RolloutStep, nodes []Node) (why string) {
	var failed []string
	for i := range nodes {
		n := &nodes[i]
		w := record.WorkOf(n.Works, step.Name)
		if w == nil || w.Undo != step.Undo || !failedAt(w).After(step.Acknowledged) || (!n.Held && !failedAt(w).After(step.Began)) {
			continue
		}
		failed = append(failed, n.Name+": "+w.Message)
		if w.Canary {
			why = max(why, "the canary "+n.Name+" has failed: "+w.Message)
		}
	}
	if why == "" && len(failed) > step.Spec.MaxFailures {
		why = fmt.Sprintf("%d of its nodes have failed, and %d may; %s", len(failed), step.Spec.MaxFailures, slices.Min(failed))
	}
	return why
}

// Waves foretells the order of a rollout's nodes, and counts those that it leaves alone. The first wave has the canaries, if any are due.
func Waves(step task.RolloutStep, nodes []Node, pools []v1alpha1.GPUPool) (waves [][]*Node, counts contract.RolloutCounts, err error) {
	s := survey(step, nodes, pools)
	if why := cmp.Or(s.refusal(), s.tooLarge()); why != "" {
		return nil, counts, errors.New(why)
	}
	done := s.progress.Status.Done
	for groups := s.inOrder(); len(groups) > 0; {
		size := min(done+1, s.limit)
		if done < canaries(step.Spec) {
			size = canaries(step.Spec) - done
		}
		next := take(groups, size)
		if len(next) > 1 && len(slices.Concat(next...)) > max(s.limit, size) {
			next = next[:len(next)-1]
		}
		waves, groups = append(waves, slices.Concat(next...)), groups[len(next):]
		done += len(waves[len(waves)-1])
	}
	return waves, s.progress.Status.RolloutCounts, nil
}
