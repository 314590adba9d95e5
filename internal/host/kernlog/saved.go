package kernlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
)

// MaxLine is how much of a line is read. The kernel's own limit is half of it.
const MaxLine = 16 << 10

// Summary says how much of a saved log was understood.
type Summary struct {
	// Lines counts those that are not blank, from the first that is no remark of the reading program.
	Lines int
	// Foreign are lines with the words of a fault that the driver did not write.
	Foreign Count
	// Unreadable are lines with the words of a fault behind a header of no known format.
	Unreadable Count
}

// Count is a number of lines, and the place of the first.
type Count struct{ Lines, First int }

func (c *Count) add(line int) {
	c.Lines++
	if c.Lines == 1 {
		c.First = line
	}
}

// Read streams a saved log, in bounded memory, and calls found with each event and its line number.
// What was found before an error stands.
func Read(input io.Reader, found func(event Event, line int)) (Summary, error) {
	text, newline, err := decode(input)
	if err != nil {
		return Summary{}, err
	}
	log := saved{found: found}
	lines := splitter{newline: newline}
	for {
		n, err := text.Read(lines.space())
		lines.take(n, log.line)
		if err != nil {
			log.line(lines.unfinished())
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return log.summary, err
		}
	}
}

type saved struct {
	found   func(Event, int)
	parser  parser
	summary Summary
	number  int
	// indent is that of the last record's first line. dmesg and journalctl push a record's further
	// lines in by the width of the header, and a tenant's file name may hold line breaks.
	indent int
}

const minHeaderWidth = 8

// remark is what journalctl and dmesg print in place of a log that they may not read.
var remark = regexp.MustCompile(`^(-- .* --\s*$|dmesg: read kernel buffer failed|Hint: |Users in |Pass -q |No journal files )`)

func (s *saved) line(line []byte) {
	s.number++
	indent := 0
	for indent < len(line) && line[indent] == ' ' {
		indent++
	}
	line = line[indent:]
	if len(line) == 0 || line[0] <= ' ' && len(bytes.Trim(line, "\x00\t\r")) == 0 {
		return
	}
	continued := s.summary.Lines > 0 && indent >= s.indent+minHeaderWidth
	if s.summary.Lines > 0 || !remark.Match(line) {
		s.summary.Lines++
	}
	if !continued {
		s.indent = indent
	}
	if has(line, "NVRM:") || has(line, "amdgpu") || has(line, "SXid (") || has(line, "peermem") {
		s.candidate(tidy(line), continued)
	}
}

func (s *saved) candidate(line []byte, continued bool) {
	var r record
	if starts(line, "{") {
		r = journalEntry(line)
	} else {
		r = split(line)
	}
	if r.author != userSpace {
		if event, ok := s.parser.parse(r.message, continued); ok {
			event.At = r.at
			s.found(event, s.number)
			return
		}
	}
	switch {
	case !hidesFault(r.message):
	case r.author == unknown && !continued && !fromDriver(r.message):
		s.summary.Unreadable.add(s.number)
	default:
		s.summary.Foreign.add(s.number)
	}
}

// hidesFault says whether a message has the words of a fault anywhere.
func hidesFault(message []byte) bool {
	for _, mark := range driverMarks {
		if at := bytes.Index(message, []byte(mark)); at >= 0 {
			if _, ok := new(parser).parse(message[at:], false); ok {
				return true
			}
		}
	}
	return false
}

var colour = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// tidy takes off what terminals, editors and mail programs add.
func tidy(line []byte) []byte {
	if bytes.IndexByte(line, 0x1b) >= 0 {
		line = colour.ReplaceAll(line, nil)
	}
	for _, space := range []string{"\u00a0", "\t"} {
		if bytes.IndexByte(line, space[0]) >= 0 {
			line = bytes.ReplaceAll(line, []byte(space), []byte(" "))
		}
	}
	line = skip(line, "\ufeff")
	for len(line) > 0 && (line[0] <= ' ' || line[0] == '>') {
		line = line[1:]
	}
	return bytes.TrimSpace(line)
}

// journalEntry reads a line of journalctl -o json.
func journalEntry(line []byte) record {
	var entry struct {
		Message   string `json:"MESSAGE"`
		Transport string `json:"_TRANSPORT"`
		Facility  string `json:"SYSLOG_FACILITY"`
		Uptime    string `json:"__MONOTONIC_TIMESTAMP"`
	}
	if json.Unmarshal(line, &entry) != nil || entry.Transport == "" {
		return record{message: line}
	}
	at, _ := strconv.ParseUint(entry.Uptime, 10, 64)
	r := record{author: userSpace, at: microseconds(at), message: []byte(entry.Message)}
	if entry.Transport == "kernel" && (entry.Facility == "0" || entry.Facility == "") {
		r.author = kernel
	}
	return r
}
