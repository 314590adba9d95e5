package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// followRecord lets what has been dealt with outlive the record, which goes with a label or with the Node.
func (h *Host) followRecord(ctx context.Context) {
	node, memory := h.cluster.CachedNode(), h.remembered()
	if node == nil || len(memory.Log.Ledger)+len(memory.GPUs.Findings)+len(memory.Hardware.Ports.Findings) == 0 {
		return
	}
	r, _ := record.Of(node) // one that cannot be read tells nothing
	// Findings outlive a reboot, and until the gate is on, the record is still that of the boot before.
	if r == nil || !r.Knows(h.journal.BootID) || h.reading.Acquire(ctx, 1) != nil {
		return
	}
	defer h.reading.Release(1)
	h.update(func(m *health.Memory) {
		m.GPUs.Follow(r)
		m.Hardware.Ports.Follow(r)
	})
	if h.follower.log.Follow(r) {
		h.storeLog()
	}
}

// probeInterval is shorter while NVML gives no answer, as a gated node is waiting for its driver then,
// and while a problem has yet to prove that it lasts.
func (h *Host) probeInterval() time.Duration {
	if gpus := h.remembered().GPUs; gpus.Unknown != "" || gpus.Suspects() {
		return min(h.config.GPUs.Interval.Duration, 3*h.config.Checks.Interval.Duration)
	}
	return h.config.GPUs.Interval.Duration
}

// maxProbePause bounds the wait for a change of the driver or of MIG, whose label may get stuck.
const maxProbePause = 15 * time.Minute

func (h *Host) followGPUs(ctx context.Context) {
	for sleep.For(ctx, h.probeInterval()) {
		h.awaitGPUChange(ctx)
		h.lookAtGPUs(ctx)
	}
}

// awaitGPUChange waits out those changes, which a probe's open handle can make fail.
func (h *Host) awaitGPUChange(ctx context.Context) {
	for {
		node := h.cluster.CachedNode()
		if node == nil || !stack.NVIDIA.NeedsGPUsClosed(node.Labels) {
			h.probesPaused = time.Time{}
			return
		}
		h.probesPaused = cmp.Or(h.probesPaused, time.Now())
		if time.Since(h.probesPaused) >= maxProbePause || !sleep.For(ctx, time.Second) {
			return
		}
	}
}

func (h *Host) followService(ctx context.Context) {
	for sleep.For(ctx, h.config.Checks.Interval.Duration) {
		h.lookAtService(ctx)
	}
}

// lookAtService leaves the service alone while an attempt takes it down and up, and while an
// inspection checks it, since twice the checks would halve the debounce.
func (h *Host) lookAtService(ctx context.Context) {
	if _, running := h.runningAttempt(ctx); !running && h.inspections.Load() == 0 {
		_, _, _ = h.check(ctx, false) // it fails only when ctx ends
	}
}

func (h *Host) lookAtGPUs(ctx context.Context) {
	_ = h.probe(ctx) // it fails only when ctx ends
}

// runningAttempt also cleans up after a runner that has died, so that paused units come back
// without waiting for a workflow.
func (h *Host) runningAttempt(ctx context.Context) (journal.Entry, bool) {
	entry, unfinished := h.journal.Unfinished()
	if !unfinished {
		return entry, false
	}
	lock, err := h.journal.TryLock(ctx)
	if err == nil {
		lock.Release()
	} else if !errors.Is(err, journal.ErrBusy) && ctx.Err() == nil {
		h.log.Warn("cannot look at the running attempt", zap.Error(err))
	}
	return entry, errors.Is(err, journal.ErrBusy)
}

func (h *Host) probe(ctx context.Context) error {
	if err := h.probing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.probing.Release(1)
	// A probe's handle would make the reset fail, and the GPU would look lost meanwhile.
	entry, unfinished := h.journal.Unfinished()
	if unfinished && ladder.TraitsOf(entry.Action).ResetsGPUs && entry.BootID == h.journal.BootID {
		return nil
	}
	probe, isAMD := h.sysfs.AMD(h.remembered().GPUs.AMD)
	if !isAMD {
		probe = h.prober.Probe(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	result := "answered"
	if probe.Unknown != "" {
		result = "unknown"
	}
	h.metrics.probes.WithLabelValues(result).Inc()
	h.keepReadings(probe)
	h.update(func(m *health.Memory) { m.GPUs.Observe(probe, h.config.GPUs.Sustained.Duration, time.Now()) })
	return nil
}
