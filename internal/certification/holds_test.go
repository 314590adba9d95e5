package certification

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

// run reads rows such as "a/slow" for a failure and "+a" for a pass. Second 0 means that it has not ended.
func run(uid string, second int, rows ...string) Run {
	r := Run{Namespace: "ns", Name: uid, UID: uid, Started: epoch}
	if second > 0 {
		r.Ended = at(second)
	}
	for _, row := range rows {
		if variant, passed := strings.CutPrefix(row, "+"); passed {
			r.Passed = append(r.Passed, variant)
			continue
		}
		variant, reason, _ := strings.Cut(row, "/")
		r.Failures = append(r.Failures, Failure{Variant: variant, Reason: reason, Message: "by " + uid})
	}
	return r
}

func unreadable(r Run) Run { r.Unreadable = true; return r }

func own(r Run) Run { r.Own = true; return r }

// node carries each decision into the next, as a record does.
type node struct {
	Input
	last Decision
}

func newNode() *node {
	return &node{Input: Input{Now: at(1000), Match: func(Failure) (bool, error) { return true, nil }}}
}

func (n *node) see(runs ...Run) *node {
	n.Runs = runs
	n.last = Decide(n.Input)
	n.Held, n.Answered = n.last.Holds, n.last.Answered
	return n
}

func (n *node) clear(id string) *node {
	n.Answered = Clear(n.Input, id)
	n.Held = slices.DeleteFunc(n.Held, func(h record.Hold) bool { return h.ID == id })
	return n.see(n.Runs...)
}

func (n *node) policy(match bool, err error) *node {
	n.Match = func(Failure) (bool, error) { return match, err }
	return n.see(n.Runs...)
}

func (n *node) keeping() *node { n.KeepOnDelete = true; return n }

func (n *node) String() string {
	var holds []string
	for _, h := range n.Held {
		holds = append(holds, h.ID+" "+h.Message)
	}
	return strings.Join(holds, "; ")
}

