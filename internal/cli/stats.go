package cli

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/ops/incidents"
)

func statsCommand() *cobra.Command {
	o := &operator{formats: []string{string(formatHTML)}}
	var since time.Duration
	var by, pool string
	var top uint
	cmd := &cobra.Command{
		Use: "stats", Short: "Sum the incidents up: availability, GPU-hours lost, and which repairs help", Args: cobra.NoArgs,
		Example: "  gpuward stats --since 30d --by code -o html >report.html",
	}
	spanFlag(cmd.Flags(), &since, "since", 30*24*time.Hour, "how far to look back")
	cmd.Flags().StringVar(&by, "by", "node", "node, code, rack or pool")
	cmd.Flags().StringVar(&pool, "pool", "", "only this pool")
	cmd.Flags().UintVar(&top, "top", 10, "how many to list, the worst first; 0 lists all")
	return o.command(cmd, func(ctx context.Context, _ []string) error {
		if !slices.Contains(incidents.Groupings, by) || since == 0 {
			return errors.New("--by must be node, code, rack or pool, and --since above zero")
		}
		stats, err := status.LoadStats(ctx, o.kube, since, pool, by, int(min(top, math.MaxInt32)))
		if err != nil {
			return err
		}
		if o.output == formatHTML {
			return stats.WriteHTML(cmd.OutOrStdout())
		}
		return o.output.print(cmd.OutOrStdout(), stats, func(p *page) { printStats(p, stats) })
	})
}

func printStats(p *page, stats incidents.Stats) {
	p.line("From %s to %s", instant(stats.From), instant(stats.To))
	headings := append([]string{stats.By}, incidents.Headings...)
	for i := range headings {
		headings[i] = strings.ToUpper(headings[i])
	}
	p.section(headings...)
	p.row(append([]string{"(all)"}, stats.Fleet.Cells()...)...)
	for _, group := range stats.Groups {
		p.row(append([]string{group.Name}, group.Cells()...)...)
	}
	if len(stats.Cures) > 0 {
		p.section("FAULT", "RUNG", "TRIED", "CURED")
	}
	for _, cure := range stats.Cures {
		p.row(cure.Code, cure.Rung, strconv.Itoa(cure.Tried), strconv.Itoa(cure.Cured))
	}
}
