package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The commands of this file need only Kubernetes, and so work while Temporal is down.

type pauseOptions struct {
	operator
	pool string
	all  bool
}

func (o *pauseOptions) scoped(cmd *cobra.Command) *cobra.Command {
	cmd.Use = cmd.Name() + " (NODE... | -l SELECTOR | --pool POOL | --all)"
	cmd.Flags().StringVar(&o.pool, "pool", "", "a whole pool")
	cmd.Flags().BoolVar(&o.all, "all", false, "all pools")
	cmd.MarkFlagsMutuallyExclusive("pool", "all", "selector")
	_ = cmd.RegisterFlagCompletionFunc("pool", o.completing(status.PoolNames)) // the flag exists
	return cmd
}

func pauseCommand() *cobra.Command {
	o := &pauseOptions{}
	return o.scoped(o.signed(o.action("pause", "Start nothing new on a node, in a pool, or anywhere", func(ctx context.Context, names []string) error {
		return o.set(ctx, names, o.signature(ctx), "paused")
	})))
}

func resumeCommand() *cobra.Command {
	o := &pauseOptions{}
	return o.scoped(o.signed(o.action("resume", "End a pause", func(ctx context.Context, names []string) error {
		return o.set(ctx, names, "", "resumed")
	})))
}

// set resumes if pause is empty.
func (o *pauseOptions) set(ctx context.Context, names []string, pause, done string) error {
	mark := func(object client.Object) (string, error) {
		if pause == "" && plan.PauseOf(object.GetAnnotations()) == "" {
			return "it has no pause of its own", nil
		}
		err := status.Annotate(ctx, o.kube, object, v1alpha1.AnnotationPaused, pause)
		if err == nil && pause == "" {
			o.audit(ctx, object, "ResumeAsked")
		}
		return done, err
	}
	o.who(ctx)
	switch {
	case (o.all || o.pool != "") && len(names) > 0:
		return errors.New("give nodes, --pool or --all, and only one of them")
	case o.all:
		return o.finish(resultOf("pools", "all", done, o.setAll(ctx, pause)))
	case o.pool != "":
		pool, err := status.FindPool(ctx, o.kube, o.pool)
		if err != nil {
			return err
		}
		message, err := mark(pool)
		return o.finish(resultOf("pool", pool.Name, message, err))
	}
	nodes, err := o.targets(ctx, names, func(n status.Node) bool { return n.Paused != "" || (pause != "" && n.Managed) })
	if err != nil {
		return err
	}
	return o.finish(each(nodes, func(_ int, n status.Node) (string, error) { return mark(n.Object) })...)
}

func (o *pauseOptions) setAll(ctx context.Context, pause string) error {
	// In the wrong namespace, a new Secret would look like success and pause nothing.
	if _, err := status.Pause(ctx, o.kube, o.namespace); err != nil {
		return err
	}
	warnings, err := settings.All.Set(ctx, o.kube, o.namespace, settings.Paused, cmp.Or(pause, "false"))
	for _, warning := range warnings {
		o.cmd.PrintErrln("warning:", warning)
	}
	return err
}

func reportCommand() *cobra.Command {
	o := &operator{}
	return o.signed(o.action("report", "Quarantine a node for a fault that you have seen", func(ctx context.Context, names []string) error {
		if strings.TrimSpace(o.reason) == "" {
			return errors.New("a report needs --reason, which says what is wrong")
		}
		nodes, err := o.targets(ctx, names, managed)
		if err != nil {
			return err
		}
		report := o.signature(ctx)
		return o.finish(each(nodes, func(_ int, n status.Node) (string, error) {
			if err := inReach(n); err != nil {
				return "", err
			}
			return "reported", status.Annotate(ctx, o.kube, n.Object, v1alpha1.AnnotationReport, report)
		})...)
	}))
}

func breakerCommand() *cobra.Command {
	o := &operator{}
	reset := &cobra.Command{
		Use: "reset POOL", Short: "Acknowledge the present faults, and let repairs go on",
		Args: cobra.ExactArgs(1), ValidArgsFunction: o.completing(status.PoolNames),
	}
	reset.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask before faults take their nodes out, and repairs start")
	return group("breaker", "Deal with a pool's breaker", o.signed(o.command(reset, func(ctx context.Context, names []string) error {
		pool, err := status.FindPool(ctx, o.kube, names[0])
		if err != nil {
			return err
		}
		if !budget.BreakerOpen(pool) { // a reset would also forget the faults that it is counting
			return o.finish(resultOf("pool", pool.Name, "the breaker is closed, and was left alone", nil))
		}
		if err := o.confirmReset(ctx, pool.Name); err != nil {
			return err
		}
		value := fmt.Sprintf("%s (%s)", o.signature(ctx), time.Now().UTC().Format(time.RFC3339Nano))
		err = status.Annotate(ctx, o.kube, pool, v1alpha1.AnnotationBreakerReset, value)
		return o.finish(resultOf("pool", pool.Name, "the faults are acknowledged, and the controller closes the breaker", err))
	})))
}

// confirmReset shows the nodes that wait for it, which may be far more than opened the breaker.
func (o *operator) confirmReset(ctx context.Context, pool string) error {
	s, err := status.Load(ctx, o.kube, status.Scope{})
	if err != nil {
		return err
	}
	nodes := slices.DeleteFunc(s.Assess(), func(n status.Node) bool { return n.Pool != pool || n.WaitsFor != task.BreakerReset })
	if len(nodes) == 0 {
		return nil
	}
	return o.confirm(ctx, nodes)
}

func recordCommand() *cobra.Command {
	o := &operator{}
	reset := o.action("reset", "Discard a node's record; one that is out stays out", o.resetRecords)
	return group("record", "Deal with the record on a Node", o.signed(reset))
}

func (o *operator) resetRecords(ctx context.Context, names []string) error {
	nodes, err := o.targets(ctx, names, func(n status.Node) bool { return n.WaitsFor == status.AwaitsRecordReset })
	if err == nil && len(nodes) == 1 && len(names) > 0 {
		err = o.confirm(ctx, nodes) // there is no way back, so one node is asked about too
	}
	if err != nil {
		return err
	}
	signature := o.signature(ctx)
	return o.finish(each(nodes, func(_ int, n status.Node) (string, error) {
		out, err := status.ResetRecord(ctx, o.kube, n.Name)
		if err != nil {
			return "", err
		}
		done := "the record is discarded"
		// The timeline has gone with the record, so only an Event can say who did it.
		event := events.Event{Object: events.About("v1", "Node", n.Object), Reason: "RecordReset", Message: done + " by " + signature, Warning: true}
		if out {
			done += ", and the node stays out; gpuward explain " + n.Name + " shows what releases it"
		}
		if err := o.kube.Create(ctx, event.Resource()); err != nil {
			done += "; no Event tells of it: " + err.Error()
		}
		return done, nil
	})...)
}

// audit says in an Event who has removed a mark and why, since no mark is left to say it. The action stands without it.
func (o *operator) audit(ctx context.Context, object client.Object, reason string) {
	about := events.About("v1", "Node", object)
	if _, isPool := object.(*v1alpha1.GPUPool); isPool {
		about = events.About(v1alpha1.GroupVersion.String(), "GPUPool", object)
	}
	_ = o.kube.Create(ctx, events.Event{Object: about, Reason: reason, Message: "by " + o.signature(ctx)}.Resource())
}
