package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/pool/rollout"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	temporalclient "go.temporal.io/sdk/client"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
)

const (
	rolloutPoll = 100 * time.Millisecond
)

// stepOf asks a rollout where it stands. One that has ended is aborted.
func (c *Cluster) stepOf(ctx context.Context, name string) (step task.RolloutStep, err error) {
	answer, err := c.Temporal.QueryWorkflowWithOptions(ctx, &temporalclient.QueryWorkflowWithOptionsRequest{
		WorkflowID: contract.RolloutID(name), QueryType: task.QueryRolloutStep, QueryRejectCondition: enumspb.QUERY_REJECT_CONDITION_NOT_OPEN,
	})
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone || (err == nil && answer.QueryRejected != nil) {
		return task.RolloutStep{Aborted: true}, nil
	}
	if err == nil {
		err = answer.QueryResult.Get(&step)
	}
	return step, err
}

// wantsWork asks the rollout itself, so that none begins after a pause or a termination, whatever has been queued.
func (c *Cluster) wantsWork(ctx context.Context, order record.Order) (bool, error) {
	step, err := c.stepOf(ctx, order.Rollout)
	members, _ := c.Roster.Members()
	var nodes []rollout.Node
	for _, m := range members {
		if len(m.Works) > 0 {
			nodes = append(nodes, rollout.Node{Name: m.Name, Held: m.Held, Works: m.Works})
		}
	}
	// The slot may be that of a node whose failure the workflow has yet to hear of.
	return !step.Stopped() && step.Undo == order.Undo && rollout.Halt(step, nodes) == "", err
}

func (c *Cluster) beginWork(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, nil)
	if err != nil || e.Step.Key != in.Key {
		return c.assessment(in.Target, e, err)
	}
	transition := (*plan.NodeState).BeginWork
	if order := e.Record.Work.Order; order.Rollout != "" {
		if wanted, err := c.wantsWork(ctx, order); err != nil {
			return task.Assessment{}, err
		} else if !wanted {
			transition = func(s *plan.NodeState) { s.WithdrawWork("its rollout has stopped") }
		}
	}
	e, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, plan.IfDue(in.Key, transition))
	return c.assessment(in.Target, e, err)
}

// rolling is one call of AdvanceRollout.
type rolling struct {
	*Cluster
	step     task.RolloutStep
	selector labels.Selector
	// placed spares the labels of a node that has not changed.
	placed map[*census.NodeSummary]rollout.Node
}

func refuse(format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), task.ErrorRefused, nil)
}

// advanceRollout reports counts at most every few seconds, so that a large fleet's history stays short.
func (c *Cluster) advanceRollout(ctx context.Context, step task.RolloutStep) (task.RolloutProgress, error) {
	defer heartbeat(ctx, func() any { return "following the nodes' records" })()
	if (task.Target{Run: step.Run}).RefuseReset(ctx) != nil {
		return task.RolloutProgress{}, refuse("this run was reset, and may have forgotten a pause or an undo; start the same name again to go on")
	}
	selector, err := rollout.Check(step.Spec)
	if err = cmp.Or(err, plan.CheckExpect(step.Spec.Expect)); err != nil {
		return task.RolloutProgress{}, refuse("%v", err)
	}
	if err := c.AwaitPods(ctx); err != nil {
		return task.RolloutProgress{}, err
	}
	r, began := &rolling{Cluster: c, step: step, selector: selector}, time.Now()
	for {
		edits := c.Roster.Edits()
		round, err := r.round(ctx)
		p, spent := round.Progress, time.Since(began)
		urgent := step.Began.IsZero() || step.Aborted || (step.Paused == "" && (p.Halt != "" || p.Finished))
		news := p.Digest != step.Knows && spent > min(time.Duration(p.Status.Total)*20*time.Millisecond, 30*time.Second)
		if err != nil || urgent || news || spent > activity.GetInfo(ctx).StartToCloseTimeout/2 {
			return p, err
		}
		for waited := time.Duration(0); waited == 0 || (edits == c.Roster.Edits() && waited < time.Second); waited += rolloutPoll {
			if !sleep.For(ctx, rolloutPoll) {
				return p, ctx.Err()
			}
		}
	}
}

