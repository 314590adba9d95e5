package workflows

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// describe sets what the web UI shows. It is Markdown, so all that came from outside stands in code spans.
func (r *run) describe(ctx workflow.Context) {
	parts := []string{describeStatus(r.now.Status)}
	if r.incident != nil {
		parts = append(parts, describeIncident(r.incident))
	}
	var holds []string
	for _, h := range r.now.Status.Holds {
		holds = append(holds, text.Code(strings.TrimSuffix(h.ID+": "+h.Message, ": "))+" since "+h.Since.Format(time.RFC3339))
	}

	parts = slices.Concat(parts, list("Why it is held", holds), list("Commands", coded(r.messages)))
	if r.now.Advice != "" {
		// Indented, so that nothing in it can end the block.
		parts = append(parts, "**To find the nodes at fault,** apply:", "    "+strings.ReplaceAll(strings.TrimSpace(r.now.Advice), "\n", "\n    "))
	}
	workflow.SetCurrentDetails(ctx, strings.Join(parts, "\n\n"))
}

func list(heading string, items []string) []string {
	if len(items) == 0 {
		return nil
	}
	return []string{"**" + heading + ":**", "- " + strings.Join(items, "\n- ")}
}

func describeStatus(status contract.Status) string {
	details := "**Node** " + text.Code(status.Node)
	if status.Phase != "" {
		details += fmt.Sprintf(" of pool %s is **%s**", text.Code(status.Pool), status.Phase)
	}
	if status.Doing != "" {
		details += "\n\n**Now:** " + text.Code(status.Doing)
	}
	if status.Procedure != "" {
		details += fmt.Sprintf(" (%s, as %s)", status.Procedure, text.Code(contract.WorkID(status.Node)))
	}
	if status.WaitingFor == string(task.Approval) {
		details += fmt.Sprintf("\n\n**To go on,** run %s, or send `approve` to %s",
			text.Code("gpuward approve "+status.Node), text.Code(contract.NodeWorkflowID(status.Node)))
	}
	if !status.Until.IsZero() {
		details += "\n\n**Looks again** on any change, and at " + status.Until.Format(time.RFC3339)
	}
	return details
}

func describeIncident(incident *contract.Incident) string {
	lines := []string{"Fault: " + text.Code(strings.Join(incident.Faults, ", "))}
	for _, a := range incident.Attempts {
		line := "Rung " + text.Code(strings.TrimSpace(cmp.Or(a.Name, a.Rung)+" "+a.Version))
		if a.ApprovedBy != "" {
			line += ", approved by " + text.Code(a.ApprovedBy)
		}
		lines = append(lines, line+": "+cmp.Or(a.Result, "under way"))
	}
	if evicted := strings.Join(incident.Evicted, ", "); incident.MoreEvicted {
		lines = append(lines, "Pods evicted: "+text.Code(evicted)+" and others")
	} else if evicted != "" {
		lines = append(lines, "Pods evicted: "+text.Code(evicted))
	}
	if incident.ClearedBy != "" {
		lines = append(lines, "Cleared by "+text.Code(incident.ClearedBy))
	}
	out := "Out of service since " + incident.Began.Format(time.RFC3339)
	if incident.OutOfService != "" {
		out = "Was out of service for " + incident.OutOfService
	}
	lines = append(lines, out)
	return strings.Join(list("Incident "+text.Code(incident.ID), lines), "\n\n")
}

// summaryOf is the first clause, without markup. The UI shows a summary as Markdown in some places and as text in others.
func summaryOf(doing string) string {
	doing, _, _ = strings.Cut(doing, ": ") // a PCI address has colons too
	doing, _, _ = strings.Cut(doing, ";")
	return text.Line(strings.Map(func(r rune) rune {
		if strings.ContainsRune("\\`*_[]<>!#~|&@", r) {
			return ' '
		}
		return r
	}, doing), 180)
}
