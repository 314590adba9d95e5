package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// preflightStep takes an intended attempt through all that must come before it.
func (s *NodeState) preflightStep(a *record.Attempt, choice ladder.Choice) task.Step {
	if step, blocked := s.blockedOn(a, choice); blocked {
		return step
	}
	step := task.Step{Procedure: contract.WorkflowRepair, Agent: true}
	switch {
	case choice.Disruptive && !s.hasSlot(a):
		step = waiting(contract.WorkflowRepair, task.BudgetSlot, "the %s waits for a slot in the disruption budget of pool %s", a.Action, s.Pool.Name)
		if halted := s.Pool.Status.Budget.Halted; halted != "" {
			step.Doing += ": " + halted
		} else if limit := s.Pool.Spec.Repair.Replacements; traitsOf(a).RemovesNode && budget.Replaced(s.Pool, s.Now) >= int(limit.Max) {
			step.Doing += fmt.Sprintf(": it has had its %d replacements within %s", limit.Max, limit.Window)
		}
		step.Doing += blockedBy(a)
	case (choice.Drain || traitsOf(a).ResetsGPUs) && !a.Drained:
		step.Do, step.Key, step.Phase = task.DoDrain, "drain/"+a.Ticket, v1alpha1.PhaseDraining
		step.Doing = fmt.Sprintf("draining the node for the %s%s", a.Action, blockedBy(a))
	case traitsOf(a).Severe && s.hasAgent() && !a.EvidenceSaved:
		step.Do, step.Key, step.Phase = task.DoSaveEvidence, "preserve/"+a.ID, v1alpha1.PhaseRepairing
		step.Doing, step.AgentDown = fmt.Sprintf("saving the evidence before the %s", a.Action), !s.ready()
	default:
		step.Do, step.Key, step.Phase = task.DoStartAttempt, "start/"+a.ID, v1alpha1.PhaseRepairing
		step.Doing = fmt.Sprintf("starting the %s", a.Action)
	}
	return step
}

// blockedOn returns what the attempt must wait for before it may queue for a slot, if anything.
func (s *NodeState) blockedOn(a *record.Attempt, choice ladder.Choice) (task.Step, bool) {
	open, opens := ladder.WindowOpen(s.Pool.Spec.Repair.Windows, s.Now)
	var step task.Step
	switch brake := s.brake(choice.Disruptive); {
	case !a.RepeatsChecked:
		step = task.Step{
			Procedure: contract.WorkflowRepair, Do: task.DoCheckRepeatLimit, Key: "recall/" + a.ID, Phase: v1alpha1.PhaseRepairing, Agent: true,
			Doing: fmt.Sprintf("looking up how often these GPUs have needed a %s", a.Action),
		}
	case choice.Approval && !a.Approved:
		step = waiting(contract.WorkflowRepair, task.Approval, "the %s of incident %s waits for approve", a.Rung(), s.Record.Incident.ID)
		// It has no slot any more, so only the cap on these keeps a bad boot image from taking node after node down.
		if !s.ready() && slices.ContainsFunc(s.Record.Incident.Exhausted, func(counter v1alpha1.Action) bool {
			return ladder.TraitsOf(ladder.Counted(counter)).EndsBoot
		}) {
			step.Phase = v1alpha1.PhaseNeedsHuman
		}
	case brake.on():
		step = waiting(contract.WorkflowRepair, brake.awaited, "the %s waits: %s", a.Action, brake.why)
	case s.Now.Before(a.NotBefore):
		step = waiting(contract.WorkflowRepair, task.Backoff, "pausing before the %s%s", a.Action, blockedBy(a))
		step.Until, step.Phase, step.Agent = a.NotBefore, v1alpha1.PhaseRepairing, true
	case choice.Disruptive && !open:
		step = waiting(contract.WorkflowRepair, task.Window, "the %s waits for a maintenance window", a.Action)
		step.Until = opens
	case choice.Drain && !a.JobsDone && (len(s.Pool.Spec.Repair.Drain.Rules) > 0 || s.canWaitForJobs()) && s.ready():
		step = task.Step{
			Procedure: contract.WorkflowRepair, Do: task.DoAwaitJobs, WaitingFor: task.Jobs, Key: "jobs/" + a.ID, Phase: v1alpha1.PhaseDraining,
			Doing: fmt.Sprintf("letting jobs finish before the %s%s", a.Action, blockedBy(a)),
		}
		step = s.dueBy(step, s.QuarantinedSince().Add(s.Pool.Spec.Repair.Drain.JobDeadline.Value()))
	default:
		return step, false
	}
	return step, true
}

