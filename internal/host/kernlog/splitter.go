package kernlog

import "bytes"

// splitter cuts a stream into lines within one buffer. It drops what a line has beyond MaxLine.
type splitter struct {
	newline byte
	buffer  []byte
	// held is the length of the unfinished line at the buffer's start.
	held int
}

// space is where the next bytes go. It always has room for a whole record of /dev/kmsg.
func (s *splitter) space() []byte {
	if s.buffer == nil {
		s.buffer = make([]byte, 4*MaxLine)
	}
	return s.buffer[s.held:]
}

// take passes on the lines that n more bytes have finished.
func (s *splitter) take(n int, each func(line []byte)) {
	rest := s.buffer[:s.held+n]
	for searched := s.held; ; searched = 0 {
		end := bytes.IndexByte(rest[searched:], s.newline)
		if end < 0 {
			break
		}
		line := withoutZeros(rest[:searched+end])
		each(line[:min(len(line), MaxLine)])
		rest = rest[searched+end+1:]
	}
	rest = withoutZeros(rest)
	s.held = copy(s.buffer, rest[:min(len(rest), MaxLine)])
}

func (s *splitter) unfinished() []byte { return s.buffer[:s.held] }

// withoutZeros drops the run of zeros that a crash leaves before the next line.
func withoutZeros(line []byte) []byte {
	for len(line) > 0 && line[0] == 0 {
		line = line[1:]
	}
	return line
}
