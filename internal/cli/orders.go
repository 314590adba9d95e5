package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.temporal.io/api/serviceerror"
	temporal "go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

// orderOptions are those of a command that the node's workflow answers.
type orderOptions struct {
	operator
	hold, incident string
}

func (o *orderOptions) order(name, short string, concerns func(status.Node) bool) *cobra.Command {
	cmd := o.signed(o.action(name, short, func(ctx context.Context, names []string) error {
		if o.cmd.Flags().Changed("hold") && o.hold == "" {
			return errors.New("--hold is empty; leave it out to clear every quarantine hold")
		}
		nodes, err := o.targets(ctx, names, concerns)
		if err != nil {
			return err
		}
		workflows, err := o.dialTemporal(ctx)
		if err != nil {
			return err
		}
		defer workflows.Close()
		command := contract.Command{By: o.who(ctx), Reason: text.Line(o.reason, 200), Hold: o.hold}
		return o.finish(each(nodes, func(_ int, n status.Node) (string, error) { return o.send(ctx, workflows, n, name, command) })...)
	}))
	cmd.Flags().StringVar(&o.incident, "incident", "", "refuse unless this is the node's open incident")
	return cmd
}

func (o *orderOptions) send(ctx context.Context, workflows temporal.Client, n status.Node, name string, command contract.Command) (string, error) {
	switch err := inReach(n); {
	case err != nil:
		return "", err
	case !n.Out:
		return "", fmt.Errorf("the node is in service, so there is nothing to %s", name)
	case name == contract.Clear && cmp.Or(o.hold, holdIDs(n)) == string(record.Maintenance):
		return "", fmt.Errorf("only gpuward maintenance end %s ends a maintenance", n.Name)
	}
	// A person may sit at the question for minutes, and means the incident that was there before it.
	command.Incident = cmp.Or(o.incident, n.Incident)
	ctx, cancel := context.WithTimeout(ctx, o.requestTimeout)
	defer cancel()
	answer, err := request.Send(ctx, workflows, n.Name, name, command)
	if err == nil && !answer.Applied {
		err = errors.New(strings.Replace(answer.Message, `{"hold":"unverified"}`, "--hold unverified", 1))
	}
	return answer.Message, err
}

func clearCommand() *cobra.Command {
	o := &orderOptions{}
	cmd := o.order(contract.Clear, "Drop a node's quarantine holds, on your word that it is fit", func(n status.Node) bool {
		return n.Managed && slices.ContainsFunc(n.Holds, func(h contract.Hold) bool {
			return plan.Clears(o.hold, h.ID, h.Gate)
		})
	})
	cmd.Flags().StringVar(&o.hold, "hold", "", "drop only the hold with this id; unverified lifts the gate")
	return cmd
}

func approveCommand() *cobra.Command {
	return new(
		orderOptions,
	).order(
		contract.Approve,
		"Allow the one step that waits for approval",
		func(n status.Node) bool { return n.WaitsFor == task.Approval },
	)
}

func repairCommand() *cobra.Command {
	o := &operator{}
	cmd := o.action("repair", "Check a node now and repair what is wrong, or give a spent ladder another round", o.repair)
	cmd.Flags().StringVar(&o.by, "by", "", "who does this (default: your Kubernetes user)")
	return o.waiting(cmd, "the repair has an outcome")
}

// repair starts all the runs before it waits for any.
func (o *operator) repair(ctx context.Context, names []string) error {
	nodes, err := o.targets(ctx, names, managed)
	if err != nil {
		return err
	}
	workflows, err := o.dialTemporal(ctx)
	if err != nil {
		return err
	}
	defer workflows.Close()
	by, runs := o.who(ctx), make([]temporal.WorkflowRun, len(nodes))
	results := each(nodes, func(i int, n status.Node) (message string, err error) {
		if err := inReach(n); err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(ctx, o.requestTimeout)
		defer cancel()
		if runs[i], err = request.Repair(ctx, workflows, n.Name, by); err != nil {
			return "", err
		}
		return "started workflow " + runs[i].GetID(), nil
	})
	ctx, cancel := o.patience(ctx)
	defer cancel()
	for i, run := range runs {
		if run != nil && o.wait {
			o.cmd.PrintErrf("node/%[1]s: waiting for the outcome; gpuward status --watch %[1]s shows the steps, and any that needs approval\n", nodes[i].Name)
			message, err := repairOutcome(ctx, run)
			results[i] = resultOf("node", nodes[i].Name, message, err)
		}
	}
	return o.finish(results...)
}

func repairOutcome(ctx context.Context, run temporal.WorkflowRun) (string, error) {
	var outcome contract.Outcome
	err := run.Get(ctx, &outcome)
	// The server can notice the deadline a moment before the context does.
	_, late := errors.AsType[*serviceerror.DeadlineExceeded](err)
	switch {
	case late || (err != nil && ctx.Err() != nil):
		return "", fmt.Errorf("stopped waiting; workflow %s goes on", run.GetID())
	case err != nil:
		return "", err
	case outcome.Result != contract.Ready:
		return "", fmt.Errorf("%s: %s", outcome.Result, outcome.Message)
	}
	return fmt.Sprintf("%s: %s", outcome.Result, outcome.Message), nil
}
