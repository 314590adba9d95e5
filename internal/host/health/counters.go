package health

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/kernlog"
)

// The counters that count a port's losses of its link. The second is of its network interface, and counts returns too.
const (
	LinkDowned     = "link_downed"
	CarrierChanges = "carrier_changes"
)

const (
	// meterWindow is how long a flap, a warning or a symbol error counts.
	meterWindow           = time.Hour
	maxFlaps, maxWarnings = 3, 3
)

// Limit is how fast one of a port's counters may rise.
type Limit struct {
	// Folder is where the counter is, in the port's own.
	Folder, Counter string
	// Most is the rise that is allowed within Per. With a Per of meterWindow, one excess is a fault. With a shorter one it is a
	// warning, and warnings add up.
	Most uint64
	Per  time.Duration
	// Harmless marks a counter that a job, or a peer, can raise on a healthy port.
	Harmless bool
}

// Limits are NVSentinel's, and for EFA those of the EKS node monitoring agent.
var Limits = []Limit{
	{"counters", "symbol_error", 120, meterWindow, false},
	{"counters", "local_link_integrity_errors", 0, meterWindow, false},
	{"counters", "excessive_buffer_overrun_errors", 0, meterWindow, false},
	{"counters", "link_error_recovery", 5, time.Minute, false},
	{"counters", "port_rcv_errors", 10, time.Second, false},
	{"counters", "port_xmit_discards", 100, time.Second, false},
	{"hw_counters", "roce_slow_restart", 10, time.Second, false},
	{"hw_counters", "local_ack_timeout_err", 1, time.Second, false},
	{"hw_counters", "rnr_nak_retry_err", 0, meterWindow, true},
	{"hw_counters", "rx_drops", 100, time.Minute, true},
	{"hw_counters", "rdma_read_wr_err", 100, time.Minute, true},
	{"hw_counters", "rdma_write_wr_err", 100, time.Minute, true},
	{"hw_counters", "unresponsive_remote_events", 100, time.Minute, true},
	{"hw_counters", "impaired_remote_conn_events", 100, time.Minute, true},
	{"hw_counters", "retrans_timeout_events", 100, time.Minute, true},
}

// Meter judges the ports' counters by how they rise, never by how high they are. It is not stored, since it changes at every look.
type Meter map[string]*portMeter

type portMeter struct {
	last            Port
	at              time.Time
	flaps, warnings tally
	errors          map[string]tally
}

// tally has what has happened within meterWindow.
type tally []rise

type rise struct {
	at time.Time
	by uint64
}

// add returns the sum.
func (t *tally) add(by uint64, now time.Time) (sum uint64) {
	*t = slices.DeleteFunc(append(*t, rise{now, by}), func(r rise) bool { return r.by == 0 || now.Sub(r.at) > meterWindow })
	for _, r := range *t {
		sum += r.by
	}
	return sum
}

// Observe takes in one look, and returns the faults that it completes. Warnings within sustained of each other count as one.
func (m Meter) Observe(ports []Port, sustained time.Duration, now time.Time) (events []kernlog.Event) {
	maps.DeleteFunc(m, func(_ string, p *portMeter) bool { return now.Sub(p.at) > meterWindow })
	for _, port := range ports {
		if port.Management || port.State == "" {
			continue
		}
		p := m[port.Key]
		if p == nil {
			p = &portMeter{errors: map[string]tally{}}
			m[port.Key] = p
		}
		downs := p.downs(port)
		if p.flaps.add(downs, now) >= maxFlaps {
			events, p.flaps = append(events, portEvent(port, finding.PortFlapping, "", "has gone down %d times within an hour", maxFlaps)), nil
		}
		// Errors are normal while a link goes down or comes up.
		if downs == 0 && port.Up && p.last.Up {
			events = append(events, p.judge(port, sustained, now)...)
		}
		p.last, p.at = port, now
	}
	return events
}

// risen is 0 for a counter that was reset, or is missing from either look.
func (p *portMeter) risen(port Port, counter string) uint64 {
	before, known := p.last.Counters[counter]
	if now := port.Counters[counter]; known && now > before {
		return now - before
	}
	return 0
}

// downs also goes by the state, since a counter that is full rises no more. Only a port that is up has its counters read,
// so one loss does not count again at the return.
func (p *portMeter) downs(port Port) uint64 {
	if p.last.Up && !port.Up {
		return 1
	}
	return max(p.risen(port, LinkDowned), p.risen(port, CarrierChanges)/2)
}

func (p *portMeter) judge(port Port, sustained time.Duration, now time.Time) (events []kernlog.Event) {
	for _, limit := range Limits {
		if !p.exceeds(limit, p.risen(port, limit.Counter), now) {
			continue
		}
		code := finding.PortErrors
		if limit.Harmless || (limit.Per != meterWindow && !p.lastWarning(sustained, now)) {
			code = finding.PortWarning
		}
		events = append(events, portEvent(port, code, limit.Counter, "has had more than %d %s within %v", limit.Most, limit.Counter, limit.Per))
	}
	return events
}

func (p *portMeter) exceeds(limit Limit, risen uint64, now time.Time) bool {
	if limit.Per != meterWindow || risen == 0 {
		return float64(risen) > float64(limit.Most)*max(now.Sub(p.at).Seconds()/limit.Per.Seconds(), 1)
	}
	errors := p.errors[limit.Counter]
	exceeded := errors.add(risen, now) > limit.Most
	if exceeded {
		errors = nil
	}
	p.errors[limit.Counter] = errors
	return exceeded
}

// lastWarning counts a warning, and reports whether that is one too many.
func (p *portMeter) lastWarning(sustained time.Duration, now time.Time) bool {
	if n := len(p.warnings); (n > 0 && now.Sub(p.warnings[n-1].at) < sustained) || p.warnings.add(1, now) < maxWarnings {
		return false
	}
	p.warnings = nil
	return true
}

func portEvent(port Port, code, detail, format string, args ...any) kernlog.Event {
	return kernlog.Event{Code: code, Detail: detail, Device: port.Key, Text: fmt.Appendf([]byte("port "+port.Name+" "), format, args...)}
}
