// Package replay checks that the histories of earlier releases still replay.
package replay

import (
	"compress/gzip"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/workflows"
	"github.com/gpuward/gpuward/workflows/contract"
)

func read(t *testing.T, path string) *historypb.History {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	history, err := client.HistoryFromJSON(plain, client.HistoryJSONOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return history
}

func TestEveryRecordedHistoryReplays(t *testing.T) {
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{Interceptors: workflows.Interceptors(), DisableDeadlockDetection: true})
	if err != nil {
		t.Fatal(err)
	}
	workflows.Register(replayer)
	paths, _ := filepath.Glob("testdata/*.json.gz")
	covered := map[string]bool{}
	for _, path := range paths {
		history := read(t, path)
		start := history.Events[0].GetWorkflowExecutionStartedEventAttributes()
		covered[start.GetWorkflowType().GetName()] = true
		for _, event := range history.Events {
			covered["signal "+event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName()] = true
			covered["update "+event.GetWorkflowExecutionUpdateAcceptedEventAttributes().GetAcceptedRequest().GetInput().GetName()] = true
			covered[event.EventType.String()] = true
		}
		options := worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: start.GetWorkflowId(), RunID: start.GetOriginalExecutionRunId()}}
		if err := replayer.ReplayWorkflowHistoryWithOptions(log.NewStructuredLogger(slog.New(slog.DiscardHandler)), history, options); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
	for _, kind := range []string{
		contract.WorkflowNode, contract.WorkflowEnrollment, contract.WorkflowReboot,
		contract.WorkflowRepair, contract.WorkflowCertification, contract.WorkflowPoolTeardown,
		contract.WorkflowMaintenance, contract.WorkflowRollout, contract.WorkflowIsolation, contract.WorkflowBurnIn, "update undo",
		"signal recheck", "signal clear", "signal approve", "signal pause", "signal resume",
		"update clear", "update approve", "update pause", "update resume",
		"WorkflowExecutionContinuedAsNew", "WorkflowExecutionCancelRequested",
	} {
		if !covered[kind] {
			t.Errorf("no history of %s is recorded", kind)
		}
	}
}
