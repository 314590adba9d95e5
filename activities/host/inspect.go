package host

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// HeartbeatInterval is how often an activity tells Temporal that it lives, and learns of a cancellation.
const HeartbeatInterval = task.HostHeartbeat / 5

// begin is the first step of every activity. It heartbeats until end is called. The context ends
// with the worker too: an activity that fails then is retried at once, and not after a timeout.
func (h *Host) begin(ctx context.Context, target task.Target) (_ context.Context, end func(), err error) {
	if err := target.RefuseReset(ctx); err != nil {
		return nil, nil, err
	}
	if target.Node != h.node {
		return nil, nil, invalid("this is the agent of %s, not of %.253q", h.node, target.Node)
	}
	work, end := context.WithCancel(ctx)
	if activity.IsActivity(ctx) {
		go heartbeat(ctx, work.Done(), end)
	}
	return work, end, nil
}

// heartbeat uses the activity's own context, since the SDK warns of a heartbeat that is cancelled on its way.
func heartbeat(ctx context.Context, done <-chan struct{}, end func()) {
	defer end()
	for {
		select {
		case <-done:
			return
		case <-activity.GetWorkerStopChannel(ctx):
			return
		case <-time.After(HeartbeatInterval):
			activity.RecordHeartbeat(ctx)
		}
	}
}

func invalid(format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), "Invalid", nil)
}

// inspect is task.InspectHost.
func (h *Host) inspect(ctx context.Context, in task.Inspection) (task.Reading, error) {
	ctx, end, err := h.begin(ctx, in.Target)
	if err != nil {
		return task.Reading{}, err
	}
	defer end()
	h.inspections.Add(1)
	defer h.inspections.Add(-1)

	if err := h.awaitAttempt(ctx); err != nil {
		return task.Reading{}, err
	}
	if in.Start {
		if err := h.startService(ctx, in.Target); err != nil {
			return task.Reading{}, err
		}
	}
	if err := h.readSources(ctx, time.Now().Add(in.Settle)); err != nil {
		return task.Reading{}, err
	}
	if !in.Start {
		if err := h.noteHolders(ctx); err != nil {
			return task.Reading{}, err
		}
	}
	h.markLooked()
	return h.cluster.Publish(ctx)
}

func (h *Host) awaitAttempt(ctx context.Context) error {
	lock, err := h.journal.Lock(ctx)
	if err == nil {
		lock.Release()
	}
	return err
}

// settleService checks until the service proves healthy or faulty, or time is up. It checks at least once.
func (h *Host) settleService(ctx context.Context, deadline time.Time) error {
	h.update(func(m *health.Memory) { m.Service.Afresh() })
	interval := h.config.Checks.Interval.Duration
	for first := true; ; first = false {
		check, settled, err := h.check(ctx, first)
		if err != nil || settled || check.Verdict == health.Unenrolled {
			return err
		}
		if time.Until(deadline) < interval {
			h.update(func(m *health.Memory) { m.Service.Doubt(check) })
			return nil
		}
		if !sleep.For(ctx, interval) {
			return ctx.Err()
		}
	}
}

// settleGPUs probes until no problem is left that may yet prove to last, or time is up. Otherwise
// a reboot would seem to cure every slowdown and every dead link.
func (h *Host) settleGPUs(ctx context.Context, deadline time.Time) error {
	interval := min(h.config.GPUs.Interval.Duration, h.config.Checks.Interval.Duration)
	for {
		if gpus := h.remembered().GPUs; !gpus.Suspects() || time.Until(deadline) < interval {
			return nil
		}
		if !sleep.For(ctx, interval) {
			return ctx.Err()
		}
		if err := h.probe(ctx); err != nil {
			return err
		}
	}
}

// startService leaves the outcome to the checks that follow: a failed start is just a faulty service.
func (h *Host) startService(ctx context.Context, target task.Target) error {
	if !h.config.Offers(profile.ActionStart) {
		return nil
	}
	ran, err := h.once(ctx, "start/"+h.journal.BootID, func() (*journal.Job, task.RunResult, error) {
		if verdict := h.checkService(ctx).Verdict; verdict != health.Bad && verdict != health.CannotTell {
			return nil, task.RunResult{}, nil
		}
		if h.config.Offers(profile.ActionEnroll) {
			if token, _ := h.authToken(ctx); token == task.TokenAbsent {
				return nil, task.RunResult{}, nil // it could not work, and would use up this boot's start
			}
		}
		return h.plan(ctx, task.HostRun{Target: target, Action: profile.ActionStart, Timeout: h.config.Checks.StartTimeout.Duration})
	})
	if ran.Detail != "" {
		h.log.Warn("the service was not started", zap.String("detail", ran.Detail))
	}
	return err
}
