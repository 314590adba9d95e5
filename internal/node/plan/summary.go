package plan

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// reconcileSummary begins the summary with the first hold that is more than a verification, and ends it with the release.
func (s *NodeState) reconcileSummary() {
	r := s.Record
	last := r.Summary
	for _, h := range r.Holds {
		s.summarizeHold(h)
	}
	summary := r.OpenSummary()
	if summary == nil {
		return
	}
	if incident := r.OpenIncident(); incident != nil {
		summary.ID = incident.ID
		summary.Repair = summary.Repair || (incident.Attempt != nil && !incident.Attempt.Planned)
	}
	if summary.Name == "" {
		summary.Name = cmp.Or(summary.ID, s.unique())
		if last != nil && last != summary && last.ID == summary.Name {
			summary.Relapses = last.Relapses + 1
			summary.Name += fmt.Sprint(".", summary.Relapses+1)
		}
	}
	if len(r.Holds) == 0 {
		summary.End(s.Now)
	}
}

func (s *NodeState) summarizeHold(h record.Hold) {
	r := s.Record
	planned, failed := h.Kind == record.Planned || h.Kind == record.Maintenance, h.Kind == record.Fault || h.Kind == record.Certification
	stuck := r.OpenSummary() == nil && s.Node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman)
	if !planned && !failed && !stuck {
		return
	}
	if r.OpenSummary() == nil {
		r.Summary = &record.Summary{Incident: contract.Incident{Began: h.Since}}
		if s.recalled {
			r.Summary.Began = s.Now // the time until now is in the incident that has ended with the record
		}
		if planned {
			r.Summary.Planned = text.Line(h.Message, 200)
		}
	}
	if planned {
		return
	}
	if len(r.Summary.Faults) == 0 && r.Summary.Planned == "" && !s.recalled && !h.Blameless && (h.Kind == record.Fault || s.SingleNode(h)) {
		s.countTrouble(h)
	}
	r.Summary.Planned = ""
	r.Summary.AddFault(h)
	r.Summary.Repair = r.Summary.Repair || h.Kind == record.Fault
}

// summarizeWait times what the node waits for.
func (s *NodeState) summarizeWait(step task.Step) {
	summary, waitsFor := s.Record.OpenSummary(), ""
	switch {
	case summary == nil:
		return
	case s.Awaits(step) != "":
		waitsFor = record.ForPeople
	case step.WaitingFor == task.Jobs || step.Do == task.DoDrain:
		waitsFor = record.ForJobs
	case step.WaitingFor == task.BudgetSlot || step.WaitingFor == task.Window:
		waitsFor = record.ForSlots
	}
	summary.Waits.Switch(waitsFor, s.Now)
}

func (s *NodeState) summarizeStart(a *record.Attempt) {
	if summary := s.Record.OpenSummary(); summary != nil {
		summary.AddAttempt(contract.Attempt{Rung: string(a.Action), Name: a.Name, Version: a.Version, ApprovedBy: a.ApprovedBy, Planned: a.Planned})
	}
}

// runningAttempt returns the summary if its last attempt has no result. One that an earlier release started is not in it.
func (s *NodeState) runningAttempt() *record.Summary {
	summary := s.Record.OpenSummary()
	if summary == nil || len(summary.Attempts) == 0 || summary.Attempts[len(summary.Attempts)-1].Result != "" {
		return nil
	}
	return summary
}

func (s *NodeState) summarizeRefund() {
	if summary := s.runningAttempt(); summary != nil {
		summary.Attempts = summary.Attempts[:len(summary.Attempts)-1]
	}
}

func (s *NodeState) summarizeResult(succeeded bool) {
	result := "failed"
	if succeeded {
		result = "succeeded"
	}
	if summary := s.runningAttempt(); summary != nil {
		summary.Attempts[len(summary.Attempts)-1].Result = result
	}
}

func affected(pod *corev1.Pod, evicted bool) v1alpha1.IncidentPod {
	return v1alpha1.IncidentPod{Namespace: pod.Namespace, Name: text.Line(pod.Name, 96), Owner: text.Line(drain.JobOf(pod).Name, 96), Evicted: evicted}
}

func (s *NodeState) summarizePods(pods []v1alpha1.IncidentPod) {
	if summary := s.Record.OpenSummary(); summary != nil {
		for _, pod := range pods {
			summary.AddPod(pod)
		}
	}
}
