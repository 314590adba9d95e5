package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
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
	case !n.Out && !n.Record.Work.Open():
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
