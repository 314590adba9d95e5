package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/internal/lane"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// act is the frame of every activity: it refuses a reset run, edits the node, and answers the requests that are due.
func (c *Cluster) act(ctx context.Context, target task.Target, fresh freshness, apply change) (edited, error) {
	if err := target.RefuseReset(ctx); err != nil {
		return edited{}, err
	}
	return c.editCounted(ctx, target.Node, target.UID, fresh, func(f *plan.Facts) error {
		if apply != nil {
			if err := apply(f); err != nil {
				return err
			}
			f.Hold()
		}
		f.AnswerRequests()
		return nil
	})
}

// assessment turns the result of act into an activity's. A node that is out of reach ends the work, and is no error.
func (c *Cluster) assessment(target task.Target, e edited, err error) (task.Assessment, error) {
	if outOfReach(err) {
		result := contract.Gone
		if _, unreadable := errors.AsType[*unreadableError](err); unreadable {
			result = contract.NeedsHuman
		}
		return task.Assessment{
			Step:    task.Step{Do: task.Done},
			Status:  contract.Status{Node: target.Node, Doing: err.Error()},
			Outcome: contract.Outcome{Node: target.Node, Result: result, Message: err.Error()},
		}, nil
	}
	if err != nil {
		return task.Assessment{}, err
	}
	a := e.Assessment(e.step)
	a.Searchable, a.Advice = c.Searchable.Load(), c.advice(e)
	return a, nil
}

func (c *Cluster) assess(ctx context.Context, target task.Target) (task.Assessment, error) {
	e, err := c.act(ctx, target, live, nil)
	return c.assessment(target, e, err)
}

// whileDue applies a change only if the node still needs the step that the workflow took.
func whileDue(turn task.Turn, apply func(f *plan.Facts, step task.Step)) change {
	return func(f *plan.Facts) error {
		if step := f.Next(); step.Key == turn.Key && step.Do != task.Wait {
			apply(f, step)
		}
		return nil
	}
}

func (c *Cluster) commit(ctx context.Context, turn task.Turn) (task.Assessment, error) {
	fresh := live
	if turn.Key == plan.KeyRelease {
		fresh = exact
	}
	e, err := c.act(ctx, turn.Target, fresh, whileDue(turn, func(f *plan.Facts, step task.Step) {
		switch step.Do {
		case task.Inspect, task.Judge:
			f.Judge(turn.Reading)
		case task.Register:
			f.Registered(*turn.Registration)
		case task.Run:
			f.Ended(*turn.Ran)
		case task.Release:
			f.Release()
		case task.PlanTrial:
			f.PlanTrial(c.Namespace)
		case task.EndMaintenance:
			f.EndMaintenance()
		case task.LetGo:
			f.LetGo()
		default:
		}
	}))
	return c.assessment(turn.Target, e, err)
}

func (c *Cluster) obey(ctx context.Context, order task.Order) (task.Assessment, error) {
	var answer contract.Answer
	e, err := c.act(ctx, order.Target, live, func(f *plan.Facts) error {
		answer = f.Obey(order)
		return nil
	})
	if outOfReach(err) {
		answer = contract.Answer{Message: err.Error()}
	}
	a, err := c.assessment(order.Target, e, err)
	a.Answer = &answer
	return a, err
}

func (c *Cluster) file(ctx context.Context, filing task.Filing) (task.Assessment, error) {
	refuse := func(err error) error {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("node %s: %v", filing.Node, err), task.ErrorRefused, nil)
	}
	first := filing.UID == ""
	e, err := c.act(ctx, filing.Target, live, func(f *plan.Facts) error {
		if f.Pool == nil || f.Leaving {
			return errUnmanaged
		}
		if err := f.File(filing.Procedure, filing.Caller); err != nil {
			return refuse(err)
		}
		return nil
	})
	if first && outOfReach(err) {
		return task.Assessment{}, refuse(err)
	}
	a, assessErr := c.assessment(filing.Target, e, err)
	if outOfReach(err) {
		a.Requested = &a.Outcome
	} else if err == nil {
		if request := e.Request(filing.Caller); request != nil {
			a.Requested = request.Outcome
		}
	}
	return a, assessErr
}

// round does one bout of a step's work, and returns what that means for the record, if anything.
type round func(ctx context.Context, e edited) (func(*plan.Facts), error)

// follow repeats a round until the node needs another step, or has something new to say about this
// one. Waiting here keeps timers out of the workflow's history.
func (c *Cluster) follow(ctx context.Context, turn task.Turn, work round) (task.Assessment, error) {
	defer heartbeat(ctx)()
	end := time.Now().Add(task.ClusterBout)
	for pause := 200 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		before, err := c.act(ctx, turn.Target, live, nil)
		if err != nil || before.step.Key != turn.Key || time.Now().After(end) {
			return c.assessment(turn.Target, before, err)
		}
		apply, err := work(ctx, before)
		if err != nil {
			return c.assessment(turn.Target, before, err)
		}
		if apply != nil {
			after, err := c.act(ctx, turn.Target, live, whileDue(turn, func(f *plan.Facts, _ task.Step) { apply(f) }))
			if err != nil || after.step.Key != turn.Key || after.step.Doing != before.step.Doing {
				return c.assessment(turn.Target, after, err)
			}
		}
		if !lane.Pause(ctx, pause) {
			return task.Assessment{}, ctx.Err()
		}
	}
}

// heartbeat's stop leaves a call that is on its way alone, or the SDK would warn of it.
func heartbeat(ctx context.Context) (stop func()) {
	beating, stop := context.WithCancel(ctx)
	go func() {
		for lane.Pause(beating, task.ClusterHeartbeat/4) {
			activity.RecordHeartbeat(ctx)
		}
	}()
	return stop
}
