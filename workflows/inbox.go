package workflows

import (
	"strconv"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// message is a signal or an update.
type message struct {
	// id stays the same if the workflow task that deals with the message is run again.
	id       string
	name     string
	payloads []*commonpb.Payload
	// seen is what the run knew when the message arrived, or nil if it had not looked yet.
	seen *task.Seen
	// answer is set once the message has been dealt with.
	answer *contract.Answer
}

func (m *message) isRefresh() bool {
	return len(m.payloads) == 1 && string(m.payloads[0].GetData()) == `"`+task.Refresh+`"`
}

// inbox has a run's messages in the order of its history. Signal channels would lose the order
// between names, which tells pause-then-resume from its reverse, and would hide a misspelt name.
type inbox struct {
	interceptor.WorkflowInboundInterceptorBase
	messages []*message
	signals  int
	seen     *task.Seen
}

type inboxKey struct{}

func inboxOf(ctx workflow.Context) *inbox { return ctx.Value(inboxKey{}).(*inbox) }

func (i *inbox) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	return i.Next.ExecuteWorkflow(workflow.WithValue(ctx, inboxKey{}, i), in)
}

func (i *inbox) HandleSignal(_ workflow.Context, in *interceptor.HandleSignalInput) error {
	i.signals++
	i.put(&message{id: "signal " + strconv.Itoa(i.signals), name: in.SignalName, payloads: in.Arg.GetPayloads()})
	return nil
}

func (i *inbox) put(m *message) {
	m.seen = i.seen
	i.messages = append(i.messages, m)
}

func (i *inbox) empty() bool { return len(i.messages) == 0 }

func (i *inbox) take() *message {
	first := i.messages[0]
	i.messages = i.messages[1:]
	return first
}

type inboxes struct {
	interceptor.WorkerInterceptorBase
}

func (*inboxes) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inbox{WorkflowInboundInterceptorBase: interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

// acceptUpdates puts these updates among the signals. Answered is told the history's length at each answer.
func (i *inbox) acceptUpdates(ctx workflow.Context, names []string, answered func(length int)) error {
	for _, name := range names {
		asMessage := func(input converter.RawValue) *message {
			return &message{name: name, payloads: []*commonpb.Payload{input.Payload()}}
		}
		handle := func(ctx workflow.Context, input converter.RawValue) (contract.Answer, error) {
			m := asMessage(input)
			m.id = workflow.GetCurrentUpdateInfo(ctx).ID
			i.put(m)
			if err := workflow.Await(ctx, func() bool { return m.answer != nil }); err != nil {
				return contract.Answer{}, err
			}
			answered(workflow.GetInfo(ctx).GetCurrentHistoryLength())
			return *m.answer, nil
		}
		validate := func(input converter.RawValue) error {
			_, err := decodeCommand(asMessage(input), names)
			return err
		}
		if err := workflow.SetUpdateHandlerWithOptions(ctx, name, handle, workflow.UpdateHandlerOptions{Validator: validate}); err != nil {
			return err
		}
	}
	return nil
}
