package profile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
)

const (
	maxExtraChecks = 16
	// maxExtraTimeout keeps a check within the time that an inspection has.
	maxExtraTimeout = 5 * time.Minute
)

var checkName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$`)

// ExtraCheck is a check of the user's own.
type ExtraCheck struct {
	Name    string `json:"name"`
	Command Argv   `json:"command"`
	// UnhealthyExitCodes prove a fault. Any other but 0 means that the check cannot tell.
	UnhealthyExitCodes []int           `json:"unhealthyExitCodes"`
	Action             finding.Action  `json:"action"`
	Interval           metav1.Duration `json:"interval"`
	Timeout            metav1.Duration `json:"timeout"`
	// Failures is how many make a finding.
	Failures int `json:"failures"`
}

func (e *ExtraCheck) complete(checks Checks) {
	e.Action = cmp.Or(e.Action, finding.Human)
	e.Interval.Duration = cmp.Or(e.Interval.Duration, time.Minute)
	e.Timeout.Duration = cmp.Or(e.Timeout.Duration, min(checks.Timeout.Duration, maxExtraTimeout))
	e.Failures = cmp.Or(e.Failures, checks.Failures)
}

func (c *Config) validateExtraChecks(p *problems) {
	p.unless(len(c.ExtraChecks) <= maxExtraChecks, "extraChecks", "lists more than %d checks", maxExtraChecks)
	for i, e := range c.ExtraChecks {
		field := fmt.Sprintf("extraChecks[%d].", i)
		p.unless(checkName.MatchString(e.Name), field+"name", "%.64q is not 1 to 32 lower-case letters, digits and hyphens", e.Name)
		p.unless(slices.Index(c.ExtraCheckNames(), e.Name) == i, field+"name", "%.64q is listed twice", e.Name)
		p.unless(e.Command != nil, field+"command", "is needed")
		p.argv(field+"command", e.Command)
		p.unless(len(e.UnhealthyExitCodes) > 0, field+"unhealthyExitCodes", "is needed: list the statuses that prove a fault, such as [1]")
		p.exitCodes(field+"unhealthyExitCodes", e.UnhealthyExitCodes)
		p.unless(slices.Contains([]finding.Action{finding.None, finding.Reset, finding.Reboot, finding.Human}, e.Action),
			field+"action", "%.64q is unknown: use none, reset, reboot or human", e.Action)
		p.span(field+"interval", e.Interval.Duration)
		p.span(field+"timeout", e.Timeout.Duration)
		p.unless(e.Timeout.Duration <= maxExtraTimeout, field+"timeout", "must be at most %v", maxExtraTimeout)
		p.unless(e.Failures >= 1, field+"failures", "must be at least 1")
	}
}

// ExtraCheckNames are in the order of the configuration.
func (c *Config) ExtraCheckNames() (names []string) {
	for _, e := range c.ExtraChecks {
		names = append(names, e.Name)
	}
	return names
}

// Judge reads the result of the check's command, as that of a service's.
func (e *ExtraCheck) Judge(result command.Result) health.Check {
	return (&Service{Check: e.Command, UnhealthyExitCodes: e.UnhealthyExitCodes}).Judge(result)
}
