package census

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestBurnInsStopWhenTheTestItselfLooksBroken(t *testing.T) {
	// One letter for each node, in the order of their tests: passed, failed and held, failed and cleared, or untested.
	for nodes, stops := range map[string]bool{"ppFFF--": true, "pFF--": false, "FFpF" + strings.Repeat("p-", 20): false, "ppFcF--": false, "FpFpFpp": true} {
		r, pool, now := New(), poolOf("a", v1alpha1.ModeEnforce), time.Now()
		for i, letter := range nodes {
			n := sight(fmt.Sprint("n", i), "a", letter == 'F', map[string]string{"a": "yes"})
			if letter != '-' {
				n.Tests = &Tests{Ended: now.Add(time.Duration(i) * time.Second), Failed: letter == 'F'}
			}
			r.Swap(n.Name, n)
		}
		if why := r.BurnInDoubt(pool.Name); (why != "") != stops {
			t.Errorf("%s: got %q", nodes, why)
		}
	}
}
