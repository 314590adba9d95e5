package scores

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestATerminationMessageIsReadInEitherForm(t *testing.T) {
	for message, want := range map[string]string{
		`{"busbw": 412.5, "host": "a", "step_ms": 1e2}`: "map[busbw:412.5 step_ms:100]",
		"busbw=412.5\r\nstep_ms=100 done x=NaN y=Inf":   "map[busbw:412.5 step_ms:100]",
		"all is well": "map[]",
	} {
		if got := fmt.Sprint(Parse(message)); got != want {
			t.Errorf("%q: got %s", message, got)
		}
	}
}

func TestNoiseFlagsNothingAndASlowNodeIsFound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	score := func(share float64) map[string]float64 {
		return map[string]float64{"busbw": 400 * share * (1 + 0.015*random.NormFloat64())}
	}
	for _, size := range []int{9, 30, 300} {
		for range 300 {
			var peers []map[string]float64
			for range size {
				peers = append(peers, score(1))
			}
			if healthy, slow := Compare(score(1), peers), Compare(score(0.7), peers); healthy != nil || slow == nil {
				t.Fatalf("among %d: got %v and %v", size, healthy, slow)
			}
			if few, fast := Compare(score(0.7), peers[:8]), Compare(score(1.3), peers); few != nil || fast != nil {
				t.Fatalf("among %d: got %v and %v", size, few, fast)
			}
		}
	}
	if s := SpreadOf(slices.Repeat([]float64{100}, 10)); !s.Outlier("step_ms", 110) || s.Outlier("step_ms", 50) || s.Outlier("busbw", 99) {
		t.Errorf("a time, or a fleet with no spread, is misjudged: %+v", s)
	}
}
