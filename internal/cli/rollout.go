package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	temporal "go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/rollout"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

func rolloutCommand() *cobra.Command {
	return group("rollout", "Roll planned work through many nodes, canaries first", rolloutStartCommand(), rolloutStatusCommand(),
		rolloutMessage(contract.Pause, "Begin no further node"),
		rolloutMessage(contract.Resume, "Go on after a pause, and accept the failures so far"),
		rolloutMessage(contract.Abort, "End a rollout; the nodes that have begun finish"),
		rolloutMessage(contract.Undo, "Take the change back on the nodes that have it"))
}

// onRollout is a command that needs Temporal, and takes a rollout's name.
func (o *operator) onRollout(verb, short string, run func(ctx context.Context, workflows temporal.Client, name string) error) *cobra.Command {
	return o.command(&cobra.Command{Use: verb + " NAME", Short: short, Args: cobra.ExactArgs(1)}, func(ctx context.Context, names []string) error {
		workflows, err := o.dialTemporal(ctx)
		if err != nil {
			return err
		}
		defer workflows.Close()
		return refusalOf(run(ctx, workflows, names[0]))
	})
}

func rolloutMessage(message, short string) *cobra.Command {
	o := &operator{}
	return o.signed(o.onRollout(message, short, func(ctx context.Context, workflows temporal.Client, name string) error {
		ctx, cancel := context.WithTimeout(ctx, o.requestTimeout)
		defer cancel()
		answer, err := request.SendToRollout(ctx, workflows, name, message, contract.Command{By: o.who(ctx), Reason: text.Line(o.reason, 200)})
		if err == nil && !answer.Applied {
			err = errors.New(answer.Message)
		}
		return o.finish(resultOf("rollout", name, answer.Message, refusalOf(err)))
	}))
}

func rolloutStatusCommand() *cobra.Command {
	o := &operator{}
	cmd := o.onRollout("status", "Show a rollout's progress", func(ctx context.Context, workflows temporal.Client, name string) error {
		return o.followRollout(ctx, workflows, name)
	})
	cmd.Flags().BoolVarP(&o.wait, "watch", "w", false, "print the progress again whenever it changes, until the rollout pauses or ends")
	return cmd
}

// followRollout waits for the rollout's first look in any case, which may refuse it.
func (o *operator) followRollout(ctx context.Context, workflows temporal.Client, name string) error {
	for last := (contract.RolloutStatus{}); ; {
		asking, cancel := context.WithTimeout(ctx, o.requestTimeout)
		s, err := request.RolloutStatus(asking, workflows, name)
		cancel()
		if err != nil {
			return err
		}
		going := s.State == contract.RolloutRunning || s.State == contract.RolloutUndoing
		looked := s.Doing != "" || !going
		if looked && (s.RolloutCounts != last.RolloutCounts || s.Doing != last.Doing || s.State != last.State) {
			err, last = o.output.print(o.cmd.OutOrStdout(), s, func(p *page) { printRollout(p, s) }), s
		}
		switch {
		case err != nil || (looked && !o.wait) || s.State == contract.RolloutDone || s.State == contract.RolloutUndone:
			return err
		case !going:
			return fmt.Errorf("rollout %s is %s", name, strings.ToLower(string(s.State)))
		case !sleep.For(ctx, 500*time.Millisecond):
			return fmt.Errorf("stopped waiting; rollout %s goes on", name)
		}
	}
}

func printRollout(p *page, s contract.RolloutStatus) {
	p.field("Rollout", fmt.Sprintf("%s (%s on %s)", s.Name, s.Input.Action, s.Input.Selector))
	p.field("State", strings.TrimSuffix(string(s.State)+": "+s.Doing, ": "))
	p.field("Progress", text.Bar(s.Done+s.Skipped+s.Failed, s.Total))
	p.field("Nodes", fmt.Sprintf("%d done, %d skipped, %d failed, %d at work, %d waiting, %d left out, of %d",
		s.Done, s.Skipped, s.Failed, s.Working, s.Waiting, s.LeftOut, s.Total))
	p.field("Time left", s.TimeLeft)
	p.field("Left out", strings.Join(s.LeftOutNodes, ", "))
	for _, failure := range s.Failures {
		p.field("Failed", failure)
	}
	if s.State == contract.RolloutPaused {
		p.field("To go on", "gpuward rollout resume|undo|abort "+s.Name)
	}
}

type rolloutOptions struct {
	operator
	spec   contract.Rollout
	expect expectation
	dryRun bool
}

func rolloutStartCommand() *cobra.Command {
	o := &rolloutOptions{spec: contract.Rollout{Canary: new(1)}}
	cmd := &cobra.Command{
		Use: "start NAME -l SELECTOR --action ACTION", Short: "Start a rollout, or go on with one of this name", Args: cobra.ExactArgs(1),
		Example: "  gpuward rollout start kernel-6.8 -l pool=h100 --action reboot --group-by rack --canary 2 --soak 1h --expect kernel=6.8.1",
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.spec.Selector, "selector", "l", "", "pick the nodes by label")
	flags.StringVar(&o.spec.Action, "action", "", "reboot, reset-gpu, update, the name of a rung, or one of the agent's operations")
	flags.StringVar(&o.spec.GroupBy, "group-by", "", "a label, such as nvidia.com/gpu.clique; nodes with the same value go together")
	flags.IntVar(o.spec.Canary, "canary", 1, "how many nodes go first, rounded up to whole groups")
	flags.StringVar(&o.spec.Soak, "soak", "", "how long the canaries must serve before the rest follow, such as 1h")
	flags.IntVar(&o.spec.MaxFailures, "max-failures", 0, "how many nodes may fail without a pause")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only print the waves, and the jobs that they would disturb")
	flags.BoolVar(&o.wait, "wait", false, "follow the progress until the rollout pauses or ends")
	flags.BoolVarP(&o.yes, "yes", "y", false, "accepted as by the other commands; a rollout asks no question")
	o.expect.flag(cmd)
	return o.signed(o.command(cmd, o.start))
}

func (o *rolloutOptions) start(ctx context.Context, names []string) error {
	o.spec.Expect, o.spec.By, o.spec.Reason = o.expect.Expect, o.who(ctx), text.Line(o.reason, 200)
	if o.dryRun {
		preview, err := status.PreviewRollout(ctx, o.kube, names[0], o.spec)
		if err != nil {
			return err
		}
		return o.output.print(o.cmd.OutOrStdout(), preview, func(p *page) { printPreview(p, preview) })
	}
	if _, err := rollout.Check(o.spec); err != nil {
		return err
	}
	workflows, err := o.dialTemporal(ctx)
	if err != nil {
		return err
	}
	defer workflows.Close()
	if _, err := request.StartRollout(ctx, workflows, names[0], o.spec); err != nil {
		return refusalOf(err)
	}
	return refusalOf(o.followRollout(ctx, workflows, names[0]))
}

func printPreview(p *page, preview status.Preview) {
	p.row("WAVE", "NODES", "JOBS")
	for i, wave := range preview.Waves {
		name := strconv.Itoa(i + 1)
		if wave.Canary {
			name += " (canary)"
		}
		p.row(name, p.some(wave.Nodes), p.some(wave.Jobs))
	}
	p.section(fmt.Sprintf("%d nodes would be changed. %d have been, %d have the expected versions, and %d are out or paused. Nothing was started.",
		preview.Waiting, preview.Done+preview.Failed, preview.Skipped, preview.LeftOut))
}
