package plan

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Reconcile brings the record up to the facts. It is idempotent, adds every hold that the evidence calls
// for, and removes only the one for lost readiness. So it is safe to run outside a workflow.
func (s *NodeState) Reconcile() {
	if s.Leaving && !s.Busy() {
		s.Pool = nil
	}
	if s.Pool == nil {
		if len(s.Record.Holds) == 0 {
			s.Unmanage()
		}
		return
	}
	s.claim()
	s.reconcilePause()
	s.holdNewBoot()
	s.holdLostReadiness()
	s.reconcileDriver()
	s.holdFaults()
	s.holdCertifications()
	s.holdUnexplainedTaints()
	s.holdMaintenance()
	s.learnBaseline()
	s.reconcileIncident()
	s.reconcileSummary()
}

func (s *NodeState) claim() {
	if s.Record != nil {
		s.Record.Pool = s.Pool.Name
		return
	}
	s.Record = &record.Record{Version: record.Version, UID: string(s.Node.UID), Pool: s.Pool.Name, NeverReady: !s.ready()}
	if ownership.Predates(s.Node, s.Pool) && !HasTaint(s.Node.Spec.Taints, string(s.Pool.Spec.Taints.Unverified)) {
		s.Record.VerifiedBoot, s.Record.Adopted = s.boot(), s.Now
		s.note(record.ReasonAdopted, "the node was there before pool %s began to enforce", s.Pool.Name)
		return
	}
	s.closeGate(contract.WorkflowEnrollment, "the node has joined pool "+s.Pool.Name)
}

// reconcilePause tells of a pause that was set or lifted by its annotation. The time paused counts towards no deadline.
func (s *NodeState) reconcilePause() {
	told := len(s.Notes) > 0 && slices.Contains([]string{record.ReasonPaused, record.ReasonResumed}, s.Notes[len(s.Notes)-1].Reason)
	switch {
	case s.Pause == s.Record.Paused:
		return
	case told:
	case s.Pause != "":
		s.note(record.ReasonPaused, "%s", s.Pause)
	default:
		s.note(record.ReasonResumed, "the pause (%s) is lifted", s.Record.Paused)
	}
	if incident := s.Record.OpenIncident(); incident != nil && s.Pause == "" {
		incident.Progress = s.Now
	}
	s.Record.Paused = s.Pause
}

// closeGate starts a verification of this boot, or starts the open one over.
func (s *NodeState) closeGate(procedure, why string) {
	gate := record.Hold{
		ID: string(record.Unverified), Kind: record.Unverified, Gate: true,
		Since: s.Now, Message: why, Procedure: procedure, Boot: s.boot(),
	}
	if open := s.gate(); open != nil {
		if open.Procedure == contract.WorkflowEnrollment {
			gate.Procedure = open.Procedure
		}
		if open.Boot == gate.Boot {
			gate.NotBefore = open.NotBefore
		} else if s.Record.OpenIncident() == nil {
			gate.Since, gate.AdmittedAt = open.Since, open.AdmittedAt // so that a node in a boot loop reaches its deadline
		}
	}
	s.Record.Put(gate)
	s.Record.LastInspection = record.Inspection{}
	s.note(record.ReasonGated, "%s", why)
}

func (s *NodeState) holdNewBoot() {
	gate, why := s.gate(), "the node has rebooted"
	switch {
	case s.boot() == "":
		return
	case gate != nil && (gate.Boot == "" || gate.Boot == s.boot()):
		gate.Boot = s.boot()
		return
	case gate != nil:
		why = "the node has rebooted during its verification, which starts over"
	case s.Record.VerifiedBoot == "" || s.Record.VerifiedBoot == s.boot():
		s.Record.VerifiedBoot = s.boot()
		return
	}
	procedure := contract.WorkflowReboot
	if a := s.Record.AttemptIn(record.Started); a != nil && traitsOf(a).TakesNodeDown {
		procedure = contract.WorkflowRepair
	}
	s.closeGate(procedure, why)
	s.Record.ReadyLost, s.Record.Dismissed = nil, nil
}

