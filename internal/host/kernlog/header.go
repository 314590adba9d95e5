package kernlog

import (
	"bytes"
	"regexp"
	"slices"
	"time"
)

// author is who wrote a line, as far as its header tells.
type author int

const (
	// unknown means that the line has no header, or one of no known format.
	unknown author = iota
	kernel
	userSpace
)

// record is a line with its header taken off.
type record struct {
	author  author
	at      time.Duration
	message []byte
}

// kmsgRecord reads `priority,sequence,microseconds,flags;message`.
func kmsgRecord(line []byte) (r record, sequence uint64, ok bool) {
	var fields [3]uint64
	for i := range fields {
		var digits int
		fields[i], line, digits = decimal(line)
		if digits == 0 || len(line) == 0 || line[0] != ',' && line[0] != ';' {
			return record{}, 0, false
		}
		if i < len(fields)-1 {
			line = line[1:]
		}
	}
	_, message, ok := bytes.Cut(line, []byte(";"))
	return record{author: byPriority(fields[0]), at: microseconds(fields[2]), message: message}, fields[1], ok
}

// byPriority relies on the kernel, which gives its own facility, 0, to nothing written from user space.
func byPriority(priority uint64) author {
	if priority>>3 == 0 {
		return kernel
	}
	return userSpace
}

func microseconds(n uint64) time.Duration { return time.Duration(min(n, 1<<52)) * time.Microsecond }

// split takes off the header of a line in any format of a saved log.
func split(line []byte) record {
	if r, _, ok := kmsgRecord(line); ok {
		return r
	}
	r := record{message: withoutTalosNode(line)}
	r.takeFacility()
	if r.author == userSpace {
		return r
	}
	// Behind a stamp in brackets comes the message, in which `kernel:` would be a tenant's word.
	// Only journalctl's monotonic format has a host and a tag there.
	if r.takeBrackets() {
		r.author = kernel
		r.takeHostAndTag()
	} else if !fromDriver(r.message) {
		r.takeSyslogHeader()
	}
	r.takeBrackets()
	return r
}

var facilities = []string{
	"user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
	"local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
}

var talosHeader = regexp.MustCompile(`^[a-z0-9]+: +[a-z]+: \[\d{4}-[^\]]+\]: `)

// withoutTalosNode takes off the node's address, with which talosctl begins each line.
func withoutTalosNode(line []byte) []byte {
	if node, rest := firstWord(line); bytes.HasSuffix(node, []byte(":")) && talosHeader.Match(rest) {
		return rest
	}
	return line
}

// takeFacility reads the `<4>` of dmesg --raw and of syslog, the `kern  :warn  : ` of dmesg --decode, or Talos's `kern: warning: `.
func (r *record) takeFacility() {
	if rest, found := cut(r.message, "<"); found {
		if priority, rest, digits := decimal(rest); digits > 0 && starts(rest, ">") {
			r.author, r.message = byPriority(priority), rest[1:]
		}
		return
	}
	if len(r.message) == 0 || r.message[0] < 'a' {
		return
	}
	facility, rest, _ := bytes.Cut(r.message, []byte(":"))
	_, rest, found := bytes.Cut(rest, []byte(": "))
	switch facility = bytes.TrimRight(facility, " "); {
	case found && string(facility) == "kern":
		r.author, r.message = kernel, rest
	case found && slices.Contains(facilities, string(facility)):
		r.author = userSpace
	}
}

// takeBrackets reads stamps such as `[  12.345678]` and `[Fri Aug 30 11:43:09 2024]`, and a caller's `[ T123]`.
func (r *record) takeBrackets() (took bool) {
	for starts(r.message, "[") {
		end := bytes.IndexByte(r.message, ']')
		if end < 2 || end > 64 {
			break
		}
		inside := unindented(r.message[1:end])
		if at, ok := uptime(inside); ok {
			r.at = at
		} else if at, ok := timeOfDay(inside); ok {
			r.at = at
		} else if last := r.message[end-1]; !isDigit(last) && last != '>' {
			break // such as [drm:amdgpu_job_timedout [amdgpu]]
		}
		r.message, took = unindented(skip(r.message[end+1:], ":")), true
	}
	return took
}

func (r *record) takeHostAndTag() {
	host, rest, _ := bytes.Cut(r.message, []byte(" "))
	if string(host) == "kernel:" {
		r.message = rest
	} else if message, found := cut(rest, "kernel: "); found && !bytes.ContainsAny(host, ":[=") {
		r.message = message
	}
}

// takeSyslogHeader reads words up to the first tag. It needs no date format, so months may be in any language.
func (r *record) takeSyslogHeader() {
	const maxWords = 12
	rest, stamped := r.message, false
	for range maxWords {
		word, after := firstWord(rest)
		if !stamped {
			r.at, stamped = timeOfDay(word)
			if stamped && (fromDriver(after) || starts(after, "[")) { // dmesg's ISO format has neither host nor tag
				r.author, r.message = kernel, after
				r.takeHostAndTag() // unless the host's name begins like a driver's
				return
			}
		}
		message, structured := cut(after, "- - - ") // RFC 5424
		switch {
		case string(word) == "kernel:", string(word) == "kernel" && structured:
			r.author, r.message = kernel, message
			return
		case len(word) > 0 && word[len(word)-1] == ':':
			// With the driver's name as the tag, either logger wrote the line or its header leaves the real tag out.
			if stamped && !fromDriver(rest) || bytes.HasSuffix(word, []byte("]:")) {
				r.author = userSpace
			}
			return
		}
		rest = after
	}
}

// uptime reads seconds with a fraction, after which dmesg may put the time since the last line.
func uptime(b []byte) (time.Duration, bool) {
	seconds, rest, digits := decimal(b)
	if digits == 0 || digits > 10 || !starts(rest, ".") {
		return 0, false
	}
	_, rest, digits = decimal(rest[1:])
	return microseconds(seconds * 1e6), digits > 0 && (len(rest) == 0 || rest[0] == ' ')
}

// timeOfDay finds the first hh:mm:ss. The date does not matter for telling which lines belong together.
func timeOfDay(b []byte) (time.Duration, bool) {
	for i := 2; i+6 <= len(b); i++ {
		if b[i] != ':' || b[i+3] != ':' || i >= 3 && isDigit(b[i-3]) {
			continue
		}
		hours, _, h := decimal(b[i-2 : i])
		minutes, _, m := decimal(b[i+1 : i+3])
		seconds, _, s := decimal(b[i+4 : i+6])
		if h+m+s == 6 {
			return time.Duration(hours*3600+minutes*60+seconds) * time.Second, true
		}
	}
	return 0, false
}
