// Package sim runs the real planner, budget, breaker and health judgement on a simulated fleet, with no server and no
// real time. Kubernetes, the hosts and the agents' commands are stand-ins. Its tests add the real workflows.
package sim

import (
	"slices"
	"sort"
	"time"
)

// clock is simulated time, with what is due to happen in it.
type clock struct {
	now time.Time
	// events are in the order of their times, and then of their making.
	events []event
}

type event struct {
	at time.Time
	do func()
}

func (c *clock) after(delay time.Duration, do func()) {
	at := c.now.Add(max(delay, 0))
	i := sort.Search(len(c.events), func(i int) bool { return c.events[i].at.After(at) })
	c.events = slices.Insert(c.events, i, event{at, do})
}

// runUntil lets all happen that is due by then.
func (c *clock) runUntil(end time.Time) {
	for len(c.events) > 0 && !c.events[0].at.After(end) {
		next := c.events[0]
		c.events = c.events[1:]
		c.reach(next.at)
		next.do()
	}
	c.reach(end)
}

func (c *clock) reach(at time.Time) {
	if at.After(c.now) {
		c.now = at
	}
}

// alarm does something once, at the earliest of the times that it is set to. A work queue treats a name in the same way.
type alarm struct {
	clock *clock
	do    func()
	at    time.Time
}

func (a *alarm) set(delay time.Duration) {
	at := a.clock.now.Add(max(delay, 0))
	if !a.at.IsZero() && !at.Before(a.at) {
		return
	}
	a.at = at
	a.clock.after(delay, func() {
		if a.at.Equal(at) {
			a.at = time.Time{}
			a.do()
		}
	})
}
