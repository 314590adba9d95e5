package plan

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// keyMaintenanceDrain is the key of the drain that belongs to no attempt.
const keyMaintenanceDrain = "maintenance-drain"

// maintenanceAsked returns who wants the node for maintenance now and why, or "".
func (s *NodeState) maintenanceAsked() string {
	if value, asked := s.annotation(v1alpha1.AnnotationMaintenance); asked && (!s.maintenanceNeedsSlot() || s.hasTurn()) {
		return cmp.Or(text.Line(value, 256), "no reason given")
	}
	if n := s.notice(); s.reached(n.holdAt) {
		return n.String()
	}
	return ""
}

// maintenanceNeedsSlot is false for a node that is out anyway.
func (s *NodeState) maintenanceNeedsSlot() bool {
	has := func(key string) bool { return metav1.HasAnnotation(s.Node.ObjectMeta, key) }
	return has(v1alpha1.AnnotationMaintenance) && has(v1alpha1.AnnotationWithinBudget) && !s.Record.Quarantined()
}

func (s *NodeState) inMaintenance() bool {
	return s.maintenanceAsked() != "" || s.hold(record.Maintenance) != nil
}

// onlyNoticed is true for a maintenance that no person has asked for.
func (s *NodeState) onlyNoticed() bool {
	_, asked := s.annotation(v1alpha1.AnnotationMaintenance)
	return !asked && s.reached(s.notice().holdAt)
}

// othersAtWork is false while jobs still run ahead of a cloud's maintenance, and so must be told of a fault.
func (s *NodeState) othersAtWork() bool {
	h := s.hold(record.Maintenance)
	return s.inMaintenance() && (!s.onlyNoticed() || (h != nil && h.Evicted))
}

// givesWayToMaintenance is true for an attempt that only lacks its judgement, and has called for a person.
func (s *NodeState) givesWayToMaintenance(a *record.Attempt) bool {
	return a.CommandEnded && s.inMaintenance() && !s.Now.Before(s.attemptDue(a))
}

// holdMaintenance comes after holdFoundTaints, so that its hold does not explain a taint that was there first.
func (s *NodeState) holdMaintenance() {
	switch asked, held := s.maintenanceAsked(), s.hold(record.Maintenance); {
	case asked == "":
	case held != nil:
		held.Message = asked
	default:
		s.Record.Put(record.Hold{
			ID: string(record.Maintenance), Kind: record.Maintenance, Since: s.Now, Message: asked, NotBefore: s.Now.Add(schedulerMargin),
		})
		s.Record.Turn.Begun = s.hasTurn()
		s.note(record.ReasonMaintenanceBegun, "%s", asked)
	}
	if held := s.hold(record.Maintenance); held != nil && s.maintenanceAsked() != "" {
		held.Noticed = s.onlyNoticed()
	}
}

// maintenanceStep drains the node, and then leaves it alone: people may switch it off and on at will.
func (s *NodeState) maintenanceStep(h *record.Hold) task.Step {
	var step task.Step
	switch {
	case s.maintenanceAsked() == "":
		step = task.Step{Procedure: contract.WorkflowEnrollment, Do: task.DoEndMaintenance, Key: "end-maintenance", Doing: "ending the maintenance"}
	case h.Evicted && s.onlyNoticed():
		step = waiting("", task.Notice, "drained for %s; waiting until that notice ends", s.notice())
		step = s.dueBy(step, latest(h.Since, s.notice().start).Add(s.Pool.Spec.Repair.Drain.JobDeadline.Value()))
	case h.Evicted:
		step = waiting("", task.MaintenanceEnd, "drained for maintenance; gpuward leaves the node alone until that ends")
		step.Final = true
	case s.poolPause().on():
		step = waiting("", s.poolPause().awaited, "the drain for maintenance waits: %s", s.poolPause().why)
	case s.Now.Before(h.NotBefore):
		step = waiting("", task.Backoff, "letting the scheduler see the taint before the drain for maintenance")
		step.Until, step.Phase = h.NotBefore, v1alpha1.PhaseDraining
	default:
		step = s.maintenanceDrainStep(h)
	}
	return step
}

func (s *NodeState) maintenanceDrainStep(h *record.Hold) task.Step {
	step := task.Step{
		Procedure: contract.WorkflowRepair, Do: task.DoDrain, Key: keyMaintenanceDrain, Phase: v1alpha1.PhaseDraining,
		Doing: "draining the node for maintenance",
	}
	deadline := h.NotBefore.Add(s.drainTimeout())
	if h.WaitForJobs {
		step.Doing, deadline = "letting jobs finish before the maintenance", h.Since.Add(s.Pool.Spec.Repair.Drain.JobDeadline.Value())
	}
	if h.Problem == "" {
		return step // no look at the pods has found anything for a person to do
	}
	step.Doing += "; waiting for " + h.Problem
	return s.dueBy(step, deadline)
}

// drainForMaintenance is one round of evictions. It never forces: someone is at hand who can decide that.
func (s *NodeState) drainForMaintenance(pods []corev1.Pod, act PodActions) Transition {
	round := drainRound{job: s.runningJob(pods)}
	if n := s.notice(); s.reached(n.drainAt) {
		round.job = "" // the cloud will not wait for it
	}
	round.evicted = s.evictOverdue(round.job, pods, act)
	for i := range pods {
		if pod := &pods[i]; round.job == "" && s.evicts(pod, s.hold(record.Maintenance).NotBefore) {
			round.evict(pod, act, false)
		}
	}
	return func(s *NodeState) { s.recordMaintenanceDrain(round) }
}

func (s *NodeState) recordMaintenanceDrain(round drainRound) {
	h := s.hold(record.Maintenance)
	if round.job == "" && (h.WaitForJobs || h.Problem == "") {
		h.NotBefore = s.Now // the drain's timeout counts from the first evictions
	}
	s.summarizePods(round.evicted)
	h.WaitForJobs = round.job != ""
	h.Problem = text.Line(cmp.Or(round.job, round.blocker), record.MaxMessage)
	h.Evicted = h.Problem == ""
	if h.Evicted {
		s.note(record.ReasonDrained, "the node is drained for maintenance")
	}
}

// EndMaintenance closes the gate in the edit that drops the hold, so the node is never untainted in between.
func (s *NodeState) EndMaintenance() {
	s.Record.Drop(string(record.Maintenance))
	s.note(record.ReasonMaintenanceEnded, "the node is enrolled again")
	// What happened while people worked on the node counts towards no deadline, and is no flapping.
	s.Record.Drop(string(record.Unverified))
	s.Record.ReadyLost, s.Record.DriverChanged = nil, s.Now
	if lost := s.hold(record.NotReady); lost != nil {
		lost.Since = s.Now
	}
	if incident := s.Record.OpenIncident(); incident != nil {
		incident.Progress = s.Now
	}
	s.closeGate(contract.WorkflowEnrollment, "the maintenance has ended")
	if s.Pool.Spec.Proof != nil {
		s.Record.Drop(string(record.AwaitingTest))
		s.holdForTest(true, "the pool wants a proof after maintenance")
	}
}
