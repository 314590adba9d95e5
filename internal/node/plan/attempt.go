package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func traitsOf(a *record.Attempt) ladder.Traits { return ladder.TraitsOf(a.Action) }

// StartAttempt makes the intended attempt count. It is stored before anything is done to the host.
// Histories are the keys of the GPUs' histories to which it has been added.
func (s *NodeState) StartAttempt(histories ...string) {
	incident, choice := s.Record.Incident, s.Choice()
	a := incident.Attempt
	a.State, a.Blocker = record.Started, ""
	a.Timeout, a.Deadline, a.Disruptive, a.InCluster = choice.Timeout, s.Now.Add(choice.Timeout), choice.Disruptive, choice.InCluster
	if incident.Spent == nil {
		incident.Spent = map[v1alpha1.Action]int{}
	}
	a.Histories, a.AwaitsRerun = histories, len(s.Record.HoldsOf(record.Fault)) == 0 && !a.Planned
	a.Blameless, a.SpareJobs = s.blamelessAttempt(), choice.SpareJobs
	a.WillEvict, a.MoreToEvict = nil, 0
	if choice.Asked {
		s.askedRung().Attempt = a.ID
	}
	if a.Planned {
		s.Record.Work.Started++
	}
	incident.Spent[a.Counter()]++
	incident.Progress = s.Now
	if a.Action == v1alpha1.ActionUpdate && !a.Planned {
		incident.Before = s.report().Service.Version
	}
	for i := range s.Record.Holds {
		if h := &s.Record.Holds[i]; h.Logged && h.MinAction == a.Action && traitsOf(a).ResetsGPUs {
			h.Attempt = a.ID
		}
	}
	s.summarizeStart(a)
	s.note(record.ReasonAttemptStarted, "%s (attempt %s)", strings.TrimSpace(a.Rung()+" "+a.Version), a.ID)
}

// ClaimAttempt stores what the controller is about to act on. The timeout counts from now: an outage may have come
// between the attempt's start and its action.
func (s *NodeState) ClaimAttempt(subject string) {
	a := s.Record.Incident.Attempt
	a.Subject, a.Deadline = subject, s.Now.Add(a.Timeout)
	if traitsOf(a).RemovesNode {
		s.Record.ReplacementAsked = a.Ticket
	}
}

func (s *NodeState) reconcileStarted(a *record.Attempt) {
	if traitsOf(a).RemovesNode && a.Subject != "" && s.deleting() {
		s.replaced(a)
		return
	}
	if traitsOf(a).EndsBoot && a.Boot != s.boot() && !a.OwesPower() {
		a.CommandEnded = true // the agent went down with the host, and the new boot ID is the proof
	}
	if !s.Now.Before(s.attemptDue(a)) {
		a.Ticket = "" // the node needs a person now, which frees its slot
	}
}

// replaced ends the attempt when the node's owner has begun to delete it. The holds stay for as long as the Node does.
func (s *NodeState) replaced(a *record.Attempt) {
	a.State, a.CommandEnded = record.Judged, true
	dequeue(a)
	s.summarizeResult(true)
	s.note(record.ReasonReplaced, "the node's owner is replacing it (attempt %s)", a.ID)
}

// stillRuns is false for a started attempt that is so overdue that nothing waits for it any more.
func (s *NodeState) stillRuns(a *record.Attempt) bool {
	return a.OwesPower() || s.Now.Before(s.attemptDue(a))
}

func (s *NodeState) attemptDue(a *record.Attempt) time.Time {
	return latest(a.Deadline, s.Record.Incident.Progress.Add(s.Pool.Spec.Verification.Deadline.Value()))
}

