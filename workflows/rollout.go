package workflows

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxRolloutEvents is the length of history at which a rollout goes on in a new run.
const maxRolloutEvents = 1500

var rolloutCommands = []string{contract.Pause, contract.Resume, contract.Abort, contract.Undo}

// rolloutInput is what a person gives, and what one run hands to the next.
type rolloutInput struct {
	contract.Rollout
	Carried *rollout `json:"carried,omitempty"`
}

// rollout knows only what people have told it. Its progress is in the nodes' records, so any run can go on from there.
type rollout struct {
	Step     task.RolloutStep     `json:"step"`
	Progress task.RolloutProgress `json:"progress"`
	Messages []string             `json:"messages,omitempty"`
	inbox    *inbox
	// current is true if Progress is the answer to Step as it now stands.
	current bool
	// advanced is true once the rollout has been free to give out work.
	advanced bool
}

// rollOut does planned work on many nodes: the canaries, their soak time, and then waves that grow.
func rollOut(ctx workflow.Context, input converter.RawValue) (contract.RolloutStatus, error) {
	r, err := newRollout(ctx, input)
	if err == nil && r.Step.Began.IsZero() {
		err = r.checkStart(ctx)
	}
	for err == nil {
		switch {
		case !r.inbox.empty():
			r.applyCommand(ctx, r.inbox.take())
		case !workflow.AllHandlersFinished(ctx):
			err = workflow.Await(ctx, func() bool { return !r.inbox.empty() || workflow.AllHandlersFinished(ctx) })
		case r.over():
			return r.status(), nil
		case workflow.GetInfo(ctx).GetCurrentHistoryLength() > maxRolloutEvents:
			return r.status(), workflow.NewContinueAsNewError(ctx, contract.WorkflowRollout, rolloutInput{Carried: r})
		default:
			err = r.advance(ctx)
		}
	}
	return contract.RolloutStatus{}, err
}

func newRollout(ctx workflow.Context, input converter.RawValue) (*rollout, error) {
	var in rolloutInput
	info := workflow.GetInfo(ctx)
	name, named := strings.CutPrefix(info.WorkflowExecution.ID, contract.RolloutID(""))
	if !named || name == "" || len(validation.IsValidLabelValue(name)) > 0 { //workflowcheck:ignore a regular expression
		return nil, refusal("a Rollout needs the id rollout/<name>, where the name has at most 63 letters, digits, dots and hyphens")
	}
	var err error
	if info.ContinuedExecutionRunID != "" {
		err = json.Unmarshal(input.Payload().GetData(), &in) //workflowcheck:ignore the result depends on the data alone
	} else if err = decode(input.Payload(), &in.Rollout, false); err != nil {
		err = refusal(`the input must look like {"selector":"pool=h100","action":"reboot"}, but: %v`, err)
	}
	if err != nil {
		return nil, err
	}
	r := cmp.Or(in.Carried, &rollout{Step: task.RolloutStep{Name: name, Spec: in.Rollout}})
	r.inbox, r.advanced, r.Step.Run = inboxOf(ctx), in.Carried != nil, info.OriginalRunID
	return r, errors.Join(
		workflow.SetQueryHandler(ctx, contract.QueryStatus, func() (contract.RolloutStatus, error) { return r.status(), nil }),
		workflow.SetQueryHandler(ctx, task.QueryRolloutStep, func() (task.RolloutStep, error) { return r.Step, nil }),
		r.inbox.acceptUpdates(ctx, rolloutCommands, func(int) {}))
}

func (r *rollout) call(ctx workflow.Context, summary string) workflow.Future {
	options := onController(pollTimeout, retried)
	options.Summary = summaryOf(summary)
	r.Step.Knows = r.Progress.Digest
	r.describe(ctx)
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), string(task.AdvanceRollout), r.Step)
}

// checkStart only looks, and fails for a rollout that cannot work.
func (r *rollout) checkStart(ctx workflow.Context) error {
	err := r.call(ctx, "checking the selector, the action and the groups").Get(ctx, &r.Progress)
	r.Step.Began = r.Progress.At
	return err
}

