// Package workflows has gpuward's procedures. Each lists its stages in order, and takes the one that the
// planner finds due in the node's record. So a run that is terminated loses nothing.
//
// The package is exported for the controller's wiring. Other programs use package contract.
package workflows

import (
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Registry is a worker or a replayer.
type Registry interface {
	RegisterWorkflowWithOptions(fn any, options workflow.RegisterOptions)
}

// Register adds the workflows. The worker must also have Interceptors.
func Register(r Registry) {
	r.RegisterWorkflowWithOptions(nodeWorkflow, workflow.RegisterOptions{Name: contract.WorkflowNode})
	r.RegisterWorkflowWithOptions(enrollment, workflow.RegisterOptions{Name: contract.WorkflowEnrollment})
	r.RegisterWorkflowWithOptions(reboot, workflow.RegisterOptions{Name: contract.WorkflowReboot})
	r.RegisterWorkflowWithOptions(repair, workflow.RegisterOptions{Name: contract.WorkflowRepair})
	r.RegisterWorkflowWithOptions(certification, workflow.RegisterOptions{Name: contract.WorkflowCertification})
	r.RegisterWorkflowWithOptions(maintenance, workflow.RegisterOptions{Name: contract.WorkflowMaintenance})
	r.RegisterWorkflowWithOptions(rollOut, workflow.RegisterOptions{Name: contract.WorkflowRollout})
	r.RegisterWorkflowWithOptions(isolation, workflow.RegisterOptions{Name: contract.WorkflowIsolation})
	r.RegisterWorkflowWithOptions(burnIn, workflow.RegisterOptions{Name: contract.WorkflowBurnIn})
	r.RegisterWorkflowWithOptions(poolTeardown, workflow.RegisterOptions{Name: contract.WorkflowPoolTeardown})
	if dynamic, ok := r.(dynamicRegistry); ok {
		dynamic.RegisterDynamicWorkflow(otherType, workflow.DynamicRegisterOptions{})
	}
}

type dynamicRegistry interface {
	RegisterDynamicWorkflow(fn any, options workflow.DynamicRegisterOptions)
}

// otherType takes every type that is not registered. Without it, a misspelt one would fail its first task for ever.
func otherType(ctx workflow.Context, args converter.EncodedValues) (any, error) {
	var input converter.RawValue
	if args.HasValues() {
		if err := args.Get(&input); err != nil {
			return nil, err
		}
	}
	switch name := workflow.GetInfo(ctx).WorkflowType.Name; task.WorkflowType(name) {
	case "":
		return nil, refusal("there is no workflow type %q; the types are %s", text.Line(name, 100), strings.Join(task.WorkflowTypes(), ", "))
	case contract.WorkflowNode:
		return nodeWorkflow(ctx, input)
	case contract.WorkflowRollout:
		return rollOut(ctx, input)
	case contract.WorkflowIsolation:
		return isolation(ctx, input)
	case contract.WorkflowBurnIn:
		return burnIn(ctx, input)
	case contract.WorkflowPoolTeardown:
		return poolTeardown(ctx, input)
	}
	return runStages(ctx, input) // it was started by hand, and so has no stages of its own
}

// Interceptors deliver the workflows' signals.
func Interceptors() []interceptor.WorkerInterceptor {
	return []interceptor.WorkerInterceptor{&inboxes{}}
}
