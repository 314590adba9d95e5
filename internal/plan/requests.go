package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxRequests bounds the requests in a record. Answered ones make room for new ones.
const maxRequests = 8

// File adds the request of a workflow that was started by hand, unless it is there, and holds the node for it.
func (f *Facts) File(procedure string, caller record.Caller) error {
	if f.Request(caller) != nil {
		return nil
	}
	if len(f.Record.Requests) >= maxRequests {
		answered := slices.IndexFunc(f.Record.Requests, func(r record.Request) bool { return r.Outcome != nil })
		if answered < 0 {
			return fmt.Errorf("node %s already has %d requests waiting; start this one again when they have ended", f.Node.Name, maxRequests)
		}
		f.Record.Requests = slices.Delete(f.Record.Requests, answered, answered+1)
	}
	request := record.Request{Caller: caller, Procedure: procedure, At: f.Now, Unchecked: procedure == contract.WorkflowRepair}
	f.Record.Requests = append(f.Record.Requests, request)
	why := fmt.Sprintf("workflow %q asked for %s", text.Line(caller.Workflow, 100), procedure)
	switch procedure {
	case contract.WorkflowRepair:
		f.note("Requested", "%s", why)
		f.grantRound()
	case contract.WorkflowCertification:
		f.note("Requested", "%s", why)
		f.grantTrials(why)
	default:
		f.closeGate(procedure, why)
	}
	return nil
}

// grantRound takes back what was dismissed, and starts a spent ladder over. One that is being climbed goes on.
func (f *Facts) grantRound() {
	for _, finding := range f.Findings() {
		if !finding.Logged { // one from the log may have been cured
			delete(f.Record.Dismissed, finding.ID)
		}
	}
	incident := f.Record.OpenIncident()
	if incident == nil {
		return
	}
	incident.Progress = f.Now
	if incident.Repeated != "" {
		incident.Repeated, f.Record.Forgiven = "", f.Now
	}
	if f.Record.AttemptIn(record.Started) == nil && f.Choice().Action == "" {
		incident.Spent, incident.Exhausted, incident.Update, incident.Attempt = nil, nil, "", nil
	}
}

// grantTrials asks for a rerun of what holds the node, or else for the pool's proof.
func (f *Facts) grantTrials(why string) {
	if unproven := f.hold(record.Unproven); unproven != nil {
		unproven.Runs, unproven.Failed = 0, false
	}
	if slices.ContainsFunc(f.certified.Holds, f.SingleNode) {
		incident := f.Record.Incident
		incident.Reruns, incident.RerunAsked, incident.Progress = nil, true, f.Now
	} else if f.Pool.Spec.Proof != nil && len(f.certified.Holds) == 0 {
		f.holdUnproven(true, why)
	}
}

// Request returns the caller's request, or nil.
func (f *Facts) Request(caller record.Caller) *record.Request {
	return f.findRequest(func(r record.Request) bool { return r.Caller == caller })
}

func (f *Facts) unchecked() *record.Request {
	return f.findRequest(func(r record.Request) bool { return r.Unchecked })
}

// requested reports whether a request for this procedure, or for any if it is empty, waits for its outcome.
func (f *Facts) requested(procedure string) bool {
	return f.findRequest(func(r record.Request) bool {
		return r.Outcome == nil && (procedure == "" || r.Procedure == procedure)
	}) != nil
}

// findRequest returns the newest request that matches.
func (f *Facts) findRequest(match func(record.Request) bool) *record.Request {
	for i, r := range slices.Backward(f.Record.Requests) {
		if match(r) {
			return &f.Record.Requests[i]
		}
	}
	return nil
}

// checking looks at a node for which a person asked a repair. Only a fault found takes it out of service.
func (f *Facts) checking(request *record.Request) task.Step {
	step := waiting(contract.WorkflowRepair, "waiting for the node to be Ready")
	if f.ready() {
		step = f.looking(contract.WorkflowRepair, "checking the node, as was asked")
	}
	if due := f.requestDue(request); due.After(f.Now) {
		step.Until = earliest(step.Until, due)
	}
	return step
}

func (f *Facts) requestDue(request *record.Request) time.Time {
	return request.At.Add(f.Pool.Spec.Verification.Deadline.Value())
}

func (f *Facts) markChecked() {
	for i := range f.Record.Requests {
		request := &f.Record.Requests[i]
		if doubt := f.doubt(); request.Unchecked && doubt != "" && len(f.Record.Holds) == 0 {
			f.answer(request, contract.Outcome{Node: f.Node.Name, Result: contract.CannotTell, Message: "the node was left alone" + doubt})
		}
		request.Unchecked = false
	}
}

// AnswerRequests gives an outcome to each request on which gpuward has nothing more to do.
func (f *Facts) AnswerRequests() {
	if f.Pool == nil {
		return
	}
	for i := range f.Record.Requests {
		if request := &f.Record.Requests[i]; request.Unchecked && !f.Now.Before(f.requestDue(request)) {
			request.Unchecked = false
			if len(f.Record.Holds) == 0 {
				f.answer(request, contract.Outcome{Node: f.Node.Name, Result: contract.CannotTell, Message: "the agent did not answer, and the node was left alone"})
			}
		}
	}
	step := f.Next()
	for i := range f.Record.Requests {
		if request := &f.Record.Requests[i]; request.Outcome == nil && step.Final {
			outcome := f.Outcome(step)
			if last := f.lastEntry(); outcome.Result == contract.Ready && last.Reason == "Requested" {
				outcome.Message = "nothing needed doing"
			}
			f.answer(request, outcome)
		}
	}
}

func (f *Facts) answer(request *record.Request, outcome contract.Outcome) {
	outcome.Message, outcome.Holds = text.Line(outcome.Message, 300), outcome.Holds[:min(len(outcome.Holds), 8)]
	request.Outcome, request.AnsweredAt, request.Unchecked = &outcome, f.Now, false
}

// Outcome is what a workflow returns if it ends at this step.
func (f *Facts) Outcome(step task.Step) contract.Outcome {
	outcome := contract.Outcome{Node: f.Node.Name, Message: step.Doing, Holds: f.Record.HoldIDs()}
	switch {
	case f.Pool == nil:
		outcome.Result, outcome.Message = contract.Gone, "gpuward no longer looks after the node"
	case len(f.Record.Holds) == 0:
		outcome.Result, outcome.Message = contract.Ready, f.lastEntry().Message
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
func (f *Facts) lastEntry() record.Entry {
	for _, entry := range slices.Backward(f.Record.History) {
		if entry.Reason != reasonReleased {
			return entry
		}
	}
	return record.Entry{}
}
