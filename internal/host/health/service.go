// Package health turns checks and probes into a node's report. It decides, and does no I/O.
package health

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// MaxMessage is the length of the longest message in a report or a result.
const MaxMessage = 512

// Clip returns valid UTF-8 of at most limit bytes.
func Clip(text string, limit int) string {
	text = strings.ToValidUTF8(text, "")
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Verdict is what one check says about the service.
type Verdict string

// The verdicts of a check.
const (
	Good Verdict = "good"
	Bad  Verdict = "bad"
	// Missing is Bad with the service's binary gone.
	Missing Verdict = "missing"
	// Transitional is a service that is starting or stopping.
	Transitional Verdict = "transitional"
	// CannotTell is a check that gave no answer.
	CannotTell Verdict = "unknown"
	// Unenrolled is a host on which no service can work yet.
	Unenrolled Verdict = "unenrolled"
)

// Check is the result of one check.
type Check struct {
	Verdict Verdict
	// Reason stays the same while the situation does. Output may differ each time.
	Reason, Output string
}

func (c Check) message() string {
	if c.Output == "" {
		return Clip(c.Reason, MaxMessage)
	}
	return Clip(c.Reason+": "+c.Output, MaxMessage)
}

// Debounce says how many checks make a fault.
type Debounce struct {
	Failures, Transitional int
}

// Service is what is known about the service during one boot.
type Service struct {
	State     v1alpha1.ServiceState `json:"state"`
	Reason    string                `json:"reason,omitempty"`
	Message   string                `json:"message,omitempty"`
	Finding   *v1alpha1.Finding     `json:"finding,omitempty"`
	Version   string                `json:"version,omitempty"`
	Published string                `json:"published,omitempty"`
	// WasHealthy is set by the first good check of the boot, and Inspected by the first inspection.
	WasHealthy bool `json:"wasHealthy,omitempty"`
	Inspected  bool `json:"inspected,omitempty"`

	bad, transitional, unknown int
}

// Untouched says that the service has neither worked nor been attended to during this boot.
func (s *Service) Untouched() bool { return !s.WasHealthy && !s.Inspected }

// Afresh makes earlier checks count for nothing. The state and the finding stand until new ones settle.
func (s *Service) Afresh() {
	s.Inspected = true
	s.bad, s.transitional, s.unknown = 0, 0, 0
}

// Observe takes in one check, and says whether the checks now prove the service healthy or faulty.
func (s *Service) Observe(check Check, debounce Debounce, now time.Time) (settled bool) {
	switch check.Verdict {
	case Good:
		*s = Service{State: v1alpha1.ServiceHealthy, Version: s.Version, WasHealthy: true, Inspected: s.Inspected}
		return true
	case Bad, Missing:
		s.bad, s.unknown = s.bad+1, 0
		settled = s.bad >= debounce.Failures || s.Untouched()
	case Transitional:
		s.transitional, s.unknown = s.transitional+1, 0
		settled = s.transitional >= debounce.Transitional
	case CannotTell, Unenrolled:
		s.unknown++
	}
	switch {
	case settled:
		s.fault(check, now)
	case s.unknown >= debounce.Failures, s.State == "", s.State == v1alpha1.ServiceUnknown && s.Finding == nil:
		s.Doubt(check)
	}
	return settled
}

func (s *Service) fault(check Check, now time.Time) {
	code := v1alpha1.FindingServiceUnhealthy
	if check.Verdict == Missing {
		code = v1alpha1.FindingServiceMissing
	}
	if s.Finding == nil || s.Finding.Code != code {
		s.Finding = &v1alpha1.Finding{Code: code, Message: check.message(), Since: since(now)}
	}
	s.State, s.Reason, s.Message = v1alpha1.ServiceUnhealthy, "", s.Finding.Message
}

// Doubt makes the state Unknown. It keeps the finding, which only a good check closes.
func (s *Service) Doubt(check Check) {
	if s.State != v1alpha1.ServiceUnknown || s.Reason != check.Reason {
		s.State, s.Reason, s.Message = v1alpha1.ServiceUnknown, check.Reason, check.message()
	}
}

// since has the precision that survives the API server, so that a report equals its stored copy.
func since(now time.Time) metav1.MicroTime {
	return metav1.NewMicroTime(now.Truncate(time.Microsecond))
}
