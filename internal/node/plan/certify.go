package plan

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (s *NodeState) certificationInput() certification.Input {
	return certification.Input{
		Now: s.Now, Runs: slices.Concat(s.Runs, s.burnInRun()), KeepOnDelete: s.Pool.Spec.Certification.KeepHoldsOnDelete,
		Held: s.Record.HoldsOf(record.Certification), Answered: s.Record.Answered,
		Match: s.counts,
	}
}

func (s *NodeState) counts(row certification.Failure) (bool, error) {
	if row.Variant == v1alpha1.VariantBurnIn && row.Domain == "" {
		return true, nil
	}
	return s.Policies.Match(
		policy.FailedNode{Name: s.Node.Name, Reason: row.Reason, Message: row.Message},
		policy.Category{Domain: row.Domain, Variant: row.Variant})
}

// Ignores is true if the pool's policies hold a node for none of these failures, as for that which a cordon causes.
func (s *NodeState) Ignores(rows []certification.Failure) bool {
	return !slices.ContainsFunc(rows, func(row certification.Failure) bool {
		counts, err := s.counts(row)
		return counts || err != nil
	})
}

func (s *NodeState) holdCertifications() {
	if !s.CertificationsKnown {
		return
	}
	s.certified = certification.Decide(s.certificationInput())
	s.Record.Answered, s.PolicyError = s.certified.Answered, s.certified.PolicyError
	for _, h := range s.certified.Holds {
		switch old := s.Record.Hold(h.ID); {
		case old == nil:
			s.warn(record.ReasonQuarantined, "%s in Certification %s/%s: %s", h.ID, h.Sources[0].Namespace, h.Sources[0].Name, h.Message)
		case old.Stamp() == h.Stamp():
			h.Renewed = old.Renewed
		default:
			h.Renewed = s.Now
		}
		s.Record.Put(h)
	}
}

// releasable returns the holds that only wait for a workflow to drop them.
func (s *NodeState) releasable() []record.Hold {
	return slices.DeleteFunc(slices.Clone(s.Record.Holds), func(h record.Hold) bool {
		switch h.Kind {
		case record.Planned:
			return h.Failed || s.Record.Work.Is(record.WorkRunning)
		case record.AwaitingTest:
			return s.Pool.Spec.Proof != nil
		case record.Lemon:
			return s.lemonStands(h)
		default:
		}
		return h.Kind != record.Certification || !s.CertificationsKnown ||
			slices.ContainsFunc(s.certified.Holds, func(standing record.Hold) bool { return standing.ID == h.ID })
	})
}

// ReleaseHolds drops them.
func (s *NodeState) ReleaseHolds() {
	for _, h := range s.releasable() {
		s.Record.Drop(h.ID)
		if h.Kind != record.Planned {
			s.note(record.ReasonHoldDropped, "%s no longer stands: a later run passed, or what called for it is gone", h.ID)
		}
	}
}

// SingleNode reports whether one node can rerun the hold's variant alone.
func (s *NodeState) SingleNode(h record.Hold) bool {
	return slices.Contains(s.Pool.Spec.Certification.Recovery.SingleNodeVariants, h.Variant) ||
		(h.Variant == v1alpha1.VariantBurnIn && s.Pool.Spec.BurnIn != nil)
}

// rerunnable is also true for a node that an isolation has blamed, and that is tested with a partner.
func (s *NodeState) rerunnable(h record.Hold) bool { return s.SingleNode(h) || s.blamed(h) }

// Rerunnable reports whether a failed certification could be run again.
func (s *NodeState) Rerunnable() bool {
	return slices.ContainsFunc(s.Record.HoldsOf(record.Certification), s.rerunnable)
}

func (s *NodeState) recovers() bool {
	return s.Pool.Spec.Certification.Recovery.Enabled || slices.ContainsFunc(s.Record.Holds, s.blamed)
}

func (s *NodeState) reruns() bool {
	incident := s.Record.OpenIncident()
	return incident != nil && (s.recovers() || incident.RerunAsked)
}

// recoverable returns the holds that gpuward should rerun.
func (s *NodeState) recoverable() []record.Hold {
	if !s.reruns() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.certified.Holds), func(h record.Hold) bool { return !s.rerunnable(h) })
}

func (s *NodeState) outOfReruns(h record.Hold) bool {
	return s.Record.Incident.Reruns[h.Variant] >= int(s.Pool.Spec.Certification.Recovery.MaxReruns)
}

// stillRunning is true while a run that failed the node goes on, and may be using its GPUs.
func stillRunning(h record.Hold) bool {
	return slices.ContainsFunc(h.Sources, func(s record.Source) bool { return s.Open })
}

func (s *NodeState) recoveryWantsRepair() bool {
	due, recovery := s.recoverable(), s.Pool.Spec.Certification.Recovery
	return len(due) > 0 && s.recovers() && ptr.Deref(recovery.Repair, true) &&
		!s.Record.Incident.Repaired && !s.Record.Incident.RerunAsked &&
		!slices.ContainsFunc(due, stillRunning) && !slices.ContainsFunc(due, s.outOfReruns)
}

