package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// schedulerMargin is the time that the scheduler gets to see a taint before pods are evicted.
const schedulerMargin = 3 * time.Second

// PodActions are the caller's ways to act on a pod. Each returns why that was refused, or "".
type PodActions interface {
	Evict(pod *corev1.Pod, force bool) (refusal string)
	Mark(pod *corev1.Pod, faults string) (refusal string)
}

// Transition is a change of the record. It may run again after a conflict, on a newer state.
type Transition func(*NodeState)

// PodRound does one round of a step that deals with pods. It returns what that means for the record, or nil.
func (s *NodeState) PodRound(step task.Step, pods []corev1.Pod, act PodActions) Transition {
	switch {
	case step.Do == task.DoWarnPods:
		return s.warnPods(pods, act)
	case step.Do == task.DoAwaitJobs:
		job := s.runningJob(pods)
		evicted := s.evictOverdue(job, pods, act)
		return func(s *NodeState) {
			s.summarizePods(evicted)
			a := s.Record.Incident.Attempt
			a.Blocker, a.JobsDone = job, job == ""
		}
	case step.Key == keyMaintenanceDrain:
		return s.drainForMaintenance(pods, act)
	}
	return s.drain(pods, act)
}

// drainRound is what one round of evictions found.
type drainRound struct {
	// job names a pod that may finish, blocker one that has yet to go, stuck one that should be long gone, and
	// holder a daemon that keeps the GPUs open.
	job, blocker, stuck, holder string
	evicted                     []v1alpha1.IncidentPod
}

