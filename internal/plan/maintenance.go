package plan

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// KeyMaintenanceDrain is the key of the drain that belongs to no attempt.
const KeyMaintenanceDrain = "maintenance-drain"

// maintenanceAsked returns who wants the node for maintenance and why, or "".
func (f *Facts) maintenanceAsked() string {
	value, asked := f.Node.Annotations[v1alpha1.AnnotationMaintenance]
	if !asked {
		return ""
	}
	return cmp.Or(text.Line(value, 256), "no reason given")
}

func (f *Facts) inMaintenance() bool {
	return f.maintenanceAsked() != "" || f.hold(record.Maintenance) != nil
}

// givesWayToMaintenance is true for an attempt that only lacks its judgement, and has called for a person.
func (f *Facts) givesWayToMaintenance(a *record.Attempt) bool {
	return a.Ran && f.inMaintenance() && !f.Now.Before(f.attemptDue(a))
}

// holdMaintenance comes after holdFoundTaints, so that its hold does not explain a taint that was there first.
func (f *Facts) holdMaintenance() {
	switch asked, held := f.maintenanceAsked(), f.hold(record.Maintenance); {
	case asked == "":
	case held != nil:
		held.Message = asked
	default:
		f.Record.Put(record.Hold{
			ID: string(record.Maintenance), Kind: record.Maintenance, Since: f.Now, Message: asked, NotBefore: f.Now.Add(schedulerMargin),
		})
		f.note("MaintenanceBegun", "%s", asked)
	}
}

// maintaining drains the node, and then leaves it alone: people may switch it off and on at will.
func (f *Facts) maintaining(h *record.Hold) task.Step {
	var step task.Step
	switch {
	case f.maintenanceAsked() == "":
		step = task.Step{Procedure: contract.WorkflowEnrollment, Do: task.EndMaintenance, Key: "end-maintenance", Doing: "ending the maintenance"}
	case h.Evicted:
		step = waiting("", "drained for maintenance; gpuward leaves the node alone until that ends")
		step.Final = true
	case f.halted() != "":
		step = waiting("", "the drain for maintenance waits: %s", f.halted())
	case f.Now.Before(h.NotBefore):
		step = waiting("", "letting the scheduler see the taint before the drain for maintenance")
		step.Until, step.Phase = h.NotBefore, v1alpha1.PhaseDraining
	default:
		step = f.drainingForMaintenance(h)
	}
	return step
}

func (f *Facts) drainingForMaintenance(h *record.Hold) task.Step {
	step := task.Step{
		Procedure: contract.WorkflowRepair, Do: task.Drain, Key: KeyMaintenanceDrain, Phase: v1alpha1.PhaseDraining,
		Doing: "draining the node for maintenance",
	}
	deadline := h.NotBefore.Add(f.Pool.Spec.Repair.Drain.Timeout.Value())
	if h.Patient {
		step.Doing, deadline = "letting jobs finish before the maintenance", h.Since.Add(f.Pool.Spec.Repair.Drain.JobDeadline.Value())
	}
	if h.Problem == "" {
		return step // no look at the pods has found anything for a person to do
	}
	step.Doing += "; waiting for " + h.Problem
	return f.dueBy(step, deadline)
}

// EvictsForMaintenance reports whether the drain for maintenance has to remove the pod.
func (f *Facts) EvictsForMaintenance(pod *corev1.Pod) bool {
	return f.evicts(pod, f.hold(record.Maintenance).NotBefore)
}

// MaintenanceDrainSeen applies a round of evictions.
func (f *Facts) MaintenanceDrainSeen(pods Pods) {
	h := f.hold(record.Maintenance)
	if pods.Job == "" && (h.Patient || h.Problem == "") {
		h.NotBefore = f.Now // the drain's timeout counts from the first evictions
	}
	h.Patient, h.Problem = pods.Job != "", text.Line(cmp.Or(pods.Job, pods.Blocker), record.MaxMessage)
	if h.Evicted = h.Problem == ""; h.Evicted {
		f.note("Drained", "the node is drained for maintenance")
	}
}

// EndMaintenance closes the gate in the edit that drops the hold, so the node is never untainted in between.
func (f *Facts) EndMaintenance() {
	f.Record.Drop(string(record.Maintenance))
	f.note("MaintenanceEnded", "the node is enrolled again")
	// What happened while people worked on the node counts towards no deadline, and is no flapping.
	f.Record.Drop(string(record.Unverified))
	f.Record.ReadyLost, f.Record.DriverChanged = nil, f.Now
	if lost := f.hold(record.NotReady); lost != nil {
		lost.Since = f.Now
	}
	if incident := f.Record.OpenIncident(); incident != nil {
		incident.Progress = f.Now
	}
	f.closeGate(contract.WorkflowEnrollment, "the maintenance has ended")
	if f.Pool.Spec.Proof != nil {
		f.Record.Drop(string(record.Unproven))
		f.holdUnproven(true, "the pool wants a proof after maintenance")
	}
}