func (s *NodeState) holdLostReadiness() {
	held, verification := s.hold(record.NotReady) != nil, s.Pool.Spec.Verification
	switch {
	case s.ready() && held:
		s.Record.Drop(string(record.NotReady))
		s.note(record.ReasonReadyAgain, "the node is Ready again")
		if gate := s.gate(); gate != nil && !gate.NotBefore.IsZero() {
			gate.NotBefore = s.Now.Add(verification.StableFor.Value())
		}
	case s.ready():
		s.Record.NeverReady = false
	case !held && !s.Record.NeverReady:
		s.Record.Put(record.Hold{ID: string(record.NotReady), Kind: record.NotReady, Gate: true, Since: s.Now, Message: "the node is not Ready"})
		s.note(record.ReasonGated, "the node is not Ready")
		s.countFlap(verification)
	}
}

func (s *NodeState) countFlap(verification v1alpha1.Verification) {
	lost := append(slices.DeleteFunc(s.Record.ReadyLost, func(at time.Time) bool {
		return s.Now.Sub(at) > verification.FlapWindow.Value()
	}), s.Now)
	s.Record.ReadyLost = lost[max(0, len(lost)-int(verification.FlapLimit)):]
	if len(lost) < int(verification.FlapLimit) {
		return
	}
	if s.gate() == nil {
		s.closeGate(contract.WorkflowReboot, "the node keeps losing readiness")
	}
	s.gate().NotBefore = s.Now // moved on by StableFor each time that the node returns
}

// holdUnexplainedTaints gives a hold to a taint of ours that someone else put there, or that was stored
// without its record. Otherwise the next patch would take it for stale.
func (s *NodeState) holdUnexplainedTaints() {
	keys, taints := s.Pool.Spec.Taints, s.Node.Spec.Taints
	found := func(key v1alpha1.TaintKey) bool {
		return HasTaint(taints, string(key)) && s.Record.Gate.Key != string(key) && s.Record.Quarantine.Key != string(key)
	}
	if found(keys.Unverified) && !s.Record.Gated() {
		s.closeGate(contract.WorkflowReboot, "the node carries the gate")
	}
	if found(keys.Quarantined) && !s.Record.Quarantined() && s.CertificationsKnown {
		const why = "the node carries the quarantine taint, and no evidence explains it"
		s.Record.Put(record.Hold{ID: string(record.UnexplainedTaint), Kind: record.UnexplainedTaint, Since: s.Now, Message: why})
		s.warn(record.ReasonQuarantined, why)
	}
}

// learnBaseline takes from a healthy report what an adopted node lacks, and the last good version.
func (s *NodeState) learnBaseline() {
	report := s.report()
	if report == nil || slices.ContainsFunc(s.Findings(), s.open) || s.gate() != nil || len(s.Record.HoldsOf(record.Fault)) > 0 {
		return
	}
	if len(s.Record.Inventory) == 0 && len(report.GPUs) > 0 {
		s.Record.Inventory = report.GPUs
	}
	if s.Record.Driver == "" {
		s.Record.Driver = report.DriverVersion
	}
	if version := report.Service.Version; report.Service.State == v1alpha1.ServiceHealthy && version != "" && !s.onProbation(version) {
		s.Record.LastGood = version
		s.Record.BadVersions = slices.DeleteFunc(s.Record.BadVersions, func(bad string) bool { return bad == version })
	}
}

// onProbation keeps a version that dies soon after each restart from becoming the one to roll back to.
func (s *NodeState) onProbation(version string) bool {
	last := s.Record.Incident
	return last != nil && s.Record.LastGood != "" && last.Update != version && (last.Closed.IsZero() || s.mayRelapse(last))
}