// attemptStep follows a started attempt to its judgement. Nothing pre-empts it.
func (s *NodeState) attemptStep(a *record.Attempt) task.Step {
	var step task.Step
	switch {
	case s.lost(a):
		return task.Step{
			Procedure: contract.WorkflowRepair, Do: task.DoJudge, Purpose: task.ToJudgeAttempt, Key: "lost/" + a.ID, Phase: v1alpha1.PhaseRepairing,
			Doing: fmt.Sprintf("giving up on the %s", a.Action),
		}
	case !a.CommandEnded:
		step = s.runStep(a)
	case traitsOf(a).RemovesNode && a.Boot == s.boot():
		step = waiting(contract.WorkflowRepair, task.NodeDeletion, "waiting for the node's owner to replace it")
	case !s.ready() || (traitsOf(a).EndsBoot && a.Boot == s.boot()):
		step = waiting(contract.WorkflowRepair, task.NodeReady, "waiting for the node to come back from the %s", a.Action)
	default:
		step = s.inspectStep(contract.WorkflowRepair, task.ToJudgeAttempt, fmt.Sprintf("checking whether the %s helped%s", a.Action, s.unclearBecause()))
	}
	step.Phase, step.Agent = v1alpha1.PhaseRepairing, true
	if late := s.lateAt(a); s.Now.Before(late) {
		step.Until = earliest(step.Until, late)
	}
	return s.dueBy(step, s.attemptDue(a))
}

// lateAt is the attempt's deadline, or later for a node that has only just gone down: its command may have reached
// it late, or it has lost readiness for a moment.
func (s *NodeState) lateAt(a *record.Attempt) time.Time {
	if down := s.hold(record.NotReady); down != nil {
		return latest(a.Deadline, down.Since.Add(a.Timeout/2))
	}
	return a.Deadline
}

// lost reports whether the node has not come back from the attempt, so that no inspection can judge it.
func (s *NodeState) lost(a *record.Attempt) bool {
	late := !s.Now.Before(s.lateAt(a))
	switch traits := traitsOf(a); {
	case a.OwesPower():
		return false
	case traits.RemovesNode:
		return a.CommandEnded && (a.CommandFailed || (late && (!s.ready() || a.Boot == s.boot())))
	case traits.EndsBoot && a.InCluster: // its timeout counts from its first act, however late that comes
		return a.CommandEnded && (late || a.CommandFailed) && (!s.ready() || a.Boot == s.boot())
	case traits.EndsBoot:
		return late && (!s.ready() || (a.CommandEnded && a.Boot == s.boot()))
	case traits.TakesNodeDown:
		return late && a.CommandEnded && !s.ready()
	default:
		return !s.ready() && s.Record.Hold(codeStaysNotReady) != nil
	}
}

// runStep may reach the host long after Start, so it starts nothing if its clearance has lapsed since.
func (s *NodeState) runStep(a *record.Attempt) task.Step {
	open, _ := ladder.WindowOpen(s.Pool.Spec.Repair.Windows, s.Now)
	unwanted := len(s.Record.HoldsOf(record.Fault)) == 0 && !s.recoveryWantsRepair()
	needed := len(s.needs()) > 0
	if a.Planned {
		unwanted, needed = !s.acting(), true
	}
	lapsed := unwanted || s.hookChanged(a) || s.brake(a.Disruptive).on() || (a.Disruptive && (!open || !s.hasSlot(a)))
	run := &task.HostRun{
		Attempt: a.ID, Action: a.Action, BootID: a.Boot, Version: a.Version, Timeout: a.Timeout, Devices: s.devicesToReset(a),
		AttachOnly:    lapsed || (a.InCluster && (!needed || a.Boot != s.boot())),
		EvenIfHealthy: a.Planned || (needed && !s.agentSeesFault()), SpareJobs: a.SpareJobs,
	}
	if a.Action == v1alpha1.ActionOperation {
		run.Operation, run.Undo = a.Name, cmp.Or(s.Record.Work, &record.Work{}).Undo
	}
	return task.Step{
		Procedure: contract.WorkflowRepair, Do: task.DoRunRung, Key: fmt.Sprint("run/", a.ID, "/", lapsed),
		Attempt: run, InCluster: a.InCluster, Doing: fmt.Sprintf("running the %s (attempt %s)%s", a.Rung(), a.ID, powerDoing(a.Power)),
	}
}

