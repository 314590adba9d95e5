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
func (w *world) cli(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, w.Tools["temporal"], args...)
	cmd.Env = w.Env()
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("temporal %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (w *world) signal(node, name string, input ...string) {
	w.t.Helper()
	args := []string{"workflow", "signal", "-w", contract.NodeWorkflowID(node), "--name", name}
	for _, one := range input {
		args = append(args, "--input", one)
	}
	_, err := w.cli(args...)
	w.must(err)
}

// command sends an update, which answers.
func (w *world) command(node, name string, command contract.Command) (answer contract.Answer) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	handle, err := w.Temporal.UpdateWorkflow(ctx, client.UpdateWorkflowOptions{
		WorkflowID: contract.NodeWorkflowID(node), UpdateName: name, Args: []any{command}, WaitForStage: client.WorkflowUpdateStageCompleted,
	})
	w.must(err)
	w.must(handle.Get(ctx, &answer))
	return answer
}

func (w *world) apply(node, name string, command contract.Command) {
	w.t.Helper()
	if answer := w.command(node, name, command); !answer.Applied {
		w.t.Fatalf("%s was refused: %s", name, answer.Message)
	}
}

func (w *world) query(id, name string, result any) error {
	ctx, cancel := context.WithTimeout(w.ctx, 10*time.Second)
	defer cancel()
	value, err := w.Temporal.QueryWorkflow(ctx, id, "", name)
	if err != nil {
		return err
	}
	return value.Get(result)
}

// awaitStatus waits until the status query of the node's open run shows all these texts.
func (w *world) awaitStatus(node string, texts ...string) (status contract.Status) {
	w.t.Helper()
	var shown []byte
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last status: %s", shown)
		}
	}()
	w.await(fmt.Sprintf("the status of %s shows %q", node, texts), func() bool {
		status = contract.Status{}
		if !w.open(contract.NodeWorkflowID(node)) || w.query(contract.NodeWorkflowID(node), contract.QueryStatus, &status) != nil {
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
func (w *world) details(id string) string {
	w.t.Helper()
	var metadata sdkpb.WorkflowMetadata
	w.must(w.query(id, "__temporal_workflow_metadata", &metadata))
	return metadata.GetCurrentDetails()
}

// state is unspecified for an id that has never been used.
func (w *world) state(id string) enumspb.WorkflowExecutionStatus {
	w.t.Helper()
	description, err := w.Temporal.WorkflowService().DescribeWorkflowExecution(w.ctx, &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: "default", Execution: &commonpb.WorkflowExecution{WorkflowId: id},
	})
	if _, unknown := errors.AsType[*serviceerror.NotFound](err); !unknown {
		w.must(err)
	}
	return description.GetWorkflowExecutionInfo().GetStatus()
}

func (w *world) open(id string) bool {
	w.t.Helper()
	return w.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func (w *world) awaitClosed(node string) {
	w.t.Helper()
	w.await("the workflows of "+node+" have closed", func() bool {
		return !w.open(contract.NodeWorkflowID(node)) && !w.open(contract.WorkID(node))
	})
}

func (w *world) start(id, procedure, node string) client.WorkflowRun {
	w.t.Helper()
	run, err := w.Temporal.ExecuteWorkflow(w.ctx, client.StartWorkflowOptions{ID: id, TaskQueue: contract.TaskQueue}, procedure, contract.Input{Node: node})
	w.must(err)
	return run
}

func (w *world) outcome(run client.WorkflowRun) (outcome contract.Outcome) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	w.must(run.Get(ctx, &outcome))
	return outcome
}

// request starts a procedure by hand, and returns its outcome.
func (w *world) request(procedure, node string) contract.Outcome {
	w.t.Helper()
	return w.outcome(w.start("", procedure, node))
}

func (w *world) history(id, run string) []*historypb.HistoryEvent {
	w.t.Helper()
	events, err := w.readHistory(w.ctx, id, run)
	w.must(err)
	return events
}

func (s *site) readHistory(ctx context.Context, id, run string) (events []*historypb.HistoryEvent, err error) {
	for all := s.Temporal.GetWorkflowHistory(ctx, id, run, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); all.HasNext(); {
		event, err := all.Next()
		if err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, nil
}

// runs lists every run that the server has had.
func (w *world) runs() (all []*workflowpb.WorkflowExecutionInfo) {
	w.t.Helper()
	for request := (&workflowservice.ListWorkflowExecutionsRequest{}); ; {
		page, err := w.Temporal.ListWorkflow(w.ctx, request)
		w.must(err)
		if all, request.NextPageToken = append(all, page.Executions...), page.NextPageToken; len(page.NextPageToken) == 0 {
			return all
		}
	}
}

// settle returns once the node's workflow has looked at the node afresh, and has no step to take at once.
// It lets a test show that something did not happen.
func (w *world) settle(node string) contract.Status {
	w.t.Helper()
	w.awaitStatus(node, `"phase"`)
	w.command(node, contract.Approve, contract.Command{Incident: "none, so that this changes nothing"})
	return w.awaitStatus(node, `"phase"`)
}
