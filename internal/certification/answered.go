package certification

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
)

// maxResults is how many failures an Answered names singly. Older ones fold into its date.
const maxResults = 4

// crowded is the number of results and dates in a record above which it keeps only what it must.
const crowded = 24

// answer reports whether a pass or a clear has dealt with the claim. It notes a pass in the record's
// terms, so that deleting the passing run does not bring the failure back.
func (d *Decision) answer(id string, c claim, passed bool) bool {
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
	case passed:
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
	return r.At.Equal(c.At) || (c.run != nil && r.At.Equal(c.run.DatedAhead)) // as an earlier release has stored it
}

func (d *Decision) remember(id string, answered record.Answered) {
	if d.Answered == nil {
		d.Answered = map[string]record.Answered{}
	}
	d.Answered[id] = answered
}

func with(answered record.Answered, result record.Result) record.Answered {
	answered.Results = append(slices.Clone(answered.Results), result)
	return fold(answered, maxResults)
}

// fold keeps so many results singly. Those of one second fold together or not at all, since a date cannot tell them apart.
func fold(answered record.Answered, keep int) record.Answered {
	results := slices.SortedStableFunc(slices.Values(answered.Results), func(a, b record.Result) int { return a.At.Compare(b.At) })
	if len(results) > keep {
		keepFrom := results[len(results)-keep].At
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

// makeRoom forgets the failures whose Certifications are gone. It waits until the record is crowded, since a list that
// cannot be read for a moment looks the same.
func (d *Decision) makeRoom(claims map[string][]claim) {
	size := 0
	for _, answered := range d.Answered {
		size += 1 + len(answered.Results)
	}
	if size <= crowded {
		return
	}
	for id, answered := range d.Answered {
		d.Answered[id] = fold(answered, 1)
		if _, claimed := claims[id]; !claimed {
			delete(d.Answered, id)
		}
	}
}

// notAhead returns a copy in which no date covers the failures that are still to come.
func notAhead(all map[string]record.Answered, now time.Time) map[string]record.Answered {
	all = maps.Clone(all)
	for id, answered := range all {
		if answered.Before.After(now.Add(time.Second)) {
			answered.Before = now.Truncate(time.Second)
			all[id] = answered
		}
	}
	return all
}

// Clear returns in.Answered with every failure that now stands behind the hold added to it.
func Clear(in Input, id string) map[string]record.Answered {
	d := Decision{Answered: maps.Clone(in.Answered)}
	claims := d.listedClaims(in)
	addRemembered(claims, in)
	slices.SortFunc(claims[id], oldestFirst)
	for _, c := range claims[id] {
		if !d.answer(id, c, false) {
			d.remember(id, with(d.Answered[id], c.Result))
		}
	}
	return d.Answered
}
