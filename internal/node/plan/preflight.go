package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/drain"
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
		step = waiting(contract.WorkflowRepair, "the %s waits for a slot in the disruption budget of pool %s", a.Action, s.Pool.Name)
		if halted := s.Pool.Status.Budget.Halted; halted != "" {
			step.Doing += ": " + halted
		}
		step.Doing += blockedBy(a)
	case (choice.Drain || traitsOf(a).ResetsGPUs) && !a.Drained:
		step.Do, step.Key, step.Phase = task.Drain, "drain/"+a.Ticket, v1alpha1.PhaseDraining
		step.Doing = fmt.Sprintf("draining the node for the %s%s", a.Action, blockedBy(a))
	case traitsOf(a).Severe && s.hasAgent() && !a.EvidenceSaved:
		step.Do, step.Key, step.Phase = task.Preserve, "preserve/"+a.ID, v1alpha1.PhaseRepairing
		step.Doing, step.AgentDown = fmt.Sprintf("saving the evidence before the %s", a.Action), !s.ready()
	default:
		step.Do, step.Key, step.Phase = task.Start, "start/"+a.ID, v1alpha1.PhaseRepairing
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
			Procedure: contract.WorkflowRepair, Do: task.Recall, Key: "recall/" + a.ID, Phase: v1alpha1.PhaseRepairing, Agent: true,
			Doing: fmt.Sprintf("looking up how often these GPUs have needed a %s", a.Action),
		}
	case choice.Approval && !a.Approved:
		step = waiting("", "the %s of incident %s waits for approve", a.Action, s.Record.Incident.ID)
		// It has no slot any more, so only the cap on these keeps a bad boot image from taking node after node down.
		if !s.ready() && slices.Contains(s.Record.Incident.Exhausted, v1alpha1.ActionReboot) {
			step.Phase = v1alpha1.PhaseNeedsHuman
		}
	case brake != "":
		step = waiting("", "the %s waits: %s", a.Action, brake)
	case s.Now.Before(a.NotBefore):
		step = waiting(contract.WorkflowRepair, "pausing before the %s%s", a.Action, blockedBy(a))
		step.Until, step.Phase, step.Agent = a.NotBefore, v1alpha1.PhaseRepairing, true
	case choice.Disruptive && !open:
		step = waiting(contract.WorkflowRepair, "the %s waits for a maintenance window", a.Action)
		step.Until = opens
	case choice.Drain && !a.JobsDone && (len(s.Pool.Spec.Repair.Drain.Rules) > 0 || s.canWaitForJobs()) && s.ready():
		step = task.Step{
			Procedure: contract.WorkflowRepair, Do: task.AwaitJobs, Key: "jobs/" + a.ID, Phase: v1alpha1.PhaseDraining,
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

// brake says what forbids any new step, or a disruptive one.
func (s *NodeState) brake(disruptive bool) string {
	switch {
	case s.Leaving:
		return "the node is leaving its pool"
	case s.Pause != "":
		return fmt.Sprintf("the node is paused (%s)", s.Pause)
	case s.inMaintenance():
		return "the node is in maintenance"
	case s.poolPause() != "":
		return s.poolPause()
	case s.upgrading():
		return "the GPU Operator is upgrading the driver"
	case disruptive && budget.BreakerOpen(s.Pool):
		return fmt.Sprintf("the breaker of pool %s is open; reset it with the pool's %s annotation", s.Pool.Name, v1alpha1.AnnotationBreakerReset)
	}
	return ""
}

func (s *NodeState) hasSlot(a *record.Attempt) bool {
	return budget.HasSlot(s.Pool.Status.Budget.Slots, a.Ticket)
}

// reconcileIntended drops an attempt that is no longer the right one, and its approval with it. It
// keeps the attempt in the budget's queue only while nothing else stands in its way.
func (s *NodeState) reconcileIntended(a *record.Attempt) {
	choice := s.Choice()
	inDoubt := choice.Action == "" && len(s.faultsIn(unknown)) > 0
	if a.Boot != s.boot() || (!inDoubt && (choice.Action != a.Action || choice.Version != a.Version)) {
		s.Record.Incident.Attempt = nil
		return
	}
	_, blocked := s.blockedOn(a, choice)
	lookFirst := s.ready() && ((s.gate() != nil && !s.gate().Inspected) || len(s.faultsIn(cured)) > 0)
	switch {
	case inDoubt || blocked || lookFirst || !choice.Disruptive || (!s.ready() && !traitsOf(a).WorksWhileDown):
		dequeue(a)
	case a.Ticket == "":
		a.Ticket, a.Queued = s.unique(), s.Now
	}
}

// dequeue gives up the attempt's slot. A ticket is never used again, so the slot is free for good.
func dequeue(a *record.Attempt) {
	a.Ticket, a.Queued, a.Draining, a.Evicted, a.Drained = "", time.Time{}, time.Time{}, false, false
}

// Pods is what a look at the node's pods found.
type Pods struct {
	// Job names a pod that may finish, Blocker one that has yet to go, Stuck one that should be long
	// gone, and Holder a daemon that keeps the GPUs open.
	Job, Blocker, Stuck, Holder string
}

// JobsSeen applies a look at the pods during the wait for jobs.
func (s *NodeState) JobsSeen(pods Pods) {
	a := s.Record.Incident.Attempt
	a.Blocker, a.JobsDone = pods.Job, pods.Job == ""
}

// DrainOverdue reports whether the drain has run for the pool's whole timeout.
func (s *NodeState) DrainOverdue() bool {
	began := s.Record.Incident.Attempt.Draining
	return !began.IsZero() && s.Now.Sub(began) >= s.Pool.Spec.Repair.Drain.Timeout.Value()
}

// MayFinish reports whether the drain waits for the pod. On a node that is down, no job can finish.
func (s *NodeState) MayFinish(pod *corev1.Pod) bool {
	unlessRuled := s.canWaitForJobs() && drain.UsesGPU(pod, s.Resource())
	return s.ready() && drain.MayFinish(s.Pool.Spec.Repair.Drain.Rules, pod, unlessRuled, s.QuarantinedSince(), s.Now)
}

// Evicts reports whether the attempt's drain has to remove the pod.
func (s *NodeState) Evicts(pod *corev1.Pod) bool {
	return s.evicts(pod, s.Record.Incident.Attempt.Draining)
}

// evicts spares a pod without GPUs that came in spite of the taint after the evictions began: its successor would too.
func (s *NodeState) evicts(pod *corev1.Pod, began time.Time) bool {
	returned := !began.IsZero() && !pod.CreationTimestamp.Time.Before(began.Truncate(time.Second)) &&
		drain.Tolerates(&pod.Spec, string(s.Pool.Spec.Taints.Quarantined)) && !drain.UsesGPU(pod, s.Resource())
	return drain.Workload(pod) && !returned
}

// canWaitForJobs reports whether every fault can wait until the jobs have ended.
func (s *NodeState) canWaitForJobs() bool {
	faults := s.faultsIn(faulty)
	return len(faults) > 0 && !slices.ContainsFunc(faults, func(h record.Hold) bool { return !h.WaitForJobs })
}

// DrainSeen applies a round of evictions.
func (s *NodeState) DrainSeen(pods Pods) {
	incident := s.Record.Incident
	a := incident.Attempt
	if a.Draining.IsZero() {
		a.Draining = s.Now
		s.note(record.ReasonDraining, "draining the node for the %s", a.Action)
	}
	switch {
	case pods.Job != "":
		a.JobsDone, a.Blocker, a.Blocked = false, pods.Job, false
	case pods.Blocker != "":
		s.blocked(a, pods.Blocker)
	case pods.Stuck != "" && !traitsOf(a).TakesNodeDown:
		s.warn(record.ReasonRungSkipped, "skipped %s: %s is stuck, and only a reboot would free it", a.Action, pods.Stuck)
		s.exhaust(a)
	case pods.Holder != "" && traitsOf(a).ResetsGPUs:
		a.Evicted = true
		s.blocked(a, pods.Holder)
	default:
		a.Evicted, a.Drained, a.Blocker, a.Blocked = true, true, "", false
	}
}

// blocked sends a drain that has timed out to the back of the queue, so that it starves no other node.
func (s *NodeState) blocked(a *record.Attempt, blocker string) {
	forcing := s.Pool.Spec.Repair.Drain.Force && s.Now.Sub(a.Draining) < 2*s.Pool.Spec.Repair.Drain.Timeout.Value()
	a.Blocker = blocker
	if s.DrainOverdue() && !forcing {
		s.warn(record.ReasonDrainBlocked, "the drain for the %s is blocked by %s; the node gives up its slot and queues again", a.Action, blocker)
		dequeue(a)
		a.NotBefore, a.Blocked = s.Now.Add(ladder.Backoff(s.Pool.Spec.Repair, 1)), true
	}
}
