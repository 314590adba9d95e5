package edit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// phaseReasons are the entries of history that tell of a phase, so that it needs no second Event.
var phaseReasons = map[v1alpha1.Phase][]string{
	v1alpha1.PhaseReady: {
		record.ReasonAdopted,
		record.ReasonRecalled,
		record.ReasonReleased,
	},
	v1alpha1.PhaseVerifying:   {record.ReasonGated},
	v1alpha1.PhaseQuarantined: {record.ReasonQuarantined},
	v1alpha1.PhaseDraining: {
		record.ReasonDraining,
	},
	v1alpha1.PhaseRepairing:  {record.ReasonQuarantined},
	v1alpha1.PhaseNeedsHuman: {record.ReasonNeedsHuman},
}

var attemptOutcomes = map[string]string{
	record.ReasonAttemptSucceeded: metrics.Succeeded,
	record.ReasonAttemptFailed:    metrics.Failed,
	record.ReasonAttemptWithdrawn: metrics.Withdrawn,
}

// measureEdit tells of what a stored edit has changed. e.Node is still the Node from before it.
func (ed *Editor) measureEdit(e Result) {
	if e.Pool == nil {
		return
	}
	ed.announcePhase(e)
	if len(e.Notes) == 0 {
		return
	}
	before, _ := record.Of(e.Node) // the edit has just read it
	before = cmp.Or(before, &record.Record{})
	for _, h := range e.Record.Holds {
		if cause, since := evidenceOf(h, e.Node); before.Hold(h.ID) == nil && !since.IsZero() {
			ed.Metrics.TimeToHold.WithLabelValues(e.Pool.Name, cause).Observe(max(time.Since(since), 0).Seconds())
		}
	}
	for _, note := range e.Notes {
		if a, outcome := cmp.Or(before.Incident, &record.Incident{}).Attempt, attemptOutcomes[note.Reason]; a != nil && outcome != "" {
			ed.Metrics.Attempts.WithLabelValues(e.Pool.Name, string(a.Action), outcome).Inc()
		}
	}
	if len(before.Holds) > 0 && len(e.Record.Holds) == 0 {
		cause, since := outageOf(before)
		ed.Metrics.TimeToReturn.WithLabelValues(e.Pool.Name, cause).Observe(max(e.Now.Sub(since), 0).Seconds())
	}
}

func (ed *Editor) announcePhase(e Result) {
	was, is := v1alpha1.Phase(e.Node.Labels[v1alpha1.LabelPhase]), e.Step.Phase
	if was == is || slices.ContainsFunc(e.Notes, func(note record.Entry) bool { return slices.Contains(phaseReasons[is], note.Reason) }) {
		return
	}
	message := fmt.Sprintf("from %s to %s", cmp.Or(was, "none"), is)
	if e.Step.Doing != "" {
		message += ": " + e.Step.Doing
	}
	ed.Events.Record(NodeEvent(e.Node, "PhaseChanged", message, false))
}

// evidenceOf returns a hold's cause, and when the evidence for it arose. Nothing says when a new boot was posted.
func evidenceOf(h record.Hold, node *corev1.Node) (cause string, since time.Time) {
	ready := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	switch {
	case h.Kind == record.Fault:
		return metrics.CauseFault, h.Finding
	case h.Kind == record.Certification && len(h.Sources) > 0 && !h.Sources[0].Open:
		return metrics.CauseCertification, h.Sources[0].At
	case h.Kind == record.NotReady && ready >= 0:
		return metrics.CauseNotReady, node.Status.Conditions[ready].LastTransitionTime.Time
	}
	return "", time.Time{}
}

// outageOf returns why a held node is out, and since when. An incident may have outlived the hold that opened it.
func outageOf(r *record.Record) (cause string, since time.Time) {
	since = slices.MinFunc(r.Holds, func(a, b record.Hold) int { return a.Since.Compare(b.Since) }).Since
	// A repair's reboot may still be gated when its incident closes.
	repaired := r.Incident != nil && (r.Incident.Closed.IsZero() || !r.Incident.Closed.Before(since))
	if repaired && latestOpening(r).Before(since) {
		since = latestOpening(r)
	}
	switch {
	case len(r.HoldsOf(record.Certification)) > 0:
		return metrics.CauseCertification, since
	case repaired || r.Quarantined():
		return metrics.CauseFault, since
	case len(r.HoldsOf(record.NotReady)) == len(r.Holds):
		return metrics.CauseNotReady, since
	}
	return metrics.CauseVerification, since
}

// latestOpening leaves out the time in service before a relapse.
func latestOpening(r *record.Record) time.Time {
	opened := r.Incident.Opened
	for _, entry := range r.History {
		if entry.Reason == record.ReasonRelapsed && entry.At.After(opened) {
			opened = entry.At
		}
	}
	return opened
}
