package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// schedulerMargin is the time that the scheduler gets to see a taint before pods are evicted.
const schedulerMargin = 3 * time.Second

// followIncident opens and closes the incident with the quarantine, and keeps its attempt in step with the facts.
func (f *Facts) followIncident() {
	r := f.Record
	active := r.Quarantined() || r.AttemptIn(record.Started) != nil
	switch open := r.OpenIncident(); {
	case active && open == nil:
		f.openIncident()
	case !active && open != nil && len(open.Spent)+len(open.Reruns) == 0 && open.Update == "":
		r.Incident = nil
	case !active && open != nil:
		open.Closed, open.Attempt, open.Repaired, open.RerunAsked, open.Repeated = f.Now, nil, false, false, ""
	}
	if open := r.OpenIncident(); open != nil {
		devices, symptoms := f.trouble()
		open.Devices, open.Symptoms = union(open.Devices, devices), union(open.Symptoms, symptoms)
	}
	if a := r.AttemptIn(record.Intended); a != nil {
		f.followIntended(a)
	}
	if a := r.AttemptIn(record.Started); a != nil {
		f.followStarted(a)
	} else if open := r.OpenIncident(); open != nil {
		f.followEvidence(open)
	}
}

// followEvidence starts the deadline over when the evidence changes, so that a long wait for an
// approval or a window does not make the next look overdue. More doubt does not call a person off.
func (f *Facts) followEvidence(incident *record.Incident) {
	cures := len(f.faultsIn(cured))
	evidence := fmt.Sprint(len(f.faultsIn(faulty)), len(f.faultsIn(unknown)), cures, len(f.recoverable()))
	told := f.Node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman)
	if evidence != incident.Evidence && (!told || cures > 0) {
		incident.Progress = f.Now
	}
	incident.Evidence = evidence
}

func (f *Facts) openIncident() {
	devices, symptoms := f.trouble()
	if last := f.Record.Incident; last != nil && f.mayRelapse(last) && related(last.Devices, devices) && related(last.Symptoms, symptoms) {
		last.Closed, last.Progress = time.Time{}, f.Now
		f.note("Relapsed", "the trouble is back, so incident %s goes on", last.ID)
		return
	}
	f.Record.Incident = &record.Incident{ID: f.unique(), Opened: f.Now, Progress: f.Now}
}

func (f *Facts) mayRelapse(closed *record.Incident) bool {
	return f.Now.Sub(closed.Closed) < f.Pool.Spec.Repair.RelapseWindow.Value()
}

// trouble has the device and the symptom of each quarantine hold. Either is empty where the hold names none.
func (f *Facts) trouble() (devices []string, symptoms []v1alpha1.Symptom) {
	for _, h := range f.Record.Holds {
		if !h.Gate && h.Kind != record.Unproven {
			devices = append(devices, h.Device)
			symptoms = append(symptoms, h.Symptom)
		}
	}
	return devices, symptoms
}

// related is false only if both troubles are named in full, and have no name in common.
func related[Name ~string](before, now []Name) bool {
	return len(before) == 0 || len(now) == 0 || slices.Contains(before, "") ||
		slices.ContainsFunc(now, func(name Name) bool { return name == "" || slices.Contains(before, name) })
}

