// Package envfile reads and edits files in the syntax of systemd's EnvironmentFile. Such files hold
// secrets, so no error quotes a value.
package envfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// MaxSize is the length of the longest file.
const MaxSize = 1 << 20

const blanks = " \t"

var keyPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// assignment is a key's value, and the bytes that spell it.
type assignment struct {
	value      string
	start, end int
}

// Parse returns the last value of each key.
func Parse(data []byte) (map[string]string, error) {
	assignments, err := scan(data)
	if err != nil {
		return nil, err
	}
	values := make(map[string]string, len(assignments))
	for key, last := range assignments {
		values[key] = last.value
	}
	return values, nil
}

type scanner struct {
	data []byte
	at   int
}

func scan(data []byte) (map[string]assignment, error) {
	switch {
	case len(data) > MaxSize:
		return nil, fmt.Errorf("it is longer than %d bytes", MaxSize)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("it holds a NUL byte")
	}
	s := scanner{data: data}
	assignments := map[string]assignment{}
	for s.skip(blanks + "\r\n"); !s.done(); s.skip(blanks + "\r\n") {
		start := s.at
		if s.sees("#;") {
			s.until("\r\n")
			continue
		}
		key, found, err := s.assignment()
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:start], []byte("\n")), err)
		}
		assignments[key] = found
	}
	return assignments, nil
}

func (s *scanner) done() bool { return s.at >= len(s.data) }

func (s *scanner) sees(set string) bool {
	return !s.done() && strings.IndexByte(set, s.data[s.at]) >= 0
}

func (s *scanner) skip(set string) {
	for s.sees(set) {
		s.at++
	}
}

func (s *scanner) until(set string) []byte {
	start := s.at
	for !s.done() && !s.sees(set) {
		s.at++
	}
	return s.data[start:s.at]
}

func (s *scanner) assignment() (string, assignment, error) {
	key := strings.TrimRight(string(s.until("=\r\n")), blanks)
	if !s.sees("=") || !keyPattern.MatchString(key) {
		return "", assignment{}, errors.New("it is neither a comment nor KEY=value") // the text may be part of a secret
	}
	s.at++
	s.skip(blanks)
	found := assignment{start: s.at, end: s.at}
	var value []byte
	// As in systemd, quoted parts may follow each other, and an unquoted part runs to the line's end.
	for ; !s.done() && !s.sees("\r\n"); s.skip(blanks) {
		var ok bool
		if s.sees(`'"`) {
			value, ok = s.quoted(value)
		} else {
			value, ok = s.unquoted(value)
		}
		if !ok {
			return "", assignment{}, fmt.Errorf("the value of %s ends within a quote or an escape", key)
		}
		found.end = s.at
	}
	if !utf8.Valid(value) {
		return "", assignment{}, fmt.Errorf("the value of %s is not UTF-8", key)
	}
	found.value = string(value)
	return key, found, nil
}

func (s *scanner) quoted(value []byte) ([]byte, bool) {
	quote := s.data[s.at]
	for s.at++; !s.done(); s.at++ {
		c := s.data[s.at]
		switch {
		case c == quote:
			s.at++
			return value, true
		case c == '\\' && quote == '"' && s.at+1 < len(s.data) && strings.IndexByte("\"\\`$\n", s.data[s.at+1]) >= 0:
			s.at++
			if s.data[s.at] != '\n' {
				value = append(value, s.data[s.at])
			}
		default:
			value = append(value, c)
		}
	}
	return nil, false
}

// unquoted stops before the trailing blanks, which are no part of the value.
func (s *scanner) unquoted(value []byte) ([]byte, bool) {
	length, end := len(value), s.at
	for ; !s.done() && !s.sees("\r\n"); s.at++ {
		escaped := s.sees(`\`)
		if escaped {
			s.at++
			if s.done() {
				return nil, false
			}
		}
		if !s.sees("\r\n") {
			value = append(value, s.data[s.at])
		}
		if escaped || !s.sees(blanks) {
			length, end = len(value), s.at+1
		}
	}
	s.at = end
	return value[:length], true
}
