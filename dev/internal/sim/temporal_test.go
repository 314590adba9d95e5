package sim

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/mock"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	sdkworker "go.temporal.io/sdk/worker"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows"
	"github.com/gpuward/gpuward/workflows/contract"
)

// resync is the controller's default.
const resync = 20 * time.Second

// story has one node under the real workflows, in Temporal's test environment. That environment runs one Node workflow
// to its end, so each run gets its own, as a coroutine that gives way whenever something has happened in the world.
type story struct {
	*node
	t       *testing.T
	tracker *wake.Tracker
	waker   alarm

	// env is nil while no run is open. advance lets the open one go on.
	env     *testsuite.TestWorkflowEnvironment
	advance func() (struct{}, bool)
	yield   func(struct{}) bool
	stop    func()
	// mu is held by whoever touches the world while a run is open, since activities have goroutines of their own.
	mu sync.Mutex
	// armed is when the environment next lets the world go on.
	armed time.Time
	// abandon has, by activity id, what ends the work of an activity that is pending.
	abandon map[string]func()

	// runs are all that have started, and signals counts those that the watcher has sent.
	runs    []*run
	signals int
	// alter, if set, changes each assessment on its way to the workflow.
	alter func(*task.Assessment)
}

// newStory returns once the node has been enrolled, unless prepare changes its host first.
func newStory(t *testing.T, spec string, prepare ...func(*host)) *story {
	t.Parallel()
	w, err := newWorld(spec)
	if err != nil {
		t.Fatal(err)
	}
	s := &story{t: t, abandon: map[string]func(){}, alter: func(*task.Assessment) {}}
	s.waker = alarm{clock: &w.clock, do: s.deliver}
	w.fail, w.onHold, w.onWrite = t.Errorf, s.observe, func(*node) {}
	s.node = w.join("gpu-1")
	t.Cleanup(func() {
		if s.env != nil {
			s.stop()
		}
	})
	for _, change := range prepare {
		change(s.host)
	}
	if len(prepare) == 0 {
		s.awaitServing()
		s.runs, s.signals, s.notes = nil, 0, nil
	}
	return s
}

// await lets time pass until the condition holds.
func (s *story) await(what string, condition func() bool) {
	s.t.Helper()
	for deadline := s.now.Add(48 * time.Hour); !condition(); {
		switch {
		case s.now.After(deadline) || (s.env == nil && len(s.events) == 0):
			s.t.Fatalf("gave up waiting until %s; the status is %+v, and the record %s", what, s.status(), s.object.Annotations[v1alpha1.AnnotationRecord])
		case s.env == nil:
			s.runUntil(s.events[0].at)
		default:
			s.advanceRun()
		}
	}
}

func (s *story) advanceRun() {
	s.arm()
	if _, open := s.advance(); open {
		return
	}
	if err := s.env.GetWorkflowError(); err != nil {
		s.t.Fatalf("the Node workflow has failed: %v", err)
	}
	s.env = nil
}

func (s *story) pass(span time.Duration) {
	over := false
	s.after(span, func() { over = true })
	s.await("the time has passed", func() bool { return over })
}

func (s *story) observe(_ *node, need wake.Need) {
	switch {
	case s.tracker != nil:
		s.tracker.Observe(need, s.now)
	case need.Step.Do != task.Done:
		s.tracker = wake.New(need, resync, s.now)
	}
	s.waker.set(0)
}

// deliver stands in for the starters' calls to Temporal. It leaves out the audit, so a wake that is missing fails a story.
func (s *story) deliver() {
	for s.tracker != nil {
		call, at := s.tracker.Next()
		if call == wake.None {
			s.tracker = nil
			return
		}
		if at.After(s.now) {
			s.waker.set(at.Sub(s.now))
			return
		}
		s.tracker.Begin(call, s.now)
		switch {
		case call == wake.Audit:
		case s.env == nil && s.tracker.Need().Step.Do != task.Done:
			s.startRun()
		case call == wake.RecheckChild:
			s.signal(contract.WorkID(s.name()), nil)
		case call == wake.Refresh && s.tracker.Need().Step.Do != task.Done:
			s.signal(contract.NodeWorkflowID(s.name()), task.Refresh)
		case call != wake.EnsureOpen:
			s.signal(contract.NodeWorkflowID(s.name()), nil)
		}
	}
}

// signal leaves out a run that is only about to start, which looks for itself, and which the environment cannot signal.
func (s *story) signal(id string, input any) {
	open := slices.ContainsFunc(s.runs, func(r *run) bool {
		return !r.ended && (r.kind == contract.WorkflowNode) == (id != contract.WorkID(s.name()))
	})
	if s.env != nil && open && s.env.SignalWorkflowByID(id, contract.Recheck, input) == nil {
		s.signals++
	}
}

