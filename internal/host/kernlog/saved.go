package kernlog

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
)

// MaxLine is how much of a line is read. The kernel's own limit is half of it.
const MaxLine = 16 << 10

// Summary says how much of a saved log was understood.
type Summary struct {
	// Lines counts those that are not blank, from the first that is no remark of the reading program.
	Lines int
	// Foreign are lines with the words of a fault that another program wrote.
	Foreign Count
	// Unreadable are the other lines with such words: behind a header of no known format, or cut short.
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
	buffered := bufio.NewReaderSize(text, MaxLine)
	switch head, _ := buffered.Peek(sniffSize); { // an error comes again
	case exportStart.Match(head):
		err = log.readExport(buffered)
	case verboseStart.Match(colour.ReplaceAll(head, nil)):
		var entry journalEntry
		err = eachLine(buffered, newline, func(line []byte) { log.verboseLine(&entry, line) })
		log.endEntry(&entry)
	default:
		err = eachLine(buffered, newline, log.line)
	}
	return log.summary, err
}

func eachLine(text io.Reader, newline byte, take func(line []byte)) error {
	lines := splitter{newline: newline}
	for {
		n, err := text.Read(lines.space())
		lines.take(n, take)
		if err != nil {
			take(lines.unfinished())
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return err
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
	if !mentionsDriver(line) {
		return
	}
	if line = tidy(line); starts(line, "{") {
		s.candidate(jsonEntry(line), s.number, continued)
	} else {
		s.candidate(split(line), s.number, continued)
	}
}

// processTag begins the kernel's lines about a process, which chooses the rest.
var processTag = regexp.MustCompile(`^(\S+ )?\S+\[\d+\]: `)

func (s *saved) candidate(r record, line int, continued bool) {
	if r.author != userSpace {
		if event, ok := s.parser.parse(r.message, continued); ok {
			event.At = r.at
			s.found(event, line)
			return
		}
	}
	switch {
	case !s.hidesFault(r.message):
	case r.author == userSpace || continued || processTag.Match(r.message):
		s.summary.Foreign.add(line)
	default:
		s.summary.Unreadable.add(line)
	}
}

// hidesFault says whether a message has the words of a fault anywhere.
func (s *saved) hidesFault(message []byte) bool {
	return has(message, "Xid (") || slices.ContainsFunc(driverMarks, func(mark string) bool {
		at := bytes.Index(message, []byte(mark))
		if at < 0 {
			return false
		}
		_, ok := (&parser{ignored: s.parser.ignored}).parse(message[at:], false)
		return ok
	})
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
