// Package workflows has gpuward's procedures. Each lists its stages in order, and takes the one that the
// planner finds due in the node's record. So a run that is terminated loses nothing.
//
// The package is exported for the controller's wiring. Other programs use package contract.
package workflows

import (
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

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
	r.RegisterWorkflowWithOptions(poolTeardown, workflow.RegisterOptions{Name: contract.WorkflowPoolTeardown})
}

// Interceptors deliver the workflows' signals.
func Interceptors() []interceptor.WorkerInterceptor {
	return []interceptor.WorkerInterceptor{&inboxes{}}
}
