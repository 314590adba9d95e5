package kernlog

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
)

// journalEntry has the fields that matter in journalctl's json, export and verbose forms.
type journalEntry struct {
	Message   string `json:"MESSAGE"`
	Transport string `json:"_TRANSPORT"`
	Facility  string `json:"SYSLOG_FACILITY"`
	Uptime    string `json:"__MONOTONIC_TIMESTAMP"`

	// line is where the message begins, and field the last one that was read.
	line  int
	field string
}

func (e *journalEntry) record() record {
	at, _ := strconv.ParseUint(e.Uptime, 10, 64)
	r := record{author: userSpace, at: microseconds(at), message: []byte(e.Message)}
	switch {
	case e.Transport == "":
		r.author, r.message = unknown, []byte("MESSAGE="+e.Message) // so that it is no event, but counts as unreadable
	case e.Transport == "kernel" && (e.Facility == "0" || e.Facility == ""):
		r.author = kernel
	}
	return r
}

func (e *journalEntry) set(field, value []byte, line int) {
	switch e.field = string(field); e.field {
	case "MESSAGE":
		e.Message, e.line = string(value), line
	case "_TRANSPORT":
		e.Transport = string(value)
	case "SYSLOG_FACILITY":
		e.Facility = string(value)
	case "__MONOTONIC_TIMESTAMP", "_SOURCE_MONOTONIC_TIMESTAMP":
		e.Uptime = string(value)
	}
}

func jsonEntry(line []byte) record {
	var entry journalEntry
	if json.Unmarshal(line, &entry) != nil || entry.Transport == "" {
		return record{message: line}
	}
	return entry.record()
}

func (s *saved) endEntry(e *journalEntry) {
	if e.field != "" {
		s.summary.Lines++
	}
	if r := e.record(); mentionsDriver(r.message) {
		s.candidate(r, e.line, false)
	}
	*e = journalEntry{}
}

var (
	exportStart  = regexp.MustCompile(`^\x{feff}?__CURSOR=`)
	verboseStart = regexp.MustCompile(`^\x{feff}?(-- .*\s+)*\S.* \[s=[0-9a-f]+;i=.*\s+ {4}\w+=`)
)

// verboseLine takes an entry's header, one of its fields, or a further line of a value, which stands deeper.
func (s *saved) verboseLine(e *journalEntry, line []byte) {
	s.number++
	line = bytes.TrimRight(colour.ReplaceAll(line, nil), "\r")
	switch text, indented := cut(line, "    "); {
	case len(line) == 0:
	case !indented:
		s.endEntry(e)
		if s.hidesFault(line) {
			s.summary.Unreadable.add(s.number)
		}
	case !starts(text, " "):
		field, value, _ := bytes.Cut(text, []byte("="))
		e.set(field, value, s.number)
	case e.field == "MESSAGE" && len(e.Message) < MaxLine:
		e.Message += "\n" + string(unindented(text))
	}
}

// readExport cannot go by lines: a value with a line break comes as its length and its bytes.
func (s *saved) readExport(input *bufio.Reader) error {
	var entry journalEntry
	defer s.endEntry(&entry)
	for {
		line, err := readLine(input)
		s.number++
		field, value, plain := bytes.Cut(line, []byte("="))
		switch {
		case len(line) == 0:
			s.endEntry(&entry)
		case plain && fieldName.Match(field):
			entry.set(field, value, s.number)
		case err == nil:
			err = s.readSized(input, &entry, field)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

var fieldName = regexp.MustCompile(`^\x{feff}?[A-Z0-9_]+$`)

func (s *saved) readSized(input *bufio.Reader, e *journalEntry, field []byte) error {
	var size int64
	var value bytes.Buffer
	if fieldName.Match(field) && binary.Read(input, binary.LittleEndian, &size) == nil && size >= 0 {
		kept, _ := io.CopyN(&value, input, min(size, MaxLine)) // an error shows in the next read
		if _, err := io.CopyN(io.Discard, input, size-kept+1); err == nil {
			e.set(field, value.Bytes(), s.number)
			s.number += 1 + bytes.Count(value.Bytes(), []byte("\n"))
			return nil
		}
	}
	return fmt.Errorf("journalctl's export is damaged at line %d", s.number)
}

// readLine returns a copy of the line's first MaxLine bytes.
func readLine(input *bufio.Reader) ([]byte, error) {
	line, err := input.ReadSlice('\n')
	line = bytes.Clone(bytes.TrimRight(line, "\r\n"))
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = input.ReadSlice('\n')
	}
	return line, err
}
