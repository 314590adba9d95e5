package simhost_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestEachFaultIsCuredByItsActionAndNotByARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{})
	r.do(r.Publish("3.0.0"))
	for _, cure := range []v1alpha1.Action{v1alpha1.ActionReinstall, v1alpha1.ActionRollback, v1alpha1.ActionUpdate, v1alpha1.ActionResetGPU} {
		r.do(r.Break(cure))
		if reading := r.inspect(task.Inspection{}); len(reading.Findings) != 1 {
			t.Fatalf("%s: the fault reads as %+v", cure, reading)
		}
		if result[task.RunResult](r, call(r, task.RunOnHost, r.attempt("before "+string(cure), v1alpha1.ActionRestart))); r.Healthy() {
			t.Fatalf("%s: a restart cured it", cure)
		}
		attempt := r.attempt(string(cure), cure)
		attempt.Version = simhost.GoodVersion
		r.expect(call(r, task.RunOnHost, attempt), task.Finished, "")
		if reading := r.inspect(task.Inspection{}); len(reading.Findings) > 0 || reading.Service.Version != r.Version() || !r.Healthy() {
			t.Fatalf("%s: afterwards the host reads as %+v", cure, reading)
		}
	}
}

func TestAnAttemptSurvivesItsAgentAndARetryAttachesToIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{})
	release := must(r.Block(v1alpha1.ActionReinstall))
	r.do(r.Break(v1alpha1.ActionReinstall))
	r.awaitState(v1alpha1.ServiceUnhealthy)
	attempt := r.attempt("1", v1alpha1.ActionReinstall)
	first := call(r, task.RunOnHost, attempt)
	r.awaitOperations(v1alpha1.ActionReinstall)
	r.KillAgent()
	r.do(workflows.TerminateWorkflow(t.Context(), first.GetID(), "", "its retry would take a heartbeat's timeout"))
	r.do(r.StartAgent())

	retry, inspection := call(r, task.RunOnHost, attempt), call(r, task.InspectHost, task.Inspection{Settle: time.Minute})
	if state := result[task.EnrollmentState](r, call(r, task.PrepareEnrollment, task.EnrollmentQuery{})); !state.Installing {
		t.Fatalf("the new agent does not see the attempt: %+v", state)
	}
	release()
	r.expect(retry, task.Finished, "")
	if reading := result[task.Reading](r, inspection); reading.Service.State != v1alpha1.ServiceHealthy {
		t.Fatalf("the inspection did not wait for the attempt: %+v", reading)
	}
	r.do(r.Reboot())
	r.expect(call(r, task.RunOnHost, attempt), task.Finished, "")
	r.awaitOperations(v1alpha1.ActionReinstall)
}

func TestARebootHappensOnceAndTheServiceIsStartedOncePerBoot(t *testing.T) {
	t.Parallel()
	var boots atomic.Int32
	r := newRig(t, simhost.Options{OnBoot: func(string) { boots.Add(1) }})
	r.do(r.LoseGPU(0))
	reboot := r.attempt("1", v1alpha1.ActionReboot)
	r.expect(call(r, task.RunOnHost, reboot), task.Finished, "")
	eventually(t, "the next boot", func() bool { return boots.Load() == 2 })
	r.expect(call(r, task.RunOnHost, reboot), task.Finished, "")
	reboot.Attempt, reboot.EvenIfHealthy = "2", true
	r.expect(call(r, task.RunOnHost, reboot), task.NotStarted, "another boot")

	if reading := r.inspect(task.Inspection{Start: true}); reading.Service.State != v1alpha1.ServiceHealthy || reading.BootID != r.BootID() {
		t.Fatalf("got %+v", reading)
	}
	r.do(r.Break(v1alpha1.ActionRestart))
	if reading := r.inspect(task.Inspection{Start: true}); reading.Service.State != v1alpha1.ServiceUnhealthy {
		t.Fatalf("got %+v", reading)
	}
	r.awaitOperations(v1alpha1.ActionReboot, simhost.Start)
}

func TestAHostThatStaysDownComesBackOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	r := newRig(t, simhost.Options{OnDown: func() { down.Store(true) }})
	before := r.BootID()
	r.StayDown(true)
	r.do(r.Reboot())
	if !down.Load() || r.BootID() != before || len(r.Processes()) > 0 {
		t.Fatalf("down: %v, processes: %v", down.Load(), r.Processes())
	}
	r.StayDown(false)
	r.do(r.Reboot())
	r.awaitState(v1alpha1.ServiceUnknown)
}

func TestNothingStartsWhenAPreconditionFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{})
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionRestart)), task.NotStarted, "no open finding")
	r.do(r.Break(simhost.Nothing))
	r.awaitState(v1alpha1.ServiceUnhealthy)
	for _, c := range []struct {
		change func(*task.HostRun)
		state  task.RunState
		detail string
	}{
		{func(in *task.HostRun) { in.AttachOnly = true }, task.NotStarted, "has not started"},
		{func(in *task.HostRun) { in.UID = "other" }, task.NotStarted, "replaced"},
		{func(in *task.HostRun) { in.Action = v1alpha1.ActionHook }, task.Unavailable, "no command"},
		{func(in *task.HostRun) { in.Action = simhost.Start }, task.Unavailable, "no command"},
		{func(in *task.HostRun) { in.Version = "--force" }, task.Unavailable, "not a version"},
		{func(in *task.HostRun) { in.Version = "" }, task.Unavailable, "no version"},
	} {
		in := r.attempt("1", v1alpha1.ActionRollback)
		c.change(&in)
		r.expect(call(r, task.RunOnHost, in), c.state, c.detail)
	}
	reset := r.attempt("1", v1alpha1.ActionRestart)
	reset.Run = "an earlier run"
	if err := call(r, task.RunOnHost, reset).Get(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "was reset") {
		t.Fatalf("a reset run got %v", err)
	}
	r.mark("labels", v1alpha1.LabelPhase, "null")
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionRestart)), task.NotStarted, "no enforcing pool")
	r.inspect(task.Inspection{Start: true})
	r.awaitOperations()

	r.mark("labels", v1alpha1.LabelPhase, `"Repairing"`)
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionRestart)), task.Failed, "does not start")
}

func TestAnInspectionThatCannotSettleIsUnknownAndKeepsTheFinding(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{})
	r.do(r.Break(simhost.Nothing))
	r.awaitState(v1alpha1.ServiceUnhealthy)
	r.do(r.BreakCheck())
	if reading := r.inspect(task.Inspection{Settle: time.Millisecond}); reading.Service.State != v1alpha1.ServiceUnknown || len(reading.Findings) != 1 {
		t.Fatalf("got %+v", reading)
	}
}