// advance lasts until there is news from the nodes, or a message.
func (r *rollout) advance(ctx workflow.Context) error {
	working, abandon := workflow.WithCancel(ctx)
	defer abandon()
	r.advanced = true
	status := r.status()
	news := r.call(working, fmt.Sprintf("%s, %d of %d done", status.State, status.Done+status.Skipped, status.Total))
	if err := workflow.Await(ctx, func() bool { return news.IsReady() || !r.inbox.empty() }); err != nil || !news.IsReady() {
		return err
	}
	var progress task.RolloutProgress
	err := news.Get(ctx, &progress)
	r.Progress, r.current = progress, true
	if progress.Halt != "" && !r.Step.Stopped() {
		r.Step.Paused, r.Step.Alarm = progress.Halt, true
	}
	r.describe(ctx)
	return err
}

func (r *rollout) over() bool {
	return r.current && (r.Step.Aborted || (r.Progress.Finished && r.Step.Paused == ""))
}

func (r *rollout) applyCommand(ctx workflow.Context, m *message) {
	if m.name == contract.Recheck {
		return
	}
	command, err := decodeCommand(m, rolloutCommands)
	who := cmp.Or(text.Line(command.By, 64), "someone") + ": " + cmp.Or(text.Line(command.Reason, 200), "no reason given")
	answer := contract.Answer{Applied: true}
	switch {
	case err != nil:
		answer = contract.Answer{Message: err.Error()}
	case r.Step.Aborted:
		answer = contract.Answer{Message: "the rollout has been aborted"}
	case m.name == contract.Pause:
		r.Step.Paused, r.Step.Alarm = who, false
		answer.Message = "paused; the nodes that have begun go on to their end"
	case m.name == contract.Abort:
		r.Step.Aborted = true
		answer.Message = "aborted; the nodes that have begun go on to their end"
	case m.name == contract.Resume && r.Step.Paused == "":
		answer = contract.Answer{Message: "the rollout is not paused"}
	case m.name == contract.Undo && !r.Progress.Undoable:
		r.Step.Aborted = !r.advanced // this run was started for the undo alone, and must not go forward instead
		answer = contract.Answer{Message: "no node has a change that can be taken back: only an update and an operation with an undo command can"}
	default:
		r.Step.Paused, r.Step.Alarm = "", false
		r.Step.Undo, r.Step.Acknowledged = r.Step.Undo || m.name == contract.Undo, r.Progress.LastFailure
		answer.Message = map[bool]string{false: "resumed", true: "taking the change back"}[r.Step.Undo]
	}
	m.answer, r.current = &answer, r.current && !answer.Applied
	line := fmt.Sprintf("%s %s by %s: %s", workflow.Now(ctx).UTC().Format(time.RFC3339), text.Line(m.name, 40), who, text.Line(answer.Message, 300))
	r.Messages = append(r.Messages[max(0, len(r.Messages)-maxMessages+1):], line)
}

func (r *rollout) status() contract.RolloutStatus {
	status := r.Progress.Status
	status.Name, status.Input, status.Messages = r.Step.Name, r.Step.Spec, r.Messages
	switch {
	case r.Step.Aborted:
		status.State, status.Doing, status.TimeLeft = contract.RolloutAborted, "", ""
	case r.Step.Paused != "":
		status.State, status.Doing = contract.RolloutPaused, r.Step.Paused
	case r.over() && r.Step.Undo:
		status.State, status.Doing = contract.RolloutUndone, ""
	case r.over():
		status.State, status.Doing = contract.RolloutDone, ""
	case r.Step.Undo:
		status.State = contract.RolloutUndoing
	default:
		status.State = contract.RolloutRunning
	}
	return status
}

func (r *rollout) describe(ctx workflow.Context) {
	s := r.status()
	parts := []string{
		fmt.Sprintf("**Rollout** %s of %s on %s is **%s**", text.Code(s.Name), text.Code(s.Input.Action), text.Code(s.Input.Selector), s.State),
		fmt.Sprintf("%s %d done, %d skipped, %d failed, %d at work, %d waiting and %d left out, of %d",
			text.Code(text.Bar(s.Done+s.Skipped+s.Failed, s.Total)), s.Done, s.Skipped, s.Failed, s.Working, s.Waiting, s.LeftOut, s.Total),
	}
	if s.Doing != "" {
		parts = append(parts, "**Now:** "+text.Code(s.Doing))
	}
	if s.TimeLeft != "" {
		parts = append(parts, "**Time left:** about "+s.TimeLeft)
	}
	workflow.SetCurrentDetails(ctx, strings.Join(slices.Concat(parts, list("Failures", coded(s.Failures)), list("Commands", coded(s.Messages))), "\n\n"))
}

func coded(lines []string) (spans []string) {
	for _, line := range lines {
		spans = append(spans, text.Code(line))
	}
	return spans
}
