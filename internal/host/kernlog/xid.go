package kernlog

import (
	"bytes"

	"github.com/gpuward/gpuward/internal/finding"
)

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
		if number == 149 && event.Detail == finding.DetailFatal && ignorableLinkDown(rest) {
			event.Detail = finding.DetailIgnorable
		}
	case finding.UnknownXid(event.Code):
		event.Detail = finding.DetailUnknown
	}
	event.Follows = event.Follows || number == 45 || number == 171 || number == 172 || has(rest, "caused by previous Xid")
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

// ignorableLinkDown decodes the line's first two words, as NVIDIA's catalog does for either generation of the driver.
func ignorableLinkDown(message []byte) bool {
	at := bytes.LastIndex(message, []byte(" (0x"))
	if at < 0 {
		return false
	}
	info, rest, _ := hexadecimal(message[at+len(" (0x"):])
	linkDown, cause := info&0x3ff == 0x1c6 || info&0x7f == 0x11, info>>20&0x3f
	return linkDown && (cause == 0x26 || cause == 0x28) && starts(rest, " 0x00000000")
}

func linkFollows(rest []byte) bool {
	words := bytes.Fields(rest[:min(len(rest), 32)])
	return len(words) >= 3 && starts(words[0], "XC") && string(words[2]) == "Link"
}

// A switch logs these when it passes its warning temperature, and when it has cooled down.
const sxidWarm, sxidCool = 10004, 10005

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
	case starts(rest, "Severity "), starts(rest, "Data {"):
		event.Follows = true
	case finding.Unlisted(event.Code) == "": // its number says it all
	case has(rest, "Shutting Down"):
		event.Detail = finding.DetailShutdown
	case number != sxidWarm && number != sxidCool:
		event.Detail = finding.DetailUnknown
	}
	return event
}
