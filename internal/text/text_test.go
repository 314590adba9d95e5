package text

import "testing"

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
