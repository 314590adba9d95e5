package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	sdkpb "go.temporal.io/api/sdk/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/workflows/contract"
)

// cli runs the real temporal command.
func (f *fixture) cli(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, f.Tools["temporal"], args...)
	cmd.Env = f.Env()
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("temporal %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (f *fixture) signal(node, name string, input ...string) {
	f.t.Helper()
	args := []string{"workflow", "signal", "-w", contract.NodeWorkflowID(node), "--name", name}
	for _, one := range input {
		args = append(args, "--input", one)
	}
	_, err := f.cli(args...)
	f.must(err)
}

// command sends an update, which answers.
func (f *fixture) command(node, name string, command contract.Command) (answer contract.Answer) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	handle, err := f.Temporal.UpdateWorkflow(ctx, client.UpdateWorkflowOptions{
		WorkflowID: contract.NodeWorkflowID(node), UpdateName: name, Args: []any{command}, WaitForStage: client.WorkflowUpdateStageCompleted,
	})
	f.must(err)
	f.must(handle.Get(ctx, &answer))
	return answer
}

func (f *fixture) apply(node, name string, command contract.Command) {
	f.t.Helper()
	if answer := f.command(node, name, command); !answer.Applied {
		f.t.Fatalf("%s was refused: %s", name, answer.Message)
	}
}

func (f *fixture) query(id, name string, result any) error {
	ctx, cancel := context.WithTimeout(f.ctx, 10*time.Second)
	defer cancel()
	value, err := f.Temporal.QueryWorkflow(ctx, id, "", name)
	if err != nil {
		return err
	}
	return value.Get(result)
}

// awaitStatus waits until the status query of the node's open run shows all these texts.
func (f *fixture) awaitStatus(node string, texts ...string) (status contract.Status) {
	f.t.Helper()
	var shown []byte
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the last status: %s", shown)
		}
	}()
	f.await(fmt.Sprintf("the status of %s shows %q", node, texts), func() bool {
		status = contract.Status{}
		if !f.open(contract.NodeWorkflowID(node)) || f.query(contract.NodeWorkflowID(node), contract.QueryStatus, &status) != nil {
			return false
		}
		shown, _ = json.Marshal(status)
		for _, text := range texts {
			if !strings.Contains(string(shown), text) {
				return false
			}
		}
		return true
	}, node)
	return status
}

// details is what the web UI shows of a run.
func (f *fixture) details(id string) string {
	f.t.Helper()
	var metadata sdkpb.WorkflowMetadata
	f.must(f.query(id, "__temporal_workflow_metadata", &metadata))
	return metadata.GetCurrentDetails()
}

// state is unspecified for an id that has never been used.
func (f *fixture) state(id string) enumspb.WorkflowExecutionStatus {
	f.t.Helper()
	description, err := f.Temporal.WorkflowService().DescribeWorkflowExecution(f.ctx, &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: "default", Execution: &commonpb.WorkflowExecution{WorkflowId: id},
	})
	if _, unknown := errors.AsType[*serviceerror.NotFound](err); !unknown {
		f.must(err)
	}
	return description.GetWorkflowExecutionInfo().GetStatus()
}

func (f *fixture) open(id string) bool {
	f.t.Helper()
	return f.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func (f *fixture) awaitClosed(node string) {
	f.t.Helper()
	f.await("the workflows of "+node+" have closed", func() bool {
		return !f.open(contract.NodeWorkflowID(node)) && !f.open(contract.WorkID(node))
	})
}

func (f *fixture) start(id, procedure, node string) client.WorkflowRun {
	f.t.Helper()
	run, err := f.Temporal.ExecuteWorkflow(f.ctx, client.StartWorkflowOptions{ID: id, TaskQueue: contract.TaskQueue}, procedure, contract.Input{Node: node})
	f.must(err)
	return run
}

func (f *fixture) outcome(run client.WorkflowRun) (outcome contract.Outcome) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	f.must(run.Get(ctx, &outcome))
	return outcome
}

// request starts a procedure by hand, and returns its outcome.
func (f *fixture) request(procedure, node string) contract.Outcome {
	f.t.Helper()
	return f.outcome(f.start("", procedure, node))
}

func (f *fixture) history(id, run string) []*historypb.HistoryEvent {
	f.t.Helper()
	events, err := f.readHistory(f.ctx, id, run)
	f.must(err)
	return events
}

func (c *cluster) readHistory(ctx context.Context, id, run string) (events []*historypb.HistoryEvent, err error) {
	for all := c.Temporal.GetWorkflowHistory(ctx, id, run, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); all.HasNext(); {
		event, err := all.Next()
		if err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, nil
}

// runs lists every run that the server has had.
func (f *fixture) runs() (all []*workflowpb.WorkflowExecutionInfo) {
	f.t.Helper()
	for request := (&workflowservice.ListWorkflowExecutionsRequest{}); ; {
		page, err := f.Temporal.ListWorkflow(f.ctx, request)
		f.must(err)
		if all, request.NextPageToken = append(all, page.Executions...), page.NextPageToken; len(page.NextPageToken) == 0 {
			return all
		}
	}
}

// settle returns once the node's workflow has looked at the node afresh, and has no step to take at once.
// It lets a test show that something did not happen.
func (f *fixture) settle(node string) contract.Status {
	f.t.Helper()
	f.awaitStatus(node, `"phase"`)
	f.command(node, contract.Approve, contract.Command{Incident: "none, so that this changes nothing"})
	return f.awaitStatus(node, `"phase"`)
}
