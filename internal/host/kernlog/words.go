package kernlog

import "bytes"

// These work on bytes in place: regular expressions would be twenty times too slow for a storm.

func starts(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

func has(b []byte, words string) bool { return bytes.Contains(b, []byte(words)) }

func cut(b []byte, prefix string) (rest []byte, found bool) {
	if !starts(b, prefix) {
		return b, false
	}
	return b[len(prefix):], true
}

func skip(b []byte, prefix string) []byte {
	rest, _ := cut(b, prefix)
	return rest
}

func unindented(b []byte) []byte {
	for len(b) > 0 && b[0] == ' ' {
		b = b[1:]
	}
	return b
}

func firstWord(b []byte) (word, rest []byte) {
	end := 0
	for end < len(b) && b[end] != ' ' {
		end++
	}
	return b[:end], unindented(b[end:])
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// decimal reads at most 18 digits, so it cannot overflow.
func decimal(b []byte) (n uint64, rest []byte, digits int) {
	for digits < min(len(b), 18) && isDigit(b[digits]) {
		n = n*10 + uint64(b[digits]-'0')
		digits++
	}
	return n, b[digits:], digits
}

func hexadecimal(b []byte) (n uint64, rest []byte, digits int) {
	for ; digits < min(len(b), 15); digits++ {
		switch c := b[digits]; {
		case isDigit(c):
			n = n<<4 | uint64(c-'0')
		case c|0x20 >= 'a' && c|0x20 <= 'f':
			n = n<<4 | uint64(c|0x20-'a'+10)
		default:
			return n, b[digits:], digits
		}
	}
	return n, b[digits:], digits
}

// address reads a PCI address, and spells it as the kernel does but without the function. If b
// starts with none, it returns b.
func address(b []byte) (device string, rest []byte) {
	start := skip(b, "PCI:")
	_, rest, domain := hexadecimal(start)
	if domain < 4 || domain > 8 {
		return "", b
	}
	for range 2 {
		part, found := cut(rest, ":")
		var digits int
		_, rest, digits = hexadecimal(part)
		if !found || digits != 2 {
			return "", b
		}
	}
	var spelt [len("00000000:00:00")]byte
	lower := spelt[:0]
	for i, c := range start[:len(start)-len(rest)] {
		if c != '0' || len(lower) > 0 || domain-i <= 4 {
			lower = append(lower, c|0x20) // digits and colons have that bit already
		}
	}
	if len(rest) >= 2 && rest[0] == '.' && isDigit(rest[1]) {
		rest = rest[2:]
	}
	return string(lower), rest
}
