package tests

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// aim has the random choices of one disruption.
type aim struct {
	host *dev.Machine
	// span is mostly short, and now and then longer than a lease or a heartbeat.
	span time.Duration
	any  int
}

// workflow is the id of the host's Node workflow, or of its child.
func (a aim) workflow() string {
	if a.any%2 == 0 {
		return contract.WorkID(a.host.Name())
	}
	return contract.NodeWorkflowID(a.host.Name())
}

// stormDisruption reports whether it landed. One that finds its part down already, or no run to strike, does not count.
type stormDisruption struct {
	name   string
	weight int
	land   func(s *soak, a aim) bool
}

var stormDisruptions = []stormDisruption{
	{"a controller is killed", 2, func(s *soak, a aim) bool { return s.onReplica(a, func(c *dev.Controller) { c.Kill() }) }},
	{"a controller is paused", 2, func(s *soak, a aim) bool {
		return s.onReplica(a, func(c *dev.Controller) { s.lasts(a, c.Pause, c.Resume) })
	}},
	{"an agent is killed", 4, func(s *soak, a aim) bool {
		return s.exclusively(a.host, func() { s.lasts(a, a.host.KillAgent, func() { s.try(a.host.StartAgent()) }) })
	}},
	{"an agent is paused", 3, func(s *soak, a aim) bool {
		return s.exclusively(a.host, func() { s.lasts(a, func() {}, a.host.PauseAgent()) })
	}},
	{"Temporal is stopped", 1, func(s *soak, a aim) bool {
		return s.exclusively("Temporal", func() { s.lasts(a, s.StopTemporal, func() { s.try(s.StartTemporal(s.ctx)) }) })
	}},
	{"Temporal loses its database", 1, func(s *soak, a aim) bool {
		return s.exclusively("Temporal", func() { s.lasts(a, func() { s.try(s.WipeTemporal()) }, func() { s.try(s.StartTemporal(s.ctx)) }) })
	}},
	{"all nodes lose readiness", 1, (*soak).loseReadiness},
	{"the pool's selector is refused", 1, func(s *soak, a aim) bool {
		operator := func(name string) func() {
			return func() {
				s.patchJSON(&v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: s.id}},
					`{"spec":{"nodeSelector":{"matchExpressions":[{"key":"unselected","operator":"`+name+`"}]}}}`)
			}
		}
		return s.exclusively("pool", func() { s.lasts(a, operator("doesNotExist"), operator("DoesNotExist")) })
	}},
	{"a NodeHealth is garbled", 2, func(s *soak, a aim) bool {
		return s.patchJSON(&v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: a.host.Name()}},
			`{"status":{"findings":[{"code":"xid-13","since":"2026-01-01t00:00:00z"}]}}`)
	}},
	{"the API server is stopped", 1, func(s *soak, a aim) bool {
		return s.exclusively("API server", func() { s.lasts(a, s.StopAPIServer, s.bringKubernetesBack) })
	}},
	{"replies of Kubernetes are lost", 6, func(s *soak, a aim) bool { return s.lose(s.kubeTap, a) }},
	{"replies of Temporal are lost", 5, func(s *soak, a aim) bool { return s.lose(s.temporalTap, a) }},
	{"a workflow is terminated", 6, func(s *soak, a aim) bool {
		return s.briefly(func(ctx context.Context) error { return s.Temporal.TerminateWorkflow(ctx, a.workflow(), "", "a soak") })
	}},
	{"a workflow is cancelled", 5, func(s *soak, a aim) bool {
		return s.briefly(func(ctx context.Context) error { return s.cancelOpen(ctx, a.workflow()) })
	}},
	{"a workflow is reset", 6, func(s *soak, a aim) bool {
		return s.briefly(func(ctx context.Context) error { return s.resetSome(ctx, a) })
	}},
	{"another writer taints or cordons a Node", 5, func(s *soak, a aim) bool { return s.meddle(a.host, a.any) }},
}

