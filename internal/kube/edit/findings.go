package edit

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/text"
)

const (
	// findingsBurst is a whole report. Beyond it, a node has one finding a minute announced.
	findingsBurst = 64
	// maxUnlisted is how many numbered codes that no table lists get a series of their own.
	maxUnlisted = 200
)

// findingLimits keep one agent from making Events and series without end.
type findingLimits struct {
	mu       sync.Mutex
	nodes    *lru.Cache
	unlisted sets.Set[string]
}

// of returns the node's allowance.
func (l *findingLimits) of(node string) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.nodes == nil {
		l.nodes = lru.New(10_000)
	}
	limiter, known := l.nodes.Get(node)
	if !known {
		limiter = rate.NewLimiter(rate.Every(time.Minute), findingsBurst)
		l.nodes.Add(node, limiter)
	}
	return limiter.(*rate.Limiter)
}

// label is the code, or its family once too many of those have been seen.
func (l *findingLimits) label(code string) string {
	family := finding.Unlisted(code)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case family == "" || l.unlisted.Has(code):
	case len(l.unlisted) >= maxUnlisted:
		return family + "-other"
	default:
		l.unlisted = l.unlisted.Union(sets.New(code))
	}
	return code
}

// announceFindings counts each new finding, and is all that becomes of one which calls for no action.
func (ed *Editor) announceFindings(s *plan.NodeState) {
	for _, f := range s.Findings() {
		allowance := ed.findings.of(s.Node.Name)
		if allowance.Tokens() < 1 || !ed.Events.First(text.Digest(string(s.Node.UID), f.ID, f.Since.String()), f.Since.Time) {
			continue
		}
		allowance.Allow()
		ed.Metrics.Findings.WithLabelValues(s.Pool.Name, ed.findings.label(f.Code), cmp.Or(string(f.MinAction), "none")).Inc()
		if f.MinAction == "" {
			says, unknown := "calls for no action", f.Detail == finding.DetailUnknown
			if unknown {
				says = "is unknown to gpuward"
			}
			ed.Events.Record(NodeEvent(s.Node, "Finding", fmt.Sprintf("%s %s: %s", f.ID, says, f.Message), unknown))
		}
		if f.Since.Sub(s.Now) > time.Minute {
			ed.Events.RecordOnce(NodeEvent(s.Node, "DatedAhead", "the node dates its findings in the future; check its clock", true))
		}
	}
}