func TestWhatHoldsANode(t *testing.T) {
	x, broken := run("x", 10, "a/slow"), errors.New("broken")
	const held = "a/slow by x"
	for name, c := range map[string]struct {
		node *node
		want string
	}{
		"a pass drops its variant alone, even in a failed run": {newNode().see(run("x", 10, "a/slow", "b/slow"), run("y", 20, "+a", "c/hung")), "b/slow by x; c/hung by y"},
		"a run that does not list the node changes nothing":    {newNode().see(x, run("y", 20)), held},
		"an earlier pass changes nothing":                      {newNode().see(run("y", 5, "+a"), x), held},
		"fail, pass, fail is held by the last":                 {newNode().see(x, run("y", 20, "+a"), run("z", 30, "a/slow")), "a/slow by z"},
		"two runs make one hold with the earlier message":      {newNode().see(run("y", 20, "a/slow")).see(x, run("y", 20, "a/slow")), held},
		"deleting one of two keeps it":                         {newNode().see(x, run("y", 20, "a/slow")).see(run("y", 20, "a/slow")), "a/slow by y"},
		"deleting both drops it":                               {newNode().see(x, run("y", 20, "a/slow")).see(), ""},
		"unless the pool keeps it":                             {newNode().keeping().see(x).see(), held},
		"a kept hold still goes with a pass":                   {newNode().keeping().see(x).see(run("y", 20, "+a")), ""},
		"deleting the pass does not bring the failure back":    {newNode().see(x, run("y", 20, "+a")).see(x), ""},
		"failure wins in the same second":                      {newNode().see(x, run("y", 10, "+a")), held},
		"failure wins in both lists":                           {newNode().see(run("x", 10, "a/slow", "+a")), held},
		"a run in both lists passes no earlier failure":        {newNode().see(x, run("y", 20, "a/hung", "+a")), "a/hung by y; " + held},
		"a pass from the future waits":                         {newNode().see(x, run("y", 2000, "+a")), held},
		"a pass in a run that goes on waits":                   {newNode().see(x, run("y", 0, "+a")), held},
		"a failure in a run that goes on holds":                {newNode().see(run("x", 0, "a/slow"), run("y", 20, "+a")), held},
		"a run that reopens keeps its hold":                    {newNode().see(x).see(run("x", 0)), held},
		"and so does one that ends again without the node":     {newNode().see(x).see(run("x", 0)).see(run("x", 30)), held},
		"until it passes the node":                             {newNode().see(x).see(run("x", 0)).see(run("x", 30, "+a")), ""},
		"a reopened run's old row yields to a pass":            {newNode().see(x).see(run("x", 0, "a/slow"), run("y", 20, "+a")), ""},
		"reopening does not undo a pass":                       {newNode().see(x, run("y", 20, "+a")).see(run("x", 0, "a/slow")), ""},
		"a cleared result stays cleared":                       {newNode().see(x, run("y", 20, "a/slow")).clear("a/slow"), ""},
		"a clear leaves the other holds":                       {newNode().see(run("x", 10, "a/slow", "b/slow")).clear("b/slow"), held},
		"another run raises it again, even an earlier one":     {newNode().see(x).clear("a/slow").see(x, run("y", 5, "a/slow")), "a/slow by y"},
		"and so does a new end of the same run":                {newNode().see(x).clear("a/slow").see(run("x", 30, "a/slow")), held},
		"a clear during the run covers its end":                {newNode().see(run("x", 0, "a/slow")).clear("a/slow").see(x), ""},
		"but not its next end":                                 {newNode().see(run("x", 0, "a/slow")).clear("a/slow").see(x).see(run("x", 30, "a/slow")), held},
		"an unreadable list keeps the hold":                    {newNode().see(x).see(unreadable(run("x", 10))), held},
		"also in a run that goes on past an earlier pass":      {newNode().see(run("x", 0, "a/slow")).see(unreadable(run("x", 0)), run("y", 20, "+a")), held},
		"which does not answer it once it is deleted either":   {newNode().keeping().see(run("x", 0, "a/slow")).see(run("y", 20, "+a")), held},
		"an unreadable run passes nothing":                     {newNode().see(x, unreadable(run("y", 20, "+a"))), held},
		"a pass counts only after an unreadable run's end":     {newNode().see(x).see(unreadable(run("x", 30)), run("y", 20, "+a")), held},
		"our own verdict outlives its object":                  {newNode().see(own(x)).see(), held},
		"a wider policy holds":                                 {newNode().policy(false, nil).see(x).policy(true, nil), held},
		"but not for a failure that was passed":                {newNode().policy(false, nil).see(x, run("y", 20, "+a")).see(x).policy(true, nil), ""},
		"a narrower policy lets go":                            {newNode().see(x).policy(false, nil), ""},
		"a policy that fails drops nothing":                    {newNode().see(x).policy(false, broken), held},
		"and raises nothing":                                   {newNode().policy(false, broken).see(x), ""},
	} {
		if got := c.node.String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestADecisionSaysWhenToLookAgainAndWhatFailed(t *testing.T) {
	n := newNode().see(run("x", 10, "a/slow"), run("y", 3000, "+a"), run("z", 2000, "+a")).policy(false, errors.New("broken"))
	if !n.last.LookAgain.Equal(at(2000)) || n.last.PolicyError == nil {
		t.Fatalf("got %v and %v", n.last.LookAgain, n.last.PolicyError)
	}
}

func TestHundredsOfAnsweredFailuresTakeLittleRoom(t *testing.T) {
	var runs []Run
	for i := 1; i <= 300; i++ {
		runs = append(runs, run(fmt.Sprint("x", i), i, "a/slow"))
	}
	n := newNode().see(runs...)
	if sources := len(n.Held[0].Sources); sources > maxSources {
		t.Fatalf("the hold names %d sources", sources)
	}
	if n.clear("a/slow"); n.String() != "" || len(n.Answered["a/slow"].Results) > maxResults {
		t.Fatalf("holds %q, answered %v", n, n.Answered)
	}
}
