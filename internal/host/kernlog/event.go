// Package kernlog finds GPU faults in the kernel's log, live or saved.
//
// Tenants choose some of the words in that log: the names of their processes and files. So a line
// counts only if the kernel wrote it and the driver's words stand at the very start of the message.
package kernlog

import (
	"bytes"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
)

// Event is what one line says about a fault.
type Event struct {
	Code, Detail string
	// Device is a PCI address such as 0000:07:00, or empty if the line names none.
	Device string
	// Follows marks a line that usually belongs to an earlier one's incident.
	Follows bool
	// At is the time since boot or, failing that, the time of day. It is 0 if the line has neither.
	At time.Duration
	// Text is the message without its header. It is valid only until the next line is read.
	Text []byte
}

// maxProcessName is the kernel's limit on the name of a process.
const maxProcessName = 15

// parser reads the messages of one log in order.
type parser struct {
	// The driver's report of a GPU that is gone at start takes three lines, and only the first has the address.
	announced string
	linesLeft int
}

// parse takes a message without its header. continued says that it is not the first line of its record.
func (p *parser) parse(message []byte, continued bool) (Event, bool) {
	var event Event
	if rest, found := cut(message, "NVRM:"); found {
		rest = unindented(rest)
		event = p.announcedLoss(rest)
		if event.Code == "" && !continued {
			event = p.nvidia(rest)
		}
	} else if !continued {
		event = otherDriver(message)
	}
	event.Text = message
	return event, event.Code != ""
}

func (p *parser) announcedLoss(rest []byte) Event {
	if p.linesLeft == 0 {
		return Event{}
	}
	p.linesLeft--
	if !starts(rest, "fallen off the bus") && !starts(rest, "installed in this system has fallen off the bus") {
		return Event{}
	}
	p.linesLeft = 0
	return Event{Code: finding.FallenOffBus, Device: p.announced, Follows: true}
}

func (p *parser) nvidia(message []byte) Event {
	if rest, found := cut(message, "Xid ("); found {
		return xid(rest)
	}
	if rest, found := cut(message, "The NVIDIA GPU "); found {
		device, rest := address(rest)
		if device != "" && has(rest, "fallen off the bus") {
			return Event{Code: finding.FallenOffBus, Device: device, Follows: true}
		}
		p.announced, p.linesLeft = device, 2
		return Event{}
	}
	if rest, found := cut(message, "Rate limiting GSP RPC error prints for GPU at "); found {
		device, _ := address(rest)
		return Event{Code: finding.GSPErrors, Device: device, Follows: true}
	}
	device, rest := address(skip(skip(message, "GPU "), "at "))
	switch rest = skip(bytes.TrimLeft(rest, ": "), "GPU "); {
	case starts(rest, "has fallen off the bus"), starts(rest, "fallen off the bus and is not responding"):
		return Event{Code: finding.FallenOffBus, Device: device, Follows: true}
	case starts(rest, "RmInitAdapter failed"):
		return Event{Code: finding.InitFailed, Device: device, Follows: true}
	}
	return Event{}
}

// numbered reads `PCI:0000:07:00): 79, ...`, which may have a MIG instance inside the brackets.
func numbered(message []byte) (device string, number int, rest []byte, ok bool) {
	device, rest = address(message)
	end := bytes.IndexByte(rest, ')')
	if device == "" || end < 0 || end > len(" GPU-I:00 GPU-CI:00")+4 {
		return "", 0, nil, false
	}
	rest, ok = cut(rest[end:], "): ")
	n, after, digits := decimal(rest)
	// Without the comma, a line that was cut short could turn Xid 791 into Xid 79.
	if !ok || digits == 0 || digits > 6 || !starts(after, ",") {
		return "", 0, nil, false
	}
	return device, int(n), unindented(after[1:]), true
}

func xid(message []byte) Event {
	device, number, rest, ok := numbered(message)
	if !ok {
		return Event{}
	}
	event := Event{Code: finding.Xid(number), Device: device}
	switch {
	case number == 154:
		event.Detail, event.Follows = recoveryAction(rest), true
	case number >= 144 && number <= 150:
		event.Detail = linkSeverity(rest)
	}
	event.Follows = event.Follows || number == 45 || has(rest, "caused by previous Xid")
	return event
}

// recoveryAction takes the last mention, since the process name comes before the driver's words.
func recoveryAction(message []byte) string {
	at := bytes.LastIndex(message, []byte("recovery action changed from "))
	if at < 0 {
		return finding.DetailUnknown
	}
	_, to, _ := bytes.Cut(message[at:], []byte(" to 0x"))
	action, _, digits := hexadecimal(to)
	if digits == 0 {
		return finding.DetailUnknown
	}
	return finding.Recovery(action)
}

// linkSeverity believes the word Fatal only where a process name cannot have put it.
func linkSeverity(message []byte) string {
	fatal := bytes.LastIndex(message, []byte(" Fatal"))
	if starts(message, "Fatal") {
		fatal = max(fatal, 0)
	}
	if bytes.LastIndex(message, []byte("Nonfatal")) > fatal {
		return finding.DetailNonfatal
	}
	if fatal < 0 {
		return ""
	}
	if name := bytes.Index(message, []byte("name=")); name >= 0 {
		inReach := fatal < name+len("name=")+maxProcessName
		// The driver goes on with ` XC0 i0 Link`, for which a name has no room.
		if rest := message[fatal+len(" Fatal"):]; inReach && !linkFollows(rest) {
			return ""
		}
	}
	return finding.DetailFatal
}

func linkFollows(rest []byte) bool {
	words := bytes.Fields(rest[:min(len(rest), 32)])
	return len(words) >= 3 && starts(words[0], "XC") && string(words[2]) == "Link"
}

func otherDriver(message []byte) Event {
	if rest, found := cut(message, "nvidia-nvswitch"); found {
		_, rest, _ = decimal(rest)
		message = skip(rest, ": ")
	}
	if rest, found := cut(message, "SXid ("); found {
		return sxid(rest)
	}
	if starts(message, "nvidia-peermem ") && has(message, "ERROR detected invalid context") {
		return Event{Code: finding.PeerMemError}
	}
	return amdgpu(message)
}

func sxid(message []byte) Event {
	device, number, rest, ok := numbered(message)
	if !ok {
		return Event{}
	}
	event := Event{Code: finding.SXid(number), Device: device}
	switch {
	case starts(rest, "Fatal"):
		event.Detail = finding.DetailFatal
	case starts(rest, "Non-fatal"):
		event.Detail = finding.DetailNonfatal
	default: // the Severity and Data lines
		event.Follows = true
	}
	return event
}
