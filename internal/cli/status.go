package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/text"
)

type statusOptions struct {
	operator
	all, watch bool
	pool       string
	view       status.View
}

func statusCommand() *cobra.Command {
	o := &statusOptions{}
	cmd := &cobra.Command{Use: "status [NODE...]", Short: "Show what is out, why, since when, and what waits for you"}
	cmd.Flags().BoolVarP(&o.all, "all", "A", false, "list the nodes that are in service too")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "print the status again whenever it changes")
	cmd.Flags().StringVar(&o.pool, "pool", "", "show only this pool")
	cmd.Flags().StringVar(&o.view.GroupBy, "group-by", "", "count the nodes by the values of this label, such as a rack's")
	cmd.Flags().StringSliceVarP(&o.view.Labels, "label-columns", "L", nil, "show these labels of each node")
	_ = cmd.RegisterFlagCompletionFunc("pool", o.completing(status.PoolNames)) // the flag exists
	return o.onNodes(cmd, o.run)
}

func (o *statusOptions) run(ctx context.Context, names []string) error {
	scope, err := o.scope(names)
	if err != nil {
		return err
	}
	o.view.All, o.view.Pool = o.all || len(names) > 0, o.pool
	if o.pool != "" {
		if _, err := status.FindPool(ctx, o.kube, o.pool); err != nil {
			return err
		}
	}
	s, err := o.load(ctx, scope)
	if err != nil {
		return err
	}
	if scope.Selector != nil && len(s.Nodes) == 0 {
		o.cmd.PrintErrf("warning: -l %s matches no node\n", plain(o.selector))
	}
	fleet := s.Status(o.view)
	if err := o.print(fleet); err != nil || !o.watch {
		return err
	}
	if err := o.follow(ctx, scope, fleet); ctx.Err() == nil {
		return err
	}
	return nil
}

// follow reads from watches, so that looking every second lists nothing.
func (o *statusOptions) follow(ctx context.Context, scope status.Scope, last status.Status) error {
	config := rest.CopyConfig(o.config)
	config.Timeout = 0 // it would end every watch
	watches, err := cache.New(config, cache.Options{Scheme: o.kube.Scheme(), DefaultTransform: cache.TransformStripManagedFields()})
	if err != nil {
		return err
	}
	go func() { _ = watches.Start(ctx) }() // it fails only if it is started twice
	for silent := false; watches.WaitForCacheSync(ctx) && sleep.For(ctx, time.Second); {
		s, err := status.Load(ctx, watches, scope)
		if err != nil {
			return err
		}
		// A watch hides an outage. This one live read shows it.
		if s.Paused, err = status.Pause(ctx, o.kube, o.namespace); err != nil {
			s.Paused = last.Paused
		}
		wasSilent := silent
		silent = err != nil && !apierrors.IsForbidden(err) && !errors.Is(err, status.ErrNoSettings)
		if silent && !wasSilent && ctx.Err() == nil {
			o.cmd.PrintErrln("warning: what is shown may be out of date:", plain(err.Error()))
		}
		if fleet := s.Status(o.view); !reflect.DeepEqual(gist(fleet), gist(last)) {
			last = fleet
			if o.output != formatJSON {
				fmt.Fprintln(o.cmd.OutOrStdout(), "---")
			}
			if err := o.print(fleet); err != nil {
				return err
			}
		}
	}
	return nil
}

// gist leaves out the times, some of which move at every look.
func gist(fleet status.Status) []any {
	var nodes []string
	for _, n := range fleet.Nodes {
		nodes = append(nodes, fmt.Sprintln(n.Name, n.Pool, n.Phase, n.Out, holdIDs(n), n.Paused, n.Next, n.WaitsFor, n.Pending))
	}
	return []any{fleet.Paused, fleet.Pools, fleet.Groups, nodes, fleet.Blind}
}

func (o *statusOptions) print(fleet status.Status) error {
	return o.output.print(o.cmd.OutOrStdout(), fleet, func(p *page) {
		printPools(p, fleet)
		printGroups(p, fleet, o.view.GroupBy)
		printNodes(p, fleet, o.view.Labels)
		printBlind(p, fleet)
		printTasks(p, fleet)
	})
}

func printPools(p *page, fleet status.Status) {
	if len(fleet.Pools) == 0 {
		p.line("There is no GPUPool.")
		return
	}
	p.row("POOL", "MODE", "NODES", "OUT", "DISRUPTED", "BREAKER", "PAUSED")
	for _, pool := range fleet.Pools {
		breaker := "closed"
		if pool.BreakerOpen {
			breaker = "OPEN"
		}
		p.row(pool.Name, string(pool.Mode), strconv.Itoa(pool.Nodes), strconv.Itoa(pool.Out),
			fmt.Sprintf("%d/%d", pool.Disrupted, pool.Budget), breaker, cmp.Or(pool.Paused, fleet.Paused))
	}
}

