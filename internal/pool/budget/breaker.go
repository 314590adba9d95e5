package budget

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// BreakerOpen reports whether the pool's breaker is open.
func BreakerOpen(pool *v1alpha1.GPUPool) bool {
	return !pool.Spec.Breaker.Disabled && pool.Status.Breaker.State == v1alpha1.BreakerOpen
}

// Window has the default in place of zero, within which no two faults would count together.
func Window(pool *v1alpha1.GPUPool) v1alpha1.Duration {
	if pool.Spec.Breaker.Window.Value() == 0 {
		return "10m"
	}
	return pool.Spec.Breaker.Window
}

// BreakerAdmits reports whether the breaker lets a fault that began at since quarantine its node: it has
// counted the node without opening, or a reset has acknowledged the fault.
func BreakerAdmits(pool *v1alpha1.GPUPool, node string, since, now time.Time) bool {
	status := pool.Status.Breaker
	// The acknowledgement lapses, or a later change of the rules could make faults of old findings unbraked.
	acknowledged := status.ResetAt != nil && !since.After(status.ResetAt.Time) && now.Sub(status.ResetAt.Time) <= Window(pool).Value()
	if pool.Spec.Breaker.Disabled || acknowledged {
		return true
	}
	return !BreakerOpen(pool) && slices.ContainsFunc(recentFaults(pool, now), func(f v1alpha1.CountedFault) bool { return f.Node == node })
}

// CountFault adds a node's fault to the breaker, and opens it if that is one too many in a pool of this size.
func CountFault(pool *v1alpha1.GPUPool, node string, size int, now time.Time) {
	if BreakerOpen(pool) {
		return
	}
	status := &pool.Status.Breaker
	status.State, status.Faults = v1alpha1.BreakerClosed, recentFaults(pool, now)
	if !slices.ContainsFunc(status.Faults, func(f v1alpha1.CountedFault) bool { return f.Node == node }) {
		status.Faults = append(status.Faults, v1alpha1.CountedFault{Node: node, At: metav1.NewTime(now)})
	}
	if len(status.Faults) >= BreakerThreshold(pool.Spec.Breaker, size) {
		status.State, status.OpenedAt = v1alpha1.BreakerOpen, new(metav1.NewTime(now))
	}
}

// BreakerThreshold is the number of faulting nodes that opens the breaker.
func BreakerThreshold(breaker v1alpha1.Breaker, size int) int {
	return min(max((size*int(breaker.Percent)+99)/100, int(breaker.Min)), int(breaker.Max))
}

// ResetBreaker closes the breaker if a person has asked for that, or has turned it off.
func ResetBreaker(pool *v1alpha1.GPUPool, now time.Time) {
	status := &pool.Status.Breaker
	asked := pool.Annotations[v1alpha1.AnnotationBreakerReset]
	switch {
	case asked != "" && asked != status.Reset:
		*status = v1alpha1.BreakerStatus{State: v1alpha1.BreakerClosed, Reset: asked, ResetAt: new(metav1.NewMicroTime(now))}
	case status.State == "" || pool.Spec.Breaker.Disabled:
		status.State, status.OpenedAt, status.Faults = v1alpha1.BreakerClosed, nil, nil
	}
}

// recentFaults allows for the second that a stored time loses.
func recentFaults(pool *v1alpha1.GPUPool, now time.Time) []v1alpha1.CountedFault {
	return slices.DeleteFunc(slices.Clone(pool.Status.Breaker.Faults), func(f v1alpha1.CountedFault) bool {
		return now.Sub(f.At.Time) > Window(pool).Value()+time.Second
	})
}
