package workflows

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestARunWhoseCallKeepsFailingGoesOnUntilItsHistoryIsLong(t *testing.T) {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env := suite.NewTestWorkflowEnvironment().SetWorkerOptions(worker.Options{Interceptors: Interceptors()})
	env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: contract.NodeWorkflowID("gpu-1"), WorkflowRunTimeout: 24 * time.Hour})
	Register(env)
	env.RegisterActivityWithOptions(func(context.Context, task.Target) (task.Assessment, error) {
		return task.Assessment{}, errors.New("cannot store the record")
	}, activity.RegisterOptions{Name: string(task.Assess)})
	began := env.Now()
	env.RegisterDelayedCallback(func() { env.SetContinueAsNewSuggested(true) }, 5*time.Hour)

	env.ExecuteWorkflow(contract.WorkflowNode, contract.Input{Node: "gpu-1"})
	if took := env.Now().Sub(began); !workflow.IsContinueAsNewError(env.GetWorkflowError()) || took < 5*time.Hour {
		t.Fatalf("after %s: %v", took, env.GetWorkflowError())
	}
}
