package certification

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuward/gpuward/internal/node/record"
)

// ahead is a run that was written at its second, and claims a later one.
func ahead(r Run, claimed int) Run {
	r.DatedAhead = at(claimed)
	return r
}

// written gives runs their order within a second.
func written(runs ...Run) []Run {
	for i := range runs {
		runs[i].Written, runs[i].Revision = runs[i].Ended, fmt.Sprint(i+1)
	}
	return runs
}

func TestADateAheadOrdersNothing(t *testing.T) {
	failure, pass := run("x", 10, "a/slow"), run("y", 10, "+a")
	poisoned := newNode()
	poisoned.Answered = map[string]record.Answered{"a/slow": {Before: at(30_000)}}
	stored := newNode()
	stored.Answered = map[string]record.Answered{"a/slow": {Results: []record.Result{{UID: "x", At: at(500)}}}}
	for name, c := range map[string]struct {
		node *node
		held bool
	}{
		"a pass whose date has come, and that was there before the failure": {newNode().see(written(ahead(pass, 35), failure)...), true},
		"one that was written after it":                                     {newNode().see(written(failure, ahead(pass, 35))...), false},
		"but not before its date":                                           {newNode().see(written(failure, ahead(pass, 2000))...), true},
		"a pass after a failure that is dated ahead":                        {newNode().see(written(ahead(failure, 30_000), pass)...), false},
		"a pass before it":                                                  {newNode().see(written(pass, ahead(failure, 30_000))...), true},
		"a failure after an earlier release has folded dates ahead":         {poisoned.see().see(run("z", 1000, "a/slow")), true},
		"a failure that it has cleared by its date ahead":                   {stored.see(written(ahead(failure, 500))...), false},
	} {
		if held := len(c.node.Held) > 0; held != c.held {
			t.Errorf("%s: that the node is held is %t", name, held)
		}
	}
}

func TestWhatIsAnsweredNeverFillsTheRecord(t *testing.T) {
	for _, deleted := range []bool{true, false} {
		n, runs := newNode(), []Run{}
		for round := 1; round <= 10; round++ {
			var failures, passes []string
			for variant := range 16 {
				failures = append(failures, fmt.Sprintf("variant-%d/%s", variant, []string{"ThresholdViolation", "WorkloadFailed"}[round%2]))
				passes = append(passes, fmt.Sprint("+variant-", variant))
			}
			if deleted {
				runs = nil
			}
			runs = append(runs, run(fmt.Sprintf("%036d", round), 2*round, failures...))
			n.see(runs...)
			if _, err := record.Encode(&record.Record{Holds: n.Held, Answered: n.Answered}); err != nil || len(n.Held) != 16 {
				t.Fatalf("round %d has %d holds: %v", round, len(n.Held), err)
			}
			runs = append(runs, run(fmt.Sprint("pass-", round), 2*round+1, passes...))
			if n.see(runs...); len(n.Held) > 0 {
				t.Fatalf("round %d is held by %s", round, n)
			}
		}
	}
}

func TestReducingTheRunsChangesNoHoldAndLeavesFew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var runs []Run
		for i := range rapid.IntRange(0, 60).Draw(t, "runs") {
			rows := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"+a", "+b", "a/slow", "a/hung", "b/slow"}), 1, 2, rapid.ID).Draw(t, "rows")
			r := run(fmt.Sprint(i), rapid.IntRange(0, 40).Draw(t, "second"), rows...)
			if skew := rapid.SampledFrom([]int{0, 0, 0, 100, 5000}).Draw(t, "skew"); skew > 0 && !r.Ended.IsZero() {
				r = ahead(r, skew)
			}
			runs = append(runs, r)
		}
		written(runs...)
		if all, few := newNode().see(runs...), newNode().see(Reduce(slices.Clone(runs), at(1000))...); all.String() != few.String() {
			t.Fatalf("all runs give %q, and the reduced ones %q", all, few)
		}
	})
	var years []Run
	for i := range 500 {
		years = append(years, run(fmt.Sprint(i), i+1, []string{"a/slow", "+a"}[i%2]))
	}
	few := Reduce(slices.Clone(years), at(1000))
	failures := slices.DeleteFunc(years, func(r Run) bool { return len(r.Passed) > 0 })
	if n := newNode().see(few...).see(failures...); len(few) > 10 || len(n.Held) > 0 {
		t.Fatalf("%d runs are left, and deleting the passes brings back %q", len(few), n)
	}
}
