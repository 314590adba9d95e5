package certification

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The command line can still name another seed.
	_, _ = flag.Set("rapid.seed", "20261225"), flag.Set("rapid.checks", "1000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// drawRuns has few seconds and rows, so that ties and overlaps are common.
func drawRuns(t *rapid.T) []Run {
	var runs []Run
	for i := range rapid.IntRange(0, 10).Draw(t, "count") {
		rows := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a/slow", "a/hung", "b/slow", "+a", "+b"}), 0, 3, rapid.ID).Draw(t, "rows")
		runs = append(runs, run(fmt.Sprint("r", i), rapid.IntRange(0, 8).Draw(t, "second"), rows...))
	}
	return runs
}

func ids(n *node) []string {
	var ids []string
	for _, h := range n.Held {
		ids = append(ids, h.ID)
	}
	return ids
}

// expected says the rule in the plainest way: a failure holds unless a later run has cleanly passed its variant.
func expected(runs []Run) []string {
	var ids []string
	for _, failed := range runs {
		for _, f := range failed.Failures {
			if failed.Ended.IsZero() || !slices.ContainsFunc(runs, func(r Run) bool {
				return r.Ended.After(failed.Ended) && slices.Contains(r.Passed, f.Variant) &&
					!slices.ContainsFunc(r.Failures, func(other Failure) bool { return other.Variant == f.Variant })
			}) {
				ids = append(ids, f.ID())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestTheHoldsDoNotDependOnTheOrderOfArrival(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := drawRuns(t)
		shuffled, oneByOne := rapid.Permutation(runs).Draw(t, "order"), newNode()
		for i := range shuffled {
			oneByOne.see(shuffled[:i+1]...)
		}
		atOnce := newNode().see(runs...)
		if oneByOne.String() != atOnce.String() || !slices.Equal(ids(atOnce), expected(runs)) {
			t.Fatalf("one by one %q, at once %q, expected %v", oneByOne, atOnce, expected(runs))
		}
	})
}

func TestDecidingAgainChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := drawRuns(t)
		n := newNode().see(runs...)
		first := n.last
		if n.see(rapid.Permutation(runs).Draw(t, "order")...); !reflect.DeepEqual(first, n.last) {
			t.Fatalf("first %+v\nthen  %+v", first, n.last)
		}
	})
}

func TestDeletingRunsNeverRaisesAHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := drawRuns(t)
		n := newNode().see(runs...)
		before := ids(n)
		n.see(rapid.Permutation(runs).Draw(t, "order")[rapid.IntRange(0, len(runs)).Draw(t, "deleted"):]...)
		if slices.ContainsFunc(ids(n), func(id string) bool { return !slices.Contains(before, id) }) {
			t.Fatalf("before %v, after %v", before, ids(n))
		}
	})
}

func TestListsThatBecomeUnreadableReleaseNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := slices.DeleteFunc(drawRuns(t), func(r Run) bool { return r.Ended.IsZero() })
		n := newNode().see(runs...)
		before := ids(n)
		for i := range runs {
			if rapid.Bool().Draw(t, "unreadable") {
				runs[i].Unreadable, runs[i].Failures = true, nil
			}
		}
		if n.see(runs...); !slices.Equal(before, ids(n)) {
			t.Fatalf("before %v, after %v", before, ids(n))
		}
	})
}

func TestAClearLastsUntilANewFailure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := drawRuns(t)
		n := newNode().see(runs...)
		for _, id := range ids(n) {
			n.clear(id)
		}
		if n.String() != "" {
			t.Fatalf("still held by %q", n)
		}
		if n.see(append(runs, run("new", 9, "a/slow"))...); n.String() != "a/slow by new" {
			t.Fatalf("held by %q", n)
		}
	})
}
