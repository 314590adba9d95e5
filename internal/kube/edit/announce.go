package edit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// announce turns the history that has been stored into Events, log lines and metrics.
func (ed *Editor) announce(s *plan.NodeState) {
	// The Event for a repair that has succeeded says that all is cured.
	repaired := slices.ContainsFunc(s.Notes, func(note record.Entry) bool { return note.Reason == record.ReasonAttemptSucceeded })
	for _, note := range s.Notes {
		message := note.Message
		if note.By != "" {
			message = "by " + note.By + ", " + message
		}
		if note.Reason != record.ReasonCured || !repaired {
			ed.Events.Record(NodeEvent(s.Node, note.Reason, message, note.Warning))
		}
		ed.Metrics.Transitions.WithLabelValues(s.Record.Pool, note.Reason).Inc()
	}
	if s.PolicyError != nil &&
		ed.Events.RecordOnce(NodeEvent(s.Node, "PolicyFailed", s.PolicyError.Error()+"; no hold is raised or released by it", true)) {
		ed.Metrics.CertificationErrors.WithLabelValues("policy").Inc()
	}
	if s.RuleError != nil && ed.Events.RecordOnce(NodeEvent(s.Node, "RuleFailed", s.RuleError.Error()+"; it was passed over", true)) {
		ed.Metrics.Errors.WithLabelValues("rule").Inc()
	}
	if s.Pool != nil {
		ed.announceFindings(s)
	}
}

// AnnounceGone tells of a replacement that has succeeded, for which no record is left.
func (ed *Editor) AnnounceGone(node *corev1.Node) {
	r, _ := record.Of(node) // one that cannot be read tells nothing
	if r != nil && r.ReplacementAsked != "" && r.AttemptIn(record.Started) != nil {
		ed.Events.Record(NodeEvent(node, record.ReasonReplaced, "the node's owner has removed it, which closes incident "+r.Incident.ID, false))
		ed.Metrics.Transitions.WithLabelValues(r.Pool, record.ReasonReplaced).Inc()
	}
}

// NodeEvent is an Event about a Node.
func NodeEvent(node *corev1.Node, reason, message string, warning bool) events.Event {
	return events.Event{Object: events.About("v1", "Node", node), Reason: reason, Message: message, Warning: warning}
}

// PoolEvent is an Event about a GPUPool.
func PoolEvent(pool *v1alpha1.GPUPool, reason, message string, warning bool) events.Event {
	return events.Event{Object: events.About(v1alpha1.GroupVersion.String(), "GPUPool", pool), Reason: reason, Message: message, Warning: warning}
}

// AnnouncePool tells in Events what a write has changed in a pool's status.
func (ed *Editor) AnnouncePool(pool *v1alpha1.GPUPool, before *v1alpha1.GPUPoolStatus) {
	say := func(reason, message string, warning bool) {
		ed.Events.Record(PoolEvent(pool, reason, message, warning))
	}
	now := &pool.Status
	if budget.BreakerOpen(pool) && before.Breaker.State != v1alpha1.BreakerOpen {
		say(
			"BreakerOpened",
			fmt.Sprintf("%d nodes faulted within %s, so no disruptive step starts. To go on: kubectl annotate --overwrite gpupool %s %s=\"$(date)\"",
				len(now.Breaker.Faults), budget.Window(pool), pool.Name, v1alpha1.AnnotationBreakerReset),
			true,
		)
	}
	if now.Breaker.Reset != before.Breaker.Reset {
		say("BreakerReset", "the present faults are acknowledged: "+now.Breaker.Reset, false)
	}
	if now.Budget.Halted != "" && before.Budget.Halted == "" {
		say("DisruptionHalted", now.Budget.Halted, true)
	}
	if lost := now.ReadinessLost; lost != nil && (before.ReadinessLost == nil || !before.ReadinessLost.Since.Equal(&lost.Since)) {
		say("ReadinessLost", census.DescribeLoss(pool), true)
	}
	if lost := census.DescribePorts(pool); lost != "" && before.PortsLost == nil {
		say("PortsLost", lost, true)
	}
	if now.Conflicts != nil && before.Conflicts == nil {
		say("NodeConflict", meta.FindStatusCondition(now.Conditions, v1alpha1.ConditionConflict).Message, true)
	}
	valid, was := meta.FindStatusCondition(now.Conditions, v1alpha1.ConditionValid), meta.FindStatusCondition(before.Conditions, v1alpha1.ConditionValid)
	if valid != nil && valid.Message != "" && (was == nil || was.Message != valid.Message) {
		say("SpecRefused", valid.Message, true)
	}
}
