package kernlog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

const (
	bufferSize = 128 << 10
	sniffSize  = 4096
)

// unreadable are the starts of files that hold a log in a form that needs another program.
var unreadable = map[string]string{
	"\xfd7zXZ\x00":     "it is compressed with xz: pipe it through xzcat",
	"\x28\xb5\x2f\xfd": "it is compressed with zstd: pipe it through zstdcat",
	"BZh9":             "it is compressed with bzip2: pipe it through bzcat",
	"PK\x03\x04":       "it is a zip archive: pipe it through unzip -p",
	"LPKSHHRH":         "it is a binary journal: pipe in the output of journalctl -k --file",
	"\xff\xfe\x00\x00": "it is UTF-32: convert it with iconv",
	"\x00\x00\xfe\xff": "it is UTF-32: convert it with iconv",
}

// decode undoes gzip and UTF-16, and returns the byte that ends a line.
func decode(input io.Reader) (text io.Reader, newline byte, err error) {
	buffered := bufio.NewReaderSize(input, bufferSize)
	head, err := sniff(buffered)
	if err == nil && starts(head, "\x1f\x8b") {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(buffered); err != nil {
			return nil, 0, fmt.Errorf("its gzip header is damaged: %w", err)
		}
		buffered = bufio.NewReaderSize(unzipped, bufferSize)
		head, err = sniff(buffered)
	}
	if err != nil {
		return nil, 0, err
	}
	for magic, problem := range unreadable {
		if starts(head, magic) {
			return nil, 0, errors.New(problem)
		}
	}
	text, newline = buffered, '\n'
	if low, wide := utf16Order(head); wide {
		text = &utf16Reader{source: buffered, low: low}
	} else if notText(head) {
		return nil, 0, errors.New("it is not text")
	}
	if has(head, "\r") && !has(head, "\n") {
		newline = '\r'
	}
	return text, newline, nil
}

// sniff leaves an error that comes after some text to the reading, so that this text still counts.
func sniff(r *bufio.Reader) ([]byte, error) {
	head, err := r.Peek(sniffSize)
	if len(head) > 0 || errors.Is(err, io.EOF) {
		return head, nil
	}
	return nil, err
}

// utf16Order returns the place of a unit's low byte. Without a BOM, every other byte of a log is zero.
func utf16Order(head []byte) (low int, wide bool) {
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	most := len(head) / 3
	switch {
	case starts(head, "\xff\xfe"), zeros[1] > most && zeros[0] < most/4:
		return 0, true
	case starts(head, "\xfe\xff"), zeros[0] > most && zeros[1] < most/4:
		return 1, true
	}
	return 0, false
}

// notText allows zeros, since a crash leaves runs of them in a log.
func notText(head []byte) bool {
	controls := 0
	for _, c := range head {
		if c != 0 && c < ' ' && bytes.IndexByte([]byte("\t\n\r\x1b"), c) < 0 {
			controls++
		}
	}
	return controls > 2 && controls > len(head)/50
}

// utf16Reader turns UTF-16 into UTF-8. A character beyond 16 bits, which no driver writes, becomes U+FFFD.
type utf16Reader struct {
	source  *bufio.Reader
	low     int
	buffer  []byte
	pending []byte
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	if len(u.pending) == 0 {
		units, err := u.source.Peek(bufferSize)
		if len(units) < 2 {
			return 0, err
		}
		units = units[:len(units)&^1]
		out := u.buffer[:0]
		for i := 0; i < len(units); i += 2 {
			if low, high := units[i+u.low], units[i+1-u.low]; high == 0 && low < utf8.RuneSelf {
				out = append(out, low)
			} else {
				out = utf8.AppendRune(out, rune(high)<<8|rune(low))
			}
		}
		_, _ = u.source.Discard(len(units)) // they are in the buffer
		u.buffer, u.pending = out, out
	}
	n := copy(p, u.pending)
	u.pending = u.pending[n:]
	return n, nil
}