func printGroups(p *page, fleet status.Status, label string) {
	if len(fleet.Groups) > 0 {
		p.section(strings.ToUpper(path.Base(label)), "NODES", "OUT", "WAITING FOR YOU", "WHICH")
	}
	for _, g := range fleet.Groups {
		p.row(g.Value, strconv.Itoa(g.Nodes), strconv.Itoa(len(g.Out)), strconv.Itoa(g.Waiting), p.some(g.Out))
	}
}

func printNodes(p *page, fleet status.Status, labels []string) {
	if len(fleet.Nodes) == 0 {
		p.section("No node is out.")
		return
	}
	headings, width := []string{"NODE", "POOL", "PHASE", "OUT FOR", "HOLDS", "WHY", "NEXT"}, 50
	if p.wide {
		headings, width = append(headings, "INCIDENT", "DRIVER", "KERNEL", "VBIOS", "SERVICE", "LAST PASSED"), 1000
	}
	for _, key := range labels {
		headings = append(headings, strings.ToUpper(path.Base(key)))
	}
	p.section(headings...)
	for _, n := range fleet.Nodes {
		cells := []string{
			n.Name, n.Pool, string(n.Phase), age(fleet.Time, n.Since), text.Line(holdIDs(n), width), text.Line(why(n), width), text.Line(n.Next, width),
		}
		if v := n.Versions; p.wide {
			cells = append(cells, n.Incident, v.Driver, v.Kernel, v.VBIOS, v.Service, age(fleet.Time, n.LastPassed))
		}
		for _, key := range labels {
			cells = append(cells, n.Labels[key])
		}
		p.row(cells...)
	}
	if slices.ContainsFunc(fleet.Nodes, func(n status.Node) bool { return n.Pending }) {
		p.section("The controller has yet to store some of these holds. If that lasts, run gpuward doctor.")
	}
}

func printBlind(p *page, fleet status.Status) {
	if len(fleet.Blind) > 0 {
		p.section("CANNOT TELL", "NODES", "BECAUSE")
	}
	for _, spot := range fleet.Blind {
		nodes := strings.Join(spot.Nodes, ",")
		if !p.wide && len(spot.Nodes) > 3 {
			nodes = fmt.Sprintf("%s and %d more", strings.Join(spot.Nodes[:3], ","), len(spot.Nodes)-3)
		}
		p.row(spot.Source, nodes, spot.Message)
	}
}

// why prefers a quarantine, which is the cause of a gate more often than the other way round.
func why(n status.Node) (message string) {
	for _, h := range n.Holds {
		if !h.Gate {
			return h.Message
		}
		message = cmp.Or(message, h.Message)
	}
	return message
}

// printTasks has one line for each command, so that a breaker which stops fifty nodes is one task.
func printTasks(p *page, fleet status.Status) {
	var tasks [][]string
	seen := map[string]bool{}
	add := func(command, why string) {
		if !seen[command] {
			seen[command], tasks = true, append(tasks, []string{command, why})
		}
	}
	if fleet.Paused != "" {
		add("gpuward resume --all", "all pools are paused ("+fleet.Paused+")")
	}
	for _, pool := range fleet.Pools {
		if pool.BreakerOpen {
			add("gpuward breaker reset "+pool.Name, "the breaker is open: no disruptive step starts, and soft faults hold no node")
		}
		if pool.WouldHold > 0 {
			add("kubectl describe gpupool "+pool.Name, fmt.Sprintf("the pool only observes, and would hold %d of its nodes", pool.WouldHold))
		}
		if pool.ReadinessLost != "" {
			add("kubectl get nodes -o wide", "in pool "+pool.Name+", "+pool.ReadinessLost)
		}
		if pool.PortsLost != "" {
			add("kubectl describe gpupool "+pool.Name, "in pool "+pool.Name+", "+pool.PortsLost)
		}
		for _, matter := range pool.Matters {
			add(matter.Command, matter.Message)
		}
		if pool.Halted != "" {
			add("kubectl describe gpupool "+pool.Name, "disruption is halted: "+pool.Halted)
		}
	}
	for _, n := range fleet.Nodes {
		if n.WaitsFor != "" {
			add(cmp.Or(n.Command, "gpuward explain "+n.Name), n.Next)
		}
	}
	if len(tasks) > 0 {
		p.section("WAITING FOR YOU", "BECAUSE")
	}
	for _, task := range tasks {
		p.row(task...)
	}
}
