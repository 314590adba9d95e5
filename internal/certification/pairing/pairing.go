// Package pairing finds the nodes that are to blame for a failed multi-node test, by testing two at a time.
package pairing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gpuward/gpuward/internal/node/record"
)

// needed is how many good partners a node must fail with, and how many tests with them may give no verdict.
const needed = 2

// Node has taken part in the failed run.
type Node struct {
	Name, Clique string
	// Suspect is true while that failure holds it, and Passed if the run has passed it.
	Suspect, Passed bool
	// Free is true if a test may use it now.
	Free bool
}

// Test is one pair's. In the first round both are suspects, and later one is.
type Test struct {
	Pair  [2]string
	Round int
	// Verdict is empty while it runs.
	Verdict record.TestVerdict
}

// Other returns a node's partner, or "" if it is not in the test.
func (t Test) Other(node string) string {
	if i := slices.Index(t.Pair[:], node); i >= 0 {
		return t.Pair[1-i]
	}
	return ""
}

// Plan is what follows from the tests so far.
type Plan struct {
	Start []Test
	// Blamed has, for each such node, good ones of its clique.
	Blamed map[string][]string
	// Unexplained says, by node, why a suspect is neither blamed nor known to be good.
	Unexplained map[string]string
	// Done is true when nothing is left to test. Doubt then says what a person should know, if anything.
	Done  bool
	Doubt string
}

type search struct {
	Plan
	nodes []Node
	// tests are by node. taken nodes are in a test that runs, or is about to.
	tests       map[string][]Test
	good, taken map[string]bool
	open, limit int
	firstRound  map[record.TestVerdict]int
}

// Next is a pure function. Limit caps the tests that run at once.
func Next(nodes []Node, tests []Test, limit int) Plan {
	s := newSearch(nodes, tests, limit)
	s.pairUp()
	if s.firstRound[""] > 0 {
		return s.Plan
	}
	failed, passed := s.firstRound[record.Failed], s.firstRound[record.Passed]
	if failed > passed && failed+passed > 2 {
		s.Done, s.Doubt = true, fmt.Sprintf("%d of %d pairs have failed, so the fabric or the test is at fault", failed, failed+passed)
		for _, n := range s.suspects() {
			s.Unexplained[n.Name] = s.Doubt
		}
		return s.Plan
	}
	waiting := false
	for _, n := range s.suspects() {
		waiting = s.examine(n) || waiting
	}
	if s.open > 0 { // a test that runs may yet give them a partner
		clear(s.Unexplained)
	}
	s.Done = s.open == 0 && !waiting
	if s.Done && len(s.Unexplained) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(s.Unexplained)))
		s.Doubt = fmt.Sprintf("%d nodes are neither blamed nor cleared; for %s, %s", len(s.Unexplained), first, s.Unexplained[first])
	} else if s.Done && len(s.Blamed) == 0 && len(tests) > 0 {
		s.Doubt = "every node has passed in a pair, so the failure did not repeat; it may need more nodes, or the fabric may be at fault"
	}
	return s.Plan
}

func newSearch(nodes []Node, tests []Test, limit int) *search {
	s := &search{
		Plan: Plan{Blamed: map[string][]string{}, Unexplained: map[string]string{}}, limit: limit,
		nodes: slices.SortedFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.Name, b.Name) }),
		tests: map[string][]Test{}, good: map[string]bool{}, taken: map[string]bool{}, firstRound: map[record.TestVerdict]int{},
	}
	for _, n := range nodes {
		s.good[n.Name] = n.Passed
	}
	for _, t := range tests {
		s.add(t)
	}
	return s
}

func (s *search) add(t Test) {
	if t.Verdict == "" {
		s.open++
	}
	if t.Round == 1 {
		s.firstRound[t.Verdict]++
	}
	for _, name := range t.Pair {
		s.tests[name] = append(s.tests[name], t)
		s.good[name] = s.good[name] || t.Verdict == record.Passed
		s.taken[name] = s.taken[name] || t.Verdict == ""
	}
}

func (s *search) start(a, b string, round int) {
	if s.open < s.limit {
		t := Test{Pair: [2]string{a, b}, Round: round}
		s.Start = append(s.Start, t)
		s.add(t)
	}
}

func (s *search) suspects() []Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n Node) bool { return !n.Suspect || s.good[n.Name] })
}

// pairUp leaves an odd node for the second round.
func (s *search) pairUp() {
	single := map[string]string{}
	for _, n := range s.suspects() {
		switch other := single[n.Clique]; {
		case len(s.tests[n.Name]) > 0 || !n.Free:
		case other == "":
			single[n.Clique] = n.Name
		default:
			s.start(other, n.Name, 1)
			delete(single, n.Clique)
		}
	}
}

// examine judges a suspect, or gives it another partner. It reports whether the suspect has yet to be judged.
func (s *search) examine(n Node) bool {
	var failedWith []string
	round, inVain := 1, 0
	for _, t := range s.tests[n.Name] {
		round = max(round, t.Round)
		if t.Round > 1 && t.Verdict == record.Failed {
			failedWith = append(failedWith, t.Other(n.Name))
		} else if t.Round > 1 && t.Verdict == record.NoVerdict {
			inVain++
		}
	}
	partners := s.partners(n)
	fresh := slices.DeleteFunc(slices.Clone(partners), func(p Node) bool { return slices.Contains(failedWith, p.Name) })
	switch i := slices.IndexFunc(fresh, func(p Node) bool { return p.Free && !s.taken[p.Name] }); {
	case len(failedWith) >= needed:
		s.Blamed[n.Name] = nil
		for _, p := range partners[:min(len(partners), 8)] {
			s.Blamed[n.Name] = append(s.Blamed[n.Name], p.Name)
		}
	case inVain >= needed:
		s.Unexplained[n.Name] = "its tests give no verdict: it is skipped, or their set-up fails"
	case len(fresh) == 0 && !s.taken[n.Name] && (n.Free || len(s.tests[n.Name]) > 0):
		s.Unexplained[n.Name] = "too few nodes of its clique have passed to be its partners, so the fabric or the test may be at fault"
	case i >= 0 && n.Free && !s.taken[n.Name]:
		s.start(n.Name, fresh[i].Name, round+1)
		return true
	default:
		return true
	}
	return false
}

// partners has first those that have only ever passed, since one that has not may be flaky.
func (s *search) partners(n Node) []Node {
	partners := slices.DeleteFunc(slices.Clone(s.nodes), func(p Node) bool { return !s.good[p.Name] || p.Clique != n.Clique })
	blots := func(p Node) int {
		return len(slices.DeleteFunc(slices.Clone(s.tests[p.Name]), func(t Test) bool { return t.Verdict == record.Passed }))
	}
	slices.SortStableFunc(partners, func(a, b Node) int { return blots(a) - blots(b) })
	return partners
}
