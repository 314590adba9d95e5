package sim

import (
	"time"

	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/workflows/contract"
)

// run is what one run of a workflow has done.
type run struct {
	kind, id string
	// steps are the names of its activities, and "timer" for each timer, in order.
	steps   []string
	options map[string]workflow.ActivityOptions
	// attributes are its search attributes at its last step, or at its end.
	attributes temporal.SearchAttributes
	details    string
	outcome    contract.Outcome
	err        error
	ended      bool
}

type recorder struct {
	interceptor.WorkerInterceptorBase
	story *story
}

func (r *recorder) InterceptWorkflow(ctx workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	r.story.mu.Lock()
	defer r.story.mu.Unlock()
	info := workflow.GetInfo(ctx)
	started := &run{kind: info.WorkflowType.Name, id: info.WorkflowExecution.RunID, options: map[string]workflow.ActivityOptions{}}
	r.story.runs = append(r.story.runs, started)
	return &inbound{WorkflowInboundInterceptorBase: interceptor.WorkflowInboundInterceptorBase{Next: next}, run: started}
}

type inbound struct {
	interceptor.WorkflowInboundInterceptorBase
	*run
}

func (i *inbound) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return i.Next.Init(&outbound{WorkflowOutboundInterceptorBase: interceptor.WorkflowOutboundInterceptorBase{Next: next}, run: i.run})
}

func (i *inbound) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	result, err := i.Next.ExecuteWorkflow(ctx, in)
	i.outcome, _ = result.(contract.Outcome)
	i.err, i.ended = err, true
	i.note(ctx)
	return result, err
}

// runTask is a signal that only has a workflow task run. The environment starts none for a child whose activity
// completes asynchronously.
const runTask = "run-task"

func (i *inbound) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if in.SignalName == runTask {
		return nil
	}
	return i.Next.HandleSignal(ctx, in)
}

func (r *run) note(ctx workflow.Context, steps ...string) {
	r.steps = append(r.steps, steps...)
	r.attributes, r.details = workflow.GetTypedSearchAttributes(ctx), workflow.GetCurrentDetails(ctx)
}

type outbound struct {
	interceptor.WorkflowOutboundInterceptorBase
	*run
}

func (o *outbound) ExecuteActivity(ctx workflow.Context, name string, args ...any) workflow.Future {
	o.note(ctx, name)
	o.options[name] = workflow.GetActivityOptions(ctx)
	return o.Next.ExecuteActivity(ctx, name, args...)
}

func (o *outbound) ExecuteLocalActivity(ctx workflow.Context, name string, args ...any) workflow.Future {
	o.note(ctx, name)
	return o.Next.ExecuteLocalActivity(ctx, name, args...)
}

func (o *outbound) NewTimerWithOptions(ctx workflow.Context, d time.Duration, options workflow.TimerOptions) workflow.Future {
	o.note(ctx, "timer")
	return o.Next.NewTimerWithOptions(ctx, d, options)
}
