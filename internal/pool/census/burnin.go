package census

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// BurnInInterval has the default in place of zero.
func BurnInInterval(spec *v1alpha1.BurnIn) time.Duration {
	return cmp.Or(spec.Interval.Value(), 7*24*time.Hour)
}

// BurnInPeriod is how often a pool looks for idle nodes that are due.
func BurnInPeriod(spec *v1alpha1.BurnIn) time.Duration {
	return min(max(BurnInInterval(spec)/10, time.Second), 15*time.Minute).Truncate(time.Second)
}

// DueForBurnIn returns the idle nodes that may be tested now, the longest untested first, and counts those that are being
// tested. A node that has been tried since the search began has to wait for the next.
func (r *Fleet) DueForBurnIn(pool *v1alpha1.GPUPool, began, now time.Time) (due []string, running int) {
	members, busy := r.Members()
	tests := func(m *NodeSummary) *Tests { return cmp.Or(m.Tests, &Tests{}) }
	members = slices.DeleteFunc(members, func(m *NodeSummary) bool {
		t := tests(m)
		if m.Pool == pool.Name && t.Running && !m.Held {
			running++
		}
		planned := slices.ContainsFunc(m.Works, func(w record.Work) bool { return w.Open() })
		return m.Pool != pool.Name || t.Running || m.out || m.Paused || busy[m.Name] || planned ||
			t.Tried.After(began) || now.Before(t.Ended.Add(BurnInInterval(pool.Spec.BurnIn)))
	})
	slices.SortFunc(members, func(a, b *NodeSummary) int {
		return cmp.Or(tests(a).Ended.Compare(tests(b).Ended), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range members[:min(len(members), max(int(pool.Spec.BurnIn.MaxConcurrent)-running, 0))] {
		due = append(due, m.Name)
	}
	return due, running
}

// BurnInDoubt says why a pool's test is more likely at fault than its nodes, or is empty.
func (r *Fleet) BurnInDoubt(pool string) string {
	const inARow = 3
	members, _ := r.Members()
	members = slices.DeleteFunc(members, func(m *NodeSummary) bool { return m.Pool != pool })
	size := len(members)
	members = slices.DeleteFunc(members, func(m *NodeSummary) bool { return m.Tests == nil || m.Tests.Ended.IsZero() })
	slices.SortFunc(members, func(a, b *NodeSummary) int { return b.Tests.Ended.Compare(a.Tests.Ended) })
	failed := 0
	for i, m := range members {
		if m.Tests.Failed {
			failed++
		}
		if failed == inARow && i+1 == inARow {
			return fmt.Sprintf("the last %d nodes have all failed it", inARow)
		}
	}
	if failed >= max(inARow, size/10) {
		return fmt.Sprintf("%d of %d nodes are held for it", failed, size)
	}
	return ""
}
