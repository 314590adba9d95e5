package record

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/workflows/contract"
)

// The bounds of a Summary's lists, as contract.Incident states them.
const maxFaults, maxAttempts, maxEvicted = 16, 12, 20

// Summary tells people of the node's latest incident. Unlike the Incident it lasts until the release, and outlives a clear.
type Summary struct {
	contract.Incident
	// Codes are those of the faults, and the variants of the failed certifications.
	Codes []string `json:"codes,omitempty"`
	// Repair is true once the incident has needed a Repair, which then sees it to its end. Run is the id of that run.
	Repair bool   `json:"repair,omitempty"`
	Run    string `json:"run,omitempty"`
}

// OpenSummary returns the summary unless the node has been released since.
func (r *Record) OpenSummary() *Summary {
	if r.Summary == nil || !r.Summary.Ended.IsZero() {
		return nil
	}
	return r.Summary
}

// AddFault notes a hold's id and its code, once.
func (s *Summary) AddFault(id, code string) {
	if slices.Contains(s.Faults, id) || len(s.Faults) == maxFaults {
		return
	}
	s.Faults = append(s.Faults, id)
	if !slices.Contains(s.Codes, code) {
		s.Codes = append(s.Codes, code)
	}
}

// AddAttempt keeps the latest ones.
func (s *Summary) AddAttempt(attempt contract.Attempt) {
	s.Attempts = append(s.Attempts[max(0, len(s.Attempts)-maxAttempts+1):], attempt)
}

// AddEvicted notes a pod, once.
func (s *Summary) AddEvicted(pod string) {
	switch {
	case slices.Contains(s.Evicted, pod):
	case len(s.Evicted) == maxEvicted:
		s.MoreEvicted = true
	default:
		s.Evicted = append(s.Evicted, pod)
	}
}

// End closes the summary.
func (s *Summary) End(now time.Time) {
	s.Ended = now
	s.OutOfService = now.Sub(s.Began).Round(time.Second).String()
}
