package profile

import (
	"fmt"
	"strings"
	"testing"
)

func TestAliasesCannotMakeASmallFileHuge(t *testing.T) {
	config := func(copies int) []byte {
		return fmt.Appendf(nil, "resetGPU: {command: [&a %s%s]}", strings.Repeat("x", 30_000), strings.Repeat(",*a", copies))
	}
	if _, err := Parse(config(11_000)); err == nil || !strings.Contains(err.Error(), "its aliases expand to more than") {
		t.Errorf("got %.200v", err)
	}
	if _, err := Parse([]byte("resetGPU: &a {command: [*a]}")); err == nil {
		t.Error("an alias within itself is accepted")
	}
	if _, err := Parse(config(1)); err != nil {
		t.Errorf("one alias: %.200v", err)
	}
}