func (r *rolling) nodes(pools []v1alpha1.GPUPool) []rollout.Node {
	members, busy := r.Roster.Members()
	nodes, placed := make([]rollout.Node, len(members)), make(map[*census.NodeSummary]rollout.Node, len(members))
	for i, m := range members {
		n, known := r.placed[m]
		if !known {
			n = rollout.Node{Name: m.Name, Pool: m.Pool, Out: m.Out(), Held: m.Held, Paused: m.Paused, Works: m.Works}
			if at := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == m.Pool && ownership.Enforces(&p) }); at >= 0 {
				n.Place(r.step.Spec, r.selector, &pools[at], m.Labels())
			}
		}
		n.Busy = busy[m.Name]
		nodes[i], placed[m] = n, n
	}
	r.placed = placed
	return nodes
}

func (r *rolling) round(ctx context.Context) (rollout.Round, error) {
	pools, err := r.editor().Pools(ctx, false)
	if err != nil {
		return rollout.Round{}, err
	}
	nodes := r.nodes(pools)
	round := rollout.Next(r.step, nodes, pools, time.Now().UTC().Truncate(time.Millisecond))
	if r.step.Began.IsZero() {
		return round, r.checkStart(ctx, nodes, pools)
	}
	for i := range pools {
		matter := v1alpha1.Matter{Workflow: contract.RolloutID(r.step.Name)}
		if r.step.Alarm && !r.step.Aborted && pools[i].Name == round.Pool {
			matter.Reason, matter.Command = notify.RolloutPaused, "gpuward rollout status "+r.step.Name
			matter.Message = fmt.Sprintf("rollout %s is paused: %s", r.step.Name, text.Line(r.step.Paused, 400))
		}
		err = errors.Join(err, r.tell(ctx, pools[i].Name, matter, time.Hour))
	}
	return round, errors.Join(err, r.apply(ctx, round))
}

// checkStart refuses a rollout that cannot work, such as one whose action none of the first nodes knows.
func (r *rolling) checkStart(ctx context.Context, nodes []rollout.Node, pools []v1alpha1.GPUPool) error {
	waves, _, refusal := rollout.Waves(r.step, nodes, pools)
	first := slices.Concat(waves...)
	for _, n := range first[:min(len(first), 5)] {
		e, err := r.editor().Edit(ctx, edit.Request{Node: n.Name, Read: edit.ReadCache}, nil)
		if err != nil || e.Pool == nil {
			continue
		}
		if _, err = e.DraftWork(record.Order{Action: r.step.Spec.Action}); err == nil {
			return nil
		}
		refusal = fmt.Errorf("node %s: %w", n.Name, err)
	}
	if refusal != nil {
		return refuse("%v", refusal)
	}
	return nil
}

// apply goes on after a node that refuses its write, and returns once the watch has shown the rest.
func (r *rolling) apply(ctx context.Context, round rollout.Round) error {
	if len(round.Withdraw) > 0 {
		// A call that the workflow has given up runs on until its next heartbeat, and must not take back the next one's work.
		if now, err := r.stepOf(ctx, r.step.Name); err != nil || (!now.Stopped() && (r.step.Stopped() || now.Undo != r.step.Undo)) {
			return err
		}
	}
	changes := map[string]plan.Transition{}
	for _, name := range round.Withdraw {
		changes[name] = func(s *plan.NodeState) {
			if s.Record.Work.Open() && s.Record.Work.Rollout == r.step.Name {
				s.WithdrawWork("its rollout has stopped")
			}
		}
	}
	if len(round.Assign) > 0 {
		if wanted, err := r.wantsWork(ctx, record.Order{Rollout: r.step.Name, Undo: r.step.Undo}); !wanted {
			return err
		}
	}
	for name, order := range round.Assign {
		changes[name] = func(s *plan.NodeState) { s.TakeOrder(order, r.step.Began) }
	}
	var group errgroup.Group
	group.SetLimit(16)
	for name, change := range changes {
		group.Go(func() error { return r.changeNode(ctx, name, change) })
	}
	return group.Wait()
}
