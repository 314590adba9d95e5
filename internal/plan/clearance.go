package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/drain"
	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/window"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// clearing takes an intended attempt through all that must come before it.
func (f *Facts) clearing(a *record.Attempt, choice ladder.Choice) task.Step {
	if step, blocked := f.obstacle(a, choice); blocked {
		return step
	}
	step := task.Step{Procedure: contract.WorkflowRepair, Agent: true}
	switch {
	case choice.Disruptive && !f.hasSlot(a):
		step = waiting(contract.WorkflowRepair, "the %s waits for a slot in the disruption budget of pool %s", a.Action, f.Pool.Name)
		if halted := f.Pool.Status.Budget.Halted; halted != "" {
			step.Doing += ": " + halted
		}
		step.Doing += blockedBy(a)
	case (choice.Drain || a.Action == v1alpha1.ActionResetGPU) && !a.Drained:
		step.Do, step.Key, step.Phase = task.Drain, "drain/"+a.Ticket, v1alpha1.PhaseDraining
		step.Doing = fmt.Sprintf("draining the node for the %s%s", a.Action, blockedBy(a))
	case ladder.Severity(a.Action) >= ladder.Severity(v1alpha1.ActionResetGPU) && f.hasAgent() && !a.Preserved:
		step.Do, step.Key, step.Phase = task.Preserve, "preserve/"+a.ID, v1alpha1.PhaseRepairing
		step.Doing, step.AgentDown = fmt.Sprintf("saving the evidence before the %s", a.Action), !f.ready()
	default:
		step.Do, step.Key, step.Phase = task.Start, "start/"+a.ID, v1alpha1.PhaseRepairing
		step.Doing = fmt.Sprintf("starting the %s", a.Action)
	}
	return step
}

