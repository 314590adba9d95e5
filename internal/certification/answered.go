package certification

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
)

// maxResults is how many failures an Answered names singly. Older ones fold into its date.
const maxResults = 4

// answer reports whether a pass or a clear has dealt with the claim. It notes a pass in the record's
// terms, so that deleting the passing run does not bring the failure back.
func (d *Decision) answer(id string, c claim, passed time.Time) bool {
	answered := d.Answered[id]
	if i := slices.IndexFunc(answered.Results, c.covered); i >= 0 {
		if answered.Results[i].Open && !c.Open {
			// The cleared failure now has its date. Another end of the same object will be a new result.
			answered.Results = slices.Clone(answered.Results)
			answered.Results[i] = c.Result
			d.remember(id, answered)
		}
		return true
	}
	switch {
	case c.Open:
		return false
	case c.At.Before(answered.Before):
		return true
	case passed.After(c.At):
		d.remember(id, with(answered, c.Result))
		return true
	}
	return false
}

// covered reports whether r is this claim's failure, seen now or at another stage of its run.
func (c claim) covered(r record.Result) bool {
	if r.UID != c.UID {
		return false
	}
	if r.Open || c.Open {
		return r.Digest == c.Digest
	}
	return r.At.Equal(c.At)
}

func (d *Decision) remember(id string, answered record.Answered) {
	if d.Answered == nil {
		d.Answered = map[string]record.Answered{}
	}
	d.Answered[id] = answered
}

// with adds a result. Results of one second fold together or not at all, since a date cannot tell them apart.
func with(answered record.Answered, result record.Result) record.Answered {
	results := append(slices.Clone(answered.Results), result)
	slices.SortStableFunc(results, func(a, b record.Result) int { return a.At.Compare(b.At) })
	if len(results) > maxResults {
		keepFrom := results[len(results)-maxResults].At
		results = slices.DeleteFunc(results, func(r record.Result) bool {
			folds := !r.Open && r.At.Before(keepFrom)
			if next := r.At.Add(time.Second); folds && next.After(answered.Before) {
				answered.Before = next
			}
			return folds
		})
	}
	answered.Results = results
	return answered
}

// Clear returns in.Answered with every failure that now stands behind the hold added to it.
func Clear(in Input, id string) map[string]record.Answered {
	d := Decision{Answered: maps.Clone(in.Answered)}
	claims := d.listedClaims(in)
	addRemembered(claims, in)
	slices.SortFunc(claims[id], oldestFirst)
	for _, c := range claims[id] {
		if !d.answer(id, c, time.Time{}) {
			d.remember(id, with(d.Answered[id], c.Result))
		}
	}
	return d.Answered
}
