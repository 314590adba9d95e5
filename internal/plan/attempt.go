package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/verdict"
	"github.com/gpuward/gpuward/internal/window"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const maxBadVersions = 8

// takesNodeDown is true for actions whose effect comes after their command has returned.
func takesNodeDown(action v1alpha1.Action) bool {
	return action == v1alpha1.ActionReboot || action == v1alpha1.ActionHook
}

// Start makes the intended attempt count. It is stored before anything is done to the host.
func (f *Facts) Start() {
	incident, choice := f.Record.Incident, f.Choice()
	a := incident.Attempt
	a.State, a.Blocker = record.Started, ""
	a.Timeout, a.Deadline, a.Disruptive, a.InCluster = choice.Timeout, f.Now.Add(choice.Timeout), choice.Disruptive, choice.InCluster
	if incident.Spent == nil {
		incident.Spent = map[v1alpha1.Action]int{}
	}
	incident.Spent[a.Action]++
	incident.Progress = f.Now
	if a.Action == v1alpha1.ActionUpdate {
		incident.Before = f.report().Service.Version
	}
	for i := range f.Record.Holds {
		if h := &f.Record.Holds[i]; h.Logged && h.First == v1alpha1.ActionResetGPU && a.Action == v1alpha1.ActionResetGPU {
			h.Attempt = a.ID
		}
	}
	f.note("AttemptStarted", "%s (attempt %s)", strings.TrimSpace(string(a.Action)+" "+a.Version), a.ID)
}

func (f *Facts) followStarted(a *record.Attempt) {
	if a.Action == v1alpha1.ActionReboot && a.Boot != f.boot() {
		a.Ran = true // the agent went down with the host, and the new boot ID is the proof
	}
	if !f.Now.Before(f.attemptDue(a)) {
		a.Ticket = "" // the node needs a person now, which frees its slot
	}
}

func (f *Facts) attemptDue(a *record.Attempt) time.Time {
	return latest(a.Deadline, f.Record.Incident.Progress.Add(f.Pool.Spec.Verification.Deadline.Value()))
}

// running follows a started attempt to its judgement. Nothing pre-empts it.
func (f *Facts) running(a *record.Attempt) task.Step {
	var step task.Step
	switch {
	case f.lost(a):
		return task.Step{
			Procedure: contract.WorkflowRepair, Do: task.Judge, Key: "lost/" + a.ID, Phase: v1alpha1.PhaseRepairing,
			Doing: fmt.Sprintf("giving up on the %s", a.Action),
		}
	case !a.Ran:
		step = f.runStep(a)
	case !f.ready() || (a.Action == v1alpha1.ActionReboot && a.Boot == f.boot()):
		step = waiting(contract.WorkflowRepair, "waiting for the node to come back from the %s", a.Action)
	default:
		step = f.looking(contract.WorkflowRepair, fmt.Sprintf("checking whether the %s helped%s", a.Action, f.doubt()))
	}
	step.Phase, step.Agent = v1alpha1.PhaseRepairing, true
	if f.Now.Before(a.Deadline) {
		step.Until = earliest(step.Until, a.Deadline)
	}
	return f.dueBy(step, f.attemptDue(a))
}

// lost reports whether the node has not come back from the attempt, so that no inspection can judge it.
func (f *Facts) lost(a *record.Attempt) bool {
	late := !f.Now.Before(a.Deadline)
	switch a.Action {
	case v1alpha1.ActionReboot:
		return late && (!f.ready() || (a.Ran && a.Boot == f.boot()))
	case v1alpha1.ActionHook:
		return late && a.Ran && !f.ready()
	default:
		return !f.ready() && f.Record.Hold(codeStaysNotReady) != nil
	}
}

// runStep may reach the host long after Start, so it starts nothing if its clearance has lapsed since.
func (f *Facts) runStep(a *record.Attempt) task.Step {
	open, _ := window.Open(f.Pool.Spec.Repair.Windows, f.Now)
	unwanted := len(f.Record.HoldsOf(record.Fault)) == 0 && !f.recoveryWantsRepair()
	lapsed := unwanted || f.brake(a.Disruptive) != "" || (a.Disruptive && (!open || !f.hasSlot(a)))
	run := &task.HostRun{
		Attempt: a.ID, Action: a.Action, BootID: a.Boot, Version: a.Version, Timeout: a.Timeout, Devices: f.devicesToReset(a),
		AttachOnly:    lapsed || (a.InCluster && (len(f.needs()) == 0 || a.Boot != f.boot())),
		EvenIfHealthy: len(f.needs()) > 0 && !f.agentSeesFault(),
	}
	return task.Step{
		Procedure: contract.WorkflowRepair, Do: task.Run, Key: fmt.Sprint("run/", a.ID, "/", lapsed),
		Attempt: run, InCluster: a.InCluster, Doing: fmt.Sprintf("running the %s (attempt %s)", a.Action, a.ID),
	}
}