func union[Name ~string](a, b []Name) []Name {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// unique is an id that no other node, and no other moment, gets.
func (f *Facts) unique() string {
	return text.Digest(string(f.Node.UID), strconv.FormatInt(f.Now.UnixNano(), 10))
}

// needs are what the ladder should cure: the faults that are certain, or else a failed certification.
func (f *Facts) needs() []ladder.Need {
	var needs []ladder.Need
	for _, h := range f.faultsIn(faulty) {
		// Until the agent has said what the host offers, every gentler rung would be skipped.
		if !f.hasAgent() || f.report() != nil || ladder.Severity(h.First) >= ladder.Severity(v1alpha1.ActionHook) {
			needs = append(needs, ladder.Need{Symptom: h.Symptom, First: h.First})
		}
	}
	if len(f.Record.HoldsOf(record.Fault)) == 0 && f.recoveryWantsRepair() {
		needs = append(needs, ladder.Need{Symptom: v1alpha1.SymptomCertification, First: v1alpha1.ActionRestart})
	}
	return needs
}

// Choice is the rung that the node needs next.
func (f *Facts) Choice() ladder.Choice {
	in := ladder.Input{Repair: f.Pool.Spec.Repair, Needs: f.needs(), Record: f.Record, Cordoned: f.Node.Spec.Unschedulable}
	if report := f.report(); report != nil {
		in.Service = report.Service
	}
	return ladder.Next(in)
}

func (f *Facts) repairing() task.Step {
	choice, intended := f.Choice(), f.Record.AttemptIn(record.Intended)
	var step task.Step
	switch {
	case f.ready() && len(f.faultsIn(cured)) > 0:
		step = f.looking(contract.WorkflowRepair, "confirming that the node has recovered")
	case f.ready() && (len(f.needs()) == 0 || (f.hasAgent() && f.report() == nil)):
		step = f.looking(contract.WorkflowRepair, "waiting for a clear answer from the agent"+f.doubt())
	case len(f.needs()) > 0 && choice.Action == "":
		return f.beyondRepair(choice)
	case !f.ready() && choice.Action != v1alpha1.ActionHook:
		step = waiting(contract.WorkflowRepair, "waiting for the node to be Ready")
	case intended != nil:
		return f.clearing(intended, choice)
	default:
		step = f.looking(contract.WorkflowRepair, fmt.Sprintf("looking again before the %s", choice.Action))
	}
	step.Phase = v1alpha1.PhaseRepairing
	since := f.Record.Incident.Progress
	if lost := f.hold(record.NotReady); lost != nil {
		since = latest(since, lost.Since)
	}
	return f.overdue(step, since)
}

func (f *Facts) beyondRepair(choice ladder.Choice) task.Step {
	for _, h := range f.faultsIn(faulty) {
		if h.First == ladder.Human {
			return needsHuman("%s calls for a person; mend the node and send clear", h.ID)
		}
	}
	why := cmp.Or(f.Record.Incident.Repeated, "the ladder is spent"+listed("; tried", f.spent())+listed("; skipped", choice.Skipped))
	return needsHuman("%s; mend the node, start a Repair for another round, or send clear", why)
}

func (f *Facts) doubt() string {
	report := f.report()
	if report == nil {
		return ""
	}
	return strings.TrimSuffix(": "+cmp.Or(serviceProblem(report), report.GPUsUnknown, f.unconfirmedProblem(report)), ": ")
}

func (f *Facts) spent() []string {
	var tried []string
	for _, rung := range f.Pool.Spec.Repair.Ladder {
		if n := f.Record.Incident.Spent[rung.Action]; n > 0 {
			tried = append(tried, fmt.Sprintf("%s x%d", rung.Action, n))
		}
	}
	return tried
}

// intend stores the next attempt, which has an id from now on but does not count yet.
func (f *Facts) intend() {
	incident := f.Record.OpenIncident()
	if incident == nil || (incident.Attempt != nil && incident.Attempt.State != record.Judged) {
		return
	}
	choice := f.Choice()
	if choice.Action == "" {
		return
	}
	a := &record.Attempt{Action: choice.Action, State: record.Intended, Boot: f.boot(), Version: choice.Version}
	if incident.Attempt != nil {
		a.NotBefore = f.Now.Add(ladder.Backoff(f.Pool.Spec.Repair, incident.Serial))
	}
	if choice.Drain {
		a.NotBefore = latest(a.NotBefore, f.EvictAfter())
	}
	incident.Serial++
	a.ID = fmt.Sprintf("%s-%d", incident.ID, incident.Serial)
	incident.Attempt, incident.Progress = a, f.Now
	if len(choice.Skipped) > 0 {
		f.note("RungSkipped", "skipped %s", strings.Join(choice.Skipped, ", "))
	}
}

// QuarantinedSince is when the oldest quarantine hold was raised.
func (f *Facts) QuarantinedSince() time.Time {
	since := f.Now
	for _, h := range f.Record.Holds {
		if !h.Gate {
			since = earliest(since, h.Since)
		}
	}
	return since
}

// AlertDue says whether the pods that use the GPUs are still to be marked, or to be evicted, for an urgent fault.
func (f *Facts) AlertDue() (mark, evict bool) {
	if f.Pause != "" || f.Leaving {
		return false, false
	}
	for _, h := range f.faultsIn(faulty) {
		if h.Urgent {
			mark = mark || !h.Marked
			evict = evict || (!h.Evicted && f.Pool.Spec.Repair.Drain.EvictOnUrgentFault && f.brake(true) == "")
		}
	}
	return mark, evict
}

// UrgentFaults lists the ids of those faults.
func (f *Facts) UrgentFaults() []string {
	var ids []string
	for _, h := range f.Record.HoldsOf(record.Fault) {
		if h.Urgent {
			ids = append(ids, h.ID)
		}
	}
	return ids
}

// EvictAfter is when the scheduler has had time to see the quarantine.
func (f *Facts) EvictAfter() time.Time { return f.QuarantinedSince().Add(schedulerMargin) }

// Alerted notes what was done to those pods.
func (f *Facts) Alerted(evicted bool, summary string) {
	for i := range f.Record.Holds {
		if h := &f.Record.Holds[i]; h.Urgent && h.First != "" {
			h.Marked, h.Evicted = true, h.Evicted || evicted
		}
	}
	if summary != "" {
		f.warn("PodsAlerted", "%s", summary)
	}
}
