package budget

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// replacementWindow has the default in place of zero, which would switch the limit off.
func replacementWindow(pool *v1alpha1.GPUPool) time.Duration {
	return cmp.Or(pool.Spec.Repair.Replacements.Window.Value(), 24*time.Hour)
}

// counts is true while a replacement goes on, and for the window after its start.
func counts(pool *v1alpha1.GPUPool, r v1alpha1.Replacement, now time.Time) bool {
	return r.Ended == nil || now.Before(r.At.Add(replacementWindow(pool)))
}

// Replaced counts the pool's replacements towards its limit.
func Replaced(pool *v1alpha1.GPUPool, now time.Time) int {
	return len(slices.DeleteFunc(slices.Clone(pool.Status.Budget.Replacements), func(r v1alpha1.Replacement) bool { return !counts(pool, r, now) }))
}

func stillRecorded(pool *v1alpha1.GPUPool, now time.Time) []v1alpha1.Replacement {
	status := pool.Status.Budget
	return slices.DeleteFunc(slices.Clone(status.Replacements), func(r v1alpha1.Replacement) bool {
		return !counts(pool, r, now) && !HasSlot(status.Slots, r.Ticket)
	})
}

// Free gives up the slot of a ticket that no node has any more. A replacement keeps it for a while, unless it was never
// asked for: spared is then the UID of the Node, which is still there.
func Free(pool *v1alpha1.GPUPool, ticket, spared string, now time.Time) {
	status := &pool.Status.Budget
	status.Replacements = slices.DeleteFunc(status.Replacements, func(r v1alpha1.Replacement) bool {
		return r.Ticket == ticket && r.UID == spared && r.Ended == nil
	})
	if i := slices.IndexFunc(status.Replacements, func(r v1alpha1.Replacement) bool { return r.Ticket == ticket }); i >= 0 {
		r := &status.Replacements[i]
		r.Ended = cmp.Or(r.Ended, new(metav1.NewTime(now)))
		if now.Before(r.Ended.Add(pool.Spec.Repair.Replacements.HoldSlotFor.Value())) {
			return
		}
	}
	status.Slots = slices.DeleteFunc(status.Slots, func(slot v1alpha1.Slot) bool { return slot.Ticket == ticket })
}

// Expiries are the times at which a replacement gives up its slot, or stops counting.
func Expiries(pool *v1alpha1.GPUPool) (times []time.Time) {
	for _, r := range pool.Status.Budget.Replacements {
		if r.Ended != nil {
			times = append(times, r.At.Add(replacementWindow(pool)), r.Ended.Add(pool.Spec.Repair.Replacements.HoldSlotFor.Value()))
		}
	}
	return times
}