// devicesToReset is empty, which means all, unless every fault names a GPU.
func (f *Facts) devicesToReset(a *record.Attempt) []string {
	var uuids []string
	for _, gpu := range f.faultyGPUs() {
		if a.Action == v1alpha1.ActionResetGPU {
			uuids = append(uuids, gpu.UUID)
		}
	}
	return uuids
}

// agentSeesFault reports whether the agent can tell for itself that the host still needs the attempt.
func (f *Facts) agentSeesFault() bool {
	return slices.ContainsFunc(f.reported(f.report()), func(finding Finding) bool {
		builtIn, _ := verdict.Of(finding.Code, finding.Detail)
		return !finding.Logged && (finding.Symptom == v1alpha1.SymptomService || builtIn.Action != verdict.None)
	})
}

// Ended applies the result of the attempt's command.
func (f *Facts) Ended(ran task.Ran) {
	incident := f.Record.Incident
	a := incident.Attempt
	incident.Progress = f.Now
	switch ran.State {
	case task.NotStarted:
		f.refund(a)
		a.State, a.NotBefore = record.Intended, f.Now.Add(ladder.Backoff(f.Pool.Spec.Repair, 1))
		dequeue(a)
		f.note("AttemptWithdrawn", "the %s did not start, and does not count: %s", a.Action, ran.Detail)
	case task.Unavailable:
		f.refund(a)
		f.exhaust(a)
		f.warn("RungSkipped", "skipped %s: %s", a.Action, ran.Detail)
	case task.Finished:
		a.Ran = true
		for i := range f.Record.Holds {
			f.Record.Holds[i].Repaired = f.Record.Holds[i].Repaired || f.Record.Holds[i].Attempt == a.ID
		}
	default:
		a.Ran = true
		f.warn("CommandFailed", "the %s failed: %s", a.Action, ran.Detail)
	}
	if a.Ran && a.Action == v1alpha1.ActionReboot {
		a.Deadline = f.Now.Add(a.Timeout) // the agent may have got the request late
	}
}

func (f *Facts) refund(a *record.Attempt) {
	spent := f.Record.Incident.Spent
	if spent[a.Action]--; spent[a.Action] <= 0 {
		delete(spent, a.Action)
	}
	f.Record.Drop(string(record.RepairRunning))
}

// exhaust ends an attempt and its rung.
func (f *Facts) exhaust(a *record.Attempt) {
	incident := f.Record.Incident
	a.State, incident.Progress = record.Judged, f.Now
	incident.Exhausted = append(incident.Exhausted, a.Action)
	dequeue(a)
}

func (f *Facts) judgeAttempt(fresh bool, stateOf func(record.Hold) state) {
	a := f.Record.AttemptIn(record.Started)
	if a == nil {
		return
	}
	if f.lost(a) {
		f.warn("AttemptFailed", "the node has not come back from the %s (attempt %s)", a.Action, a.ID)
		f.judged(a, faulty)
		if a.Action == v1alpha1.ActionReboot {
			f.exhaust(a) // the first may still be on its way
		}
		return
	}
	result := cured
	for _, h := range f.Record.HoldsOf(record.Fault) {
		result = max(result, stateOf(h))
	}
	switch {
	case !fresh || !a.Ran || result == unknown || f.tooEarly(a, result):
		return
	case result == cured:
		f.note("AttemptSucceeded", "the node is healthy after the %s (attempt %s)", a.Action, a.ID)
	default:
		f.warn("AttemptFailed", "the %s did not help (attempt %s)", a.Action, a.ID)
	}
	f.judged(a, result)
}

// tooEarly gives an attempt its whole timeout where its effect shows late. A power cycle comes some
// time after the hook has answered, even if the node has recovered, and others take their time to update the Node.
func (f *Facts) tooEarly(a *record.Attempt, result state) bool {
	slow := !slices.ContainsFunc(f.faultsIn(faulty), func(h record.Hold) bool { return h.Code != codeCondition && h.Code != codeUnallocatable })
	return f.Now.Before(a.Deadline) && ((slow && result == faulty) || (a.Action == v1alpha1.ActionHook && a.Boot == f.boot()))
}

func (f *Facts) judged(a *record.Attempt, result state) {
	incident := f.Record.Incident
	a.State, incident.Progress, incident.Repaired = record.Judged, f.Now, true
	if changesDriver(a) {
		f.Record.DriverChanged = f.Now
	}
	dequeue(a)
	if f.hold(record.RepairRunning) != nil {
		f.Record.Drop(string(record.RepairRunning)) // a person has cleared the node, and wants no proof
	} else {
		f.askProof(v1alpha1.AfterRepair)
	}
	if a.Action != v1alpha1.ActionUpdate {
		return
	}
	incident.Update, incident.Spent, incident.Exhausted = a.Version, nil, nil
	if result != cured {
		bad := append(slices.Clone(f.Record.BadVersions), a.Version) // learn takes it back if the new round ends well
		f.Record.BadVersions = bad[max(0, len(bad)-maxBadVersions):]
	}
}
