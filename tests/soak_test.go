package tests

import (
	"cmp"
	"errors"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	temporalclient "go.temporal.io/sdk/client"

	corev1 "k8s.io/api/core/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/workflows/contract"
)

var (
	soakSeed   = flag.Uint64("seed", 2, "seed of the soak; with an odd one the replicas elect a leader, and with an even one both lead")
	soakFaults = flag.Int("faults", 40, "how many disruptions the soak makes, beside the hosts' own faults")
	soakHosts  = flag.Int("hosts", 4, "how many hosts the soak has")
)

// soak strikes the machinery while the hosts fail. The seed fixes every choice, but not the timing.
type soak struct {
	*checked
	kubeTap, temporalTap *dev.Tap
	words                []string
	replicas             [2]*dev.Controller // under mu
	// busy has the parts that a disruption is still acting on.
	busy sync.Map
}

func TestNoRuleIsBrokenInASoak(t *testing.T) {
	t.Parallel()
	f := alone(t, dev.Servers{})
	s := &soak{}
	var tapped string
	s.kubeTap, s.temporalTap, tapped = f.tap()
	s.words = []string{tapped, fmt.Sprint("--leader-elect=", *soakSeed%2 == 1), "--max-verifying=2"}
	f.startController(s.words...)
	s.checked = f.check(dev.Bounds{Budget: max(*soakHosts/4, 1), Patience: 2 * patience, Registry: dev.StartRegistry()})
	f.changePool(`{faults: {flapLimit: 1, flapWindow: 1h, quietFor: 2s}, nodeSelector: {matchExpressions: [{key: unselected, operator: DoesNotExist}]}}`)
	s.replicas[0] = f.controller
	began := time.Now()

	var pods, hosts sync.WaitGroup
	running, stopPods := context.WithCancel(s.ctx)
	for i := range s.replicas {
		pods.Go(func() { s.keepRunning(running, i) })
	}
	stormy, calm := context.WithCancel(s.ctx)
	for i := range *soakHosts {
		hosts.Go(func() { s.live(stormy, i) })
	}
	s.storm(rand.New(rand.NewPCG(*soakSeed, 0)))
	calm()
	hosts.Wait()
	stopPods()
	pods.Wait()

	if s.mustPass(); t.Failed() {
		t.Fatalf("seed %d failed after %s", *soakSeed, time.Since(began).Round(time.Second))
	}
	t.Logf("seed %d: %d disruptions in %s; %d replies of Kubernetes were lost, and %d of Temporal",
		*soakSeed, *soakFaults, time.Since(began).Round(time.Second), s.kubeTap.Lost(), s.temporalTap.Lost())
	if releases, _ := s.checker.Tally(); releases < *soakHosts {
		t.Errorf("the checker has judged only %d releases", releases)
	}
}

// keepRunning is the Deployment.
func (s *soak) keepRunning(ctx context.Context, i int) {
	for c := s.replica(i); ; {
		if c != nil {
			select {
			case <-c.Done():
			case <-ctx.Done():
			}
		}
		if !sleep.For(ctx, 500*time.Millisecond) {
			return
		}
		// One that cannot start in an outage ends, and is started again.
		c, _ = s.StartController(ctx, append([]string{quickResync}, s.words...)...)
		s.mu.Lock()
		s.replicas[i] = c
		s.mu.Unlock()
	}
}

func (s *soak) replica(i int) *dev.Controller {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replicas[i]
}

// live takes one slot of the fleet through one trouble after another until the storm is over, and leaves it in service.
func (s *soak) live(stormy context.Context, slot int) {
	random := rand.New(rand.NewPCG(*soakSeed, uint64(slot+1)))
	m := s.join(fmt.Sprint(slot))
	for round := 0; m != nil && s.untilSettled(m) && (round == 0 || stormy.Err() == nil); round++ {
		switch pick := random.IntN(len(ailments) + 3); {
		case pick < len(ailments):
			a := ailments[pick]
			_ = s.inject(m, a) && s.upset(m, random) && s.attend(m, a)
		case pick == len(ailments):
			s.count("host: it reboots")
			_ = s.try(m.Reboot()) && s.upset(m, random)
		case pick == len(ailments)+1:
			s.count("host: a planned reboot")
			s.planReboot(m, random)
		default:
			s.count("host: a new one replaces it")
			if s.retire(m) {
				m = s.join(fmt.Sprint(slot, "-", round))
				_ = m != nil && s.upset(m, random)
			}
		}
	}
}

// planReboot asks by a Maintenance or a Rollout. It plays the person who clears work that an accident has failed.
func (s *soak) planReboot(m *dev.Machine, random *rand.Rand) {
	s.checker.Plan(m.Name())
	id := fmt.Sprint(m.Name(), "-", random.Uint32())
	kind, input := contract.WorkflowMaintenance, any(contract.Request{Node: m.Name(), Action: "reboot"})
	if random.IntN(2) == 0 {
		id = contract.RolloutID(id)
		kind, input = contract.WorkflowRollout, contract.Rollout{Selector: corev1.LabelHostname + "=" + m.Name(), Action: "reboot"}
	}
	options := temporalclient.StartWorkflowOptions{ID: id, TaskQueue: contract.TaskQueue}
	if _, err := s.Temporal.ExecuteWorkflow(s.ctx, options, kind, input); err != nil {
		s.count("meanwhile: Temporal is away when work is asked for")
	}
	s.until(func() bool {
		run, err := s.Temporal.DescribeWorkflow(s.ctx, id, "")
		_, unknown := errors.AsType[*serviceerror.NotFound](err)
		r := recordOf(cmp.Or(s.checker.Node(m.Name()), &corev1.Node{}))
		if h := r.Hold(string(record.Planned)); h != nil && h.Failed {
			s.count("meanwhile: planned work fails")
			_ = s.Temporal.SignalWorkflow(s.ctx, contract.NodeWorkflowID(m.Name()), "", contract.Clear, contract.Command{Hold: h.ID}) // tried again
			_ = s.Temporal.TerminateWorkflow(s.ctx, id, "", "it has paused")
			return false
		}
		return !r.Work.Open() && (unknown || (err == nil && run.Status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING))
	})
}

// upset sometimes reboots the host, or takes its Node, its record or its label away, at some point of the work on it.
func (s *soak) upset(m *dev.Machine, random *rand.Rand) bool {
	pick, pause := random.IntN(10), time.Duration(random.Int64N(int64(4*time.Second)))
	if !sleep.For(s.ctx, pause) {
		return false
	}
	switch node := (&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name()}}); pick {
	case 0:
		s.count("meanwhile: the host reboots")
		return s.try(m.Reboot())
	case 1:
		s.count("meanwhile: its Node is deleted and recreated")
		return s.rejoin(m)
	case 2:
		s.count("meanwhile: its Node is stripped")
		return s.strip(m)
	case 3:
		s.count("meanwhile: its label is gone")
		return s.patchJSON(node, `{"metadata":{"labels":{"unselected":"true"}}}`) && sleep.For(s.ctx, pause) &&
			s.patchJSON(node, `{"metadata":{"labels":{"unselected":null}}}`)
	}
	return true
}
