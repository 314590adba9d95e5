package health

import (
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Log is what the kernel log, up to the cursor, and the error counters have shown during one boot.
type Log struct {
	Cursor uint64         `json:"cursor,omitempty"`
	Ledger kernlog.Ledger `json:"ledger,omitempty"`
	// Attempt marks the last attempt that had ended by then.
	Attempt int64 `json:"attempt,omitempty"`
	// Unknown says why the log cannot be read.
	Unknown string `json:"unknown,omitempty"`
}

// Observe takes in an event that was logged at the given time, and says whether it begins an incident.
func (l *Log) Observe(event kernlog.Event, logged time.Time) bool {
	if row, _ := finding.Of(event.Code, event.Detail); row.Passes {
		return false // NVML shows it for as long as it stands
	}
	entry := l.Ledger.Add(event, MaxFindings)
	if entry == nil {
		return false
	}
	// A new incident needs a later Since than the last, even if the clock was set back.
	logged = since(logged).Time
	if !logged.After(entry.Since) {
		logged = entry.Since.Add(time.Microsecond)
	}
	entry.Since = logged
	return true
}

// AfterAttempt ends every incident if the mark is new, so that what is logged next is a recurrence.
func (l *Log) AfterAttempt(mark int64) (ended bool) {
	if mark == l.Attempt {
		return false
	}
	l.Attempt = mark
	l.Ledger.End()
	return len(l.Ledger) > 0
}

// Follow takes from the node's record which incidents have been dealt with. It ends those from before
// the adoption, which count for nothing, so that a fault that is still being logged counts from then on.
func (l *Log) Follow(r *record.Record) (changed bool) {
	for i, finding := range l.findings() {
		e := &l.Ledger[i]
		before := *e
		e.Dismissed = e.Dismissed || r.Dismisses(finding)
		e.Ended = e.Ended || r.PassesOver(finding)
		changed = changed || *e != before
	}
	return changed
}

func (l *Log) findings() []v1alpha1.Finding {
	var findings []v1alpha1.Finding
	for _, e := range l.Ledger {
		findings = append(findings, v1alpha1.Finding{
			Code: e.Code, Detail: e.Detail, Device: e.Device, Message: e.Message, Since: since(e.Since), Logged: true, Dismissed: e.Dismissed,
		})
	}
	return findings
}
