package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/workflows/contract"
)

func explainCommand() *cobra.Command {
	o := &operator{}
	cmd := &cobra.Command{
		Use: "explain (NODE | INCIDENT)", Short: "Show a node's holds, timeline and next step, or all that is known of an incident",
		Args: cobra.ExactArgs(1), ValidArgsFunction: o.completing(status.NodeNames),
	}
	ui := cmd.Flags().String(
		"temporal-ui",
		cmp.Or(os.Getenv("TEMPORAL_UI_URL"), "http://localhost:8233"),
		"Temporal's web UI, for the link; also TEMPORAL_UI_URL",
	)
	return o.command(cmd, func(ctx context.Context, names []string) error {
		s, err := o.load(ctx, status.Scope{Names: names})
		if err != nil {
			return o.explainIncident(ctx, names[0], err)
		}
		e := s.Assess()[0].Explain()
		e.WorkflowID = contract.NodeWorkflowID(e.Name)
		e.URL = conn.Link(*ui, e.WorkflowID)
		if summary := e.Record.Summary; summary != nil && summary.Run != "" {
			e.RepairURL = conn.Link(*ui, contract.WorkID(e.Name)) + "/" + url.PathEscape(summary.Run)
		}
		if e.Incidents, err = incidents.Find(ctx, o.kube, incidents.Filter{Node: e.Name}); err != nil {
			cmd.PrintErrln("warning:", plain(err.Error()))
		}
		e.Incidents = e.Incidents[:min(len(e.Incidents), 10)]
		return o.output.print(cmd.OutOrStdout(), e, func(p *page) {
			printStanding(p, e, s.Now)
			printCauses(p, e, s.Now)
			if len(e.Incidents) > 0 {
				p.line("")
				printIncidents(p, e.Incidents, s.Now)
			}
		})
	})
}

func printStanding(p *page, e status.Explanation, now time.Time) {
	var tried []string
	for _, action := range slices.Sorted(maps.Keys(e.Attempts)) {
		tried = append(tried, fmt.Sprintf("%s x%d", action, e.Attempts[action]))
	}
	p.field("Node", e.Name)
	p.field("Pool", e.Pool)
	if e.StillServes() {
		p.field("Phase", "should be "+string(e.Phase)+", but has no taint and is still in service")
	} else {
		p.field("Phase", string(e.Phase))
	}
	p.field("Out for", age(now, e.Since))
	p.field("Incident", e.Incident)
	p.field("Tried", strings.Join(tried, ", "))
	p.field("Isolation", e.Isolation)
	p.field("Last passed", instant(e.LastPassed))
	p.field("Paused", e.Paused)
	p.field("Next", cmp.Or(e.Next, "nothing; the node is in service"))
	for _, source := range slices.Sorted(maps.Keys(e.Blind)) {
		p.field("Cannot tell", source+": "+e.Blind[source])
	}
	p.field("Looks again", instant(e.Until))
	p.field("Waits for", string(e.WaitsFor))
	p.field("Will evict", e.WillEvict)
	p.field("To go on", e.Command)
	p.field("Run", e.URL)
	p.field("Repair", e.RepairURL)
	if e.Pending {
		p.field("Note", "the controller has yet to store these holds; if that lasts, run gpuward doctor")
	}
}

func printCauses(p *page, e status.Explanation, now time.Time) {
	if len(e.Holds) > 0 {
		p.section("HOLD", "KIND", "FOR", "MESSAGE")
	}
	for _, h := range e.Holds {
		kind := "quarantine"
		if h.Gate {
			kind = "gate"
		}
		p.row(h.ID, kind, age(now, h.Since), h.Message)
	}
	if len(e.Findings) > 0 {
		p.section("FINDING", "CALLS FOR", "MESSAGE")
	}
	for _, finding := range e.Findings {
		callsFor := string(finding.Repair)
		if finding.Ignored != "" {
			callsFor = "nothing: " + finding.Ignored
		}
		p.row(finding.ID, callsFor, finding.Message)
	}
	if len(e.Timeline) > 0 {
		p.section("TIME", "EVENT", "BY", "MESSAGE")
	}
	for _, moment := range e.Timeline {
		p.row(instant(moment.Time), moment.Reason, moment.By, moment.Message)
	}
}