// storm draws its disruptions from a shuffled deck, which starts with one of each kind. Their effects overlap.
func (s *soak) storm(random *rand.Rand) {
	var running sync.WaitGroup
	deck := slices.Clone(stormDisruptions)
	s.until(func() bool { return len(s.hosts()) > 0 })
	for dealt := 0; dealt < *soakFaults && sleep.For(s.ctx, time.Duration(random.IntN(1600))*time.Millisecond); dealt++ {
		if len(deck) == 0 {
			for _, kind := range stormDisruptions {
				deck = append(deck, slices.Repeat([]stormDisruption{kind}, kind.weight)...)
			}
		}
		i := random.IntN(len(deck))
		kind, aiming := deck[i], rand.New(rand.NewPCG(random.Uint64(), 0))
		deck = slices.Delete(deck, i, i+1)
		running.Go(func() { s.deal(kind, aiming) })
	}
	running.Wait()
	s.kubeTap.Lose(0)
	s.temporalTap.Lose(0)
}

// deal aims again until the disruption has landed.
func (s *soak) deal(kind stormDisruption, random *rand.Rand) {
	for pause := time.Duration(0); sleep.For(s.ctx, pause); pause = time.Duration(random.IntN(1000)) * time.Millisecond {
		a, hosts := aim{span: time.Duration(random.IntN(3000)) * time.Millisecond, any: random.IntN(1 << 20)}, s.hosts()
		if random.IntN(20) == 0 {
			a.span *= 10
		}
		if len(hosts) == 0 {
			continue
		}
		if a.host = hosts[random.IntN(len(hosts))]; kind.land(s, a) {
			s.count("disruption: " + kind.name)
			return
		}
	}
}

func (s *soak) exclusively(part any, do func()) bool {
	_, busy := s.busy.LoadOrStore(part, true)
	if !busy {
		defer s.busy.Delete(part)
		do()
	}
	return !busy
}

func (s *soak) lasts(a aim, begin, end func()) {
	begin()
	sleep.For(s.ctx, a.span)
	end()
}

func (s *soak) onReplica(a aim, do func(*dev.Controller)) bool {
	c := s.replica(a.any % len(s.replicas))
	return c != nil && !ended(c) && s.exclusively(c, func() { do(c) })
}

func (s *soak) loseReadiness(a aim) bool {
	partition := func(cut bool) func() {
		return func() {
			for _, m := range s.hosts() {
				m.Partition(s.ctx, cut)
			}
		}
	}
	return s.exclusively("network", func() { s.lasts(a, partition(true), partition(false)) })
}

// bringKubernetesBack also has the kubelets post their GPUs, as they do at their next sync.
func (s *soak) bringKubernetesBack() {
	if s.try(s.StartAPIServer(s.ctx)) {
		for _, m := range s.hosts() {
			m.Sync(s.ctx)
		}
	}
}

func (s *soak) lose(tap *dev.Tap, a aim) (landed bool) {
	s.exclusively(tap, func() {
		before := tap.Lost()
		tap.Lose(1 + a.any%3)
		landed = s.until(func() bool { return tap.Lost() > before })
	})
	return landed
}

func (s *soak) briefly(call func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
	defer cancel()
	return call(ctx) == nil
}

// cancelOpen fails for a run that has closed, which Temporal itself does not.
func (s *soak) cancelOpen(ctx context.Context, id string) error {
	if err := s.Temporal.SignalWorkflow(ctx, id, "", contract.Recheck, nil); err != nil {
		return err
	}
	return s.Temporal.CancelWorkflow(ctx, id, "")
}

// resetSome resets one of the workflow's last three runs, open or closed, to one of its tasks.
func (s *soak) resetSome(ctx context.Context, a aim) error {
	runs, err := s.Temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: "WorkflowId = '" + a.workflow() + "'", PageSize: 3})
	if err != nil {
		return err
	}
	run := &commonpb.WorkflowExecution{WorkflowId: a.workflow()}
	if n := len(runs.Executions); n > 0 {
		run = runs.Executions[a.any/2%n].Execution
	}
	last := int64(4 + a.any/8%60)
	return s.resetRun(ctx, run, func(eventID int64) bool { return eventID <= last })
}
