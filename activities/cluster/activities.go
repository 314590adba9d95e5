package cluster

import (
	"context"
	"errors"
	"fmt"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// updateNode is the frame of every activity: it refuses a reset run, edits the node, and answers the requests that are due.
func (c *Cluster) updateNode(ctx context.Context, target task.Target, mode edit.ReadMode, change plan.Change) (edit.Result, error) {
	if err := target.RefuseReset(ctx); err != nil {
		return edit.Result{}, err
	}
	info := activity.GetInfo(ctx)
	run := plan.RunOf(target.Node, info.WorkflowExecution.ID, info.WorkflowType.Name, info.WorkflowExecution.RunID)
	e, err := c.editor().Edit(ctx, edit.Request{Node: target.Node, UID: target.UID, Read: mode, Run: run}, plan.InWorkflow(change))
	if err == nil && e.Withdrawn != nil {
		c.withdrawFromHistories(ctx, e)
	}
	return e, err
}

// assessment is an activity's result after an edit. A node that is out of reach ends the work, and is no error.
func (c *Cluster) assessment(target task.Target, e edit.Result, err error) (task.Assessment, error) {
	if edit.OutOfReach(err) {
		result := contract.Gone
		if _, unreadable := errors.AsType[*edit.UnreadableError](err); unreadable {
			result = contract.NeedsHuman
		}
		return task.Assessment{
			Protocol: task.Protocol, Vanished: errors.Is(err, edit.ErrGone),
			Step:    task.Step{Do: task.Done},
			Status:  contract.Status{Node: target.Node, Doing: err.Error()},
			Outcome: contract.Outcome{Node: target.Node, Result: result, Message: err.Error()},
		}, nil
	}
	if err != nil {
		return task.Assessment{}, err
	}
	a := e.Assessment(e.Step)
	a.Searchable, a.SearchableByIncident = c.Searchable.Load(), c.SearchableByIncident.Load()
	a.Advice = c.advice(e)
	return a, nil
}

func (c *Cluster) assess(ctx context.Context, target task.Target) (task.Assessment, error) {
	e, err := c.updateNode(ctx, target, edit.ReadNodeLive, nil)
	return c.assessment(target, e, err)
}

func (c *Cluster) applyStep(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	mode := edit.ReadNodeLive
	if in.Key == plan.KeyRelease {
		mode = edit.ReadAllLive
	}
	e, err := c.updateNode(ctx, in.Target, mode, func(s *plan.NodeState) error { return s.Apply(in, c.Namespace) })
	return c.assessment(in.Target, e, err)
}

func (c *Cluster) applyCommand(ctx context.Context, command task.OperatorCommand) (task.Assessment, error) {
	var answer contract.Answer
	e, err := c.updateNode(ctx, command.Target, edit.ReadNodeLive, func(s *plan.NodeState) error {
		answer = s.ApplyCommand(command)
		return nil
	})
	if edit.OutOfReach(err) {
		answer = contract.Answer{Message: err.Error()}
	}
	a, err := c.assessment(command.Target, e, err)
	a.Answer = &answer
	return a, err
}

func (c *Cluster) submitRequest(ctx context.Context, in task.ManualRequest) (task.Assessment, error) {
	refuse := func(err error) error {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("node %s: %v", in.Node, err), task.ErrorRefused, nil)
	}
	first := in.UID == ""
	e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, func(s *plan.NodeState) error {
		if s.Pool == nil || s.Leaving {
			return edit.ErrUnmanaged
		}
		if err := s.SubmitRequest(in); err != nil {
			return refuse(err)
		}
		return nil
	})
	if first && edit.OutOfReach(err) {
		return task.Assessment{}, refuse(err)
	}
	a, assessErr := c.assessment(in.Target, e, err)
	if edit.OutOfReach(err) {
		a.Requested = &a.Outcome
	} else if err == nil {
		if request := e.Request(in.Caller); request != nil {
			a.Requested = request.Outcome
		}
	}
	return a, assessErr
}
