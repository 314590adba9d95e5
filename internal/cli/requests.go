package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"go.temporal.io/api/serviceerror"
	temporal "go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

func repairCommand() *cobra.Command {
	o, rung := &operator{}, ""
	const short = "Check a node now and repair what is wrong, or give a spent ladder another round"
	cmd := o.signed(o.action("repair", short, func(ctx context.Context, names []string) error {
		return o.start(ctx, names, contract.WorkflowRepair, func(node string) any {
			return contract.Request{Node: node, Rung: rung, By: o.by, Reason: text.Line(o.reason, 200)}
		})
	}))
	cmd.Flags().StringVar(&rung, "rung", "", "try the ladder's rung of this name next; asking for it is its approval")
	return o.waiting(cmd, "the repair has an outcome")
}

func workCommand(verb string, action v1alpha1.Action, short string) *cobra.Command {
	o, expect := &operator{}, &expectation{}
	cmd := o.signed(o.action(verb, short, func(ctx context.Context, names []string) error {
		return o.start(ctx, names, contract.WorkflowMaintenance, func(node string) any {
			return contract.Request{Node: node, Action: string(action), Expect: expect.Expect, By: o.by, Reason: text.Line(o.reason, 200)}
		})
	}))
	expect.flag(cmd)
	return o.waiting(cmd, "the node is back in service")
}

// expectation is the value of --expect.
type expectation struct{ contract.Expect }

func (e *expectation) flag(cmd *cobra.Command) {
	cmd.Flags().Var(e, "expect", "a version of the driver, kernel, vbios or service that a node must have afterwards; one that has it is skipped")
}

func (*expectation) String() string { return "" }
func (*expectation) Type() string   { return "NAME=VERSION" }

func (e *expectation) Set(value string) error {
	for pair := range strings.SplitSeq(value, ",") {
		name, version, _ := strings.Cut(pair, "=")
		field := map[string]*string{"driver": &e.Driver, "kernel": &e.Kernel, "vbios": &e.VBIOS, "service": &e.Service}[strings.ToLower(name)]
		if field == nil || version == "" {
			return errors.New("it must look like kernel=6.8.1, for driver, kernel, vbios or service")
		}
		*field = version
	}
	return plan.CheckExpect(e.Expect)
}

// start starts a workflow for each node before it waits for any.
func (o *operator) start(ctx context.Context, names []string, workflow string, input func(node string) any) error {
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
		if err = inReach(n); err == nil && o.check != nil {
			err = o.check(n)
		}
		if err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(ctx, o.requestTimeout)
		defer cancel()
		if runs[i], err = request.Start(ctx, workflows, workflow, n.Name, by, input(n.Name)); err != nil {
			return "", err
		}
		return "started workflow " + runs[i].GetID(), nil
	})
	ctx, cancel := o.patience(ctx)
	defer cancel()
	for i, run := range runs {
		if run != nil && o.wait {
			o.cmd.PrintErrf("node/%[1]s: waiting for the outcome; gpuward status --watch %[1]s shows the steps, and any that needs approval\n", nodes[i].Name)
			message, err := outcomeOf(ctx, run)
			results[i] = resultOf("node", nodes[i].Name, message, err)
		}
	}
	return o.finish(results...)
}

func outcomeOf(ctx context.Context, run temporal.WorkflowRun) (string, error) {
	var outcome contract.Outcome
	err := run.Get(ctx, &outcome)
	// The server can notice the deadline a moment before the context does.
	_, late := errors.AsType[*serviceerror.DeadlineExceeded](err)
	switch {
	case late || (err != nil && ctx.Err() != nil):
		return "", fmt.Errorf("stopped waiting; workflow %s goes on", run.GetID())
	case err != nil:
		return "", refusalOf(err)
	case outcome.Result != contract.Ready && !outcome.Replaced():
		return "", fmt.Errorf("%s: %s", outcome.Result, outcome.Message)
	}
	return fmt.Sprintf("%s: %s", outcome.Result, outcome.Message), nil
}

// refusalOf leaves out the ids and types that Temporal wraps around a workflow's own words.
func refusalOf(err error) error {
	if refusal, ok := errors.AsType[*sdk.ApplicationError](err); ok {
		return errors.New(refusal.Message())
	}
	return err
}
