// Package scan judges one machine or one saved log, without a cluster.
package scan

import (
	"fmt"
	"io"
	"slices"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/kernlog"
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
	// RDMAPorts counts the active ports that carry jobs' traffic.
	RDMAPorts int `json:"rdmaPorts,omitempty"`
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
	// A bridge's lines come with those of the device behind it.
	placed := slices.ContainsFunc(ledger, func(e kernlog.Entry) bool { return e.Code == finding.PCIeFatal && e.Detail != finding.DetailUnknown })
	for _, e := range ledger {
		onBridge := e.Code == finding.PCIeFatal && e.Detail == finding.DetailUnknown
		if onBridge && placed {
			continue
		}
		r.add(Finding{Code: e.Code, Detail: e.Detail, Device: e.Device, Logged: true, Incidents: e.Incidents, Line: e.Line, Message: e.Message})
		if onBridge {
			r.cannotTell("the log does not tell what lies behind the PCIe bridge %s: scan the machine, or look at lspci -tv", e.Device)
		} else if e.Detail == finding.DetailUnknown {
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
