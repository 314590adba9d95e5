package kernlog

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/text"
)

// QuietGap ends an incident. It is well above the 45 seconds at which a hung GPU repeats its timeout.
const QuietGap = 2 * time.Minute

const maxMessage = 512

// Entry stands for all incidents with one code and detail on one device.
type Entry struct {
	Code   string `json:"code"`
	Detail string `json:"detail,omitempty"`
	Device string `json:"device,omitempty"`
	// Message is the first line of the latest incident.
	Message string `json:"message"`
	// Since is when the latest incident began, and Line where. The ledger's owner sets them.
	Since time.Time `json:"since,omitzero"`
	Line  int       `json:"line,omitempty"`
	// Incidents counts them all.
	Incidents int `json:"incidents"`
	// Last is the log's time at the latest line with this code.
	Last time.Duration `json:"last"`
	// Ended makes the next line a new incident, however soon it comes.
	Ended bool `json:"ended,omitempty"`
	// Dismissed is true once the latest incident has been dealt with. The ledger's owner sets it.
	Dismissed bool `json:"dismissed,omitempty"`
}

// Verdict is the built-in one.
func (e *Entry) Verdict() finding.Verdict {
	v, _ := finding.Of(e.Code, e.Detail)
	return v.Verdict
}

// Ledger groups events into incidents. Its entries are in the order of their first appearance.
type Ledger []Entry

// Add takes in an event. If that begins an incident, it returns the entry, which is valid until
// the next call. A ledger that has limit entries gives one up only for a more serious one.
func (l *Ledger) Add(event Event, limit int) (begun *Entry) {
	if event.Code == recoveryActionChanged {
		l.withdraw(event)
	}
	at := l.find(event)
	if at >= 0 && (*l)[at].open(event.At) {
		(*l)[at].Last = event.At
		return nil
	}
	if event.Follows && l.explains(event) {
		return nil
	}
	if at < 0 {
		entry := Entry{Code: event.Code, Detail: event.Detail, Device: event.Device}
		if len(*l) >= limit && !l.makeRoom(entry.Verdict()) {
			return nil
		}
		at, *l = len(*l), append(*l, entry)
	}
	begun = &(*l)[at]
	begun.Message, begun.Last, begun.Ended, begun.Dismissed = text.Line(string(event.Text), maxMessage), event.At, false, false
	begun.Incidents++
	return begun
}

func (l Ledger) find(event Event) int {
	return slices.IndexFunc(l, func(e Entry) bool {
		return e.Code == event.Code && e.Device == event.Device && e.Detail == event.Detail
	})
}

// Bridge has the event's next Add belong to the incident that it has here, however long ago its last line was.
func (l Ledger) Bridge(event Event) {
	if at := l.find(event); at >= 0 {
		l[at].Last = event.At
	}
}

var recoveryActionChanged = finding.Xid(154)

// withdraw drops a recovery action that the driver takes back by itself, once it has named another.
func (l *Ledger) withdraw(next Event) {
	*l = slices.DeleteFunc(*l, func(e Entry) bool {
		return e.Code == next.Code && e.Device == next.Device && e.Detail != next.Detail && e.Verdict().Passes
	})
}

// End ends every incident, as a repair does.
func (l Ledger) End() {
	for i := range l {
		l[i].Ended = true
	}
}

// open also holds for a line without a time, such as the second of a record.
func (e *Entry) open(at time.Duration) bool {
	return !e.Ended && (at == 0 || (at-e.Last).Abs() <= QuietGap)
}

// explains says whether an open incident already asks for all that the event would.
func (l Ledger) explains(event Event) bool {
	own, _ := finding.Of(event.Code, event.Detail)
	// When one GPU needs a reboot, the driver says so of every GPU.
	anyDevice := event.Device == "" || (event.Code == recoveryActionChanged && own.Action == finding.Reboot)
	for i := range l {
		leader := &l[i]
		if (anyDevice || leader.Device == event.Device) && leader.open(event.At) && covers(leader.Verdict(), own.Verdict) {
			return true
		}
	}
	return false
}

// covers is false for a repair behind a leader that waits for a person, so that the repair stays in sight.
func covers(leader, follower finding.Verdict) bool {
	switch {
	case follower.Action == finding.None, follower == leader:
		return true
	case leader.Passes, follower.Urgency == finding.Now && leader.Urgency != finding.Now:
		return false
	case follower.Action == finding.Reboot:
		return leader.Action == finding.Reboot && (leader.BypassesBreaker || !follower.BypassesBreaker)
	}
	return follower.Action == finding.Reset && (leader.Action == finding.Reset || leader.Action == finding.Reboot)
}

// makeRoom drops the latest of the least serious entries, if that is less serious than v.
func (l *Ledger) makeRoom(v finding.Verdict) bool {
	least, weight := -1, v.Weight()
	for i := len(*l) - 1; i >= 0 && weight > 0; i-- {
		if w := (*l)[i].Verdict().Weight(); w < weight {
			least, weight = i, w
		}
	}
	if least >= 0 {
		*l = slices.Delete(*l, least, least+1)
	}
	return least >= 0
}
