package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/holds"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Seen identifies what a person can see of the node now.
func (f *Facts) Seen() task.Seen {
	var seen task.Seen
	for _, h := range f.Record.Holds {
		seen.Holds = append(seen.Holds, h.Stamp())
	}
	if a := f.Record.AttemptIn(record.Intended); a != nil {
		seen.Attempt = a.ID
	}
	return seen
}

// maxObeyed covers the commands that one workflow task can have applied before it is run again.
const maxObeyed = 4

// Obey applies a person's command once, and audits it. A refused command changes nothing.
func (f *Facts) Obey(order task.Order) contract.Answer {
	obeyed := f.Record.Obeyed
	if i := slices.IndexFunc(obeyed, func(o record.Obeyed) bool { return o.ID == order.ID }); i >= 0 {
		return contract.Answer{Applied: true, Message: obeyed[i].Answer}
	}
	answer := f.obey(order)
	if answer.Applied {
		f.Record.Obeyed = append(f.Record.Obeyed[max(0, len(obeyed)-maxObeyed+1):], record.Obeyed{ID: order.ID, Answer: text.Line(answer.Message, 200)})
	}
	return answer
}

func (f *Facts) obey(order task.Order) contract.Answer {
	command := order.Command
	by, reason := text.Line(command.By, 64), text.Line(command.Reason, 200)
	var audit, done string
	var err error
	switch incident := f.Record.OpenIncident(); {
	case f.Pool == nil:
		err = errors.New("gpuward no longer looks after the node")
	case command.Incident != "" && (incident == nil || incident.ID != command.Incident):
		err = fmt.Errorf("%q is not the node's open incident; the status query shows which is", command.Incident)
	case order.Name == contract.Clear:
		audit = "Cleared"
		done, err = f.clear(command.Hold, order.Seen)
	case order.Name == contract.Approve:
		audit = "Approved"
		done, err = f.approve(order.Seen)
	case order.Name == contract.Pause:
		f.Pause = cmp.Or(by, "someone") + ": " + cmp.Or(reason, "no reason given")
		audit, done = "Paused", "paused"
	case f.Pause == "":
		err = errors.New("the node is not paused")
	default:
		f.Pause, audit, done = "", "Resumed", "resumed"
	}
	if err != nil {
		return contract.Answer{Message: err.Error()}
	}
	f.add(record.Entry{Reason: audit, By: by, Message: fmt.Sprintf("%s: %s", cmp.Or(reason, "no reason given"), done)})
	return contract.Answer{Applied: true, Message: done}
}

func (f *Facts) approve(seen task.Seen) (string, error) {
	a := f.Record.AttemptIn(record.Intended)
	switch {
	case a == nil || a.Approved || !f.Choice().Approval:
		return "", errors.New("no step waits for approval, and an approval is not kept for a later one")
	case a.ID != seen.Attempt:
		return "", fmt.Errorf("the step that waits has just changed, and is now the %s; send approve again if you mean that", a.Action)
	}
	a.Approved, f.Record.Incident.Progress = true, f.Now
	return fmt.Sprintf("approved the %s (attempt %s)", a.Action, a.ID), nil
}

func (f *Facts) clear(id string, seen task.Seen) (string, error) {
	targets, err := f.toClear(id)
	if err != nil {
		return "", err
	}
	var cleared, newer, standing []string
	for _, h := range targets {
		if !slices.Contains(seen.Holds, h.Stamp()) {
			newer = append(newer, h.ID)
			continue
		}
		if h.Kind == record.Fault && f.stateOf(h, f.report()) == faulty {
			standing = append(standing, h.ID)
		}
		f.dropByHand(h)
		cleared = append(cleared, h.ID)
	}
	if len(cleared) == 0 {
		return "", fmt.Errorf("%s got new evidence as the command arrived; look again, and send it again", strings.Join(newer, ", "))
	}
	// A smaller inventory must not pass for the cure of a GPU's fault that was not cleared.
	if slices.ContainsFunc(targets, func(h record.Hold) bool { return h.Kind == record.Fault || h.Kind == record.Unverified }) &&
		f.gate() == nil && !slices.ContainsFunc(f.Record.Holds, func(h record.Hold) bool { return h.Symptom == v1alpha1.SymptomGPU }) {
		f.acceptInventory()
	}
	f.endIncidentByHand(slices.Contains(cleared, string(record.RepairRunning)))
	return "cleared " + strings.Join(cleared, ", ") +
		listed("; the fault is still reported for", standing) + listed("; still held by", f.Record.HoldIDs()), nil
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

func (f *Facts) toClear(id string) ([]record.Hold, error) {
	targets := slices.DeleteFunc(slices.Clone(f.Record.Holds), func(h record.Hold) bool { return !Clears(id, h.ID, h.Gate) })
	switch {
	case len(targets) == 0:
		return nil, fmt.Errorf(`nothing to clear%s%s; the gate needs {"hold":"unverified"}, and not-ready goes by itself`,
			listed(" with that id", strings.Fields(text.Line(id, 200))), listed("; the holds are", f.Record.HoldIDs()))
	case !f.CertificationsKnown:
		return nil, errors.New("the Certifications have not been read yet; send the command again")
	}
	return targets, nil
}

func (f *Facts) dropByHand(h record.Hold) {
	switch h.Kind {
	case record.Unverified:
		f.openGate()
		for _, finding := range f.unconfirmed(cmp.Or(f.report(), &v1alpha1.NodeHealthStatus{})) {
			if f.Record.Hold(finding.ID) == nil {
				f.dismiss(record.Hold{ID: finding.ID, Finding: finding.Since.UTC()})
			}
		}
	case record.Fault:
		f.dismiss(h)
	case record.Certification:
		f.Record.Answered = holds.Clear(f.certificationInput(), h.ID)
	default:
	}
	f.Record.Drop(h.ID)
}

// endIncidentByHand gives the next trouble a whole ladder. A command that still runs keeps the node
// out until it has ended, unless it is overdue or a person insists.
func (f *Facts) endIncidentByHand(insisted bool) {
	if f.Record.Quarantined() || f.Record.OpenIncident() == nil {
		return
	}
	f.Record.Forgiven = f.Now
	if a := f.Record.AttemptIn(record.Started); a != nil && !insisted && f.Now.Before(f.attemptDue(a)) {
		f.Record.Put(record.Hold{
			ID: string(record.RepairRunning), Kind: record.RepairRunning, Since: f.Now,
			Message: fmt.Sprintf("the %s is still running", a.Action),
		})
		return
	}
	f.Record.Incident = nil
}
