// Package kernlog finds hardware faults in the kernel's log, live or saved.
//
// Tenants choose some of the words in that log: the names of their processes and files. So a line
// counts only if the kernel wrote it and the driver's words stand at the very start of the message.
package kernlog

import (
	"bytes"
	"cmp"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
)

// Event is what one line says about a fault.
type Event struct {
	Code, Detail string
	// Device is a PCI address such as 0000:07:00, or empty if the line names none.
	Device string
	// Disk is the kernel's name for an NVMe controller or a block device, such as nvme3 or md0.
	Disk string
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
	// ignored is the device that the driver has last chosen to leave alone, which the kernel then calls a failed probe.
	ignored string
	// severity is that of the section of a firmware's error record that is being printed.
	severity string
}

// parse takes a message without its header. continued says that it is not the first line of its record.
func (p *parser) parse(message []byte, continued bool) (Event, bool) {
	var event Event
	if rest, found := cut(message, "NVRM:"); found {
		rest = withoutInstance(unindented(rest))
		event = p.announcedLoss(rest)
		if event.Code == "" && !continued {
			event = p.nvidia(rest)
		}
	} else if !continued {
		event = p.otherDriver(message)
	}
	event.Text = message
	return event, event.Code != ""
}

// withoutInstance takes off the `GPU0 ` that newer drivers put before some messages.
func withoutInstance(message []byte) []byte {
	if rest, found := cut(message, "GPU"); found {
		if _, rest, digits := decimal(rest); digits > 0 && starts(rest, " ") {
			return rest[1:]
		}
	}
	return message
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
	return Event{Code: cmp.Or(failedCall(message), p.probeSummary(message)), Follows: true}
}

func (p *parser) otherDriver(message []byte) Event {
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
	if event := p.failedProbe(message); event.Code != "" {
		return event
	}
	if event := amdgpu(message); event.Code != "" {
		return event
	}
	return p.hardware(message)
}
