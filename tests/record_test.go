package tests

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

var recordInto = flag.String("record", "", "folder that gets each history with a step that no earlier one had, for tests/replay")

var (
	recordedSteps sync.Map
	// identity names the machine that the tests ran on.
	identity = regexp.MustCompile(`"(identity|workerIdentity)":\s*"[^"]*"`)
)

// stop ends the cluster, after it has given up its histories if they are being recorded.
func (c *cluster) stop() {
	if *recordInto != "" {
		if err := c.record(context.Background()); err != nil {
			fmt.Fprintln(os.Stderr, "cannot record the histories:", err)
		}
	}
	c.Stop()
}

func (c *cluster) record(ctx context.Context) error {
	for request := (&workflowservice.ListWorkflowExecutionsRequest{}); ; {
		runs, err := c.Temporal.ListWorkflow(ctx, request)
		for _, run := range runs.GetExecutions() {
			history := &historypb.History{}
			if err == nil {
				history.Events, err = c.readHistory(ctx, run.Execution.WorkflowId, run.Execution.RunId)
			}
			if err == nil && run.TaskQueue == contract.TaskQueue && len(history.Events) < 300 && hasNewStep(run.Type.Name, history) {
				err = writeHistory(run.Type.Name+"-"+text.Digest(run.Execution.RunId), history)
			}
		}
		if request.NextPageToken = runs.GetNextPageToken(); err != nil || len(request.NextPageToken) == 0 {
			return err
		}
	}
}

func hasNewStep(kind string, history *historypb.History) (isNew bool) {
	for _, event := range history.Events {
		if event.EventType == enumspb.EVENT_TYPE_WORKFLOW_TASK_FAILED && event.GetWorkflowTaskFailedEventAttributes().GetNewRunId() != "" {
			return false // a replayer cannot tell the run ids before and after a reset apart
		}
	}
	for _, event := range history.Events {
		step := fmt.Sprint(kind, event.EventType,
			event.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName(),
			event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName(),
			event.GetWorkflowExecutionUpdateAcceptedEventAttributes().GetAcceptedRequest().GetInput().GetName(),
			history.Events[0].GetWorkflowExecutionStartedEventAttributes().GetParentWorkflowExecution() == nil)
		_, known := recordedSteps.LoadOrStore(step, true)
		isNew = isNew || !known
	}
	return isNew
}

func writeHistory(name string, history *historypb.History) error {
	data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(history)
	data = identity.ReplaceAll(data, []byte(`"$1":""`))
	return errors.Join(err, os.WriteFile(filepath.Join(*recordInto, name+".json.gz"), gzipped(data), 0o644))
}
