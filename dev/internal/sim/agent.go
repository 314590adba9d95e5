package sim

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// checkInterval is how long the agent may take to notice a change.
const checkInterval = 10 * time.Second

var errTimeout = errors.New("the agent gave no answer")

// agent is the state of a host's agent. Its judgement is the real one's.
type agent struct {
	agentUp bool
	memory  health.Memory
	// logged are the lines of the kernel's log that it has yet to read.
	logged []kernlog.Event
	// journal has the result of each attempt that has ended.
	journal map[string]*task.RunResult
	busy    bool
	// cutShort is set when a power cut ends a command.
	cutShort bool
	// queued are the calls on its task queue, and taken those that it works on.
	queued, taken []*call
}

// call is one activity on a host's queue.
type call struct {
	// work reports whether it has answered. It is tried again whenever a command ends.
	work func() bool
	fail func()
	over bool
}

func (c *call) timeOut() {
	if !c.over {
		c.over = true
		c.fail()
	}
}

// ask queues an activity. Done gets an error if no agent picks it up in time, or the one that has done so dies.
func ask[Out any](h *host, pickUp time.Duration, work func() (Out, bool), done func(Out, error)) *call {
	c := &call{fail: func() { done(*new(Out), errTimeout) }}
	c.work = func() bool {
		result, answered := work()
		if answered {
			c.over = true
			done(result, nil)
		}
		return answered
	}
	h.queued = append(h.queued, c)
	h.poll()
	h.after(pickUp, func() {
		if slices.Contains(h.queued, c) {
			c.timeOut()
		}
	})
	return c
}

// poll takes the queued calls, if the Node asks the agent to poll.
func (h *host) poll() {
	h.queued = slices.DeleteFunc(h.queued, func(c *call) bool { return c.over })
	if h.agentUp && len(h.queued) > 0 && h.object.Annotations[v1alpha1.AnnotationAgentWanted] != "" {
		h.taken, h.queued = append(h.taken, h.queued...), nil
		h.after(100*time.Millisecond, h.workOnCalls)
	}
}

func (h *host) workOnCalls() {
	for _, c := range slices.Clone(h.taken) {
		if !c.over {
			c.work()
		}
	}
	h.taken = slices.DeleteFunc(h.taken, func(c *call) bool { return c.over })
}

func (h *host) stopAgent() {
	for _, c := range h.taken {
		h.after(task.HostHeartbeat, c.timeOut)
	}
	h.agentUp, h.taken = false, nil
}

func (h *host) startAgent() {
	if h.agentUp || !h.up {
		return
	}
	h.agentUp = true
	h.memory = h.memory.For(h.BootID(), "systemd")
	h.notice()
	h.poll()
}

func (h *host) notice() { h.after(checkInterval, h.look) }

// look reads every source, and publishes the report if that has changed.
func (h *host) look() {
	if h.serviceWorks() && !slices.Contains(h.served, h.BootID()) {
		h.served = append(h.served, h.BootID())
	}
	if !h.agentUp || h.busy {
		return
	}
	now := h.now.Add(h.hostSkew)
	for _, line := range h.logged {
		h.memory.Log.Observe(line, now)
	}
	h.logged = nil
	check := health.Check{Verdict: health.Bad}
	if h.serviceWorks() {
		check.Verdict = health.Good
	} else if h.binaryMissing {
		check.Verdict = health.Missing
	}
	h.memory.Service.Version, h.memory.Service.Published = h.version, h.published
	h.memory.ObserveService(check, health.Debounce{Failures: 1}, now)
	h.memory.GPUs.Observe(h.nvml, 0, now)
	report := h.memory.Report(slices.DeleteFunc(ladder.Actions(), func(a v1alpha1.Action) bool { return ladder.TraitsOf(a).Executor != ladder.Agent }))
	report.GPUHolders = h.holders
	if !reflect.DeepEqual(h.report, &report) {
		h.report = &report
		h.touch()
	}
}

func (h *host) follow(r *record.Record) {
	h.memory.GPUs.Follow(r)
	if h.memory.Log.Follow(r) {
		h.notice()
	}
}

// inspect waits for a running command.
func (h *host) inspect(in task.Inspection) (task.Reading, bool) {
	if h.busy {
		return task.Reading{}, false
	}
	h.started = h.started || in.Start
	h.memory.Service.Inspected = true
	h.look()
	return *h.report, true
}

// run starts an attempt at most once, on the boot that it was decided for.
func (h *host) run(in task.HostRun) (task.RunResult, bool) {
	if result := h.journal[in.Attempt]; result != nil {
		return *result, true
	}
	if h.busy {
		return task.RunResult{}, false
	}
	h.look()
	faulty := h.memory.Service.Finding != nil || len(h.memory.GPUs.Findings) > 0
	if in.AttachOnly || in.BootID != h.BootID() || (!faulty && !in.EvenIfHealthy) {
		return task.RunResult{State: task.NotStarted}, true
	}
	h.operations = append(h.operations, in.Action)
	h.onCommand(in.Action)
	h.busy = true
	h.after(commandTime, func() { h.endCommand(in) })
	return task.RunResult{}, false
}

func (h *host) endCommand(in task.HostRun) {
	result := &task.RunResult{State: task.Finished}
	switch {
	case !h.Runs(in.BootID):
		result.State = task.Failed
		h.cutShort = true
	case in.Action == v1alpha1.ActionReboot:
		h.reboots = append(h.reboots, h.BootID())
		h.after(time.Second, func() { h.cutPower(bootTime) })
	default:
		h.version = cmp.Or(in.Version, h.version)
		h.started = true
		h.memory.GPUs.Reset = in.Action == v1alpha1.ActionResetGPU
		h.cure(in.Action)
	}
	h.busy = false
	h.journal[in.Attempt] = result
	h.memory.Log.AfterAttempt(int64(len(h.operations)))
	h.notice()
	h.workOnCalls()
}
