package command

import (
	"slices"
	"strings"
	"sync"
	"unicode"
)

// MaxOutput is how much of each of a command's two streams is kept.
const MaxOutput = 64 << 10

// maxExcerpt leaves room for a reason within the 512 bytes of a message.
const maxExcerpt = 320

// tail keeps the end of a stream, which is where a program says what went wrong.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	if len(t.data) > 2*MaxOutput {
		t.data = append(t.data[:0], t.data[len(t.data)-MaxOutput:]...)
	}
	return len(p), nil
}

func (t *tail) bytes() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.data[max(0, len(t.data)-MaxOutput):])
}

// Excerpt is the end of the output as one printable line, with the given secrets taken out.
func (r Result) Excerpt(secrets []string) string {
	text := string(r.Stdout) + "\n" + string(r.Stderr)
	// Longest first, so that a secret which contains another goes whole.
	for _, secret := range slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) }) {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, ""), func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " ")
	if len(text) > maxExcerpt {
		text = "..." + text[len(text)-maxExcerpt:]
	}
	return strings.ToValidUTF8(text, "")
}
