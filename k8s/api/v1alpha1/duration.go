package v1alpha1

import (
	"strconv"
	"strings"
	"time"
)

// Value returns the span, or zero if it is not set. The CRD admits nothing that cannot be read.
func (d Duration) Value() time.Duration {
	days, rest, hasDays := strings.Cut(string(d), "d")
	if !hasDays {
		days, rest = "", days
	}
	whole, _ := strconv.Atoi(days)
	span, _ := time.ParseDuration(rest)
	return time.Duration(whole)*24*time.Hour + span
}
