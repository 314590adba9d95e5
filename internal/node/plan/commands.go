package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Seen identifies what a person can see of the node now.
func (s *NodeState) Seen() task.Seen {
	var seen task.Seen
	for _, h := range s.Record.Holds {
		seen.Holds = append(seen.Holds, h.Stamp())
	}
	if a := s.Record.AttemptIn(record.Intended); a != nil {
		seen.Attempt = a.ID
	}
	return seen
}

// ApplyCommand applies a person's command once, and audits it. A refused command changes nothing.
func (s *NodeState) ApplyCommand(order task.OperatorCommand) contract.Answer {
	applied := s.Record.AppliedCommands
	if i := slices.IndexFunc(applied, func(o record.AppliedCommand) bool { return o.ID == order.ID }); i >= 0 {
		return contract.Answer{Applied: true, Message: applied[i].Answer}
	}
	answer := s.applyCommand(order)
	if answer.Applied {
		applied = append(applied, record.AppliedCommand{ID: order.ID, Answer: text.Line(answer.Message, 200)})
		s.Record.AppliedCommands = applied[max(0, len(applied)-task.CommandsPerTask):]
	}
	return answer
}

func (s *NodeState) applyCommand(order task.OperatorCommand) contract.Answer {
	command := order.Command
	by, reason := text.Line(command.By, 64), text.Line(command.Reason, 200)
	var audit, done string
	var err error
	switch incident := s.Record.OpenIncident(); {
	case s.Pool == nil:
		err = errors.New("gpuward no longer looks after the node")
	case command.Incident != "" && (incident == nil || incident.ID != command.Incident):
		err = fmt.Errorf("%q is not the node's open incident; the status query shows which is", command.Incident)
	case order.Name == contract.Clear:
		audit = record.ReasonCleared
		done, err = s.clear(order)
	case order.Name == contract.Approve:
		audit = record.ReasonApproved
		done, err = s.approve(order.Seen, cmp.Or(by, "someone"))
	case order.Name == contract.Pause:
		s.Pause = cmp.Or(by, "someone") + ": " + cmp.Or(reason, "no reason given")
		audit, done = record.ReasonPaused, "paused"
	case s.Pause == "":
		err = errors.New("the node is not paused")
	default:
		s.Pause, audit, done = "", record.ReasonResumed, "resumed"
	}
	if err != nil {
		return contract.Answer{Message: err.Error()}
	}
	if summary := s.Record.OpenSummary(); summary != nil && order.Name == contract.Clear {
		summary.ClearedBy = cmp.Or(by, "someone")
	}
	s.add(record.Entry{Reason: audit, By: by, Message: fmt.Sprintf("%s: %s", cmp.Or(reason, "no reason given"), done)})
	return contract.Answer{Applied: true, Message: done}
}

func (s *NodeState) approve(seen task.Seen, by string) (string, error) {
	a := s.Record.AttemptIn(record.Intended)
	switch {
	case a == nil || a.Approved || !s.Choice().Approval:
		return "", errors.New("no step waits for approval, and an approval is not kept for a later one")
	case a.ID != seen.Attempt:
		return "", fmt.Errorf("the step that waits has just changed, and is now the %s; send approve again if you mean that", a.Action)
	}
	a.Approved, a.ApprovedBy = true, by
	s.Record.Incident.Progress = s.Now
	return strings.TrimSuffix(fmt.Sprintf("approved the %s (attempt %s). %s", a.Rung(), a.ID, WillEvict(a, s.Now)), ". "), nil
}

