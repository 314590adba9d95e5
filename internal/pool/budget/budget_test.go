package budget

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// queue has n nodes in two racks. The last has waited longest.
func queue(n int) []Member {
	var members []Member
	for i := range n {
		name := fmt.Sprint("n", i)
		members = append(members, Member{Name: name, Ticket: name, Queued: now.Add(-time.Duration(i)), Domain: fmt.Sprint(i * 2 / n)})
	}
	return members
}

func TestSlotsGoToThoseWhoWaitedLongestWithinEveryLimit(t *testing.T) {
	budget := func(limit string) v1alpha1.Budget { return v1alpha1.Budget{Max: new(intstr.Parse(limit))} }
	perRack := budget("3")
	perRack.Per = &v1alpha1.DomainBudget{Label: "rack", Max: intstr.Parse("20%")}
	sick := queue(10)
	sick[0].Phase, sick[1].Phase = v1alpha1.PhaseNeedsHuman, v1alpha1.PhaseNeedsHuman
	taken := []v1alpha1.Slot{{Node: "n0", Ticket: "n0"}, {Node: "n1", Ticket: "n1"}}
	for name, c := range map[string]struct {
		got  v1alpha1.BudgetStatus
		want string
	}{
		"a percentage rounds down":            {grant(budget("29%"), nil, queue(10)), "[n9 n8]"},
		"and is at least 1":                   {grant(budget("1%"), nil, queue(10)), "[n9]"},
		"a full rack does not block the next": {grant(perRack, nil, queue(10)), "[n9 n4]"},
		"a slot from before the racks counts": {grant(perRack, taken[:1], queue(10)), "[n0 n9]"},
		"a lower limit takes no slot away":    {grant(budget("1"), taken, queue(10)), "[n0 n1]"},
		"too many that need a person":         {grant(budget("5"), nil, sick), "[]"},
	} {
		var nodes []string
		for _, slot := range c.got.Slots {
			nodes = append(nodes, slot.Node)
		}
		if fmt.Sprint(nodes) != c.want || int(c.got.InUse+c.got.Waiting) != 10 {
			t.Errorf("%s: got %+v, want %s", name, c.got, c.want)
		}
	}
}

var usual = v1alpha1.Breaker{Percent: 10, Min: 3, Max: 100, Window: "10m"}

func TestTheThresholdIsATenthWithinItsBounds(t *testing.T) {
	for size, want := range map[int]int{1: 3, 30: 3, 31: 4, 400: 40, 5000: 100} {
		if got := BreakerThreshold(usual, size); got != want {
			t.Errorf("%d nodes: got %d, want %d", size, got, want)
		}
	}
}

func TestTheBreakerCountsNodesInItsWindowAndStaysOpenUntilAReset(t *testing.T) {
	pool := &v1alpha1.GPUPool{Spec: v1alpha1.GPUPoolSpec{Breaker: usual}}
	CountFault(pool, "long ago", 10, now.Add(-time.Hour))
	for _, node := range []string{"a", "a", "b"} {
		CountFault(pool, node, 10, now)
	}
	if BreakerOpen(pool) || !BreakerAdmits(pool, "b", now, now) || BreakerAdmits(pool, "c", now, now) {
		t.Fatalf("after two nodes: %+v", pool.Status.Breaker)
	}
	CountFault(pool, "c", 10, now)
	later := now.Add(24 * time.Hour)
	if ResetBreaker(pool, later); !BreakerOpen(pool) || BreakerAdmits(pool, "c", now, later) {
		t.Fatalf("after three: %+v", pool.Status.Breaker)
	}
	pool.Annotations = map[string]string{v1alpha1.AnnotationBreakerReset: "once"}
	ResetBreaker(pool, later)
	ResetBreaker(pool, later.Add(time.Hour))
	if BreakerOpen(pool) || !BreakerAdmits(pool, "c", now, later) || BreakerAdmits(pool, "d", later.Add(time.Second), later) || BreakerAdmits(pool, "d", now, later.Add(time.Hour)) {
		t.Fatalf("after a reset: %+v", pool.Status.Breaker)
	}
}

func grant(budget v1alpha1.Budget, inUse []v1alpha1.Slot, members []Member) v1alpha1.BudgetStatus {
	census := Census{Ticketed: members}
	for _, m := range members {
		census.Add(m.Phase, m.Domain, 1)
	}
	pool := &v1alpha1.GPUPool{}
	pool.Spec.Budget, pool.Status.Budget.Slots = budget, inUse
	return Grant(pool, census, now)
}

func TestRepairsComeFirstAndAGroupGoesWhole(t *testing.T) {
	planned := func(name, group string, size int) Member {
		return Member{Name: name, Ticket: name, Planned: true, Group: group, GroupSize: size}
	}
	repair, taken := Member{Name: "repair", Ticket: "repair", Queued: now}, []v1alpha1.Slot{{Node: "x", Ticket: "x"}}
	for want, c := range map[string]struct {
		inUse   []v1alpha1.Slot
		members []Member
	}{
		"[x repair]": {taken, []Member{planned("a", "", 0), repair}},
		"[a b]":      {nil, []Member{planned("a", "g", 2), planned("b", "g", 2), planned("c", "", 0)}},
		"[c]":        {nil, []Member{planned("a", "g", 2), planned("c", "", 0)}},
		"[x]":        {taken, []Member{planned("a", "g", 2), planned("b", "g", 2), planned("c", "", 0)}},
	} {
		var nodes []string
		for _, slot := range grant(v1alpha1.Budget{Max: new(intstr.Parse("2"))}, c.inUse, c.members).Slots {
			nodes = append(nodes, slot.Node)
		}
		if fmt.Sprint(nodes) != want {
			t.Errorf("got %v, want %s", nodes, want)
		}
	}
}
