package plan

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// recentlyAnswered is how long an answered request is pointed out, so that its caller is woken.
const recentlyAnswered = time.Minute

// Assessment tells a workflow where the node stands.
func (s *NodeState) Assessment(step task.Step) task.Assessment {
	a := task.Assessment{UID: string(s.Node.UID), Step: step, Outcome: s.Outcome(step), Seen: s.Seen()}
	a.Status = contract.Status{
		Node: s.Node.Name, Pool: s.Record.Pool, Phase: string(step.Phase),
		Procedure: step.Procedure, Doing: step.Doing, Until: step.Until,
	}
	if incident := s.Record.OpenIncident(); incident != nil {
		a.Status.Incident = incident.ID
	}
	for _, h := range s.Record.Holds {
		a.Status.Holds = append(a.Status.Holds, contract.Hold{ID: h.ID, Message: h.Message, Since: h.Since, Gate: h.Gate})
	}
	for _, request := range s.Record.Requests {
		if request.Outcome == nil && !s.unmanaged {
			a.Pending = append(a.Pending, request.Caller)
		} else if s.Now.Sub(request.AnsweredAt) < recentlyAnswered {
			a.Answered = append(a.Answered, request.Caller)
		}
	}
	return a
}

// Fingerprint changes when the node's workflow should look again. For verifications, which come by
// the thousand, it leaves out what the workflow itself has just written.
func (s *NodeState) Fingerprint(step task.Step) string {
	if s.Pool == nil {
		return string(step.Do)
	}
	report, _ := json.Marshal(s.report()) // plain data
	parts := s.Seen().Holds
	parts = append(parts, string(report), string(step.Phase), step.Procedure, s.brake(true), fmt.Sprint(
		s.Node.UID, s.ready(), s.allocatable(), s.Pool.Generation, s.CertificationsKnown, s.TestVerdict, len(s.releasable())))
	for _, h := range s.Record.Holds {
		parts = append(parts, h.Message)
	}
	for _, request := range s.Record.Requests {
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
