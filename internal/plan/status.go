package plan

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// recentlyAnswered is how long an answered request is pointed out, so that its caller is woken.
const recentlyAnswered = time.Minute

// Assessment tells a workflow where the node stands.
func (f *Facts) Assessment(step task.Step) task.Assessment {
	a := task.Assessment{UID: string(f.Node.UID), Step: step, Outcome: f.Outcome(step), Seen: f.Seen()}
	a.Status = contract.Status{
		Node: f.Node.Name, Pool: f.Record.Pool, Phase: string(step.Phase),
		Procedure: step.Procedure, Doing: step.Doing, Until: step.Until,
	}
	if incident := f.Record.OpenIncident(); incident != nil {
		a.Status.Incident = incident.ID
	}
	for _, h := range f.Record.Holds {
		a.Status.Holds = append(a.Status.Holds, contract.Hold{ID: h.ID, Message: h.Message, Since: h.Since, Gate: h.Gate})
	}
	for _, request := range f.Record.Requests {
		if request.Outcome == nil && !f.letGo {
			a.Pending = append(a.Pending, request.Caller)
		} else if f.Now.Sub(request.AnsweredAt) < recentlyAnswered {
			a.Answered = append(a.Answered, request.Caller)
		}
	}
	return a
}

// Fingerprint changes when the node's workflow should look again. For verifications, which come by
// the thousand, it leaves out what the workflow itself has just written.
func (f *Facts) Fingerprint(step task.Step) string {
	if f.Pool == nil {
		return string(step.Do)
	}
	report, _ := json.Marshal(f.report()) // plain data
	parts := f.Seen().Holds
	parts = append(parts, string(report), string(step.Phase), step.Procedure, f.brake(true), fmt.Sprint(
		f.Node.UID, f.ready(), f.allocatable(), f.Pool.Generation, f.CertificationsKnown, f.TrialVerdict, len(f.releasable())))
	for _, h := range f.Record.Holds {
		parts = append(parts, h.Message)
	}
	for _, request := range f.Record.Requests {
		parts = append(parts, fmt.Sprint(request.Run, request.Outcome == nil))
	}
	if step.Phase != v1alpha1.PhaseVerifying {
		parts = append(parts, step.Doing, step.Key)
	}
	return text.Digest(parts...)
}

// Ticket returns the node's ticket for the budget, if it wants a slot or has one, and when it took it.
func Ticket(r *record.Record) (string, time.Time) {
	if r == nil || r.Incident == nil || r.Incident.Attempt == nil {
		return "", time.Time{}
	}
	return r.Incident.Attempt.Ticket, r.Incident.Attempt.Queued
}