func podID(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func because(refusal string) string {
	if refusal == "" {
		return ""
	}
	return " (" + text.Line(refusal, 200) + ")"
}

// evict leaves the pod a blocker: it counts as drained only once a later round finds it gone.
func (r *drainRound) evict(pod *corev1.Pod, act PodActions, force bool) {
	refusal := act.Evict(pod, force)
	if refusal == "" {
		r.evicted = append(r.evicted, affected(pod, true))
	}
	r.blocker = cmp.Or(r.blocker, "pod "+podID(pod)+because(refusal))
}

// runningJob names the first pod that the pool's rules let finish, or "". On a node that is down, no job can finish.
func (s *NodeState) runningJob(pods []corev1.Pod) string {
	for i := range pods {
		pod := &pods[i]
		unlessRuled := (s.canWaitForJobs() || s.onlyNoticed()) && drain.UsesGPU(pod, s.Resource())
		if s.ready() && drain.MayFinish(s.Pool.Spec.Repair.Drain.Rules, pod, unlessRuled, s.QuarantinedSince(), s.Now) {
			return "pod " + podID(pod)
		}
	}
	return ""
}

// evictOverdue keeps each rule's own deadline while another pod's job holds the drain up.
func (s *NodeState) evictOverdue(job string, pods []corev1.Pod, act PodActions) (evicted []v1alpha1.IncidentPod) {
	for i := range pods {
		pod := &pods[i]
		if job != "" && pod.DeletionTimestamp == nil && s.evicts(pod, s.QuarantinedSince()) &&
			drain.Overdue(s.Pool.Spec.Repair.Drain.Rules, pod, s.QuarantinedSince(), s.Now) && act.Evict(pod, false) == "" {
			evicted = append(evicted, affected(pod, true))
		}
	}
	return evicted
}

// evicts spares a pod without GPUs that came in spite of the taint after the evictions began: its successor would too.
func (s *NodeState) evicts(pod *corev1.Pod, began time.Time) bool {
	returned := !began.IsZero() && !pod.CreationTimestamp.Time.Before(began.Truncate(time.Second)) &&
		drain.Tolerates(&pod.Spec, string(s.Pool.Spec.Taints.Quarantined)) && !drain.UsesGPU(pod, s.Resource())
	return drain.Workload(pod) && !returned && !drain.Ignored(s.Pool.Spec.Repair.Drain.Rules, pod)
}

func (s *NodeState) drain(pods []corev1.Pod, act PodActions) Transition {
	var round drainRound
	spec, evicting := s.Pool.Spec.Repair.Drain, s.Choice().Drain
	if evicting {
		round.job = s.runningJob(pods)
	}
	for i := range pods {
		switch pod := &pods[i]; {
		case drain.KeepsGPUsOpen(pod, s.Stack().GPUHolderLabels):
			round.holder = cmp.Or(round.holder, "pod "+podID(pod)+", which holds the GPUs open")
		case !evicting || round.job != "" || !s.evicts(pod, s.Record.Incident.Attempt.Draining):
		case drain.Stuck(pod, spec.StuckAfter.Value(), s.Now):
			round.stuck = cmp.Or(round.stuck, "pod "+podID(pod))
		default:
			round.evict(pod, act, spec.Force && s.drainedFor(spec.Timeout.Value()))
		}
	}
	return func(s *NodeState) { s.recordDrain(round) }
}

// drainTimeout has the default in place of zero, within which no pod could go.
func (s *NodeState) drainTimeout() time.Duration {
	return cmp.Or(s.Pool.Spec.Repair.Drain.Timeout.Value(), 10*time.Minute)
}

// drainedFor reports whether the drain has run for this long.
func (s *NodeState) drainedFor(span time.Duration) bool {
	began := s.Record.Incident.Attempt.Draining
	return !began.IsZero() && s.Now.Sub(began) >= span
}

func (s *NodeState) recordDrain(round drainRound) {
	a := s.Record.Incident.Attempt
	if a.Draining.IsZero() {
		a.Draining = s.Now
		s.note(record.ReasonDraining, "draining the node for the %s", a.Action)
	}
	s.summarizePods(round.evicted)
	switch {
	case round.job != "":
		a.JobsDone = false
		a.Blocker, a.Blocked = round.job, false
	case round.blocker != "":
		s.blocked(a, round.blocker)
	case round.stuck != "" && !traitsOf(a).TakesNodeDown:
		s.skip(a, round.stuck+" is stuck, and only a reboot would free it")
	case round.holder != "" && traitsOf(a).ResetsGPUs:
		a.Evicted = true
		s.blocked(a, round.holder)
	default:
		a.Evicted, a.Drained = true, true
		a.Blocker, a.Blocked = "", false
	}
}

// blocked sends a drain that has timed out to the back of the queue, so that it starves no other node.
func (s *NodeState) blocked(a *record.Attempt, blocker string) {
	limit := s.drainTimeout()
	if spec := s.Pool.Spec.Repair.Drain; spec.Force {
		limit += spec.Timeout.Value()
	}
	a.Blocker = blocker
	if s.drainedFor(limit) {
		s.warn(record.ReasonDrainBlocked, "the drain for the %s is blocked by %s; the node gives up its slot and queues again", a.Action, blocker)
		dequeue(a)
		s.Record.Turn = record.Turn{}
		a.Blocked = true
		a.NotBefore = s.Now.Add(ladder.Backoff(s.Pool.Spec.Repair, 1))
	}
}

// warningDue says whether the pods that use the GPUs are still to be marked, or to be evicted, for an urgent fault.
func (s *NodeState) warningDue() (mark, evict bool) {
	if s.Pause != "" || s.Leaving {
		return false, false
	}
	for _, h := range s.faultsIn(faulty) {
		if h.Urgent {
			mark = mark || !h.Marked
			evict = evict || (!h.Evicted && s.Pool.Spec.Repair.Drain.EvictOnUrgentFault && !s.brake(true).on())
		}
	}
	return mark, evict
}

// evictAfter is when the scheduler has had time to see the quarantine.
func (s *NodeState) evictAfter() time.Time { return s.QuarantinedSince().Add(schedulerMargin) }

// warnPods goes on after a pod that refuses, which must not hold up the repair.
func (s *NodeState) warnPods(pods []corev1.Pod, act PodActions) Transition {
	mark, evict := s.warningDue()
	evict = evict && !s.Now.Before(s.evictAfter())
	if !mark && !evict {
		return nil
	}
	urgent := &record.Record{Holds: slices.DeleteFunc(s.Record.HoldsOf(record.Fault), func(h record.Hold) bool { return !h.Urgent })}
	var done []string
	var touched []v1alpha1.IncidentPod
	for i := range pods {
		pod := &pods[i]
		if !drain.Workload(pod) || !drain.UsesGPU(pod, s.Resource()) {
			continue
		}
		result := "marked pod " + podID(pod)
		touched = append(touched, affected(pod, false))
		if refusal := act.Mark(pod, strings.Join(urgent.HoldIDs(), ",")); refusal != "" {
			result += " in vain" + because(refusal)
		}
		if evict && s.evicts(pod, time.Time{}) {
			result = "evicted pod " + podID(pod)
			if refusal := act.Evict(pod, false); refusal != "" {
				result = "could not evict pod " + podID(pod) + because(refusal)
			} else {
				touched[len(touched)-1].Evicted = true
			}
		}
		done = append(done, result)
	}
	return func(s *NodeState) {
		s.summarizePods(touched)
		s.recordWarning(evict, strings.Join(done, "; "))
	}
}

func (s *NodeState) recordWarning(evicted bool, done string) {
	for i := range s.Record.Holds {
		if h := &s.Record.Holds[i]; h.Urgent && h.MinAction != "" {
			h.Marked = true
			h.Evicted = h.Evicted || evicted
		}
	}
	if done != "" {
		s.warn(record.ReasonPodsAlerted, "%s", done)
	}
}
