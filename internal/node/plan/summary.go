package plan

import (
	"cmp"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// reconcileSummary begins the summary with the first fault or failed certification, and ends it with the release.
func (s *NodeState) reconcileSummary() {
	r := s.Record
	for _, h := range r.Holds {
		if h.Kind != record.Fault && h.Kind != record.Certification {
			continue
		}
		if r.OpenSummary() == nil {
			r.Summary = &record.Summary{Incident: contract.Incident{Began: h.Since}}
		}
		if len(r.Summary.Faults) == 0 && !h.Blameless && s.hold(record.Planned) == nil && (h.Kind == record.Fault || s.SingleNode(h)) {
			s.countTrouble(h)
		}
		r.Summary.AddFault(h.ID, cmp.Or(h.Code, h.Variant))
		r.Summary.Repair = r.Summary.Repair || h.Kind == record.Fault
	}
	summary := r.OpenSummary()
	if summary == nil {
		return
	}
	if incident := r.OpenIncident(); incident != nil {
		summary.ID = incident.ID
		summary.Repair = summary.Repair || incident.Attempt != nil
	}
	if len(r.Holds) == 0 {
		summary.End(s.Now)
	}
}

func (s *NodeState) summarizeStart(a *record.Attempt) {
	if summary := s.Record.OpenSummary(); summary != nil {
		summary.AddAttempt(contract.Attempt{Rung: string(a.Action), Name: a.Name, Version: a.Version, ApprovedBy: a.ApprovedBy})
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

func (s *NodeState) summarizeEvictions(pods []string) {
	if summary := s.Record.OpenSummary(); summary != nil {
		for _, pod := range pods {
			summary.AddEvicted(text.Line(pod, 128))
		}
	}
}