// certifyStep is the step of a node that has no fault and no open verification.
func (s *NodeState) certifyStep() task.Step {
	if due := s.recoverable(); len(due) > 0 {
		return s.recoveryStep(due)
	}
	unproven := s.hold(record.AwaitingTest)
	switch {
	case s.burnInIsNext():
		return s.planTestStep("the burn-in", s.QuarantinedSince())
	case unproven == nil:
		return s.idleStep()
	case unproven.Failed || unproven.Runs >= int(s.Pool.Spec.Proof.MaxRuns):
		hold := unproven.ID
		if unproven.Gate {
			hold = contract.HoldUnverified
		}
		return needsHuman(
			"the pool's proof has not passed%s; start a Certification to run it again, or send clear for the hold %s",
			s.lastTestResult(),
			hold,
		)
	case len(s.Record.HoldsOf(record.Certification)) > 0 || s.hold(record.UnexplainedTaint) != nil:
		return s.idleStep()
	}
	return s.planTestStep("the pool's proof", unproven.Since)
}

func (s *NodeState) recoveryStep(due []record.Hold) task.Step {
	var newest time.Time
	for _, h := range due {
		newest = latest(newest, h.Sources[len(h.Sources)-1].At)
	}
	// A pass in the same second as the failure would release nothing.
	notBefore, deadline := newest.Add(time.Second), s.QuarantinedSince().Add(s.rerunDeadline())
	switch i := slices.IndexFunc(due, s.outOfReruns); {
	case i >= 0:
		return needsHuman("%s has had its %d reruns%s; start a Certification for more, or send clear",
			due[i].Variant, s.Record.Incident.Reruns[due[i].Variant], s.lastTestResult())
	case s.Record.Incident.Repeated != "" && !s.Record.Incident.RerunAsked:
		return s.beyondRepair(s.Choice())
	case slices.ContainsFunc(due, stillRunning):
		return s.dueBy(waiting(contract.WorkflowCertification, task.Certification, "waiting for the failed Certification to end"), deadline)
	case s.recoveryWantsRepair() && (s.Choice().Action != "" || (s.hasAgent() && s.report() == nil)):
		return s.repairStep()
	case s.Now.Before(notBefore):
		step := waiting(contract.WorkflowCertification, task.Backoff, "waiting until a rerun can be dated after the failure")
		step.Until = notBefore
		return s.dueBy(step, latest(deadline, s.Record.Incident.Progress.Add(s.rerunDeadline())))
	}
	return s.planTestStep("a rerun of "+due[0].Variant, s.Record.Incident.Progress)
}

// rerunDeadline has the default in place of zero, which the pool refuses.
func (s *NodeState) rerunDeadline() time.Duration {
	return cmp.Or(s.Pool.Spec.Certification.Recovery.Deadline.Value(), 3*time.Hour)
}

func (s *NodeState) lastTestResult() string {
	if t := s.Record.TestRun; t != nil && t.Message != "" {
		return fmt.Sprintf(" (%s/%s: %s)", t.Namespace, t.Name, t.Message)
	}
	return ""
}

func (s *NodeState) planTestStep(what string, since time.Time) task.Step {
	if pause := s.poolPause(); pause.on() {
		return waiting("", pause.awaited, "%s waits: %s", what, pause.why)
	}
	if !s.ready() {
		return s.overdue(waiting(contract.WorkflowCertification, task.NodeReady, "%s waits for the node to be Ready", what), since)
	}
	return task.Step{
		Procedure: contract.WorkflowCertification,
		Do:        task.DoPlanTest,
		Key:       "plan/" + what,
		Phase:     v1alpha1.PhaseCertifying,
		Doing:     "preparing " + what,
	}
}

// PlanTest names the next test. The name is stored first, so a retry cannot make a second one.
func (s *NodeState) PlanTest(namespace string) {
	name := strings.ReplaceAll(contract.Shorten(s.Node.Name, 36), ".", "-")
	t := &record.TestRun{Name: "gpuward-" + name + "-" + s.unique(), State: record.Intended, Boot: s.boot()}
	if due := s.recoverable(); len(due) > 0 {
		t.Variant, t.Namespace = due[0].Variant, due[0].Sources[len(due[0].Sources)-1].Namespace
		t.Deadline = s.Now.Add(s.rerunDeadline())
		if t.Variant == v1alpha1.VariantBurnIn && s.Pool.Spec.BurnIn != nil {
			s.planBurnIn(t, namespace)
		}
	} else if s.burnInIsNext() {
		s.planBurnIn(t, namespace)
	} else {
		proof := s.Pool.Spec.Proof
		t.Namespace, t.Job = cmp.Or(proof.Namespace, namespace), proof.Job != nil
		t.Deadline = s.Now.Add(proofDeadline(proof))
	}
	s.Record.TestRun = t
}

// proofDeadline has the default in place of zero, and of the hour that earlier releases have stored in each pool,
// where no healthy node could pass within that.
func proofDeadline(proof *v1alpha1.Proof) time.Duration {
	levelFour := proof.Certification != nil && bytes.Contains(proof.Certification.Raw, []byte(`"dcgm-level4"`))
	if deadline := proof.Deadline.Value(); deadline != 0 && (proof.Deadline != "1h" || !levelFour) {
		return deadline
	}
	return 3 * time.Hour
}

// askProof keeps the node out until the pool's test has passed, if the pool wants one on this occasion.
func (s *NodeState) askProof(occasion v1alpha1.Occasion) {
	if proof := s.Pool.Spec.Proof; proof != nil && slices.Contains(proof.After, occasion) {
		s.holdForTest(occasion != v1alpha1.AfterRepair, "the pool wants a proof after the "+strings.ToLower(string(occasion)))
	}
}

func (s *NodeState) holdForTest(gate bool, why string) {
	if s.hold(record.AwaitingTest) == nil {
		s.Record.Put(record.Hold{ID: string(record.AwaitingTest), Kind: record.AwaitingTest, Gate: gate, Since: s.Now, Message: why})
	}
}
