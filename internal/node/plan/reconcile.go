package plan

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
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
	s.settleInventory()
	s.reconcilePause()
	s.mendGate()
	s.holdNewBoot()
	s.holdLostReadiness()
	s.reconcileDriver()
	s.holdFaults()
	s.reconcileQuiet()
	s.holdCertifications()
	s.holdUnexplainedTaints()
	s.holdMaintenance()
	s.reconcileWork()
	s.reconcileBurnIn()
	s.learnBaseline()
	s.reconcileIncident()
	s.reconcileSummary()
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

// mendGate is for a gate that an earlier release has closed for a workflow type in lower case, which nothing verifies.
func (s *NodeState) mendGate() {
	gate := s.gate()
	switch {
	case gate == nil || gate.Procedure == contract.WorkflowRepair:
	case task.WorkflowType(gate.Procedure) == contract.WorkflowEnrollment:
		gate.Procedure = contract.WorkflowEnrollment
	default:
		gate.Procedure = contract.WorkflowReboot
	}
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
	if !s.Record.Adopted.IsZero() {
		s.Record.ReadOldLines(nil) // the log has started over
	}
}

func (s *NodeState) holdLostReadiness() {
	switch lost := s.hold(record.NotReady); {
	case s.ready() && lost != nil:
		s.readyAgain(*lost)
	case s.ready():
		s.Record.NeverReady = false
	case lost == nil && !s.Record.NeverReady:
		const why = "the node is not Ready"
		s.Record.Put(record.Hold{ID: string(record.NotReady), Kind: record.NotReady, Gate: true, Since: s.Now, Message: why, Boot: s.boot()})
		s.note(record.ReasonGated, why)
	case lost != nil && s.LossShared && s.repairsNotReady():
		lost.Blameless = true // stored, since only the leader knows what is shared
	}
}

// readyAgain counts the loss only now, when it is known whether other nodes have shared it.
func (s *NodeState) readyAgain(lost record.Hold) {
	verification := s.Pool.Spec.Verification
	s.Record.Drop(lost.ID)
	s.note(record.ReasonReadyAgain, "the node is Ready again")
	flaps := !s.LossShared && lost.Boot == s.boot() && s.countLoss(lost.Since)
	if flaps && s.gate() == nil {
		s.closeGate(contract.WorkflowReboot, "the node keeps losing readiness")
	}
	if gate := s.gate(); gate != nil && (flaps || !gate.NotBefore.IsZero()) {
		gate.NotBefore = s.Now.Add(verification.StableFor.Value())
	}
}

// countLoss reports whether this loss of readiness is one too many.
func (s *NodeState) countLoss(began time.Time) bool {
	verification := s.Pool.Spec.Verification
	lost := append(slices.DeleteFunc(s.Record.ReadyLost, func(at time.Time) bool {
		return began.Sub(at) > verification.FlapWindow.Value()
	}), began)
	s.Record.ReadyLost = lost[max(0, len(lost)-int(verification.FlapLimit)):]
	return len(lost) >= int(verification.FlapLimit)
}

// holdUnexplainedTaints gives a hold to a taint of ours that someone else put there, or that was stored
// without its record. Otherwise the next patch would take it for stale.
func (s *NodeState) holdUnexplainedTaints() {
	keys, taints := s.Pool.Spec.Taints, s.Node.Spec.Taints
	found := func(key v1alpha1.TaintKey) bool {
		return HasTaint(taints, string(key)) && s.Record.Gate.Key != string(key) && s.Record.Quarantine.Key != string(key)
	}
	if found(keys.Unverified) && !s.Record.Gated() {
		s.warnOfForeignGate()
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
	// One that was recalled has only the GPUs' ids.
	inventory := s.Record.Inventory
	if len(inventory) == 0 || (inventory[0].Model == "" && len(inventory) == len(report.GPUs) && len(s.missingGPUs(report)) == 0) {
		s.Record.Inventory = report.GPUs
	}
	if s.Record.Driver == "" {
		s.Record.Driver = report.DriverVersion
	}
	if version := report.Service.Version; report.Service.State == v1alpha1.ServiceHealthy && version != "" && !s.onProbation(version) {
		s.Record.LastGood, s.Record.LastGoodDriver = version, report.DriverVersion
		s.Record.BadVersions = slices.DeleteFunc(s.Record.BadVersions, func(bad string) bool { return bad == version })
	}
}

// onProbation keeps a version that dies soon after each restart from becoming the one to roll back to.
func (s *NodeState) onProbation(version string) bool {
	last := s.Record.Incident
	return last != nil && s.Record.LastGood != "" && last.Update != version && (last.Closed.IsZero() || s.mayRelapse(last))
}
