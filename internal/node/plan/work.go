package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// groupPatience is how long a group waits for its last member. A rollout that still runs then states the size again.
const groupPatience = 10 * time.Minute

// acting is true while planned work has actions left. The attempts are then its own, and none is a repair.
func (s *NodeState) acting() bool {
	w := s.Record.Work
	return w.Is(record.WorkRunning) && len(w.Todo) > 0
}

// halfChanged is true from the first action of planned work until the last is judged. A host may look broken in between.
func (s *NodeState) halfChanged() bool { return s.acting() && s.Record.Work.Started > 0 }

// workHasFailed is false while an undo runs.
func (s *NodeState) workHasFailed() bool {
	h := s.hold(record.Planned)
	return h != nil && h.Failed && !s.Record.Work.Is(record.WorkRunning)
}

func (s *NodeState) reconcileWork() {
	switch w := s.Record.Work; {
	case w.Is(record.WorkQueued):
		if s.reached(w.Sized.Add(groupPatience)) {
			w.GroupSize = 0
		}
		if s.inMaintenance() || s.deleting() || (!w.EvenIfOut() && (len(s.Record.Holds) > 0 || s.Pause != "")) {
			s.endWork(record.WorkWithdrawn, "the node is out of service, or paused")
		}
	case w.Is(record.WorkRunning):
		s.reconcileRunningWork(w)
	case w.Is(record.WorkDone) && w.Canary && w.Faulted.IsZero() && s.Now.Before(w.Ended.Add(w.Soak)):
		if trouble := cmp.Or(s.troubleSince(w.Ended), s.crashed()); trouble != "" {
			w.Faulted, w.Message = s.Now, "during its soak time it got "+trouble
		}
	}
	s.reconcileTurn()
}

// troubleSince names a fault that stands, or a certification that has failed since a time.
func (s *NodeState) troubleSince(since time.Time) string {
	for _, h := range slices.Concat(s.faultsIn(faulty), s.Record.HoldsOf(record.Certification)) {
		if h.Kind == record.Fault || h.NewerThan(since) {
			return h.ID
		}
	}
	return ""
}

// crashed names what a bad kernel shows as, and no fault tells of.
func (s *NodeState) crashed() string {
	switch gate := s.gate(); {
	case s.inMaintenance() || (gate != nil && gate.Procedure == contract.WorkflowEnrollment):
	case s.hold(record.NotReady) != nil:
		return "NotReady"
	case gate != nil && gate.Boot != s.Record.VerifiedBoot:
		return "a reboot that nobody had planned"
	}
	return ""
}

// workStalledSince leaves out the time in which work has waited for jobs on a node that was Ready.
func (s *NodeState) workStalledSince() time.Time {
	if lost := s.hold(record.NotReady); lost != nil {
		return latest(s.Record.Incident.Progress, lost.Since)
	}
	return s.Record.Incident.Progress
}

func (s *NodeState) reconcileRunningWork(w *record.Work) {
	started, trouble := s.Record.AttemptIn(record.Started), s.troubleSince(w.Began)
	stalled := s.Record.AttemptIn(record.Intended) == nil || !s.ready()
	switch {
	case started != nil:
		if !s.stillRuns(started) {
			s.stopWork(record.WorkRefused, "the node has not come back from it in time")
		}
	case s.inMaintenance() && len(w.Todo) == 0: // the verification after the maintenance counts for both
	case s.inMaintenance() || s.deleting():
		s.stopWork(record.WorkWithdrawn, "the node is in maintenance, or is being deleted")
	case len(w.Todo) == 0:
		s.concludeWork(w, trouble)
	case trouble != "" && !w.EvenIfOut() && w.Started == 0:
		s.stopWork(record.WorkWithdrawn, "the node has "+trouble)
	case stalled && s.Pause == "" && s.Record.OpenIncident() != nil && s.reached(s.workStalledSince().Add(s.Pool.Spec.Verification.Deadline.Value())):
		s.stopWork(record.WorkRefused, "the node is not Ready, or its agent gives no answer")
	}
}

