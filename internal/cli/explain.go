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
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/workflows/contract"
)

func explainCommand() *cobra.Command {
	o := &operator{}
	cmd := &cobra.Command{
		Use: "explain NODE", Short: "Show a node's holds, timeline and next step, with a link to its run",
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
			return err
		}
		e := s.Assess()[0].Explain()
		e.WorkflowID = contract.NodeWorkflowID(e.Name)
		runs := fmt.Sprintf("%s/namespaces/%s/workflows/", strings.TrimRight(*ui, "/"), url.PathEscape(conn.Namespace()))
		e.URL = runs + url.PathEscape(e.WorkflowID)
		if summary := e.Record.Summary; summary != nil && summary.Run != "" {
			e.RepairURL = runs + url.PathEscape(contract.WorkID(e.Name)) + "/" + url.PathEscape(summary.Run)
		}
		return o.output.print(cmd.OutOrStdout(), e, func(p *page) {
			printStanding(p, e, s.Now)
			printCauses(p, e, s.Now)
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

func evidenceCommand() *cobra.Command {
	o := &operator{}
	cmd := &cobra.Command{
		Use: "evidence NODE", Short: "Print what was saved before a node's resets and reboots, for a vendor's ticket",
		Args: cobra.ExactArgs(1), ValidArgsFunction: o.completing(status.NodeNames),
	}
	return o.command(cmd, func(ctx context.Context, names []string) error {
		dossier, err := status.LoadDossier(ctx, o.kube, o.namespace, names[0])
		if err != nil {
			return err
		}
		return o.output.print(cmd.OutOrStdout(), dossier, func(p *page) {
			if len(dossier.Evidence) == 0 {
				p.line("Namespace %s has no evidence of node %s. It is saved before a GPU reset, a reboot or a hook.", o.namespace, dossier.Node)
			}
			for i, e := range dossier.Evidence {
				if i > 0 && !p.wide {
					p.section(fmt.Sprintf("-o wide also prints the %d older ones.", len(dossier.Evidence)-1))
					return
				} else if i > 0 {
					p.section("---")
				}
				printEvidence(p, e)
			}
		})
	})
}

func printEvidence(p *page, e status.Evidence) {
	p.field("ConfigMap", e.ConfigMap)
	p.field("Collected", instant(e.CollectedAt))
	p.field("Boot", e.BootID)
	p.field("Kernel", e.Kernel)
	p.field("Driver", e.DriverVersion)
	for _, gap := range e.Gaps {
		p.field("Missing", gap)
	}
	if len(e.GPUs) > 0 {
		p.section("GPU", "ADDRESS", "SERIAL", "MODEL")
	}
	for _, gpu := range e.GPUs {
		p.row(gpu.UUID, gpu.Address, gpu.Serial, gpu.Model)
	}
	if len(e.Findings) > 0 {
		p.section("FINDING", "DEVICE", "SINCE", "MESSAGE")
	}
	for _, finding := range e.Findings {
		p.row(finding.Code, finding.Device, instant(finding.Since.Time), finding.Message)
	}
	if len(e.KernelLines) > 0 {
		p.section("KERNEL LOG")
	}
	for _, line := range e.KernelLines {
		p.row(line)
	}
	if len(e.Readings) > 0 {
		p.section("-o yaml also prints NVML's readings.")
	}
}
