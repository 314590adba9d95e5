package plan

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Hold brings the record up to the facts. It is idempotent, adds every hold that the evidence calls
// for, and removes only the one for lost readiness. So it is safe to run outside a workflow.
func (f *Facts) Hold() {
	if f.Leaving && !f.busy() {
		f.Pool = nil
	}
	if f.Pool == nil {
		if len(f.Record.Holds) == 0 {
			f.LetGo()
		}
		return
	}
	f.claim()
	f.followPause()
	f.holdNewBoot()
	f.holdLostReadiness()
	f.followDriver()
	f.holdFaults()
	f.holdCertifications()
	f.holdFoundTaints()
	f.holdMaintenance()
	f.learn()
	f.followIncident()
}

func (f *Facts) claim() {
	if f.Record != nil {
		f.Record.Pool = f.Pool.Name
		return
	}
	f.Record = &record.Record{Version: record.Version, UID: string(f.Node.UID), Pool: f.Pool.Name, Dormant: !f.ready()}
	if ownership.Predates(f.Node, f.Pool) && !HasTaint(f.Node.Spec.Taints, string(f.Pool.Spec.Taints.Unverified)) {
		f.Record.VerifiedBoot, f.Record.Adopted = f.boot(), f.Now
		f.note("Adopted", "the node was there before pool %s began to enforce", f.Pool.Name)
		return
	}
	f.closeGate(contract.WorkflowEnrollment, "the node has joined pool "+f.Pool.Name)
}

// followPause tells of a pause that was set or lifted by its annotation. The time paused counts towards no deadline.
func (f *Facts) followPause() {
	switch told := len(f.Notes) > 0 && (f.Notes[len(f.Notes)-1].Reason == "Paused" || f.Notes[len(f.Notes)-1].Reason == "Resumed"); {
	case f.Pause == f.Record.Paused:
		return
	case told:
	case f.Pause != "":
		f.note("Paused", "%s", f.Pause)
	default:
		f.note("Resumed", "the pause (%s) is lifted", f.Record.Paused)
	}
	if incident := f.Record.OpenIncident(); incident != nil && f.Pause == "" {
		incident.Progress = f.Now
	}
	f.Record.Paused = f.Pause
}

// closeGate starts a verification of this boot, or starts the open one over.
func (f *Facts) closeGate(procedure, why string) {
	gate := record.Hold{
		ID: string(record.Unverified), Kind: record.Unverified, Gate: true,
		Since: f.Now, Message: why, Procedure: procedure, Boot: f.boot(),
	}
	if open := f.gate(); open != nil {
		if open.Procedure == contract.WorkflowEnrollment {
			gate.Procedure = open.Procedure
		}
		if open.Boot == gate.Boot {
			gate.NotBefore = open.NotBefore
		} else if f.Record.OpenIncident() == nil {
			gate.Since, gate.Turn = open.Since, open.Turn // so that a node in a boot loop reaches its deadline
		}
	}
	f.Record.Put(gate)
	f.Record.Look = record.Look{}
	f.note("Gated", "%s", why)
}

func (f *Facts) holdNewBoot() {
	gate, why := f.gate(), "the node has rebooted"
	switch {
	case f.boot() == "":
		return
	case gate != nil && (gate.Boot == "" || gate.Boot == f.boot()):
		gate.Boot = f.boot()
		return
	case gate != nil:
		why = "the node has rebooted during its verification, which starts over"
	case f.Record.VerifiedBoot == "" || f.Record.VerifiedBoot == f.boot():
		f.Record.VerifiedBoot = f.boot()
		return
	}
	procedure := contract.WorkflowReboot
	if a := f.Record.AttemptIn(record.Started); a != nil && takesNodeDown(a.Action) {
		procedure = contract.WorkflowRepair
	}
	f.closeGate(procedure, why)
	f.Record.ReadyLost, f.Record.Dismissed = nil, nil
}

func (f *Facts) holdLostReadiness() {
	held, verification := f.hold(record.NotReady) != nil, f.Pool.Spec.Verification
	switch {
	case f.ready() && held:
		f.Record.Drop(string(record.NotReady))
		f.note("ReadyAgain", "the node is Ready again")
		if gate := f.gate(); gate != nil && !gate.NotBefore.IsZero() {
			gate.NotBefore = f.Now.Add(verification.StableFor.Value())
		}
	case f.ready():
		f.Record.Dormant = false
	case !held && !f.Record.Dormant:
		f.Record.Put(record.Hold{ID: string(record.NotReady), Kind: record.NotReady, Gate: true, Since: f.Now, Message: "the node is not Ready"})
		f.note("Gated", "the node is not Ready")
		f.countFlap(verification)
	}
}

func (f *Facts) countFlap(verification v1alpha1.Verification) {
	lost := append(slices.DeleteFunc(f.Record.ReadyLost, func(at time.Time) bool {
		return f.Now.Sub(at) > verification.FlapWindow.Value()
	}), f.Now)
	f.Record.ReadyLost = lost[max(0, len(lost)-int(verification.FlapLimit)):]
	if len(lost) < int(verification.FlapLimit) {
		return
	}
	if f.gate() == nil {
		f.closeGate(contract.WorkflowReboot, "the node keeps losing readiness")
	}
	f.gate().NotBefore = f.Now // moved on by StableFor each time that the node returns
}

// holdFoundTaints gives a hold to a taint of ours that someone else put there, or that was stored
// without its record. Otherwise the next patch would take it for stale.
func (f *Facts) holdFoundTaints() {
	keys, taints := f.Pool.Spec.Taints, f.Node.Spec.Taints
	found := func(key v1alpha1.TaintKey) bool {
		return HasTaint(taints, string(key)) && f.Record.Gate.Key != string(key) && f.Record.Quarantine.Key != string(key)
	}
	if found(keys.Unverified) && !f.Record.Gated() {
		f.closeGate(contract.WorkflowReboot, "the node carries the gate")
	}
	if found(keys.Quarantined) && !f.Record.Quarantined() && f.CertificationsKnown {
		const why = "the node carries the quarantine taint, and no evidence explains it"
		f.Record.Put(record.Hold{ID: string(record.Found), Kind: record.Found, Since: f.Now, Message: why})
		f.warn("Quarantined", why)
	}
}

// learn takes from a healthy report what an adopted node lacks, and the last good version.
func (f *Facts) learn() {
	report := f.report()
	if report == nil || slices.ContainsFunc(f.Findings(), f.open) || f.gate() != nil || len(f.Record.HoldsOf(record.Fault)) > 0 {
		return
	}
	if len(f.Record.Inventory) == 0 && len(report.GPUs) > 0 {
		f.Record.Inventory = report.GPUs
	}
	if f.Record.Driver == "" {
		f.Record.Driver = report.DriverVersion
	}
	if version := report.Service.Version; report.Service.State == v1alpha1.ServiceHealthy && version != "" && !f.onProbation(version) {
		f.Record.LastGood = version
		f.Record.BadVersions = slices.DeleteFunc(f.Record.BadVersions, func(bad string) bool { return bad == version })
	}
}

// onProbation keeps a version that dies soon after each restart from becoming the one to roll back to.
func (f *Facts) onProbation(version string) bool {
	last := f.Record.Incident
	return last != nil && f.Record.LastGood != "" && last.Update != version && (last.Closed.IsZero() || f.mayRelapse(last))
}
