package certification

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// passedAt is when the run's passes take effect, or zero if it proves nothing. A run that has not ended may yet fail
// the same variant.
func (r *Run) passedAt() time.Time {
	if r.Unreadable || r.Withheld || len(r.Passed) == 0 {
		return time.Time{}
	}
	return cmp.Or(r.DatedAhead, r.Ended)
}

func (r *Run) passes(variant string, now time.Time) bool {
	at := r.passedAt()
	return !at.IsZero() && !at.After(now) && slices.Contains(r.Passed, variant) &&
		!slices.ContainsFunc(r.Failures, func(f Failure) bool { return f.Variant == variant })
}

// follows reports whether the run came after a failure. Where a date is ahead, only the order of the writes tells.
func (r *Run) follows(failedAt time.Time, failed *Run) bool {
	if failed == nil || (r.DatedAhead.IsZero() && failed.DatedAhead.IsZero()) {
		return r.Ended.After(failedAt)
	}
	return !r.Ended.Before(failedAt) && writeOrder(failed, r) < 0
}

func writeOrder(a, b *Run) int {
	sameSecond, _ := resourceversion.CompareResourceVersion(a.Revision, b.Revision) // 0 if they cannot be compared
	return cmp.Or(a.Written.Compare(b.Written), sameSecond)
}

func passedAfter(runs []Run, variant string, failedAt time.Time, failed *Run, now time.Time) bool {
	for i := range runs {
		if runs[i].passes(variant, now) && runs[i].follows(failedAt, failed) {
			return true
		}
	}
	return false
}

// nextPass is when the first pass that is dated in the future takes effect.
func nextPass(runs []Run, now time.Time) (next time.Time) {
	for i := range runs {
		if at := runs[i].passedAt(); at.After(now) && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	return next
}

// Reduce leaves out the runs of one node that can change no decision, so that a decision costs the same however many
// have ended. Those are the passes before the latest, and the failures that a record would only fold into a date.
func Reduce(runs []Run, now time.Time) (kept []Run) {
	type kind struct {
		name  string
		ahead bool
	}
	seen := map[kind]int{}
	slices.SortFunc(runs, func(a, b Run) int {
		return cmp.Or(b.Ended.Compare(a.Ended), writeOrder(&b, &a), cmp.Compare(a.UID, b.UID))
	})
	for _, run := range runs {
		needed := run.passedAt().After(now)
		for _, variant := range run.Passed {
			if k := (kind{variant, !run.DatedAhead.IsZero()}); run.passes(variant, now) {
				needed = needed || seen[k] == 0
				seen[k]++
			}
		}
		for _, f := range run.Failures {
			k := kind{name: f.ID()}
			needed = needed || seen[k] < 2*maxResults || run.Ended.IsZero() || !passedAfter(kept, f.Variant, run.Ended, &run, now)
			seen[k]++
		}
		if needed {
			kept = append(kept, run)
		}
	}
	return kept
}
