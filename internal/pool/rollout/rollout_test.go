package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// fleet plays the nodes' part: work that has been given ends in the next round.
type fleet struct {
	step  task.RolloutStep
	nodes []Node
	pools []v1alpha1.GPUPool
	now   time.Time
	// bad nodes fail their work.
	bad  []string
	last Round
}

func newFleet(size, slots int, spec contract.Rollout) *fleet {
	f := &fleet{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), pools: make([]v1alpha1.GPUPool, 1)}
	spec.Action = "update"
	f.step = task.RolloutStep{Name: "r", Spec: spec, Began: f.now}
	f.pools[0].Name, f.pools[0].Spec.Budget.Max = "p", new(intstr.FromInt(slots))
	for i := range size {
		f.nodes = append(f.nodes, Node{Name: fmt.Sprint("n", i), Pool: "p", Selected: true})
	}
	return f
}

// play returns the nodes of each round, until one gives no work.
func (f *fleet) play() (rounds [][]string) {
	for {
		f.now = f.now.Add(time.Minute)
		if f.last = Next(f.step, f.nodes, f.pools, f.now); len(f.last.Assign) == 0 {
			return rounds
		}
		rounds = append(rounds, slices.Sorted(maps.Keys(f.last.Assign)))
		for i := range f.nodes {
			n := &f.nodes[i]
			if order, given := f.last.Assign[n.Name]; given {
				w := record.Work{Order: order, State: record.WorkDone, Ended: f.now, Started: 1, Undoable: true}
				if n.Held = slices.Contains(f.bad, n.Name) && !order.Undo; n.Held {
					w.State = record.WorkFailed
				}
				n.Works, n.Out = append(n.Works, w), n.Held
			}
		}
	}
}

func (f *fleet) expect(t *testing.T, rounds string, finished bool) {
	t.Helper()
	if got := fmt.Sprint(f.play()); got != rounds || f.last.Progress.Finished != finished {
		t.Fatalf("got %s, want %s: %+v", got, rounds, f.last.Progress)
	}
}

func TestCanariesSoakAndThenWavesGrowWithIdleNodesFirst(t *testing.T) {
	f := newFleet(10, 5, contract.Rollout{Soak: "1d"})
	f.nodes[0].Busy, f.nodes[1].Out, f.nodes[2].Selected = true, true, false
	f.expect(t, "[[n3]]", false)
	f.now = f.now.Add(24 * time.Hour)
	f.expect(t, "[[n4 n5] [n6 n7 n8 n9] [n0]]", true)
	if want := (contract.RolloutCounts{Total: 9, Done: 8, LeftOut: 1}); f.last.Progress.Status.RolloutCounts != want {
		t.Errorf("got %+v", f.last.Progress.Status)
	}
	f.nodes[1].Out, f.step.Began = false, f.now
	f.expect(t, "[[n1]]", true)
}

func TestFailuresPauseUntilTheyAreAcknowledgedAndAnUndoTakesOnlyChangedNodes(t *testing.T) {
	f := newFleet(9, 1, contract.Rollout{MaxFailures: 1})
	f.bad = []string{"n0", "n2", "n4"}
	for _, c := range [][2]string{{"[[n0]]", "the canary n0"}, {"[[n1] [n2 n3] [n4 n5]]", "2 of its nodes have failed"}} {
		if f.expect(t, c[0], false); !strings.Contains(f.last.Progress.Halt, c[1]) {
			t.Fatalf("got %+v", f.last.Progress)
		}
		f.step.Acknowledged = f.last.Progress.LastFailure
	}
	f.step.Undo = true
	f.expect(t, "[[n0 n1] [n2 n3] [n4 n5]]", true)
}

func TestGroupsGoWholeAndMustFitTheBudget(t *testing.T) {
	f := newFleet(6, 2, contract.Rollout{GroupBy: "rack"})
	for i := range f.nodes {
		f.nodes[i].Group = fmt.Sprint(i % 2)
	}
	if _, _, err := Waves(f.step, f.nodes, f.pools); err == nil || !strings.Contains(err.Error(), "3 nodes with rack=") {
		t.Fatalf("got %v", err)
	}
	f.pools[0].Spec.Budget.Max = new(intstr.FromInt(3))
	f.expect(t, "[[n0 n2 n4] [n1 n3 n5]]", true)
}

func TestANodeOfAnotherRolloutIsWaitedFor(t *testing.T) {
	f := newFleet(1, 1, contract.Rollout{})
	f.nodes[0].Out, f.nodes[0].Works = true, []record.Work{{Order: record.Order{Rollout: "other"}, State: record.WorkRunning}}
	f.expect(t, "[]", false)
	f.nodes[0].Out, f.nodes[0].Works[0].State = false, record.WorkDone
	f.expect(t, "[[n0]]", true)
}

func TestTenThousandNodesAreEachDoneOnce(t *testing.T) {
	done := slices.Concat(newFleet(10_000, 500, contract.Rollout{}).play()...)
	if distinct := len(sets.New(done...)); len(done) != 10_000 || distinct != 10_000 {
		t.Errorf("%d times work was given, to %d nodes", len(done), distinct)
	}
}

func TestAFailedUndoDoesNotSpareTheNextTryItsCanaries(t *testing.T) {
	f := newFleet(4, 4, contract.Rollout{Soak: "1h"})
	failed := record.Work{Order: record.Order{Action: "update", Rollout: "r", Undo: true}, State: record.WorkFailed, Started: 1, Ended: f.now.Add(-time.Hour)}
	f.nodes[0].Works = []record.Work{failed}
	f.expect(t, "[[n1]]", false)
}