func blockedBy(a *record.Attempt) string {
	if a.Blocker == "" {
		return ""
	}
	return "; waiting for " + a.Blocker
}

// brake returns what forbids any new step, or a disruptive one.
func (s *NodeState) brake(disruptive bool) brake {
	switch {
	case s.Leaving:
		return brake{task.NextCheck, "the node is leaving its pool"}
	case s.deleting():
		return brake{task.NodeDeletion, "the Node is being deleted"}
	case s.Pause != "":
		return brake{task.NodeResume, fmt.Sprintf("the node is paused (%s)", s.Pause)}
	case s.inMaintenance():
		return brake{task.MaintenanceEnd, "the node is in maintenance"}
	case s.poolPause().on():
		return s.poolPause()
	case s.upgrading():
		return brake{task.DriverUpgrade, "the GPU Operator is upgrading the driver"}
	case disruptive && budget.BreakerOpen(s.Pool):
		const why = "the breaker of pool %s is open; reset it with the pool's %s annotation"
		return brake{task.BreakerReset, fmt.Sprintf(why, s.Pool.Name, v1alpha1.AnnotationBreakerReset)}
	}
	return brake{}
}

func (s *NodeState) hasSlot(a *record.Attempt) bool {
	return budget.HasSlot(s.Pool.Status.Budget.Slots, a.Ticket)
}

// reconcileIntended drops an attempt that is no longer the right one, and its approval with it. It
// keeps the attempt in the budget's queue only while nothing else stands in its way.
func (s *NodeState) reconcileIntended(a *record.Attempt) {
	choice := s.Choice()
	inDoubt := !a.Planned && choice.Action == "" && len(s.faultsIn(unknown)) > 0
	chosen := choice.Action == a.Action && choice.Name == a.Name && choice.Version == a.Version && choice.Planned == a.Planned
	if a.Boot != s.boot() || s.deleting() || s.hookChanged(a) || (!inDoubt && !chosen) {
		s.Record.Incident.Attempt = nil
		return
	}
	if !inDoubt {
		a.CountsAs, a.Hook = choice.CountsAs, ladder.Digest(s.RungOf(a))
		s.askApproval(a, choice)
	}
	_, blocked := s.blockedOn(a, choice)
	lookFirst := s.ready() && ((s.gate() != nil && !s.gate().Inspected) || (!a.Planned && len(s.faultsIn(cured)) > 0))
	switch {
	case inDoubt || blocked || lookFirst || !choice.Disruptive || (!s.ready() && !traitsOf(a).WorksWhileDown):
		dequeue(a)
	case a.Ticket == "" && a.Planned:
		s.Record.Turn = cmp.Or(s.Record.Turn, record.Turn{Ticket: s.unique(), Queued: s.Now, Begun: true})
		a.Ticket, a.Queued = s.Record.Turn.Ticket, s.Record.Turn.Queued
	case a.Ticket == "":
		a.Ticket, a.Queued = s.unique(), s.Now
	}
}

// RungOf returns the attempt's rung as the pool now has it.
func (s *NodeState) RungOf(a *record.Attempt) v1alpha1.Rung {
	return ladder.RungOf(s.Pool.Spec.Repair, a)
}

func (s *NodeState) hookChanged(a *record.Attempt) bool {
	return a.Hook != "" && a.Hook != ladder.Digest(s.RungOf(a))
}

// askApproval tells a person once the attempt needs that, which a change of the pool can bring about at any time.
func (s *NodeState) askApproval(a *record.Attempt, choice ladder.Choice) {
	if choice.Asked && !a.Approved {
		a.Approved, a.ApprovedBy = true, cmp.Or(s.askedRung().By, "someone")
	}
	asked := a.NeedsApproval
	a.NeedsApproval = a.RepeatsChecked && choice.Approval && !a.Approved
	if a.NeedsApproval && !asked {
		s.warn(record.ReasonApprovalNeeded, "%s", strings.TrimSuffix(ApprovalRequest(s.Node.Name, s.Record)+". "+WillEvict(a, s.Now), ". "))
	}
}

// dequeue gives up the attempt's slot. A ticket is never used again, so the slot is free for good.
func dequeue(a *record.Attempt) {
	a.Ticket, a.Queued = "", time.Time{}
	a.Draining, a.Evicted, a.Drained = time.Time{}, false, false
}

// canWaitForJobs reports whether every fault can wait until the jobs have ended.
func (s *NodeState) canWaitForJobs() bool {
	faults := s.faultsIn(faulty)
	return len(faults) > 0 && !slices.ContainsFunc(faults, func(h record.Hold) bool { return !h.WaitForJobs })
}
