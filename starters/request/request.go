// Package request brings an operator's commands to the workflows. It is exported for the command
// line, and is no API for other programs.
package request

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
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