// concludeWork waits for the verification and the proof.
func (s *NodeState) concludeWork(w *record.Work, trouble string) {
	gate, unproven := s.gate(), s.hold(record.AwaitingTest)
	proving := unproven != nil && s.Pool.Spec.Proof != nil && len(s.Record.HoldsOf(record.Certification)) == 0
	switch {
	case trouble != "":
		s.endWork(record.WorkFailed, "the node then had "+trouble)
	case gate != nil && s.Pause == "" && s.reached(gate.Since.Add(s.Pool.Spec.Verification.Deadline.Value())):
		s.endWork(record.WorkFailed, "the node was not verified in time: "+cmp.Or(s.unfit(s.report()), "it gives no answer"))
	case gate != nil:
	case s.unmet(w.Expect) != "":
		s.endWork(record.WorkFailed, s.unmet(w.Expect))
	case !proving:
		s.endWork(record.WorkDone, "the node is verified")
	case unproven.Failed || unproven.Runs >= int(s.Pool.Spec.Proof.MaxRuns):
		s.endWork(record.WorkFailed, "the pool's proof has not passed"+s.lastTestResult())
	}
}

// stopWork ends work early. Once it may have changed the host, that is a failure.
func (s *NodeState) stopWork(untouched record.WorkState, why string) {
	if w := s.Record.Work; w.Open() && w.Started > 0 {
		s.endWork(record.WorkFailed, why)
	} else if w.Open() {
		s.endWork(untouched, why)
	}
}

func (s *NodeState) endWork(state record.WorkState, why string) {
	w := s.Record.Work
	w.State, w.Ended = state, s.Now
	w.Message, w.Todo = text.Line(why, 200), nil
	if h := s.hold(record.Planned); h != nil {
		h.Failed = state == record.WorkFailed || (h.Failed && state != record.WorkDone)
	}
	switch state {
	case record.WorkDone:
		s.note(record.ReasonWorkDone, "the %s is done: %s", workName(w), why)
	case record.WorkFailed:
		s.warn(record.ReasonWorkFailed, "the %s has failed: %s", workName(w), why)
	default:
		s.note(record.ReasonWorkNotDone, "the %s was not done: %s", workName(w), why)
	}
}

// WithdrawWork takes back work that still waits for its turn.
func (s *NodeState) WithdrawWork(why string) {
	if s.Record.Work.Is(record.WorkQueued) {
		s.endWork(record.WorkWithdrawn, why)
	}
}

// reconcileTurn has the node queue for a slot only while it could use one at once, and keep that until it is back or needs a person.
func (s *NodeState) reconcileTurn() {
	r := s.Record
	told := s.Node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman)
	outForOthers := slices.ContainsFunc(r.Holds, func(h record.Hold) bool { return !h.Gate && h.Kind != record.Planned })
	returning := len(r.Holds) > 0 && !outForOthers && !told && !s.workHasFailed()
	wanted := s.maintenanceNeedsSlot()
	if r.Work.Is(record.WorkQueued) && s.workIsNext() {
		_, waits := s.turnWait(r.Work)
		wanted = !waits
	}
	switch {
	case r.Turn.Begun && (r.Work.Is(record.WorkRunning) || s.hold(record.Maintenance) != nil || returning):
	case !wanted:
		r.Turn = record.Turn{}
	case r.Turn.Ticket == "" || r.Turn.Begun:
		r.Turn = record.Turn{Ticket: s.unique(), Queued: s.Now}
	}
}

func (s *NodeState) hasTurn() bool {
	return budget.HasSlot(s.Pool.Status.Budget.Slots, s.Record.Turn.Ticket)
}

// workIsNext gives way to a verification that may be about to end, and to anything that runs on the node.
func (s *NodeState) workIsNext() bool {
	r := s.Record
	if !r.Work.Is(record.WorkQueued) {
		return s.acting()
	}
	verifying := s.gate() != nil && s.ready() && (!s.gate().Inspected || !r.Quarantined())
	return r.AttemptIn(record.Started) == nil && r.OpenTest() == nil && !verifying
}

// turnWait returns what queued work must wait for before it may ask for a slot, if anything.
func (s *NodeState) turnWait(w *record.Work) (task.Step, bool) {
	open, opens := ladder.WindowOpen(s.Pool.Spec.Repair.Windows, s.Now)
	switch brake := s.brake(true); {
	case brake.on():
		return waiting("", brake.awaited, "the %s waits: %s", workName(w), brake.why), true
	case !s.ready() && !ladder.TraitsOf(w.Todo[0].Action).WorksWhileDown:
		lost := cmp.Or(s.hold(record.NotReady), &record.Hold{Since: s.Node.CreationTimestamp.Time})
		return s.overdue(waiting("", task.NodeReady, "the %s waits for the node to be Ready", workName(w)), lost.Since), true
	case !open:
		step := waiting("", task.Window, "the %s waits for a maintenance window", workName(w))
		step.Until = opens
		return step, true
	}
	return task.Step{}, false
}

