// Package scan judges one machine or one saved log, without a cluster.
package scan

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxLogged is the most findings that one log gives. The most serious are kept.
const maxLogged = 256

// Report is what users' scripts read: add fields, but never rename one.
type Report struct {
	// Findings are ordered from the most serious.
	Findings []Finding `json:"findings"`
	// Unknown says what could not be checked.
	Unknown []string `json:"unknown,omitempty"`
	// Notes change no exit status.
	Notes         []string       `json:"notes,omitempty"`
	DriverVersion string         `json:"driverVersion,omitempty"`
	GPUs          []v1alpha1.GPU `json:"gpus,omitempty"`
}

// Finding is a fault with its built-in verdict.
type Finding struct {
	Code    string          `json:"code"`
	Detail  string          `json:"detail,omitempty"`
	Device  string          `json:"device"`
	Action  finding.Action  `json:"action"`
	Urgency finding.Urgency `json:"urgency,omitempty"`
	Logged  bool            `json:"logged"`
	// Incidents counts those in the log. Line and Message are where the latest began.
	Incidents int    `json:"incidents,omitempty"`
	Line      int    `json:"line,omitempty"`
	Message   string `json:"message"`

	weight int
}

// NeedsAction holds even if other things are unknown.
func (r *Report) NeedsAction() bool { return len(r.Findings) > 0 && r.Findings[0].weight > 0 }

func (r *Report) add(f Finding) {
	v, _ := finding.Of(f.Code, f.Detail)
	f.Action, f.weight = v.Action, v.Weight()
	if f.weight > 0 {
		f.Urgency = v.Urgency
	}
	r.Findings = append(r.Findings, f)
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return b.weight - a.weight })
}

func (r *Report) addLedger(ledger kernlog.Ledger) {
	for _, e := range ledger {
		r.add(Finding{Code: e.Code, Detail: e.Detail, Device: e.Device, Logged: true, Incidents: e.Incidents, Line: e.Line, Message: e.Message})
		if e.Detail == finding.DetailUnknown {
			r.cannotTell("gpuward does not know what this %s means: look it up in NVIDIA's catalog", e.Code)
		}
	}
	r.Unknown = slices.Compact(r.Unknown)
	if len(ledger) == maxLogged {
		r.Notes = append(r.Notes, fmt.Sprintf("only the %d most serious findings of the log are listed", maxLogged))
	}
}

func (r *Report) cannotTell(format string, args ...any) {
	r.Unknown = append(r.Unknown, fmt.Sprintf(format, args...))
}

// Log judges a saved log. The name is for messages.
func Log(name string, input io.Reader) Report {
	var ledger kernlog.Ledger
	summary, err := kernlog.Read(input, func(event kernlog.Event, line int) {
		if begun := ledger.Add(event, maxLogged); begun != nil {
			begun.Line = line
		}
	})
	report := Report{Findings: []Finding{}}
	report.addLedger(ledger)
	if err != nil {
		report.cannotTell("cannot read %s: %v", name, err)
	} else if summary.Lines == 0 {
		report.cannotTell("%s is empty: check that the command that wrote it may read the kernel log", name)
	}
	if n := summary.Unreadable; n.Lines > 0 {
		report.cannotTell("line %d of %s looks like a fault, but is cut short or has a header of no known format (%d such lines): "+
			"cut off what stands before the driver's words", n.First, name, n.Lines)
	}
	if n := summary.Foreign; n.Lines > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("line %d looks like a fault, but the driver did not write it (%d such lines)", n.First, n.Lines))
	}
	return report
}

// Machine says how to scan a live host.
type Machine struct {
	Root hostfs.Root
	// Timeout is the deadline of one probe, and Sustained the time for which a problem that may pass must last.
	Timeout, Sustained time.Duration
}

// Scan reads the GPUs and the kernel log, and changes nothing.
func (m Machine) Scan(ctx context.Context) Report {
	report := Report{Findings: []Finding{}}
	gpus := m.probe(ctx)
	m.readLog(ctx, &report) // second, since a probe can make a sick GPU speak up
	for _, f := range gpus.Findings {
		report.add(Finding{Code: f.Code, Detail: f.Detail, Device: f.Device, Message: f.Message})
	}
	report.DriverVersion, report.GPUs = gpus.DriverVersion, gpus.Present
	switch {
	case gpus.Unknown != "":
		report.cannotTell("%s", gpus.Unknown)
	case gpus.Unchecked != "":
		report.cannotTell("some checks failed: %s", gpus.Unchecked)
	case gpus.Suspects():
		report.cannotTell("%s came and went during the scan", gpus.Suspicions[0].Code)
	case len(gpus.Present)+len(gpus.Findings) == 0:
		report.cannotTell("NVML lists no GPU")
	}
	return report
}

// probe looks again while a problem may still prove to last, but not for ever if problems take turns.
func (m Machine) probe(ctx context.Context) (gpus health.GPUs) {
	const steps = 4
	prober := &nvml.Prober{Root: m.Root, Timeout: m.Timeout}
	for range 2 * steps {
		gpus.Observe(prober.Probe(ctx), m.Sustained, time.Now())
		if len(gpus.Suspicions) == 0 {
			break
		}
		select {
		case <-ctx.Done(): // the next probe says so
		case <-time.After(m.Sustained / steps):
		}
	}
	return gpus
}

func (m Machine) readLog(ctx context.Context, report *Report) {
	var ledger kernlog.Ledger
	live, err := kernlog.Open(m.Root, 0)
	if err == nil {
		defer live.Close()
		err = live.Drain(ctx, func(event kernlog.Event) { ledger.Add(event, maxLogged) })
	}
	if err != nil {
		report.cannotTell("cannot read the kernel log: %v: run as root, or pass a saved log with --log", err)
	}
	report.addLedger(ledger)
}
