package starters

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsGoInOrderAndOutlastNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		granted := make(chan string, 5)
		queue := newVerifyLimiter(2, time.Minute, func(node string) { granted <- node })
		var at []bool
		for _, node := range []string{"a", "b", "c", "gone", "d", "a", "c"} {
			at = append(at, queue.take(node))
		}
		if want := []bool{true, true, false, false, false, true, false}; !slices.Equal(at, want) || queue.waiting() != 3 {
			t.Fatalf("got %v, with %d waiting", at, queue.waiting())
		}
		start := time.Now()
		queue.end("gone")
		queue.end("a")
		if next := <-granted; next != "c" || !queue.take("c") || queue.take("d") {
			t.Fatalf("after a came %s", next)
		}
		if next := <-granted; next != "d" || time.Since(start) != time.Minute {
			t.Fatalf("%s came after %s", next, time.Since(start))
		}
	})
}
