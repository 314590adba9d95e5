package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuward/gpuward/internal/cli/status"
)

// atOnce bounds the nodes that a bulk action deals with at the same time.
const atOnce = 16

// result is what came of an action on one object. Its JSON is a promise to users.
type result struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	OK      bool   `json:"ok"`
	Message string `json:"message"`
}

func resultOf(kind, name, message string, err error) result {
	if err != nil {
		message = err.Error()
	}
	return result{Kind: kind, Name: name, OK: err == nil, Message: message}
}

// finish prints the results, and fails if any is not OK.
func (o *operator) finish(results ...result) error {
	err := o.output.print(o.cmd.OutOrStdout(), map[string][]result{"results": results}, func(p *page) {
		for _, r := range results {
			if r.OK {
				p.line("%s/%s: %s", r.Kind, r.Name, r.Message)
			} else {
				o.cmd.PrintErrln(plain(fmt.Sprintf("%s/%s failed: %s", r.Kind, r.Name, r.Message)))
			}
		}
	})
	if failed := len(slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.OK })); failed > 0 {
		return fmt.Errorf("%d of %d failed", failed, len(results))
	}
	return err
}

// onNodes makes a command take nodes by name or by label.
func (o *operator) onNodes(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "pick the nodes by label")
	cmd.ValidArgsFunction = o.completing(status.NodeNames)
	return o.command(cmd, run)
}

// action is a command that changes nodes.
func (o *operator) action(verb, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " (NODE... | -l SELECTOR)", Short: short}
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask before acting on several nodes")
	return o.onNodes(cmd, run)
}

// waiting adds the flags of an action that takes time.
func (o *operator) waiting(cmd *cobra.Command, what string) *cobra.Command {
	cmd.Flags().BoolVar(&o.wait, "wait", true, "wait until "+what)
	spanFlag(cmd.Flags(), &o.timeout, "timeout", 0, "stop waiting after this long; 0 waits for ever")
	return cmd
}

// patience ends with --timeout.
func (o *operator) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.timeout > 0 {
		return context.WithTimeout(ctx, o.timeout)
	}
	return context.WithCancel(ctx)
}

func (o *operator) scope(names []string) (scope status.Scope, err error) {
	switch {
	case slices.Contains(names, ""):
		return scope, errors.New("a node's name is empty")
	case o.selector == "":
		return status.Scope{Names: names}, nil
	case len(names) > 0:
		return scope, errors.New("give names or -l, not both")
	}
	if scope.Selector, err = labels.Parse(o.selector); err != nil {
		return scope, fmt.Errorf("-l %q is no label selector; write it like pool=h100, or 'rack in (a,b)'", o.selector)
	}
	return scope, nil
}

// targets returns the nodes to act on, once a bulk action has been confirmed. A selector picks only the
// nodes that the action concerns. A node that is named gets the action in any case, and so an answer.
func (o *operator) targets(ctx context.Context, names []string, concerns func(status.Node) bool) ([]status.Node, error) {
	scope, err := o.scope(names)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 && scope.Selector == nil {
		return nil, errors.New("name a node, or pick several with -l")
	}
	s, err := status.Load(ctx, o.kube, scope)
	if err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(s.Assess(), func(n status.Node) bool { return len(names) == 0 && !concerns(n) })
	if len(s.Nodes) == 0 {
		return nil, fmt.Errorf("-l %s matches no node", o.selector)
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf(
			"-l %s matches %d nodes, and %s applies to none; gpuward status --all shows how they stand",
			o.selector,
			len(s.Nodes),
			o.verb(),
		)
	}
	if o.warn != nil {
		o.warn(s, nodes)
	}
	if len(nodes) > 1 || len(names) == 0 {
		err = o.confirm(ctx, nodes)
	}
	return nodes, err
}

func (o *operator) verb() string {
	return strings.TrimPrefix(o.cmd.CommandPath(), o.cmd.Root().CommandPath()+" ")
}

func (o *operator) confirm(ctx context.Context, nodes []status.Node) error {
	if o.yes {
		return nil
	}
	const shown = 20
	for _, n := range nodes[:min(len(nodes), shown)] {
		o.cmd.PrintErrln(" ", plain(fmt.Sprintf("%s  %s  %s", n.Name, n.Phase, cmp.Or(holdIDs(n), n.Next))))
		if n.WillEvict != "" {
			o.cmd.PrintErrln("    Will evict:", plain(n.WillEvict))
		}
	}
	if len(nodes) > shown {
		o.cmd.PrintErrf("  and %d more\n", len(nodes)-shown)
	}
	o.cmd.PrintErrf("%s: go on with these %d? [y/N] ", o.verb(), len(nodes))
	typed := make(chan string, 1)
	go func() { // a read cannot be interrupted
		answer, _ := bufio.NewReader(o.cmd.InOrStdin()).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed; answer y, or pass --yes")
}

// each acts on all the nodes: one that fails does not stop the rest.
func each(nodes []status.Node, act func(int, status.Node) (string, error)) []result {
	results := make([]result, len(nodes))
	var running errgroup.Group
	running.SetLimit(atOnce)
	for i, n := range nodes {
		running.Go(func() error {
			message, err := act(i, n)
			results[i] = resultOf("node", n.Name, message, err)
			return nil
		})
	}
	_ = running.Wait() // the errors are in the results
	return results
}

func managed(n status.Node) bool { return n.Managed }

// inReach refuses a node on which gpuward would do nothing.
func inReach(n status.Node) error {
	if !n.Managed || n.WaitsFor == status.AwaitsRecordReset {
		return errors.New(n.Next)
	}
	return nil
}

func holdIDs(n status.Node) string {
	var ids []string
	for _, h := range n.Holds {
		ids = append(ids, h.ID)
	}
	return strings.Join(ids, ",")
}
