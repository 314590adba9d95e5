package pairing

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/node/record"
)

// play runs an isolation to its end. The verdict of a pair is the worse of its nodes'.
func play(t *testing.T, nodes []Node, limit int, verdict func(node string) record.TestVerdict) (Plan, []Test) {
	var tests []Test
	for range 1000 {
		next := Next(nodes, tests, limit)
		if next.Done {
			return next, tests
		}
		if len(next.Start) == 0 || len(next.Start) > limit {
			t.Fatalf("%d tests start after %v", len(next.Start), tests)
		}
		for _, test := range next.Start {
			verdicts := []record.TestVerdict{verdict(test.Pair[0]), verdict(test.Pair[1])}
			for _, worse := range []record.TestVerdict{record.Passed, record.Failed, record.NoVerdict} {
				if slices.Contains(verdicts, worse) {
					test.Verdict = worse
				}
			}
			tests = append(tests, test)
		}
	}
	t.Fatal("it does not end")
	return Plan{}, nil
}

func suspects(count int) (nodes []Node) {
	for i := range count {
		nodes = append(nodes, Node{Name: fmt.Sprintf("n%02d", i), Suspect: true, Free: true})
	}
	return nodes
}

func failing(names ...string) func(string) record.TestVerdict {
	return func(node string) record.TestVerdict {
		if slices.Contains(names, node) {
			return record.Failed
		}
		return record.Passed
	}
}

func TestOneBadNodeIsFoundInThreeRoundsWhereverItIs(t *testing.T) {
	for size, most := range map[int]int{64: 38, 63: 38, 16: 14, 5: 6} {
		for _, bad := range suspects(size) {
			found, tests := play(t, suspects(size), 16, failing(bad.Name))
			if _, blamed := found.Blamed[bad.Name]; !blamed || len(found.Blamed) != 1 || found.Doubt != "" || len(tests) > most || tests[len(tests)-1].Round > 3 {
				t.Fatalf("%s of %d: %+v after %v", bad.Name, size, found, tests)
			}
		}
	}
}

func TestNoGoodNodeIsBlamedAndNoPairLeavesItsClique(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		nodes, cliques, truth := suspects(1+random.IntN(40)), map[string]string{}, map[string]record.TestVerdict{}
		for i := range nodes {
			n := &nodes[i]
			n.Clique = fmt.Sprint(random.IntN(1 + len(nodes)/12))
			cliques[n.Name], truth[n.Name] = n.Clique, cmp.Or(map[int]record.TestVerdict{0: record.Failed, 1: record.Failed, 2: record.NoVerdict}[random.IntN(20)], record.Passed)
		}
		found, tests := play(t, nodes, 1+random.IntN(8), func(node string) record.TestVerdict { return truth[node] })
		for _, n := range nodes {
			_, blamed := found.Blamed[n.Name]
			if told := found.Unexplained[n.Name] != "" && found.Doubt != ""; (blamed && truth[n.Name] != record.Failed) || (truth[n.Name] != record.Passed && !blamed && !told) {
				t.Fatalf("%s is %s: %+v after %v", n.Name, truth[n.Name], found, tests)
			}
		}
		if slices.ContainsFunc(tests, func(test Test) bool { return cliques[test.Pair[0]] != cliques[test.Pair[1]] }) {
			t.Fatalf("a pair leaves its clique: %v", tests)
		}
	}
}

func TestWhatIsNoSingleNodesFaultIsSaidToBeSo(t *testing.T) {
	flakes := 2
	for want, verdict := range map[string]func(string) record.TestVerdict{
		"[] 3 of 4 pairs have failed": failing("n00", "n02", "n04"),
		"[] every node has passed":    failing(),
		"[n00 n01] ":                  failing("n00", "n01"),
		"[] every node has passed in a pair, so the failure did not repeat": func(node string) record.TestVerdict {
			if node == "n03" && flakes > 0 {
				flakes--
				return record.Failed
			}
			return record.Passed
		},
	} {
		found, _ := play(t, suspects(8), 4, verdict)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(found.Blamed)), " ", found.Doubt); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPartnerUnderAJobIsWaitedFor(t *testing.T) {
	nodes := append(suspects(1), Node{Name: "busy", Passed: true})
	if next := Next(nodes, nil, 4); next.Done || len(next.Start) > 0 {
		t.Errorf("got %+v", next)
	}
}