func (s *story) startRun() {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env := suite.NewTestWorkflowEnvironment()
	env.SetWorkerOptions(sdkworker.Options{
		Interceptors:             append([]interceptor.WorkerInterceptor{&recorder{story: s}}, workflows.Interceptors()...),
		DeadlockDetectionTimeout: time.Minute,
	})
	env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: contract.NodeWorkflowID(s.name())}).SetTestTimeout(time.Minute)
	env.SetStartTime(s.now)
	env.SetOnActivityCanceledListener(func(info *activity.Info) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if abandon := s.abandon[info.ActivityID]; abandon != nil {
			abandon()
		}
	})
	s.env, s.yield, s.armed = env, nil, time.Time{}
	workflows.Register(env)
	s.registerActivities()
	env.OnSignalExternalWorkflow(mock.Anything, "by-hand", mock.Anything, contract.Recheck, mock.Anything).Return(nil).Maybe()
	s.advance, s.stop = iter.Pull(func(yield func(struct{}) bool) {
		s.yield = yield
		env.ExecuteWorkflow(contract.WorkflowNode, contract.Input{Node: s.name()})
	})
}

// arm has the environment let the world go on when its next event is due.
func (s *story) arm() {
	if len(s.events) == 0 || (!s.armed.IsZero() && !s.events[0].at.Before(s.armed)) {
		return
	}
	env, at := s.env, s.events[0].at
	s.armed = at
	env.RegisterDelayedCallback(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.armed.Equal(at) || env.IsWorkflowCompleted() {
			return
		}
		s.armed = time.Time{}
		s.runUntil(at)
		if !s.yield(struct{}{}) {
			s.events = nil
			env.CancelWorkflow()
		}
	}, max(at.Sub(env.Now()), time.Nanosecond))
}

// inWorld runs an activity's work at the environment's time.
func (s *story) inWorld(ctx context.Context, work func(plan.Run)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	info := activity.GetInfo(ctx)
	s.reach(s.env.Now())
	work(plan.RunOf(s.name(), info.WorkflowExecution.ID, s.runs[len(s.runs)-1].kind, info.WorkflowExecution.RunID))
	s.arm()
}

func local[In any](s *story, name task.Activity[In, task.Assessment], work func(plan.Run, In) task.Assessment) {
	name.Register(s.env, func(ctx context.Context, in In) (assessment task.Assessment, _ error) {
		s.inWorld(ctx, func(run plan.Run) {
			assessment = work(run, in)
			s.alter(&assessment)
		})
		return assessment, nil
	})
}

// pending is for an activity that takes time, which the environment skips only if the activity completes asynchronously.
func pending[In, Out any](s *story, name task.Activity[In, Out], begin func(plan.Run, In, func(Out, error)) (abandon func())) {
	env := s.env
	name.Register(env, func(ctx context.Context, in In) (none Out, _ error) {
		info := activity.GetInfo(ctx)
		s.inWorld(ctx, func(run plan.Run) {
			s.abandon[info.ActivityID] = begin(run, in, func(out Out, err error) {
				if err != nil {
					err = temporal.NewTimeoutError(enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START, nil)
				}
				if err := env.CompleteActivity(info.TaskToken, out, err); err != nil {
					s.t.Error(err)
				}
				_ = env.SignalWorkflowByID(info.WorkflowExecution.ID, runTask, nil) // a run that has ended needs none
			})
		})
		return none, activity.ErrResultPending
	})
}

func onHost[In, Out any](s *story, name task.Activity[In, Out], work func(In) (Out, bool)) {
	pending(s, name, func(_ plan.Run, in In, done func(Out, error)) func() {
		pickUp := s.runs[len(s.runs)-1].options[string(name)].ScheduleToStartTimeout
		c := ask(s.host, pickUp, func() (Out, bool) { return work(in) }, done)
		return func() { c.over = true }
	})
}

// poll ends by the same rule as the controller's long activities.
func (s *story) poll(run plan.Run, in task.StepResult, done func(task.Assessment, error)) (abandon func()) {
	abandoned := false
	var round func(pause time.Duration)
	round = func(pause time.Duration) {
		s.after(pause, func() {
			if abandoned {
				return
			}
			if now := s.round(run, in.Key); now.Step.Key != in.Key || now.Fingerprint.Step != in.Knows {
				done(now, nil)
			} else {
				round(min(2*pause, time.Minute))
			}
		})
	}
	round(100 * time.Millisecond)
	return func() { abandoned = true }
}

func (s *story) registerActivities() {
	local(s, task.Assess, func(run plan.Run, _ task.Target) task.Assessment { return s.update(run, nil) })
	local(s, task.ApplyCommand, s.command)
	for _, name := range task.Transitions() {
		local(s, name, s.apply)
	}
	for _, name := range []task.StepActivity{task.CheckRepeatLimit, task.StartAttempt, task.BeginWork} {
		local(s, name, func(run plan.Run, in task.StepResult) task.Assessment { return s.round(run, in.Key) })
	}
	for _, name := range []task.StepActivity{
		task.AlertPods, task.AwaitPods, task.DrainNode, task.SaveEvidence, task.RunInCluster, task.CreateTest, task.ConcludeTest,
	} {
		pending(s, name, s.poll)
	}
	onHost(s, task.InspectHost, s.host.inspect)
	onHost(s, task.RunOnHost, s.host.run)
	onHost(s, task.CollectEvidence, func(task.Target) (task.Evidence, bool) { return task.Evidence{}, true })
}