// obstacle returns what the attempt must wait for before it may queue for a slot, if anything.
func (f *Facts) obstacle(a *record.Attempt, choice ladder.Choice) (task.Step, bool) {
	open, opens := window.Open(f.Pool.Spec.Repair.Windows, f.Now)
	var step task.Step
	switch brake := f.brake(choice.Disruptive); {
	case !a.Recalled:
		step = task.Step{
			Procedure: contract.WorkflowRepair, Do: task.Recall, Key: "recall/" + a.ID, Phase: v1alpha1.PhaseRepairing, Agent: true,
			Doing: fmt.Sprintf("looking up how often these GPUs have needed a %s", a.Action),
		}
	case choice.Approval && !a.Approved:
		step = waiting("", "the %s of incident %s waits for approve", a.Action, f.Record.Incident.ID)
		// It has no slot any more, so only the cap on these keeps a bad boot image from taking node after node down.
		if !f.ready() && slices.Contains(f.Record.Incident.Exhausted, v1alpha1.ActionReboot) {
			step.Phase = v1alpha1.PhaseNeedsHuman
		}
	case brake != "":
		step = waiting("", "the %s waits: %s", a.Action, brake)
	case f.Now.Before(a.NotBefore):
		step = waiting(contract.WorkflowRepair, "pausing before the %s%s", a.Action, blockedBy(a))
		step.Until, step.Phase, step.Agent = a.NotBefore, v1alpha1.PhaseRepairing, true
	case choice.Disruptive && !open:
		step = waiting(contract.WorkflowRepair, "the %s waits for a maintenance window", a.Action)
		step.Until = opens
	case choice.Drain && !a.JobsDone && (len(f.Pool.Spec.Repair.Drain.Rules) > 0 || f.patient()) && f.ready():
		step = task.Step{
			Procedure: contract.WorkflowRepair, Do: task.AwaitJobs, Key: "jobs/" + a.ID, Phase: v1alpha1.PhaseDraining,
			Doing: fmt.Sprintf("letting jobs finish before the %s%s", a.Action, blockedBy(a)),
		}
		step = f.dueBy(step, f.QuarantinedSince().Add(f.Pool.Spec.Repair.Drain.JobDeadline.Value()))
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
func (f *Facts) brake(disruptive bool) string {
	switch {
	case f.Leaving:
		return "the node is leaving its pool"
	case f.Pause != "":
		return fmt.Sprintf("the node is paused (%s)", f.Pause)
	case f.inMaintenance():
		return "the node is in maintenance"
	case f.halted() != "":
		return f.halted()
	case f.upgrading():
		return "the GPU Operator is upgrading the driver"
	case disruptive && brakes.Tripped(f.Pool):
		return fmt.Sprintf("the breaker of pool %s is open; reset it with the pool's %s annotation", f.Pool.Name, v1alpha1.AnnotationBreakerReset)
	}
	return ""
}

func (f *Facts) hasSlot(a *record.Attempt) bool {
	return brakes.Holds(f.Pool.Status.Budget.Slots, a.Ticket)
}

// followIntended drops an attempt that is no longer the right one, and its approval with it. It
// keeps the attempt in the budget's queue only while nothing else stands in its way.
func (f *Facts) followIntended(a *record.Attempt) {
	choice := f.Choice()
	inDoubt := choice.Action == "" && len(f.faultsIn(unknown)) > 0
	if a.Boot != f.boot() || (!inDoubt && (choice.Action != a.Action || choice.Version != a.Version)) {
		f.Record.Incident.Attempt = nil
		return
	}
	_, blocked := f.obstacle(a, choice)
	lookFirst := f.ready() && ((f.gate() != nil && !f.gate().Inspected) || len(f.faultsIn(cured)) > 0)
	switch {
	case inDoubt || blocked || lookFirst || !choice.Disruptive || (!f.ready() && a.Action != v1alpha1.ActionHook):
		dequeue(a)
	case a.Ticket == "":
		a.Ticket, a.Queued = f.unique(), f.Now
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
func (f *Facts) JobsSeen(pods Pods) {
	a := f.Record.Incident.Attempt
	a.Blocker, a.JobsDone = pods.Job, pods.Job == ""
}

// DrainOverdue reports whether the drain has run for the pool's whole timeout.
func (f *Facts) DrainOverdue() bool {
	began := f.Record.Incident.Attempt.Draining
	return !began.IsZero() && f.Now.Sub(began) >= f.Pool.Spec.Repair.Drain.Timeout.Value()
}

// MayFinish reports whether the drain waits for the pod. On a node that is down, no job can finish.
func (f *Facts) MayFinish(pod *corev1.Pod) bool {
	unlessRuled := f.patient() && drain.UsesGPU(pod, f.Resource())
	return f.ready() && drain.MayFinish(f.Pool.Spec.Repair.Drain.Rules, pod, unlessRuled, f.QuarantinedSince(), f.Now)
}

// Evicts reports whether the attempt's drain has to remove the pod.
func (f *Facts) Evicts(pod *corev1.Pod) bool {
	return f.evicts(pod, f.Record.Incident.Attempt.Draining)
}

// evicts spares a pod without GPUs that came in spite of the taint after the evictions began: its successor would too.
func (f *Facts) evicts(pod *corev1.Pod, began time.Time) bool {
	returned := !began.IsZero() && !pod.CreationTimestamp.Time.Before(began.Truncate(time.Second)) &&
		drain.Tolerates(&pod.Spec, string(f.Pool.Spec.Taints.Quarantined)) && !drain.UsesGPU(pod, f.Resource())
	return drain.Workload(pod) && !returned
}

// patient reports whether every fault can wait until the jobs have ended.
func (f *Facts) patient() bool {
	faults := f.faultsIn(faulty)
	return len(faults) > 0 && !slices.ContainsFunc(faults, func(h record.Hold) bool { return !h.Patient })
}

// DrainSeen applies a round of evictions.
func (f *Facts) DrainSeen(pods Pods) {
	incident := f.Record.Incident
	a := incident.Attempt
	if a.Draining.IsZero() {
		a.Draining = f.Now
		f.note("Draining", "draining the node for the %s", a.Action)
	}
	switch {
	case pods.Job != "":
		a.JobsDone, a.Blocker, a.Blocked = false, pods.Job, false
	case pods.Blocker != "":
		f.blocked(a, pods.Blocker)
	case pods.Stuck != "" && !takesNodeDown(a.Action):
		f.warn("RungSkipped", "skipped %s: %s is stuck, and only a reboot would free it", a.Action, pods.Stuck)
		f.exhaust(a)
	case pods.Holder != "" && a.Action == v1alpha1.ActionResetGPU:
		a.Evicted = true
		f.blocked(a, pods.Holder)
	default:
		a.Evicted, a.Drained, a.Blocker, a.Blocked = true, true, "", false
	}
}

// blocked sends a drain that has timed out to the back of the queue, so that it starves no other node.
func (f *Facts) blocked(a *record.Attempt, blocker string) {
	forcing := f.Pool.Spec.Repair.Drain.Force && f.Now.Sub(a.Draining) < 2*f.Pool.Spec.Repair.Drain.Timeout.Value()
	a.Blocker = blocker
	if f.DrainOverdue() && !forcing {
		f.warn("DrainBlocked", "the drain for the %s is blocked by %s; the node gives up its slot and queues again", a.Action, blocker)
		dequeue(a)
		a.NotBefore, a.Blocked = f.Now.Add(ladder.Backoff(f.Pool.Spec.Repair, 1)), true
	}
}
