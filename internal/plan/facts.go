// Package plan makes every decision about one node. It does no I/O: the caller loads the Facts,
// calls Hold and perhaps one transition, and writes the Marks back in one patch.
package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/capacity"
	"github.com/gpuward/gpuward/internal/holds"
	"github.com/gpuward/gpuward/internal/policy"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Facts is all that is known of a node at one moment. Only Record and Pause are changed.
type Facts struct {
	Now  time.Time
	Node *corev1.Node
	// Pool is nil if no pool looks after the node any more.
	Pool *v1alpha1.GPUPool
	// Leaving is true if Pool is about to let the node go. It stays set until what is running has ended.
	Leaving bool
	// Record is nil if the Node has none. Hold then makes one.
	Record *record.Record
	// Health is the agent's report, of whichever boot, or nil.
	Health *v1alpha1.NodeHealthStatus
	// Pause and FleetPause say who paused this node or everything, and why. Empty means not paused.
	Pause, FleetPause string

	// queued is true while a verification waits for its turn. Its agent need not poll yet.
	queued bool

	// CertificationsKnown is false until Runs is complete. Nothing is released before then.
	CertificationsKnown bool
	Runs                []holds.Run
	Policies            *policy.Set
	Rules               *policy.Rules
	// TrialVerdict is empty while the open trial runs.
	TrialVerdict record.Verdict
	TrialMessage string

	// Notes are the history entries that this edit has added.
	Notes []record.Entry
	// Uncounted is true if a new fault must be put to the pool's breaker.
	Uncounted bool
	// PolicyError is set if a certification policy failed on this node.
	PolicyError error
	// RuleError is set if a fault rule did.
	RuleError error

	certified  holds.Decision
	reportDone bool
	letGo      bool
}

// report returns the agent's report if it is of this boot, and the pool uses the agent.
func (f *Facts) report() *v1alpha1.NodeHealthStatus {
	if !f.hasAgent() || f.Health == nil || f.Health.BootID != f.boot() {
		return nil
	}
	return f.Health
}

func (f *Facts) hasAgent() bool { return f.Pool.Spec.Agent != v1alpha1.AgentNone }

func (f *Facts) boot() string { return f.Node.Status.NodeInfo.BootID }

func (f *Facts) ready() bool { return Ready(f.Node) }

// Ready reports whether the kubelet says so.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Resource is the name under which the node's GPUs are allocatable, or "".
func (f *Facts) Resource() string { return string(capacity.Resource(f.Pool)) }

func (f *Facts) allocatable() int {
	quantity := f.Node.Status.Allocatable[corev1.ResourceName(f.Resource())]
	return int(quantity.Value())
}

// hold returns the one hold of a kind whose name is also its id, or nil.
func (f *Facts) hold(kind record.Kind) *record.Hold { return f.Record.Hold(string(kind)) }

func (f *Facts) gate() *record.Hold { return f.hold(record.Unverified) }

// PauseOf returns who paused an object and why, or "".
func PauseOf(annotations map[string]string) string {
	value, paused := annotations[v1alpha1.AnnotationPaused]
	if value = text.Line(value, 256); paused && value == "" {
		return "no reason given"
	}
	return value
}

// note adds a line to the node's history.
func (f *Facts) note(reason, format string, args ...any) {
	f.add(record.Entry{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// warn adds a line that a person should see.
func (f *Facts) warn(reason, format string, args ...any) {
	f.add(record.Entry{Reason: reason, Message: fmt.Sprintf(format, args...), Warning: true})
}

func (f *Facts) add(entry record.Entry) {
	entry.At, entry.Message = f.Now, text.Line(entry.Message, record.MaxMessage)
	f.Notes = append(f.Notes, entry)
	f.Record.History = append(f.Record.History, entry)
}

// earliest returns the first of the times that are set.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
