package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxRequests bounds the requests in a record. Answered ones make room for new ones.
const maxRequests = 8

// SubmitRequest adds the request of a workflow that was started by hand, unless it is there, and holds the node for it.
func (s *NodeState) SubmitRequest(in task.ManualRequest) error {
	caller, procedure := in.Caller, task.WorkflowType(in.Procedure)
	if s.Request(caller) != nil {
		return nil
	}
	if err := cmp.Or(s.checkRung(procedure, in.Rung), checkAction(procedure, in)); err != nil {
		return err
	}
	if len(s.Record.Requests) >= maxRequests {
		answered := slices.IndexFunc(s.Record.Requests, func(r record.Request) bool { return r.Outcome != nil })
		if answered < 0 {
			return fmt.Errorf("node %s already has %d requests waiting; start this one again when they have ended", s.Node.Name, maxRequests)
		}
		s.Record.Requests = slices.Delete(s.Record.Requests, answered, answered+1)
	}
	request := record.Request{Caller: caller, Procedure: procedure, At: s.Now, Unchecked: procedure == contract.WorkflowRepair}
	request.Rung, request.By = in.Rung, text.Line(in.By, 64)
	s.Record.Requests = append(s.Record.Requests, request)
	why := strings.TrimSpace(fmt.Sprintf("workflow %q asked for %s %s", text.Line(caller.Workflow, 100), procedure, text.Line(in.Rung+in.Action, 64)))
	why = strings.TrimSuffix(why+": "+text.Line(in.Reason, 200), ": ")
	switch procedure {
	case contract.WorkflowMaintenance:
		s.add(record.Entry{Reason: record.ReasonRequested, Message: why, By: request.By})
		if err := s.AssignWork(record.Order{Action: in.Action, Expect: in.Expect, By: in.By, Reason: in.Reason}); err != nil {
			return err
		}
		s.Request(caller).Work = s.Record.Work.ID
	case contract.WorkflowRepair:
		s.add(record.Entry{Reason: record.ReasonRequested, Message: why, By: request.By})
		s.grantRound()
	case contract.WorkflowCertification:
		s.add(record.Entry{Reason: record.ReasonRequested, Message: why, By: request.By})
		s.Request(caller).Untested = !s.grantTests(why)
	default:
		s.closeGate(procedure, why)
		s.Record.History[len(s.Record.History)-1].By = request.By
	}
	return nil
}

func checkAction(procedure string, in task.ManualRequest) error {
	switch planned := procedure == contract.WorkflowMaintenance; {
	case !planned && (in.Action != "" || in.Expect != contract.Expect{}):
		return errors.New("only a Maintenance takes action and expect")
	case planned && in.Action == "":
		return errors.New(`a Maintenance needs an action, as in {"node":"gpu-3","action":"reboot"}`)
	case planned && in.UID != "":
		return errors.New("the record has lost this request, which may have been carried out; it is not filed again")
	}
	return nil
}

func (s *NodeState) checkRung(procedure, name string) error {
	repair := s.Pool.Spec.Repair
	switch rung, found := ladder.Find(repair, name); {
	case name == "":
	case procedure != contract.WorkflowRepair:
		return errors.New("only a Repair takes a rung")
	case !found:
		return fmt.Errorf("pool %s has no rung %.64q; its rungs are %s", s.Pool.Name, name, strings.Join(ladder.Names(repair), ", "))
	case s.report() != nil && !ladder.Offered(repair, s.report().Service, rung.Action):
		return fmt.Errorf("its agent has no command for the rung %s", name)
	}
	return nil
}

// askedRung returns the newest request for a rung that has yet to start, or nil.
func (s *NodeState) askedRung() *record.Request {
	return s.findRequest(func(r record.Request) bool { return r.Rung != "" && r.Attempt == "" && r.Outcome == nil })
}

