package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// reconcileIncident opens and closes the incident with the quarantine, and keeps its attempt in step with the facts.
func (s *NodeState) reconcileIncident() {
	r := s.Record
	active := r.Quarantined() || r.AttemptIn(record.Started) != nil
	switch open := r.OpenIncident(); {
	case active && open == nil:
		s.openIncident()
	case !active && open != nil && len(open.Spent)+len(open.Reruns) == 0 && open.Update == "":
		r.Incident = nil
	case !active && open != nil:
		open.Close(s.Now)
	}
	if open := r.OpenIncident(); open != nil {
		devices, symptoms := s.trouble()
		open.Devices, open.Symptoms = union(open.Devices, devices), union(open.Symptoms, symptoms)
	}
	if a := r.AttemptIn(record.Intended); a != nil {
		s.reconcileIntended(a)
	}
	if a := r.AttemptIn(record.Started); a != nil {
		s.reconcileStarted(a)
	} else if open := r.OpenIncident(); open != nil {
		s.reconcileDeadline(open)
	}
}

// reconcileDeadline starts the deadline over when the evidence changes, so that a long wait for an
// approval or a window does not make the next look overdue. A node in NeedsHuman stays there unless a fault is cured:
// someone has already been paged.
func (s *NodeState) reconcileDeadline(incident *record.Incident) {
	cures := len(s.faultsIn(cured))
	evidence := fmt.Sprint(len(s.faultsIn(faulty)), len(s.faultsIn(unknown)), cures, len(s.recoverable()))
	told := s.Node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman)
	if evidence != incident.Evidence && (!told || cures > 0) {
		incident.Progress = s.Now
	}
	incident.Evidence = evidence
}

func (s *NodeState) openIncident() {
	devices, symptoms := s.trouble()
	last := s.Record.Incident
	if last != nil && !s.blameless() && s.mayRelapse(last) && related(last.Devices, devices) && related(last.Symptoms, symptoms) {
		last.Closed, last.Progress = time.Time{}, s.Now
		s.note(record.ReasonRelapsed, "the trouble is back, so incident %s goes on", last.ID)
		return
	}
	s.Record.Incident = &record.Incident{ID: s.unique(), Opened: s.Now, Progress: s.Now}
}

func (s *NodeState) mayRelapse(closed *record.Incident) bool {
	return s.Now.Sub(closed.Closed) < s.Pool.Spec.Repair.RelapseWindow.Value()
}

// trouble has what each fault and each failed certification is about, and its symptom.
func (s *NodeState) trouble() (devices []string, symptoms []v1alpha1.Symptom) {
	for _, h := range s.Record.Holds {
		switch {
		case h.Kind == record.Certification:
			devices, symptoms = append(devices, h.Variant), append(symptoms, v1alpha1.SymptomCertification)
		case h.Symptom == v1alpha1.SymptomGPU:
			devices, symptoms = append(devices, h.Device), append(symptoms, h.Symptom)
		case h.Kind == record.Fault:
			devices, symptoms = append(devices, h.ID), append(symptoms, h.Symptom)
		}
	}
	return devices, symptoms
}

// related reports whether two troubles have a name in common. An empty name, or an incident with none, matches any.
func related[Name ~string](before, now []Name) bool {
	return slices.ContainsFunc(now, func(name Name) bool {
		return name == "" || len(before) == 0 || slices.Contains(before, "") || slices.Contains(before, name)
	})
}

