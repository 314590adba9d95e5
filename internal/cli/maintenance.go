package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func maintenanceCommand() *cobra.Command {
	o, end := &maintenanceOptions{}, &operator{}
	begin := o.waiting(o.signed(o.action("begin", "Hold and drain a node, and leave it alone", o.beginMaintenance)), "the node is drained")
	begin.Flags().BoolVar(&o.withinBudget, "within-budget", false, "have each node wait for a slot of its pool's budget, and return at once")
	o.warn = o.warnOfBudget
	return group("maintenance", "Take nodes out for work by hand, and bring them back", begin,
		end.waiting(end.signed(end.action("end", "Enroll a node again, with its pool's proof", end.endMaintenance)), "the node is in service"))
}

type maintenanceOptions struct {
	operator
	withinBudget bool
}

func (o *maintenanceOptions) warnOfBudget(s *status.Snapshot, nodes []status.Node) {
	for _, pool := range s.Pools {
		serving := slices.DeleteFunc(slices.Clone(nodes), func(n status.Node) bool { return n.Pool != pool.Name || n.Out })
		if free := pool.Status.Budget.Limit - pool.Status.Budget.InUse; !o.withinBudget && len(serving) > max(int(free), 1) {
			o.cmd.PrintErrf("warning: this drains %d nodes of pool %s at once, and its budget has %d free slots; --within-budget has them take turns\n",
				len(serving), pool.Name, max(free, 0))
		}
	}
}

func wantedForMaintenance(n status.Node) bool {
	_, wanted := n.Object.Annotations[v1alpha1.AnnotationMaintenance]
	return wanted
}

func (o *maintenanceOptions) beginMaintenance(ctx context.Context, names []string) error {
	nodes, err := o.targets(ctx, names, managed)
	if err != nil {
		return err
	}
	signature, budgeted, message := o.signature(ctx), "", "maintenance is asked for; the node is not drained yet"
	if o.withinBudget {
		o.wait, budgeted, message = false, "true", "maintenance is asked for, and begins when the budget has a slot; gpuward status shows that"
	}
	results := each(nodes, func(_ int, n status.Node) (string, error) {
		if err := inReach(n); err != nil {
			return "", err
		}
		return message, status.Annotate(ctx, o.kube, n.Object, v1alpha1.AnnotationMaintenance, signature, v1alpha1.AnnotationWithinBudget, budgeted)
	})
	return o.finish(o.await(ctx, results, func(n status.Node) (string, error) {
		switch hold := n.Record.Hold(string(record.Maintenance)); {
		case !wantedForMaintenance(n):
			return "", errors.New("someone has ended the maintenance")
		case hold != nil && hold.Evicted:
			return "drained; gpuward leaves it alone until gpuward maintenance end " + n.Name, nil
		case n.WaitsFor == task.Person:
			return "", fmt.Errorf("not drained yet: %s", n.Next)
		}
		return "", nil
	})...)
}

func (o *operator) endMaintenance(ctx context.Context, names []string) error {
	nodes, err := o.targets(ctx, names, wantedForMaintenance)
	if err != nil {
		return err
	}
	o.who(ctx)
	results := each(nodes, func(_ int, n status.Node) (string, error) {
		if !wantedForMaintenance(n) {
			return "", errors.New("it is not in maintenance")
		}
		defer o.audit(ctx, n.Object, "MaintenanceEndAsked")
		return "the maintenance is ended; the node is not in service yet",
			status.Annotate(ctx, o.kube, n.Object, v1alpha1.AnnotationMaintenance, "", v1alpha1.AnnotationWithinBudget, "")
	})
	return o.finish(o.await(ctx, results, func(n status.Node) (string, error) {
		switch {
		case !n.Out:
			return "in service", nil
		case n.WaitsFor != "" && !n.Pending:
			return "", fmt.Errorf("still held by %s: %s", holdIDs(n), n.Next)
		}
		return "", nil
	})...)
}

// await follows the nodes whose result is OK so far, until settled has a message or an error for each.
// It prints every new step, which names the pod that blocks a drain.
func (o *operator) await(ctx context.Context, results []result, settled func(status.Node) (string, error)) []result {
	open, shown := map[string]*result{}, map[string]string{}
	for i := range results {
		if results[i].OK && o.wait {
			open[results[i].Name] = &results[i]
		}
	}
	ctx, cancel := o.patience(ctx)
	defer cancel()
	var err error
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 1.25, Cap: 5 * time.Second, Steps: math.MaxInt}
	for len(open) > 0 && err == nil {
		var s *status.Snapshot
		if !sleep.For(ctx, backoff.Step()) {
			err = ctx.Err()
		} else if s, err = status.Load(ctx, o.kube, status.Scope{Names: slices.Collect(maps.Keys(open))}); err == nil {
			s.Paused, _ = status.Pause(ctx, o.kube, o.namespace) // only the words depend on it
			o.noteProgress(s.Assess(), open, shown, settled)
		}
	}
	for name, r := range open {
		*r = resultOf("node", name, "", fmt.Errorf("stopped waiting (%w); %s, and gpuward goes on", err, r.Message))
	}
	return results
}

func (o *operator) noteProgress(nodes []status.Node, open map[string]*result, shown map[string]string, settled func(status.Node) (string, error)) {
	for _, n := range nodes {
		message, err := settled(n)
		if message == "" && err == nil {
			err = inReach(n)
		}
		if message != "" || err != nil {
			*open[n.Name] = resultOf("node", n.Name, message, err)
			delete(open, n.Name)
		} else if n.Next != shown[n.Name] {
			shown[n.Name] = n.Next
			o.cmd.PrintErrln(plain("node/" + n.Name + ": " + n.Next))
		}
	}
}