func (s *NodeState) queuedWorkStep(w *record.Work) task.Step {
	if step, waits := s.turnWait(w); waits {
		return step
	}
	if !s.hasTurn() {
		why := strings.TrimSuffix(": "+s.Pool.Status.Budget.Halted, ": ")
		step := waiting("", task.BudgetSlot, "the %s waits for a slot in the disruption budget of pool %s%s", workName(w), s.Pool.Name, why)
		if w.GroupSize > 0 {
			step.Until = w.Sized.Add(groupPatience)
		}
		return step
	}
	return task.Step{Do: task.DoBeginWork, Key: "begin/" + w.ID, Doing: "holding the node for the " + workName(w)}
}

// workStep leads to the next action. From there on it is an attempt like any other.
func (s *NodeState) workStep() (step task.Step) {
	w, choice, intended := s.Record.Work, s.Choice(), s.Record.AttemptIn(record.Intended)
	switch {
	case w.State == record.WorkQueued:
		step = s.queuedWorkStep(w)
	case !s.ready() && !ladder.TraitsOf(choice.Action).WorksWhileDown:
		step = s.overdue(waiting("", task.NodeReady, "waiting for the node to be Ready"), s.workStalledSince())
	case intended != nil:
		step = s.preflightStep(intended, choice)
	default:
		step = s.overdue(s.inspectStep("", task.ToDiagnose, "looking at the node before the "+workName(w)), s.Record.Incident.Progress)
	}
	step.Procedure = contract.WorkflowMaintenance
	return step
}

// BeginWork holds the node.
func (s *NodeState) BeginWork() {
	w := s.Record.Work
	if s.Meets(w.Expect) {
		s.endWork(record.WorkSkipped, "the node has the expected versions already")
		return
	}
	why := strings.TrimSuffix(workName(w)+": "+w.Reason, ": ")
	s.Record.Put(record.Hold{ID: string(record.Planned), Kind: record.Planned, Since: s.Now, Message: why, Failed: s.workHasFailed()})
	w.State, w.Began = record.WorkRunning, s.Now
	s.Record.Turn.Begun = true
	if incident := s.Record.OpenIncident(); incident != nil {
		incident.Progress = s.Now
	}
	s.add(record.Entry{Reason: record.ReasonWorkBegun, Message: why, By: w.By})
}

// judgeDeed asks only whether the action has run. Whether the node is fit is for the verification after the last one.
func (s *NodeState) judgeDeed(a *record.Attempt, fresh bool) {
	endsBoot := traitsOf(a).EndsBoot
	failed := s.lost(a) || (a.CommandFailed && !endsBoot)
	if !failed && (!fresh || !a.CommandEnded || (endsBoot && a.Boot == s.boot()) || s.tooEarly(a, cured)) {
		return
	}
	incident, w := s.Record.Incident, s.Record.Work
	a.State, incident.Progress = record.Judged, s.Now
	dequeue(a)
	delete(incident.Spent, a.Counter())
	s.Record.Drop(string(record.RepairRunning))
	s.summarizeResult(!failed)
	if failed {
		s.stopWork(record.WorkRefused, cmp.Or(s.commandFailure(), "the node has not come back from the "+a.Rung()))
	} else if s.acting() {
		w.Todo = w.Todo[1:]
	}
	if !s.acting() {
		s.verifyWork()
	}
}

func (s *NodeState) commandFailure() string {
	for _, entry := range slices.Backward(s.Record.History) {
		if entry.Reason == record.ReasonCommandFailed && s.Record.Incident.Attempt.CommandFailed {
			return entry.Message
		}
	}
	return ""
}

func (s *NodeState) verifyWork() {
	s.Record.DriverChanged = s.Now
	if s.gate() == nil {
		s.closeGate(contract.WorkflowReboot, "planned work has ended")
	}
	if s.Pool.Spec.Proof != nil && s.Record.Work.Is(record.WorkRunning) {
		s.Record.Drop(string(record.AwaitingTest))
		s.holdForTest(true, "the pool wants a proof after planned work")
	}
}

func (s *NodeState) failedWorkStep() task.Step {
	w := cmp.Or(s.Record.Work, &record.Work{})
	return needsHuman("planned work has failed: %s; mend the node and send clear, or clear only the hold %s to have it repaired",
		cmp.Or(w.Message, "its record is lost"), record.Planned)
}

// recallWork takes over what is remembered. Work that was under way is not taken up again, since it may have been done.
func (s *NodeState) recallWork(m *record.Machine) {
	s.Record.Work = m.Work
	s.stopWork(record.WorkWithdrawn, "the node has lost its record")
	if h := s.hold(record.Planned); h != nil {
		h.Failed = !s.Record.Work.Is(record.WorkDone, record.WorkWithdrawn)
	}
}
