package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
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
		WaitingFor: string(cmp.Or(s.Awaits(step), step.WaitingFor)),
	}
	a.Protocol, a.Fingerprint = task.Protocol, s.Fingerprint(step)
	if summary := s.Record.Summary; summary != nil && len(summary.Faults) > 0 {
		a.Incident, a.FaultCodes = &summary.Incident, summary.Codes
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

// Fingerprint tells which of the node's runs a change concerns.
func (s *NodeState) Fingerprint(step task.Step) task.Fingerprint {
	awaited := string(s.Awaits(step))
	work := []string{string(s.Node.UID), step.Procedure, string(step.Do), step.Key, string(step.Phase), awaited}
	// Only a workflow answers a request, and none has a timer while its activity waits for the agent.
	request := s.unchecked()
	work = append(work, fmt.Sprint(step.Final, request != nil && s.Pool != nil && !s.Now.Before(s.requestDue(request)), step.StartsService()))
	if step.Do == task.Wait {
		work = append(work, step.Doing, step.Until.UTC().String())
	}
	seen := s.Seen()
	urgent := append([]string{string(s.Node.UID), step.Procedure, awaited}, seen.Holds...)
	if awaited != "" {
		urgent = append(urgent, seen.Attempt)
	}
	if step.Procedure == "" {
		urgent = append(urgent, work...)
	}
	for _, request := range s.Record.Requests {
		urgent = append(urgent, fmt.Sprint(request.Run, request.Outcome == nil))
	}
	status := slices.Concat(urgent, work, []string{s.Record.Pool, step.Doing, seen.Attempt})
	for _, h := range s.Record.Holds {
		status = append(status, h.Message)
	}
	return task.Fingerprint{Step: text.Digest(work...), Status: text.Digest(status...), Urgent: text.Digest(urgent...)}
}

// Replaces reports whether the node's ticket is for its replacement.
func Replaces(r *record.Record) bool {
	ticket, _ := Ticket(r)
	return ticket != "" && r.Turn.Ticket == "" && traitsOf(r.Incident.Attempt).RemovesNode
}

// Ticket returns the node's ticket for the budget, if it wants a slot or has one, and when it took it.
func Ticket(r *record.Record) (string, time.Time) {
	if r != nil && r.Turn.Ticket != "" {
		return r.Turn.Ticket, r.Turn.Queued
	}
	if r == nil || r.Incident == nil || r.Incident.Attempt == nil {
		return "", time.Time{}
	}
	return r.Incident.Attempt.Ticket, r.Incident.Attempt.Queued
}
