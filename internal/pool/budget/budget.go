// Package budget decides who may be disrupted: it hands out a pool's budget and trips its breaker.
package budget

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxSlots keeps the ledger well within the size of one Kubernetes object.
const maxSlots = 1000

// Member is one node of a pool.
type Member struct {
	Name  string
	Phase v1alpha1.Phase
	// Domain is the value of the label that the budget is split by.
	Domain string
	// Ticket is set while the node wants a slot or has one.
	Ticket string
	Queued time.Time
	// Replaces is the Node's UID if the ticket is for its replacement.
	Replaces string
	// Planned is true if the ticket is for planned work. The members of a Group get slots once all GroupSize have tickets.
	Planned   bool
	Group     string
	GroupSize int
}

// Census is what a budget needs to know of a pool's members.
type Census struct {
	Size     int
	Phases   map[v1alpha1.Phase]int32
	Ticketed []Member
	domains  map[string]int
}

// Add counts nodes that have the same phase and domain.
func (c *Census) Add(phase v1alpha1.Phase, domain string, nodes int) {
	if c.Phases == nil {
		c.Phases, c.domains = map[v1alpha1.Phase]int32{}, map[string]int{}
	}
	c.Size += nodes
	c.Phases[phase] += int32(nodes)
	c.domains[domain] += nodes
}

// DomainSize counts the nodes of one domain.
func (c *Census) DomainSize(domain string) int { return c.domains[domain] }

// Grant keeps the slots that are in use, and gives the rest to the nodes that have waited longest.
func Grant(pool *v1alpha1.GPUPool, census Census, now time.Time) v1alpha1.BudgetStatus {
	budget, inUse := pool.Spec.Budget, pool.Status.Budget.Slots
	limit := Limit(budget, census)
	status := v1alpha1.BudgetStatus{Limit: int32(limit), Slots: slices.Clone(inUse), Replacements: stillRecorded(pool, now)}
	mayReplace := int(pool.Spec.Repair.Replacements.Max) - Replaced(pool, now)
	status.Halted = tooManyNeedHuman(budget, census)
	used := map[string]int{}
	for i, slot := range inUse {
		// The pool may have been split by another label since the slot was given.
		if at := slices.IndexFunc(census.Ticketed, func(m Member) bool { return m.Ticket == slot.Ticket }); at >= 0 {
			status.Slots[i].Domain = census.Ticketed[at].Domain
		}
		used[status.Slots[i].Domain]++
	}
	overtaken := false
	for _, together := range waiting(census.Ticketed, inUse) {
		m := together[0]
		room := len(status.Slots)+len(together) <= limit
		if status.Halted != "" || overtaken || !room || !fitDomains(budget, census, together, used) || (m.Replaces != "" && mayReplace <= 0) {
			status.Waiting += int32(len(together))
			overtaken = overtaken || (!room && len(together) <= limit) // or single nodes would starve a group
			continue
		}
		if m.Replaces != "" {
			mayReplace--
			status.Replacements = append(status.Replacements, v1alpha1.Replacement{Node: m.Name, UID: m.Replaces, Ticket: m.Ticket, At: metav1.NewTime(now)})
		}
		for _, m := range together {
			used[m.Domain]++
			status.Slots = append(status.Slots, v1alpha1.Slot{Node: m.Name, Ticket: m.Ticket, Domain: m.Domain})
		}
	}
	status.InUse = int32(len(status.Slots))
	return status
}

// HasSlot reports whether the ledger has a slot for this ticket.
func HasSlot(slots []v1alpha1.Slot, ticket string) bool {
	return ticket != "" && slices.ContainsFunc(slots, func(s v1alpha1.Slot) bool { return s.Ticket == ticket })
}

func fitDomains(budget v1alpha1.Budget, census Census, together []Member, used map[string]int) bool {
	added := map[string]int{}
	for _, m := range together {
		added[m.Domain]++
		if budget.Per != nil && used[m.Domain]+added[m.Domain] > share(&budget.Per.Max, census.domains[m.Domain]) {
			return false
		}
	}
	return true
}

// Fits reports whether these members could ever have slots at the same time.
func Fits(budget v1alpha1.Budget, census Census, together []Member) bool {
	return len(together) <= Limit(budget, census) && fitDomains(budget, census, together, nil)
}

// Limit is the number of slots.
func Limit(budget v1alpha1.Budget, census Census) int {
	return min(share(budget.Max, census.Size), maxSlots)
}

// waiting has repairs ahead of planned work, and leaves out a group that is not complete.
func waiting(members []Member, inUse []v1alpha1.Slot) (queue [][]Member) {
	members = slices.SortedFunc(slices.Values(members), func(a, b Member) int {
		if a.Planned != b.Planned {
			return map[bool]int{true: 1, false: -1}[a.Planned]
		}
		return cmp.Or(a.Queued.Compare(b.Queued), cmp.Compare(a.Name, b.Name))
	})
	places, ticketed := map[string]int{}, map[string]int{}
	for _, m := range members {
		ticketed[m.Group]++
		switch at, known := places[m.Group]; {
		case HasSlot(inUse, m.Ticket):
		case known && m.Group != "":
			queue[at] = append(queue[at], m)
		default:
			places[m.Group] = len(queue)
			queue = append(queue, []Member{m})
		}
	}
	return slices.DeleteFunc(queue, func(together []Member) bool { return ticketed[together[0].Group] < together[0].GroupSize })
}

func tooManyNeedHuman(budget v1alpha1.Budget, census Census) string {
	if limit := share(budget.MaxNeedsHuman, census.Size); int(census.Phases[v1alpha1.PhaseNeedsHuman]) > limit {
		return fmt.Sprintf("more than %d nodes need a person (budget.maxNeedsHuman)", limit)
	}
	return ""
}

func share(limit *intstr.IntOrString, of int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(limit, of, false) // the CRD admits no bad value, and 0 becomes 1
	return max(n, 1)
}