// devicesToReset is empty, which means all, unless every fault names a GPU.
func (s *NodeState) devicesToReset(a *record.Attempt) []string {
	var uuids []string
	for _, gpu := range s.faultyGPUs() {
		if traitsOf(a).ResetsGPUs && !s.Stack().ResetTakesAll && !a.Planned {
			uuids = append(uuids, gpu.UUID)
		}
	}
	return uuids
}

// agentSeesFault reports whether the agent can tell for itself that the host still needs the attempt.
func (s *NodeState) agentSeesFault() bool {
	return slices.ContainsFunc(s.reported(s.report()), func(f Finding) bool {
		builtIn, _ := finding.Of(f.Code, f.Detail)
		return !f.Logged && (f.Symptom == v1alpha1.SymptomService || builtIn.Action != finding.None)
	})
}

// RecordResult applies the result of the attempt's command.
func (s *NodeState) RecordResult(ran task.RunResult) {
	incident := s.Record.Incident
	a := incident.Attempt
	incident.Progress = s.Now
	switch ran.State {
	case task.NotStarted:
		s.refund(a)
		if request := s.findRequest(func(r record.Request) bool { return r.Attempt == a.ID }); request != nil {
			request.Attempt = ""
		}
		a.State, a.NotBefore = record.Intended, s.Now.Add(ladder.Backoff(s.Pool.Spec.Repair, 1))
		dequeue(a)
		s.note(record.ReasonAttemptWithdrawn, "the %s did not start, and does not count: %s", a.Action, ran.Detail)
	case task.Unavailable:
		s.refund(a)
		s.skip(a, ran.Detail)
	case task.Finished:
		a.CommandEnded = true
		for i := range s.Record.Holds {
			s.Record.Holds[i].Repaired = s.Record.Holds[i].Repaired || s.Record.Holds[i].Attempt == a.ID
		}
	default:
		a.CommandEnded, a.CommandFailed = true, true
		s.warn(record.ReasonCommandFailed, "the %s failed: %s", a.Action, ran.Detail)
	}
	if a.CommandEnded && (traitsOf(a).EndsBoot || (!a.CommandFailed && s.reached(a.Deadline))) {
		a.Deadline = s.Now.Add(a.Timeout) // it may have run late, and its effect takes time to show
	}
}

func (s *NodeState) refund(a *record.Attempt) {
	incident := s.Record.Incident
	if a.Planned && s.acting() {
		s.Record.Work.Started--
	}
	incident.Spent[a.Counter()]--
	if incident.Spent[a.Counter()] <= 0 {
		delete(incident.Spent, a.Counter())
		s.Withdrawn = &Withdrawal{Repair: ladder.PastRepair{Incident: incident.ID, Action: a.Action}, Histories: a.Histories}
	}
	a.AwaitsRerun, s.Record.ReplacementAsked = false, ""
	s.Record.Drop(string(record.RepairRunning))
	s.summarizeRefund()
}

// skip passes over an attempt that cannot work.
func (s *NodeState) skip(a *record.Attempt, why string) {
	if s.Choice().Asked {
		s.askedRung().Attempt = a.ID // or it would be asked for again at once
	}
	s.exhaust(a)
	if a.Planned {
		s.stopWork(record.WorkRefused, why)
	} else {
		s.warn(record.ReasonRungSkipped, "skipped %s: %s", a.Rung(), why)
	}
}

// exhaust ends an attempt and its rung.
func (s *NodeState) exhaust(a *record.Attempt) {
	incident := s.Record.Incident
	a.State, incident.Progress = record.Judged, s.Now
	if !slices.Contains(incident.Exhausted, a.Counter()) {
		incident.Exhausted = append(incident.Exhausted, a.Counter())
	}
	dequeue(a)
}
