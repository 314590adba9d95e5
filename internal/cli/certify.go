package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

func certifyCommand() *cobra.Command {
	o, isolate := &operator{check: status.Node.CheckTestable}, ""
	const short = "Test a node now, or find the nodes to blame for a failed Certification"
	cmd := o.signed(o.action("certify", short, func(ctx context.Context, names []string) error {
		if isolate == "" {
			return o.start(ctx, names, contract.WorkflowCertification, func(node string) any {
				return contract.Request{Node: node, By: o.by, Reason: text.Line(o.reason, 200)}
			})
		}
		if len(names) > 0 || o.selector != "" {
			return errors.New("give nodes or --isolate, not both")
		}
		return o.isolate(ctx, isolate)
	}))
	cmd.Use = "certify (NODE... | -l SELECTOR | --isolate NAME)"
	cmd.Flags().StringVar(&isolate, "isolate", "", "test the nodes of this failed Certification in pairs; NAME or NAMESPACE/NAME")
	return o.waiting(cmd, "the test has an outcome")
}

func (o *operator) isolate(ctx context.Context, name string) error {
	s, err := status.Load(ctx, o.kube, status.Scope{})
	if err != nil {
		return err
	}
	isolations, err := s.Isolations(name)
	if err != nil {
		return err
	}
	workflows, err := o.dialTemporal(ctx)
	if err != nil {
		return err
	}
	defer workflows.Close()
	ctx, cancel := o.patience(ctx)
	defer cancel()
	var results []result
	for _, i := range isolations {
		found := contract.IsolationStatus{Message: "started workflow " + i.ID()}
		run, err := request.StartIsolation(ctx, workflows, i)
		if err == nil && o.wait {
			o.cmd.PrintErrln("waiting for workflow", plain(i.ID()))
			if err = run.Get(ctx, &found); err == nil && len(found.Blamed) == 0 {
				err = errors.New(found.Message)
			}
		}
		results = append(results, resultOf("certification", i.Namespace+"/"+i.Name, found.Message, refusalOf(err)))
	}
	return o.finish(results...)
}

func scoresCommand() *cobra.Command {
	o := &operator{}
	cmd := &cobra.Command{
		Use: "scores", Short: "Show how the numbers that the nodes' tests report are spread, by pool and GPU model", Args: cobra.NoArgs,
	}
	return o.command(cmd, func(ctx context.Context, _ []string) error {
		s, err := status.Load(ctx, o.kube, status.Scope{})
		if err != nil {
			return err
		}
		all := s.Scores()
		return o.output.print(cmd.OutOrStdout(), map[string][]status.Score{"scores": all}, func(p *page) { printScores(p, all) })
	})
}

func printScores(p *page, all []status.Score) {
	if len(all) == 0 {
		p.line("No node has a score. A proof's or a burn-in's Job reports them in its termination message.")
		return
	}
	number := func(value float64) string { return strconv.FormatFloat(value, 'g', 4, 64) }
	p.row("POOL", "MODEL", "SCORE", "NODES", "LOWEST", "MEDIAN", "HIGHEST", "DEVIATION", "OUTLIERS")
	for _, s := range all {
		values := slices.Collect(maps.Values(s.Values))
		p.row(s.Pool, s.Model, s.Name, strconv.Itoa(s.Nodes), number(slices.Min(values)), number(s.Median), number(slices.Max(values)),
			number(s.Deviation), p.some(s.Outliers))
	}
	for _, s := range all {
		if p.wide {
			p.section("NODE", s.Name)
			for _, node := range slices.Sorted(maps.Keys(s.Values)) {
				p.row(node, number(s.Values[node]))
			}
		}
	}
}
