package text

import (
	"testing"
	"time"
)

func TestALineIsOneLineOfWholeCharacters(t *testing.T) {
	for in, want := range map[string]string{"a\nb\x1b[0m": "a b [0m", "ééééé": "éé...", "\tshort\n": "short", "a\xffb": "a\ufffdb"} {
		if got := Line(in, 8); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestNothingBreaksOutOfACodeSpan(t *testing.T) {
	for in, want := range map[string]string{"[a](b)": "`[a](b)`", "a` ![x](y) ``": "``` a` ![x](y) `` ```", "a\n\n# b": "`a  # b`"} {
		if got := Code(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestADurationMayBeginWithDays(t *testing.T) {
	for in, want := range map[string]time.Duration{"30d": 720 * time.Hour, "1d12h": 36 * time.Hour, "90s": 90 * time.Second, "0d": 0} {
		if got, err := Span(in); got != want || err != nil {
			t.Errorf("%q: got %v and %v, want %v", in, got, err, want)
		}
	}
	for _, in := range []string{"", "d", "1.5d", "-1d", "1d-1h", "1h1d", "30", "999999d"} {
		if got, err := Span(in); err == nil {
			t.Errorf("%q is read as %v", in, got)
		}
	}
}
