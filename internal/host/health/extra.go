package health

import (
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// ExtraCheck is what is known of one of the user's own checks during one boot.
type ExtraCheck struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed,omitempty"`
	// Failures counts those since the last pass, up to the number that makes a finding.
	Failures int               `json:"failures,omitempty"`
	Finding  *v1alpha1.Finding `json:"finding,omitempty"`
	// Unknown says why the last run gave no answer.
	Unknown string `json:"unknown,omitempty"`
}

// Expect keeps what is known of the checks with these names, and of no other.
func (h *Hardware) Expect(names []string) {
	var checks []ExtraCheck
	for _, name := range names {
		checks = append(checks, h.Check(name))
	}
	h.Checks = checks
}

// Check returns what is known of one check.
func (h *Hardware) Check(name string) ExtraCheck {
	if i := slices.IndexFunc(h.Checks, func(c ExtraCheck) bool { return c.Name == name }); i >= 0 {
		return h.Checks[i]
	}
	return ExtraCheck{Name: name}
}

// ObserveCheck takes in one run of an expected check. So many failures with no pass between them make a finding.
func (h *Hardware) ObserveCheck(name string, result Check, action finding.Action, failures int, now time.Time) {
	h.Checks = slices.Clone(h.Checks)
	c := &h.Checks[slices.IndexFunc(h.Checks, func(c ExtraCheck) bool { return c.Name == name })]
	switch result.Verdict {
	case Good:
		*c = ExtraCheck{Name: name, Passed: true}
	case Bad:
		c.Failures, c.Unknown = min(c.Failures+1, failures), ""
		detail := strings.TrimPrefix(string(action), string(finding.Human))
		if c.Failures == failures && (c.Finding == nil || c.Finding.Detail != detail) {
			c.Finding = &v1alpha1.Finding{Code: finding.ExtraCheck, Detail: detail, Device: name, Message: result.message(), Since: since(now)}
		}
	default:
		c.Unknown = strings.TrimPrefix(result.Reason, "the check ")
	}
}

// Suspect is true while further runs may bring a finding.
func (c ExtraCheck) Suspect() bool { return c.Failures > 0 && c.Finding == nil && c.Unknown == "" }

func (c ExtraCheck) settling() string {
	switch {
	case c.Suspect():
		return "has failed"
	case !c.Passed && c.Finding == nil:
		return "has not run yet"
	}
	return ""
}
