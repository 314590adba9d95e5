package workflows

import (
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpuward/gpuward/internal/temporal/task"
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

// index lets runs be filtered by node, pool and phase. One that was started with the right values writes none.
func (r *run) index(ctx workflow.Context) error {
	status, have := r.now.Status, workflow.GetTypedSearchAttributes(ctx)
	pool, _ := have.GetKeyword(temporal.NewSearchAttributeKeyKeyword(contract.AttributePool))
	phase, _ := have.GetKeyword(temporal.NewSearchAttributeKeyKeyword(contract.AttributePhase))
	if !r.now.Searchable || (pool == status.Pool && phase == status.Phase) {
		return nil
	}
	return workflow.UpsertTypedSearchAttributes(ctx, r.attributes()...)
}

func (r *run) attributes() []temporal.SearchAttributeUpdate {
	if !r.now.Searchable {
		return nil
	}
	return task.Attributes(r.now.Status.Node, r.now.Status.Pool, r.now.Status.Phase)
}
