package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/holds"
	"github.com/gpuward/gpuward/internal/policy"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (f *Facts) certificationInput() holds.Input {
	return holds.Input{
		Now: f.Now, Runs: f.Runs, KeepOnDelete: f.Pool.Spec.Certification.KeepHoldsOnDelete,
		Held: f.Record.HoldsOf(record.Certification), Answered: f.Record.Answered,
		Match: func(row holds.Failure) (bool, error) {
			return f.Policies.Match(
				policy.FailedNode{Name: f.Node.Name, Reason: row.Reason, Message: row.Message},
				policy.Category{Domain: row.Domain, Variant: row.Variant})
		},
	}
}

func (f *Facts) holdCertifications() {
	if !f.CertificationsKnown {
		return
	}
	f.certified = holds.Decide(f.certificationInput())
	f.Record.Answered, f.PolicyError = f.certified.Answered, f.certified.PolicyError
	for _, h := range f.certified.Holds {
		if f.Record.Hold(h.ID) == nil {
			f.warn("Quarantined", "%s in Certification %s/%s: %s", h.ID, h.Sources[0].Namespace, h.Sources[0].Name, h.Message)
		}
		f.Record.Put(h)
	}
}

// releasable returns the holds that only wait for a workflow to drop them.
func (f *Facts) releasable() []record.Hold {
	return slices.DeleteFunc(slices.Clone(f.Record.Holds), func(h record.Hold) bool {
		if h.Kind == record.Unproven {
			return f.Pool.Spec.Proof != nil
		}
		return h.Kind != record.Certification || !f.CertificationsKnown ||
			slices.ContainsFunc(f.certified.Holds, func(standing record.Hold) bool { return standing.ID == h.ID })
	})
}

// Release drops them.
func (f *Facts) Release() {
	for _, h := range f.releasable() {
		f.Record.Drop(h.ID)
		f.note("HoldDropped", "%s no longer stands: a later run passed, or what called for it is gone", h.ID)
	}
}

// SingleNode reports whether one node can rerun the hold's variant alone.
func (f *Facts) SingleNode(h record.Hold) bool {
	return slices.Contains(f.Pool.Spec.Certification.Recovery.SingleNodeVariants, h.Variant)
}

func (f *Facts) reruns() bool {
	incident := f.Record.OpenIncident()
	return incident != nil && (f.Pool.Spec.Certification.Recovery.Enabled || incident.RerunAsked)
}

// recoverable returns the holds that gpuward should rerun.
func (f *Facts) recoverable() []record.Hold {
	if !f.reruns() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.certified.Holds), func(h record.Hold) bool { return !f.SingleNode(h) })
}

func (f *Facts) outOfReruns(h record.Hold) bool {
	return f.Record.Incident.Reruns[h.Variant] >= int(f.Pool.Spec.Certification.Recovery.MaxReruns)
}

// stillRunning is true while a run that failed the node goes on, and may be using its GPUs.
func stillRunning(h record.Hold) bool {
	return slices.ContainsFunc(h.Sources, func(s record.Source) bool { return s.Open })
}

func (f *Facts) recoveryWantsRepair() bool {
	due, recovery := f.recoverable(), f.Pool.Spec.Certification.Recovery
	return len(due) > 0 && recovery.Enabled && ptr.Deref(recovery.Repair, true) &&
		!f.Record.Incident.Repaired && !f.Record.Incident.RerunAsked &&
		!slices.ContainsFunc(due, stillRunning) && !slices.ContainsFunc(due, f.outOfReruns)
}

// certifying is the step of a node that has no fault and no open verification.
func (f *Facts) certifying() task.Step {
	if due := f.recoverable(); len(due) > 0 {
		return f.recovering(due)
	}
	unproven := f.hold(record.Unproven)
	switch {
	case unproven == nil:
		return f.resting()
	case unproven.Failed || unproven.Runs >= int(f.Pool.Spec.Proof.MaxRuns):
		hold := unproven.ID
		if unproven.Gate {
			hold = contract.HoldUnverified
		}
		return needsHuman("the pool's proof has not passed%s; start a Certification to run it again, or send clear for the hold %s", f.lastTrial(), hold)
	case len(f.Record.HoldsOf(record.Certification)) > 0 || f.hold(record.Found) != nil:
		return f.resting()
	}
	return f.planning("the pool's proof", unproven.Since)
}

