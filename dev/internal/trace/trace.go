// Package trace reads a fleet's record of faults, in the format of the InfiniteHBD trace, and plots a replay of it.
package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// MaxSize is the most bytes that a trace may have.
const MaxSize = 64 << 20

// Outage is a stretch in which one server had at least one fault.
type Outage struct {
	Server string
	// From and To are in days.
	From, To float64
	// Class and Description are those of its first fault.
	Class, Description string
	Faults             int
}

type event struct {
	Server string   `json:"node_id"`
	Day    *float64 `json:"event_time"`
	Type   string   `json:"event_type"`
	Fault  struct {
		Class string
		Desc  string
	} `json:"fault_type"`
}

// Read returns the outages in the order of their starts. A fault that has no end lasts to the last event.
func Read(input io.Reader) ([]Outage, error) {
	events, err := decode(input)
	if err != nil {
		return nil, err
	}
	var outages []Outage
	open, latest := map[string]int{}, map[string]int{}
	for _, e := range events {
		switch {
		case e.Type == "fault_end" && open[e.Server] == 0:
			return nil, fmt.Errorf("a fault of %q ends on day %g, and none has started", e.Server, *e.Day)
		case e.Type == "fault_end":
			open[e.Server]--
			if open[e.Server] == 0 {
				outages[latest[e.Server]].To = *e.Day
			}
		default:
			open[e.Server]++
			if open[e.Server] == 1 {
				latest[e.Server] = len(outages)
				outages = append(outages, Outage{Server: e.Server, From: *e.Day, To: *events[len(events)-1].Day, Class: e.Fault.Class, Description: e.Fault.Desc})
			}
			outages[latest[e.Server]].Faults++
		}
	}
	return outages, nil
}

func decode(input io.Reader) (events []event, err error) {
	data, err := io.ReadAll(io.LimitReader(input, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the trace is larger than the limit of %d bytes", MaxSize)
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &events); err != nil {
		return nil, fmt.Errorf("the trace is not a JSON list of events: %w", err)
	}
	if len(events) == 0 {
		return nil, fmt.Errorf("the trace has no events in its %d bytes", len(data))
	}
	for i, e := range events {
		if e.Server == "" || e.Day == nil || *e.Day < 0 || (e.Type != "fault_start" && e.Type != "fault_end") {
			return nil, fmt.Errorf("event %d needs a node_id, an event_time of 0 or more, and the event_type fault_start or fault_end", i+1)
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(*a.Day, *b.Day) })
	return events, nil
}

// Count is the number of servers that the trace has out on a day.
func Count(outages []Outage, day float64) (out int) {
	for _, o := range outages {
		if o.From <= day && day < o.To {
			out++
		}
	}
	return out
}