func (s *NodeState) clear(order task.OperatorCommand) (string, error) {
	if w := s.Record.Work; w.Is(record.WorkQueued) && len(s.Record.Holds) == 0 {
		s.stopWork(record.WorkRefused, "it was cleared")
		return "took back the " + workName(w), nil
	}
	targets, err := s.toClear(order.Command.Hold)
	if err != nil {
		return "", err
	}
	var cleared, newer, standing []string
	for _, h := range targets {
		if !slices.Contains(order.Seen.Holds, h.Stamp()) || (!order.SentAfter.IsZero() && h.NewerThan(order.SentAfter)) {
			newer = append(newer, h.ID)
			continue
		}
		if h.Kind == record.Fault && h.Code != codeReported && s.stateOf(h, s.report()) == faulty {
			standing = append(standing, h.ID)
		}
		s.dropByHand(h)
		cleared = append(cleared, h.ID)
	}
	if len(cleared) == 0 {
		return "", fmt.Errorf("%s got new evidence as the command arrived; look again, and send it again", strings.Join(newer, ", "))
	}
	// A smaller inventory must not pass for the cure of a GPU's fault that was not cleared.
	if slices.ContainsFunc(targets, func(h record.Hold) bool { return h.Kind == record.Fault || h.Kind == record.Unverified }) &&
		s.gate() == nil && !slices.ContainsFunc(s.Record.Holds, func(h record.Hold) bool { return h.Symptom == v1alpha1.SymptomGPU }) {
		s.acceptInventory()
	}
	s.endIncidentByHand(slices.Contains(cleared, string(record.RepairRunning)))
	return "cleared " + strings.Join(cleared, ", ") +
		listed("; the fault is still reported for", standing) + listed("; still held by", s.Record.HoldIDs()), nil
}

// Clears reports whether a clear that names this hold, or none, drops the one with this id.
func Clears(named, id string, gate bool) bool {
	switch {
	case id == string(record.NotReady) || id == string(record.Maintenance):
		return false
	case named == contract.HoldUnverified:
		return gate
	}
	return !gate && (named == "" || named == id)
}

func (s *NodeState) toClear(id string) ([]record.Hold, error) {
	targets := slices.DeleteFunc(slices.Clone(s.Record.Holds), func(h record.Hold) bool { return !Clears(id, h.ID, h.Gate) })
	switch {
	case len(targets) == 0:
		return nil, fmt.Errorf(`nothing to clear%s%s; the gate needs {"hold":"unverified"}, and not-ready goes by itself`,
			listed(" with that id", strings.Fields(text.Line(id, 200))), listed("; the holds are", s.Record.HoldIDs()))
	case !s.CertificationsKnown:
		return nil, errors.New("the Certifications have not been read yet; send the command again")
	}
	return targets, nil
}

func (s *NodeState) dropByHand(h record.Hold) {
	switch h.Kind {
	case record.Unverified:
		s.openGate()
		for _, f := range s.unconfirmed(cmp.Or(s.report(), &v1alpha1.NodeHealthStatus{})) {
			if s.Record.Hold(f.ID) == nil {
				s.dismiss(record.Hold{ID: f.ID, Finding: f.Since.UTC()})
			}
		}
	case record.Fault:
		s.dismiss(h)
		delete(s.Record.Flaps, h.ID)
	case record.Planned:
		s.stopWork(record.WorkRefused, "it was cleared")
	case record.Lemon:
		s.Record.Troubles = nil
	case record.Flapping:
		s.Record.Flaps = nil
	case record.Certification:
		s.Record.Answered = certification.Clear(s.certificationInput(), h.ID)
	default:
	}
	s.Record.Drop(h.ID)
}

// endIncidentByHand gives the next trouble a whole ladder. A command that still runs keeps the node
// out until it has ended, unless it is overdue or a person insists.
func (s *NodeState) endIncidentByHand(insisted bool) {
	if s.Record.Quarantined() || s.Record.OpenIncident() == nil {
		return
	}
	s.Record.RepeatCountResetAt = s.Now
	if a := s.Record.AttemptIn(record.Started); a != nil && !insisted && s.stillRuns(a) {
		s.Record.Put(record.Hold{
			ID: string(record.RepairRunning), Kind: record.RepairRunning, Since: s.Now,
			Message: fmt.Sprintf("the %s is still running", a.Action),
		})
		return
	}
	s.Record.Incident = nil
}
