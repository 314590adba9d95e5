package contract

import (
	"strings"
	"testing"
)

func TestANameIsShortenedOnlyWhereItWouldOverflow(t *testing.T) {
	fits := strings.Repeat("a", 250)
	if NodeWorkflowID(fits) != "node/"+fits {
		t.Errorf("got %s", NodeWorkflowID(fits))
	}
	a, b := HostQueue(fits+"bbb"), HostQueue(fits+"bbc")
	if a == b || len(a) != 255 || !strings.HasPrefix(a, "host/"+fits[:200]) {
		t.Errorf("got %s and %s", a, b)
	}
}
