package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// updateNode is the frame of every activity: it refuses a reset run, edits the node, and answers the requests that are due.
func (c *Cluster) updateNode(ctx context.Context, target task.Target, fresh readMode, apply change) (edited, error) {
	if err := target.RefuseReset(ctx); err != nil {
		return edited{}, err
	}
	return c.editCounted(ctx, target.Node, target.UID, fresh, func(s *plan.NodeState) error {
		if apply != nil {
			if err := apply(s); err != nil {
				return err
			}
			s.Reconcile()
		}
		s.AnswerRequests()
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
	e, err := c.updateNode(ctx, target, readNodeLive, nil)
	return c.assessment(target, e, err)
}

// whileDue applies a change only if the node still needs the step that the workflow took.
func whileDue(in task.StepResult, apply func(s *plan.NodeState, step task.Step)) change {
	return func(s *plan.NodeState) error {
		if step := s.Next(); step.Key == in.Key && step.Do != task.Wait {
			apply(s, step)
		}
		return nil
	}
}

func (c *Cluster) commit(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	fresh := readNodeLive
	if in.Key == plan.KeyRelease {
		fresh = readAllLive
	}
	e, err := c.updateNode(ctx, in.Target, fresh, whileDue(in, func(s *plan.NodeState, step task.Step) {
		switch step.Do {
		case task.Inspect, task.Judge:
			s.ApplyInspection(in.Reading)
		case task.Register:
			s.RecordRegistration(*in.Registration)
		case task.Run:
			s.RecordResult(*in.RunResult)
		case task.Release:
			s.ReleaseHolds()
		case task.PlanTrial:
			s.PlanTest(c.Namespace)
		case task.EndMaintenance:
			s.EndMaintenance()
		case task.LetGo:
			s.Unmanage()
		default:
		}
	}))
	return c.assessment(in.Target, e, err)
}

func (c *Cluster) obey(ctx context.Context, order task.OperatorCommand) (task.Assessment, error) {
	var answer contract.Answer
	e, err := c.updateNode(ctx, order.Target, readNodeLive, func(s *plan.NodeState) error {
		answer = s.ApplyCommand(order)
		return nil
	})
	if outOfReach(err) {
		answer = contract.Answer{Message: err.Error()}
	}
	a, err := c.assessment(order.Target, e, err)
	a.Answer = &answer
	return a, err
}

func (c *Cluster) file(ctx context.Context, filing task.ManualRequest) (task.Assessment, error) {
	refuse := func(err error) error {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("node %s: %v", filing.Node, err), task.ErrorRefused, nil)
	}
	first := filing.UID == ""
	e, err := c.updateNode(ctx, filing.Target, readNodeLive, func(s *plan.NodeState) error {
		if s.Pool == nil || s.Leaving {
			return errUnmanaged
		}
		if err := s.SubmitRequest(filing.Procedure, filing.Caller); err != nil {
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

// pollFunc does one bout of a step's work, and returns what that means for the record, if anything.
type pollFunc func(ctx context.Context, e edited) (func(*plan.NodeState), error)

// pollStep repeats a round until the node needs another step, or has something new to say about this
// one. Waiting here keeps timers out of the workflow's history.
func (c *Cluster) pollStep(ctx context.Context, in task.StepResult, work pollFunc) (task.Assessment, error) {
	defer heartbeat(ctx)()
	end := time.Now().Add(task.MaxPollDuration)
	for pause := 200 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		before, err := c.updateNode(ctx, in.Target, readNodeLive, nil)
		if err != nil || before.step.Key != in.Key || time.Now().After(end) {
			return c.assessment(in.Target, before, err)
		}
		apply, err := work(ctx, before)
		if err != nil {
			return c.assessment(in.Target, before, err)
		}
		if apply != nil {
			after, err := c.updateNode(ctx, in.Target, readNodeLive, whileDue(in, func(s *plan.NodeState, _ task.Step) { apply(s) }))
			if err != nil || after.step.Key != in.Key || after.step.Doing != before.step.Doing {
				return c.assessment(in.Target, after, err)
			}
		}
		if !sleep.For(ctx, pause) {
			return task.Assessment{}, ctx.Err()
		}
	}
}

// heartbeat's stop leaves a call that is on its way alone, or the SDK would warn of it.
func heartbeat(ctx context.Context) (stop func()) {
	beating, stop := context.WithCancel(ctx)
	go func() {
		for sleep.For(beating, task.ClusterHeartbeat/4) {
			activity.RecordHeartbeat(ctx)
		}
	}()
	return stop
}
