package cli

import (
	"strings"
	"testing"
)

// The leading characters are those of OWASP's page on CSV injection.
func TestACellIsNeverAFormula(t *testing.T) {
	for in, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "'=1", "a;=1": "a;'=1", "＝1": "'＝1", "xid-79 a=b": "xid-79 a=b",
	} {
		if got := inert(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
	for _, in := range []string{"\t=1", "\r=1", "\n=1"} {
		if got := inert(in); strings.ContainsAny(strings.TrimSpace(got)[:1], "=") {
			t.Errorf("%q: got %q", in, got)
		}
	}
}
