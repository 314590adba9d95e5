package v1alpha1

import "time"

// Value returns the span, or zero if it is not set.
func (d Duration) Value() time.Duration {
	span, _ := time.ParseDuration(string(d)) // the CRD's pattern admits nothing else
	return span
}