// grantRound takes back what was dismissed, and starts a spent ladder over. One that is being climbed goes on.
func (s *NodeState) grantRound() {
	for _, f := range s.Findings() {
		if !f.Logged { // one from the log may have been cured
			delete(s.Record.Dismissed, f.ID)
		}
	}
	incident := s.Record.OpenIncident()
	if incident == nil {
		return
	}
	incident.Progress = s.Now
	if incident.Repeated != "" {
		incident.Repeated, s.Record.RepeatCountResetAt = "", s.Now
	}
	if s.Record.AttemptIn(record.Started) == nil && s.Choice().Action == "" {
		incident.Spent, incident.Exhausted, incident.Update, incident.Attempt = nil, nil, "", nil
	}
}

// grantTests asks for a rerun of what holds the node, or else for the pool's proof. It reports whether there is either.
func (s *NodeState) grantTests(why string) bool {
	if unproven := s.hold(record.AwaitingTest); unproven != nil {
		unproven.Runs, unproven.Failed = 0, false
	}
	switch {
	case slices.ContainsFunc(s.certified.Holds, s.rerunnable):
		incident := s.Record.Incident
		incident.Reruns, incident.RerunAsked, incident.Progress = nil, true, s.Now
	case s.Pool.Spec.BurnIn != nil && len(s.certified.Holds) == 0 && s.hold(record.AwaitingTest) == nil:
		s.Record.BurnIn.Asked = true
	case s.Pool.Spec.Proof != nil && len(s.certified.Holds) == 0:
		s.holdForTest(true, why)
	default:
		return false
	}
	return true
}

// Request returns the caller's request, or nil.
func (s *NodeState) Request(caller record.Caller) *record.Request {
	return s.findRequest(func(r record.Request) bool { return r.Caller == caller })
}

func (s *NodeState) unchecked() *record.Request {
	return s.findRequest(func(r record.Request) bool { return r.Unchecked })
}

// requested reports whether a request for this procedure, or for any if it is empty, waits for its outcome.
func (s *NodeState) requested(procedure string) bool {
	return s.findRequest(func(r record.Request) bool {
		return r.Outcome == nil && (procedure == "" || r.Procedure == procedure)
	}) != nil
}

// findRequest returns the newest request that matches.
func (s *NodeState) findRequest(match func(record.Request) bool) *record.Request {
	for i, r := range slices.Backward(s.Record.Requests) {
		if match(r) {
			return &s.Record.Requests[i]
		}
	}
	return nil
}

// requestedCheckStep looks at a node for which a person asked a repair. Only a fault found takes it out of service.
func (s *NodeState) requestedCheckStep(request *record.Request) task.Step {
	step := waiting(contract.WorkflowRepair, task.NodeReady, "waiting for the node to be Ready")
	if s.ready() {
		step = s.inspectStep(contract.WorkflowRepair, task.ToDiagnose, "checking the node, as was asked")
	}
	if due := s.requestDue(request); due.After(s.Now) {
		step.Until = earliest(step.Until, due)
	}
	return step
}

func (s *NodeState) requestDue(request *record.Request) time.Time {
	return request.At.Add(s.Pool.Spec.Verification.Deadline.Value())
}

func (s *NodeState) markChecked() {
	for i := range s.Record.Requests {
		request := &s.Record.Requests[i]
		if doubt := s.unclearBecause(); request.Unchecked && doubt != "" && len(s.Record.Holds) == 0 {
			s.answer(request, contract.Outcome{Node: s.Node.Name, Result: contract.CannotTell, Message: "the node was left alone" + doubt})
		}
		request.Unchecked = false
	}
}

