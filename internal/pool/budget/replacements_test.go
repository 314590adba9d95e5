package budget

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestAReplacementHoldsItsSlotForATimeAndCountsForLonger(t *testing.T) {
	pool := &v1alpha1.GPUPool{}
	pool.Spec.Budget.Max = new(intstr.Parse("5"))
	pool.Spec.Repair.Replacements = v1alpha1.Replacements{Max: 1, Window: "24h", HoldSlotFor: "30m"}
	slotsAfter := func(span time.Duration, tickets ...string) (nodes []string) {
		census := Census{Size: 10}
		for _, name := range tickets {
			census.Ticketed = append(census.Ticketed, Member{Name: name, Ticket: name, Replaces: "uid-" + name})
		}
		for _, slot := range slices.Clone(pool.Status.Budget.Slots) {
			if !slices.Contains(tickets, slot.Ticket) {
				Free(pool, slot.Ticket, "uid-recovered", now.Add(span))
			}
		}
		pool.Status.Budget = Grant(pool, census, now.Add(span))
		for _, slot := range pool.Status.Budget.Slots {
			nodes = append(nodes, slot.Node)
		}
		return nodes
	}
	got := fmt.Sprint(slotsAfter(0, "recovered"), slotsAfter(0, "a", "b"), slotsAfter(time.Minute, "b"), slotsAfter(time.Hour, "b"), slotsAfter(24*time.Hour, "b"))
	if got != "[recovered] [a] [a] [] [b]" {
		t.Errorf("got %s", got)
	}
}
