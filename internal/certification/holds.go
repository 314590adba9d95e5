// Package certification decides, from the Certifications and a node's record, which certification holds the node has.
package certification

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
)

// maxSources is how many Certifications a hold remembers, in case they become unreadable.
const maxSources = 3

// Run is one Certification, as far as it concerns one node.
type Run struct {
	Namespace, Name, UID string
	// Own marks a run that gpuward made.
	Own     bool
	Started time.Time
	// Ended is zero until the run has a completion time. If that time is after Written, it is in DatedAhead instead.
	Ended, DatedAhead time.Time
	// Written is when the API server stored the run's conditions, by its own clock. Revision is the resourceVersion.
	Written  time.Time
	Revision string
	// Unreadable is true if one of its lists could not be read, and so may hide a failure.
	Unreadable bool
	// Blameless is true for a test whose failures gpuward judges itself, and Withheld for one whose passes count for nothing yet.
	Blameless, Withheld bool
	Failures            []Failure
	// Passed has the variants whose succeeded list names the node.
	Passed []string
}

// Failure is one row of a failed list.
type Failure struct {
	Domain, Variant, Reason, Message string
	// Recovered marks a row that an operator released under NVSentinel.
	Recovered bool
}

// ID is the id of the hold that the failure raises.
func (f Failure) ID() string { return f.Variant + "/" + f.Reason }

// Input is all that the decision depends on.
type Input struct {
	Now time.Time
	// Runs has every Certification that lists the node or that one of its holds names, in any order.
	// One that is absent has been deleted.
	Runs         []Run
	Match        func(Failure) (bool, error)
	KeepOnDelete bool
	Held         []record.Hold
	Answered     map[string]record.Answered
}

// Decision is the holds that should stand, ordered by id, and what the record must remember.
type Decision struct {
	Holds    []record.Hold
	Answered map[string]record.Answered
	// LookAgain is when a pass that is dated in the future takes effect.
	LookAgain time.Time
	// PolicyError is set if a policy failed. That raised no hold and released none.
	PolicyError error
}

// claim is one run's case for one hold.
type claim struct {
	record.Source
	variant, message string
	// run is nil for a claim that only the record remembers.
	run *Run
	// wanted is false if the policies let it go.
	wanted bool
}

// Decide is a pure function, and does not depend on the order of in.Runs.
func Decide(in Input) Decision {
	d := Decision{Answered: notAhead(in.Answered, in.Now), LookAgain: nextPass(in.Runs, in.Now)}
	claims := d.listedClaims(in)
	addRemembered(claims, in)
	for _, id := range slices.Sorted(maps.Keys(claims)) {
		slices.SortFunc(claims[id], oldestFirst)
		standing := slices.DeleteFunc(claims[id], func(c claim) bool {
			return d.answer(id, c, passedAfter(in.Runs, c.variant, c.At, c.run, in.Now)) || !c.wanted
		})
		if len(standing) > 0 {
			d.Holds = append(d.Holds, hold(id, standing, in))
		}
	}
	d.makeRoom(claims)
	return d
}

func (d *Decision) listedClaims(in Input) map[string][]claim {
	claims := map[string][]claim{}
	for r, run := range in.Runs {
		if run.Blameless {
			continue
		}
		for _, f := range run.Failures {
			c := claim{Source: source(run, f), variant: f.Variant, message: f.Message, run: &in.Runs[r]}
			old := find(in.Held, f.ID())
			// A run that reopens still shows its old rows, and they keep their old date.
			if i := slices.IndexFunc(old.Sources, c.sameRow); c.Open && i >= 0 && !old.Sources[i].Open {
				c.Result = old.Sources[i].Result
			}
			if c.Open || !c.At.Before(d.Answered[f.ID()].Before) { // spares the policies a failure that is long dealt with
				c.wanted = d.match(in, f, old.ID != "") && !f.Recovered
			}
			claims[f.ID()] = append(claims[f.ID()], c)
		}
	}
	return claims
}

// match changes nothing where a policy fails.
func (d *Decision) match(in Input, f Failure, held bool) bool {
	matched, err := in.Match(f)
	if err != nil {
		d.PolicyError = err
		return held
	}
	return matched
}

func source(run Run, f Failure) record.Source {
	result := record.Result{UID: run.UID, At: run.Ended, Digest: text.Digest(f.Message)}
	if run.Ended.IsZero() {
		result.At, result.Open = run.Started, true
	}
	return record.Source{Namespace: run.Namespace, Name: run.Name, Own: run.Own, Result: result}
}

func (c claim) sameRow(s record.Source) bool { return s.UID == c.UID && s.Digest == c.Digest }

// addRemembered keeps a failure standing when its run no longer shows it: the run has reopened, has
// become unreadable, or has ended again without a verdict on this node.
func addRemembered(claims map[string][]claim, in Input) {
	for _, h := range in.Held {
		for _, s := range h.Sources {
			if slices.ContainsFunc(claims[h.ID], func(c claim) bool { return c.run != nil && c.UID == s.UID }) {
				continue
			}
			i := slices.IndexFunc(in.Runs, func(r Run) bool { return r.UID == s.UID })
			if i < 0 && !s.Own && !in.KeepOnDelete {
				continue
			}
			if i < 0 && (s.Open || s.At.After(in.Now)) {
				s.At = in.Now // its start would make an earlier pass look later, and a date ahead a later one earlier
			}
			if i < 0 || !in.Runs[i].Ended.IsZero() {
				s.Open = false
			}
			// The list that cannot be read may fail the node again, at its own date.
			if i >= 0 && in.Runs[i].Unreadable && in.Runs[i].Ended.After(s.At) {
				s.At = in.Runs[i].Ended
			}
			claims[h.ID] = append(claims[h.ID], claim{Source: s, variant: h.Variant, message: h.Message, wanted: true})
		}
	}
}

// oldestFirst puts open runs last, since they will end after every run that has ended.
func oldestFirst(a, b claim) int {
	if a.Open != b.Open {
		if a.Open {
			return 1
		}
		return -1
	}
	return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.UID, b.UID), cmp.Compare(a.message, b.message))
}

func hold(id string, claims []claim, in Input) record.Hold {
	h := record.Hold{
		ID: id, Kind: record.Certification, Since: in.Now,
		Variant: claims[0].variant, Message: text.Line(claims[0].message, record.MaxMessage),
	}
	if old := find(in.Held, id); old.ID != "" {
		h.Since = old.Since
	}
	for _, c := range claims {
		h.Sources = append(h.Sources, c.Source)
	}
	if extra := len(h.Sources) - maxSources; extra > 0 {
		h.Sources = slices.Delete(h.Sources, 1, 1+extra) // the oldest has the message, the newest the date
	}
	return h
}

func find(held []record.Hold, id string) record.Hold {
	if i := slices.IndexFunc(held, func(h record.Hold) bool { return h.ID == id }); i >= 0 {
		return held[i]
	}
	return record.Hold{}
}
