package host

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Monitor follows the kernel log, checks the service and probes the GPUs, each at its own pace, until ctx ends.
func (h *Host) Monitor(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	_, _ = h.readLog(ctx) // the first report must hold the backlog; this fails only when ctx ends
	loops.Go(func() { h.followLog(ctx) })
	h.watchGPUs(ctx)
	h.watchService(ctx)
	if ctx.Err() != nil {
		return
	}
	h.markLooked()
	loops.Go(func() {
		for pause(ctx, h.probeInterval()) == nil {
			h.watchGPUs(ctx)
		}
	})
	loops.Go(func() { h.mergeHostEnvOnce(ctx) })
	for pause(ctx, h.config.Checks.Interval.Duration) == nil {
		h.followRecord(ctx)
		h.watchService(ctx)
	}
}

// followRecord lets what has been dealt with outlive the record, which goes with a label or with the Node.
func (h *Host) followRecord(ctx context.Context) {
	node, memory := h.cluster.CachedNode(), h.remembered()
	if node == nil || len(memory.Log.Ledger)+len(memory.GPUs.Findings) == 0 {
		return
	}
	r, _ := record.Of(node) // one that cannot be read tells nothing
	// Findings outlive a reboot, and until the gate is on, the record is still that of the boot before.
	if r == nil || !r.Knows(h.journal.BootID) || h.reading.take(ctx) != nil {
		return
	}
	defer h.reading.done()
	h.update(func(m *health.Memory) { m.GPUs.Follow(r) })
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

func pause(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
	return ctx.Err()
}

// watchService leaves the service alone while an attempt takes it down and up, and while an
// inspection checks it, since twice the checks would halve the debounce.
func (h *Host) watchService(ctx context.Context) {
	if _, running := h.runningAttempt(ctx); !running && h.inspections.Load() == 0 {
		_, _, _ = h.check(ctx, false) // it fails only when ctx ends
	}
}

func (h *Host) watchGPUs(ctx context.Context) {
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
	if err := h.probing.take(ctx); err != nil {
		return err
	}
	defer h.probing.done()
	// A probe's handle would make the reset fail, and the GPU would look lost meanwhile.
	if entry, unfinished := h.journal.Unfinished(); unfinished && entry.Action == v1alpha1.ActionResetGPU && entry.BootID == h.journal.BootID {
		return nil
	}
	probe := h.prober.Probe(ctx)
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