// AnswerRequests gives an outcome to each request on which gpuward has nothing more to do.
func (s *NodeState) AnswerRequests() {
	if s.Pool == nil {
		return
	}
	for i := range s.Record.Requests {
		if request := &s.Record.Requests[i]; request.Unchecked && !s.Now.Before(s.requestDue(request)) {
			request.Unchecked = false
			if len(s.Record.Holds) == 0 {
				s.answer(
					request,
					contract.Outcome{Node: s.Node.Name, Result: contract.CannotTell, Message: "the agent did not answer, and the node was left alone"},
				)
			}
		}
	}
	step := s.Next()
	for i := range s.Record.Requests {
		if request := &s.Record.Requests[i]; request.Outcome == nil && request.Work != "" {
			s.answerForWork(request, step)
		} else if request.Outcome == nil && step.Final {
			outcome := s.Outcome(step)
			outcome.Message = s.answerText(request, outcome)
			if b := s.Record.BurnIn; request.Procedure == contract.WorkflowCertification && outcome.Result == contract.Ready &&
				b.Tried.After(request.At) && b.Ended.Before(b.Tried) {
				outcome.Result = contract.CannotTell
			}
			s.answer(request, outcome)
		}
	}
}

// answerForWork leaves no work queued that its caller has been told is over.
func (s *NodeState) answerForWork(request *record.Request, step task.Step) {
	w, outcome := s.Record.Work, s.Outcome(step)
	if step.Final && w != nil && w.ID == request.Work {
		s.WithdrawWork(step.Doing)
	}
	switch {
	case w == nil || w.ID != request.Work:
	case w.Is(record.WorkWithdrawn, record.WorkRefused):
		outcome.Result, outcome.Message = contract.NotDone, w.Message
		step.Final = step.Final || s.hold(record.Planned) == nil
	case w.Is(record.WorkDone, record.WorkSkipped):
		outcome.Message = fmt.Sprintf("the %s is %s: %s", workName(w), w.State, w.Message)
	}
	if step.Final {
		s.answer(request, outcome)
	}
}

// answerText begins with what the workflow's name suggests, and has not happened.
func (s *NodeState) answerText(request *record.Request, outcome contract.Outcome) string {
	switch {
	case request.Procedure == contract.WorkflowReboot:
		return "nothing was rebooted, since Reboot only verifies the present boot: " + outcome.Message
	case request.Untested && outcome.Result == contract.Ready:
		return fmt.Sprintf("nothing was tested, since pool %s has no proof and no failed certification holds the node", s.Pool.Name)
	case request.Untested:
		return "nothing was tested: " + outcome.Message
	case request.Rung != "" && request.Attempt == "" && outcome.Result == contract.Ready:
		return "the " + request.Rung + " did not run, since the node has no fault"
	case outcome.Result == contract.Ready && s.lastEntry().Reason == record.ReasonRequested:
		return "nothing needed doing"
	}
	return outcome.Message
}

func (s *NodeState) answer(request *record.Request, outcome contract.Outcome) {
	outcome.Message, outcome.Holds = text.Line(outcome.Message, 300), outcome.Holds[:min(len(outcome.Holds), 8)]
	request.Outcome, request.AnsweredAt, request.Unchecked = &outcome, s.Now, false
}

// Outcome is what a workflow returns if it ends at this step.
func (s *NodeState) Outcome(step task.Step) contract.Outcome {
	outcome := contract.Outcome{Node: s.Node.Name, Message: step.Doing, Holds: s.Record.HoldIDs()}
	switch {
	case s.Pool == nil:
		outcome.Result, outcome.Message = contract.Gone, "gpuward no longer looks after the node"
	case len(s.Record.Holds) == 0:
		outcome.Result, outcome.Message = contract.Ready, s.lastEntry().Message
	case step.Phase == v1alpha1.PhaseNeedsHuman:
		outcome.Result = contract.NeedsHuman
	case step.Final || step.Do == task.Done:
		outcome.Result = contract.Held
	default:
		outcome.Result = contract.Yielded
	}
	return outcome
}

// lastEntry is the latest thing that happened, other than the release which followed from it.
func (s *NodeState) lastEntry() record.Entry {
	for _, entry := range slices.Backward(s.Record.History) {
		if entry.Reason != record.ReasonReleased {
			return entry
		}
	}
	return record.Entry{}
}