func (f *Facts) recovering(due []record.Hold) task.Step {
	var newest time.Time
	for _, h := range due {
		newest = latest(newest, h.Sources[len(h.Sources)-1].At)
	}
	// A pass in the same second as the failure would release nothing.
	notBefore, deadline := newest.Add(time.Second), f.QuarantinedSince().Add(f.Pool.Spec.Certification.Recovery.Deadline.Value())
	switch i := slices.IndexFunc(due, f.outOfReruns); {
	case i >= 0:
		return needsHuman("%s has had its %d reruns%s; start a Certification for more, or send clear",
			due[i].Variant, f.Record.Incident.Reruns[due[i].Variant], f.lastTrial())
	case f.Record.Incident.Repeated != "" && !f.Record.Incident.RerunAsked:
		return f.beyondRepair(f.Choice())
	case slices.ContainsFunc(due, stillRunning):
		return f.dueBy(waiting(contract.WorkflowCertification, "waiting for the failed Certification to end"), deadline)
	case f.recoveryWantsRepair() && (f.Choice().Action != "" || (f.hasAgent() && f.report() == nil)):
		return f.repairing()
	case f.Now.Before(notBefore):
		step := waiting(contract.WorkflowCertification, "waiting until a rerun can be dated after the failure")
		step.Until = notBefore
		return step
	}
	return f.planning("a rerun of "+due[0].Variant, f.Record.Incident.Progress)
}

func (f *Facts) lastTrial() string {
	if t := f.Record.Trial; t != nil && t.Message != "" {
		return fmt.Sprintf(" (%s/%s: %s)", t.Namespace, t.Name, t.Message)
	}
	return ""
}

func (f *Facts) planning(what string, since time.Time) task.Step {
	if halted := f.halted(); halted != "" {
		return waiting("", "%s waits: %s", what, halted)
	}
	if !f.ready() {
		return f.overdue(waiting(contract.WorkflowCertification, "%s waits for the node to be Ready", what), since)
	}
	return task.Step{Procedure: contract.WorkflowCertification, Do: task.PlanTrial, Key: "plan/" + what, Phase: v1alpha1.PhaseCertifying, Doing: "preparing " + what}
}

// PlanTrial names the next test. The name is stored first, so a retry cannot make a second one.
func (f *Facts) PlanTrial(namespace string) {
	name := strings.ReplaceAll(contract.Shorten(f.Node.Name, 36), ".", "-")
	t := &record.Trial{Name: "gpuward-" + name + "-" + f.unique(), State: record.Intended, Boot: f.boot()}
	if due := f.recoverable(); len(due) > 0 {
		t.Variant, t.Namespace = due[0].Variant, due[0].Sources[len(due[0].Sources)-1].Namespace
		t.Deadline = f.Now.Add(f.Pool.Spec.Certification.Recovery.Deadline.Value())
	} else {
		proof := f.Pool.Spec.Proof
		t.Namespace, t.Job, t.Deadline = cmp.Or(proof.Namespace, namespace), proof.Job != nil, f.Now.Add(proof.Deadline.Value())
	}
	f.Record.Trial = t
}

// askProof keeps the node out until the pool's test has passed, if the pool wants one on this occasion.
func (f *Facts) askProof(occasion v1alpha1.Occasion) {
	if proof := f.Pool.Spec.Proof; proof != nil && slices.Contains(proof.After, occasion) {
		f.holdUnproven(occasion != v1alpha1.AfterRepair, "the pool wants a proof after the "+strings.ToLower(string(occasion)))
	}
}

func (f *Facts) holdUnproven(gate bool, why string) {
	if f.hold(record.Unproven) == nil {
		f.Record.Put(record.Hold{ID: string(record.Unproven), Kind: record.Unproven, Gate: gate, Since: f.Now, Message: why})
	}
}
