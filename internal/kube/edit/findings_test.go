package edit

import (
	"fmt"
	"testing"
)

func TestOneAgentMakesOnlySoManySeries(t *testing.T) {
	var limits findingLimits
	labels := map[string]bool{}
	for number := range 5000 {
		labels[limits.label(fmt.Sprint("xid-", 1000+number))] = true
	}
	if len(labels) != maxUnlisted+1 || !labels["xid-other"] || limits.label("xid-79") != "xid-79" || limits.label("xid-1000") != "xid-1000" {
		t.Fatalf("got %d labels, and %s for a listed code", len(labels), limits.label("xid-79"))
	}
}
