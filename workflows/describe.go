package workflows

import (
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// describe sets what the web UI shows. It is Markdown, so all that came from outside stands in code spans.
func (r *run) describe(ctx workflow.Context) {
	status := r.now.Status
	details := ""
	add := func(format string, args ...any) { details += fmt.Sprintf(format, args...) }
	add("**Node** %s", text.Code(status.Node))
	if status.Phase != "" {
		add(" of pool %s is **%s**", text.Code(status.Pool), status.Phase)
	}
	if status.Incident != "" {
		add(", incident %s", text.Code(status.Incident))
	}
	if status.Doing != "" {
		add("\n\n**Now:** %s", text.Code(status.Doing))
	}
	if status.Procedure != "" {
		add(" (%s, as %s)", status.Procedure, text.Code(contract.WorkID(status.Node)))
	}
	if !status.Until.IsZero() {
		add("\n\n**Looks again** on any change, and at %s", status.Until.Format(time.RFC3339))
	}
	if len(status.Holds) > 0 {
		add("\n\n**Why it is held:**\n")
	}
	for _, h := range status.Holds {
		add("\n- %s since %s", text.Code(strings.TrimSuffix(h.ID+": "+h.Message, ": ")), h.Since.Format(time.RFC3339))
	}
	if len(r.messages) > 0 {
		add("\n\n**Commands:**\n")
	}
	for _, line := range r.messages {
		add("\n- %s", text.Code(line))
	}
	if r.now.Advice != "" {
		// Indented, so that nothing in it can end the block.
		add("\n\n**To find the nodes at fault,** apply:\n\n    %s", strings.ReplaceAll(strings.TrimSpace(r.now.Advice), "\n", "\n    "))
	}
	workflow.SetCurrentDetails(ctx, details)
}

// summaryOf is the first clause, without markup. The UI shows a summary as Markdown in some places and as text in others.
func summaryOf(doing string) string {
	if end := strings.IndexAny(doing, ":;"); end >= 0 {
		doing = doing[:end]
	}
	return text.Line(strings.Map(func(r rune) rune {
		if strings.ContainsRune("\\`*_[]<>!#~|&@", r) {
			return ' '
		}
		return r
	}, doing), 180)
}

// index lets runs be filtered by node, pool and phase.
func (r *run) index(ctx workflow.Context) error {
	status := r.now.Status
	latest := [2]string{status.Pool, status.Phase}
	if !r.now.Searchable || latest == r.indexed {
		return nil
	}
	r.indexed = latest
	return workflow.UpsertTypedSearchAttributes(ctx,
		temporal.NewSearchAttributeKeyKeyword(contract.AttributeNode).ValueSet(status.Node),
		temporal.NewSearchAttributeKeyKeyword(contract.AttributePool).ValueSet(status.Pool),
		temporal.NewSearchAttributeKeyKeyword(contract.AttributePhase).ValueSet(status.Phase))
}
