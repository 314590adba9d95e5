package record

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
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
	// Name is that of its NodeIncident: the incident's id, with a number for each relapse.
	Name     string `json:"name,omitempty"`
	Relapses int    `json:"relapses,omitempty"`
	// Planned says what work has taken the node out, if no fault has.
	Planned string `json:"planned,omitempty"`
	// Details go with the Faults. Pods are those that were warned or evicted.
	Details []v1alpha1.IncidentFault `json:"details,omitempty"`
	Pods    []v1alpha1.IncidentPod   `json:"pods,omitempty"`
	Waits   Waits                    `json:"waits,omitzero"`
}

// OpenSummary returns the summary unless the node has been released since.
func (r *Record) OpenSummary() *Summary {
	if r.Summary == nil || !r.Summary.Ended.IsZero() {
		return nil
	}
	return r.Summary
}

// Waits sums up how long a node has waited. For is what it has been waiting for Since.
type Waits struct {
	Total map[string]time.Duration `json:"total,omitempty"`
	For   string                   `json:"for,omitempty"`
	Since time.Time                `json:"since,omitzero"`
}

// What a node's waits are divided into.
const (
	ForPeople = "people"
	ForJobs   = "jobs"
	ForSlots  = "slots"
)

// Switch ends the present wait, and begins the next unless that is empty.
func (w *Waits) Switch(next string, now time.Time) {
	if w.For == next {
		return
	}
	total := map[string]time.Duration{}
	maps.Copy(total, w.Total)
	if w.For != "" {
		total[w.For] += max(now.Sub(w.Since), 0)
	}
	*w = Waits{Total: total, For: next}
	if next != "" {
		w.Since = now
	}
}

// AddFault notes a hold, once. Only the first few keep their messages.
func (s *Summary) AddFault(h Hold) {
	code := cmp.Or(h.Code, h.Variant, h.ID)
	if slices.Contains(s.Faults, h.ID) || len(s.Faults) == maxFaults {
		return
	}
	s.Faults = append(s.Faults, h.ID)
	if !slices.Contains(s.Codes, code) {
		s.Codes = append(s.Codes, code)
	}
	detail := v1alpha1.IncidentFault{ID: h.ID, Code: code, Device: h.Device}
	if len(s.Details) < 3 {
		detail.Message = text.Line(h.Message, 200)
	}
	s.Details = append(s.Details, detail)
}

// AddAttempt keeps the latest ones.
func (s *Summary) AddAttempt(attempt contract.Attempt) {
	s.Attempts = append(s.Attempts[max(0, len(s.Attempts)-maxAttempts+1):], attempt)
}

// AddPod notes a pod, once.
func (s *Summary) AddPod(pod v1alpha1.IncidentPod) {
	id := text.Line(pod.Namespace+"/"+pod.Name, 128)
	switch {
	case !pod.Evicted || slices.Contains(s.Evicted, id):
	case len(s.Evicted) == maxEvicted:
		s.MoreEvicted = true
	default:
		s.Evicted = append(s.Evicted, id)
	}
	if i := slices.IndexFunc(s.Pods, func(p v1alpha1.IncidentPod) bool { return p.Namespace == pod.Namespace && p.Name == pod.Name }); i >= 0 {
		s.Pods[i].Evicted = s.Pods[i].Evicted || pod.Evicted
	} else if len(s.Pods) < maxEvicted {
		s.Pods = append(s.Pods, pod)
	}
}

// End closes the summary.
func (s *Summary) End(now time.Time) {
	s.Ended = now
	s.Waits.Switch("", now)
	s.OutOfService = now.Sub(s.Began).Round(time.Second).String()
}
