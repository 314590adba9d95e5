// Package text keeps words from outside short, and keeps them words.
package text

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one line of valid UTF-8 within limit bytes.
func Line(s string, limit int) string {
	s = strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.In(r, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			return ' '
		}
		return r
	}, s))
	if len(s) <= limit {
		return s
	}
	const more = "..."
	cut := max(limit-len(more), 0)
	for cut > 0 && !utf8.RuneStart(s[cut]) {
		cut--
	}
	return s[:cut] + more
}

// Code wraps s as a Markdown code span, in which nothing becomes a link, an image or markup.
func Code(s string) string {
	fence := "`"
	for strings.Contains(s, fence) {
		fence += "`"
	}
	s = Line(s, len(s)*utf8.UTFMax)
	if len(fence) > 1 {
		s = " " + s + " "
	}
	return fence + s + fence
}

// Digest is a short fingerprint of its parts.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:5])
}
