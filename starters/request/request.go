// Package request brings an operator's commands to the workflows. It is exported for the command
// line, and is no API for other programs.
package request

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Send gives a command to the node's workflow, and returns its answer. It starts the workflow if
// none is open, as is so for a settled node and just after a termination.
func Send(ctx context.Context, temporal client.Client, node, name string, command contract.Command) (answer contract.Answer, err error) {
	start := temporal.NewWithStartWorkflowOperation(client.StartWorkflowOptions{
		ID: contract.NodeWorkflowID(node), TaskQueue: contract.TaskQueue, WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
	}, contract.WorkflowNode, contract.Input{Node: node})
	handle, err := temporal.UpdateWithStartWorkflow(ctx, client.UpdateWithStartWorkflowOptions{
		StartWorkflowOperation: start,
		UpdateOptions:          client.UpdateWorkflowOptions{UpdateName: name, Args: []any{command}, WaitForStage: client.WorkflowUpdateStageCompleted},
	})
	if err == nil {
		err = handle.Get(ctx, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("%s got no answer, and may yet be applied; gpuward doctor shows whether the controller runs: %w", name, err)
	}
	return answer, nil
}

// Repair starts a Repair.
func Repair(ctx context.Context, temporal client.Client, node, by string) (client.WorkflowRun, error) {
	return Start(ctx, temporal, contract.WorkflowRepair, node, by, contract.Request{Node: node, By: by})
}

// Start starts a workflow for a node. Its id names who asked, since the node's history quotes the id.
func Start(ctx context.Context, temporal client.Client, workflow, node, by string, input any) (client.WorkflowRun, error) {
	id := fmt.Sprintf("%s/%s/%s/%s", strings.ToLower(workflow), contract.Shorten(node, 40), text.Line(by, 40), strings.ToLower(rand.Text()[:8]))
	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: contract.TaskQueue}, workflow, input)
	if err != nil {
		return nil, fmt.Errorf("cannot start the %s; gpuward doctor checks Temporal: %w", workflow, err)
	}
	return run, nil
}

// StartRollout starts one, or leaves it be if it runs. It fails if that has another input.
func StartRollout(ctx context.Context, temporal client.Client, name string, input contract.Rollout) (client.WorkflowRun, error) {
	options := client.StartWorkflowOptions{ID: contract.RolloutID(name), TaskQueue: contract.TaskQueue, WorkflowExecutionErrorWhenAlreadyStarted: true}
	run, err := temporal.ExecuteWorkflow(ctx, options, contract.WorkflowRollout, input)
	if _, running := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); !running {
		return run, err
	}
	status, err := RolloutStatus(ctx, temporal, name)
	status.Input.By, status.Input.Reason = input.By, input.Reason
	if err == nil && !reflect.DeepEqual(status.Input, input) {
		err = fmt.Errorf("rollout %s is running with other settings; abort it, and start it again", name)
	}
	return temporal.GetWorkflow(ctx, options.ID, ""), err
}

// RolloutStatus also answers for a rollout that has ended. One that was terminated or cancelled counts as aborted.
func RolloutStatus(ctx context.Context, temporal client.Client, name string) (status contract.RolloutStatus, err error) {
	id := contract.RolloutID(name)
	run, err := temporal.DescribeWorkflow(ctx, id, "")
	if _, unknown := errors.AsType[*serviceerror.NotFound](err); unknown {
		return status, fmt.Errorf("there is no rollout %q; gpuward rollout start begins one, or goes on with one that Temporal has forgotten", name)
	} else if err != nil {
		return status, err
	}
	if run.Status == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED || run.Status == enumspb.WORKFLOW_EXECUTION_STATUS_FAILED {
		err = temporal.GetWorkflow(ctx, id, run.WorkflowExecution.RunID).Get(ctx, &status)
		return status, err
	}
	answer, err := temporal.QueryWorkflow(ctx, id, "", contract.QueryStatus)
	if err == nil {
		err = answer.Get(&status)
	}
	if run.Status == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED || run.Status == enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED {
		status.State, status.Doing, status.TimeLeft = contract.RolloutAborted, "its workflow was ended; start it again to go on", ""
	}
	return status, err
}

// SendToRollout returns the rollout's answer. Only an undo starts one that has ended.
func SendToRollout(ctx context.Context, temporal client.Client, name, message string, command contract.Command) (answer contract.Answer, err error) {
	status, err := RolloutStatus(ctx, temporal, name)
	if err != nil {
		return answer, err
	}
	ended := slices.Contains([]contract.RolloutState{contract.RolloutDone, contract.RolloutUndone, contract.RolloutAborted}, status.State)
	if ended && message != contract.Undo {
		return answer, fmt.Errorf("rollout %s has ended as %s; gpuward rollout start goes on with it", name, status.State)
	}
	update := client.UpdateWorkflowOptions{
		WorkflowID: contract.RolloutID(name), UpdateName: message, Args: []any{command}, WaitForStage: client.WorkflowUpdateStageCompleted,
	}
	var handle client.WorkflowUpdateHandle
	if message == contract.Undo {
		handle, err = temporal.UpdateWithStartWorkflow(ctx, client.UpdateWithStartWorkflowOptions{
			UpdateOptions: update, StartWorkflowOperation: temporal.NewWithStartWorkflowOperation(client.StartWorkflowOptions{
				ID: update.WorkflowID, TaskQueue: contract.TaskQueue, WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
			}, contract.WorkflowRollout, status.Input),
		})
	} else {
		handle, err = temporal.UpdateWorkflow(ctx, update)
	}
	if err == nil {
		err = handle.Get(ctx, &answer)
	}
	return answer, err
}

// StartIsolation starts one, unless it is running.
func StartIsolation(ctx context.Context, temporal client.Client, input contract.Isolation) (client.WorkflowRun, error) {
	return temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: input.ID(), TaskQueue: contract.TaskQueue, WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
	}, contract.WorkflowIsolation, input)
}