func union[Name ~string](a, b []Name) []Name {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// unique is an id that no other node, and no other moment, gets.
func (s *NodeState) unique() string {
	return text.Digest(string(s.Node.UID), strconv.FormatInt(s.Now.UnixNano(), 10))
}

// needs are what the ladder should cure: the faults that are certain, or else a failed certification.
func (s *NodeState) needs() []ladder.Need {
	var needs []ladder.Need
	faults := slices.DeleteFunc(s.faultsIn(faulty), sharedPortLoss)
	if slices.ContainsFunc(faults, func(h record.Hold) bool { return h.Symptom == v1alpha1.SymptomService }) {
		faults = slices.DeleteFunc(faults, func(h record.Hold) bool { return h.FollowsService })
	}
	for _, h := range faults {
		// Until the agent has said what the host offers, every gentler rung would be skipped.
		if !s.hasAgent() || s.report() != nil || ladder.Severity(h.MinAction) >= ladder.Severity(v1alpha1.ActionPowerCycle) {
			needs = append(needs, ladder.Need{Symptom: h.Symptom, MinAction: h.MinAction})
		}
	}
	if len(s.Record.HoldsOf(record.Fault)) == 0 && s.recoveryWantsRepair() {
		needs = append(needs, ladder.Need{Symptom: v1alpha1.SymptomCertification, MinAction: v1alpha1.ActionRestart})
	}
	return needs
}

// Choice is the rung that the node needs next.
func (s *NodeState) Choice() ladder.Choice {
	in := ladder.Input{Repair: s.Pool.Spec.Repair, Needs: s.needs(), Record: s.Record, Cordoned: s.Node.Spec.Unschedulable}
	in.ResetTakesAll = s.Stack().ResetTakesAll
	if report := s.report(); report != nil {
		in.Service, in.Driver = report.Service, report.DriverVersion
	}
	if s.acting() {
		return ladder.Planned(in, s.Record.Work.Todo[0])
	}
	if request := s.askedRung(); request != nil {
		in.Asked = request.Rung
	}
	return ladder.Next(in)
}

func (s *NodeState) repairStep() task.Step {
	choice, intended := s.Choice(), s.Record.AttemptIn(record.Intended)
	var step task.Step
	switch {
	case s.ready() && len(s.faultsIn(cured)) > 0:
		step = s.inspectStep(contract.WorkflowRepair, task.ToDiagnose, "confirming that the node has recovered")
	case s.awaitsNetwork():
		// The pool has told a person, once for all of them.
		return waiting(contract.WorkflowRepair, task.Network, "many nodes have lost ports together; waiting for the network")
	case s.ready() && (len(s.needs()) == 0 || (s.hasAgent() && s.report() == nil)):
		step = s.inspectStep(contract.WorkflowRepair, task.ToDiagnose, "waiting for a clear answer from the agent"+s.unclearBecause())
	case len(s.needs()) > 0 && choice.Action == "":
		return s.beyondRepair(choice)
	case !s.ready() && !ladder.TraitsOf(choice.Action).WorksWhileDown:
		step = waiting(contract.WorkflowRepair, task.NodeReady, "waiting for the node to be Ready")
	case intended != nil:
		return s.preflightStep(intended, choice)
	default:
		step = s.inspectStep(contract.WorkflowRepair, task.ToDiagnose, fmt.Sprintf("looking again before the %s", choice.Action))
	}
	step.Phase = v1alpha1.PhaseRepairing
	since := s.Record.Incident.Progress
	if lost := s.hold(record.NotReady); lost != nil {
		since = latest(since, lost.Since)
	}
	return s.overdue(step, since)
}

func (s *NodeState) beyondRepair(choice ladder.Choice) task.Step {
	for _, h := range s.faultsIn(faulty) {
		if h.MinAction == ladder.Human && !sharedPortLoss(h) {
			return needsHuman("%s calls for a person; mend the node and send clear", h.ID)
		}
	}
	why := cmp.Or(s.Record.Incident.Repeated, "the ladder is spent"+listed("; tried", s.spent())+listed("; skipped", choice.Skipped))
	return needsHuman("%s; mend the node, start a Repair for another round, or send clear", why)
}

func (s *NodeState) unclearBecause() string {
	report := s.report()
	if report == nil {
		return ""
	}
	return strings.TrimSuffix(": "+cmp.Or(s.serviceProblem(report), report.GPUsUnknown, s.unconfirmedProblem(report), s.heldDoubt(report)), ": ")
}

func (s *NodeState) spent() (tried []string) {
	order := slices.Insert(ladder.Actions(), 0, ladder.RestartPlugin)
	for _, counter := range slices.SortedFunc(maps.Keys(s.Record.Incident.Spent), func(a, b v1alpha1.Action) int {
		return cmp.Or(slices.Index(order, ladder.Counted(a))-slices.Index(order, ladder.Counted(b)), cmp.Compare(a, b))
	}) {
		tried = append(tried, fmt.Sprintf("%s x%d", counter, s.Record.Incident.Spent[counter]))
	}
	return tried
}

// intend stores the next attempt, which has an id from now on but does not count yet.
func (s *NodeState) intend() {
	incident := s.Record.OpenIncident()
	if incident == nil || (incident.Attempt != nil && incident.Attempt.State != record.Judged) {
		return
	}
	choice := s.Choice()
	if choice.Action == "" || (!choice.Planned && s.hold(record.Planned) != nil) {
		return
	}
	a := &record.Attempt{Action: choice.Action, Name: choice.Name, State: record.Intended, Boot: s.boot(), Version: choice.Version}
	if choice.Planned {
		a.Planned, a.RepeatsChecked, a.EvidenceSaved = true, true, true
		a.ApprovedBy = s.Record.Work.By
	} else if incident.Attempt != nil && !choice.Asked {
		a.NotBefore = s.Now.Add(ladder.Backoff(s.Pool.Spec.Repair, incident.Serial))
	}
	if choice.Drain {
		a.NotBefore = latest(a.NotBefore, s.evictAfter())
	}
	incident.Serial++
	a.ID = fmt.Sprintf("%s-%d", incident.ID, incident.Serial)
	incident.Attempt, incident.Progress = a, s.Now
	if len(choice.Skipped) > 0 {
		s.note(record.ReasonRungSkipped, "skipped %s", strings.Join(choice.Skipped, ", "))
	}
}

// QuarantinedSince is when the oldest quarantine hold was raised.
func (s *NodeState) QuarantinedSince() time.Time {
	since := s.Now
	for _, h := range s.Record.Holds {
		if !h.Gate {
			since = earliest(since, h.Since)
		}
	}
	return since
}
