package host

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// source is one thing on the host that the agent reads findings from.
type source struct {
	// look reads it once. The first report waits for that.
	look func(context.Context)
	// follow goes on reading it, at its own pace, until the context ends.
	follow func(context.Context)
	// refresh, if set, begins an inspection. It starts the clock of a problem that counts only if it lasts.
	refresh func(context.Context) error
	// settle, if set, ends an inspection. It reads until the source's verdict is certain, or the deadline has come.
	settle func(ctx context.Context, deadline time.Time) error
}

// sources begin with the kernel log, whose faults must not wait for a probe that hangs. An inspection settles them from
// the last to the first, so that it ends with all that was logged meanwhile.
func (h *Host) sources() []source {
	return []source{
		{look: h.lookAtLog, follow: h.followLog, settle: h.settleLog},
		polled(h.readNetwork, h.config.Network.Interval.Duration),
		polled(h.readDevices, h.config.Checks.Interval.Duration),
		{look: func(context.Context) {}, follow: h.followExtraChecks, refresh: h.runExtraChecks},
		{look: h.lookAtGPUs, follow: h.followGPUs, refresh: h.probe, settle: h.settleGPUs},
		{look: h.lookAtService, follow: h.followService, settle: h.settleService},
	}
}

// Monitor follows each source at its own pace, until ctx ends.
func (h *Host) Monitor(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	for _, source := range h.sources() {
		source.look(ctx)
		loops.Go(func() { source.follow(ctx) })
	}
	if ctx.Err() != nil {
		return
	}
	h.markLooked()
	loops.Go(func() { h.mergeHostEnvOnce(ctx) })
	for sleep.For(ctx, h.config.Checks.Interval.Duration) {
		h.followRecord(ctx)
	}
}

// readSources is the part of an inspection that brings the report up to date.
func (h *Host) readSources(ctx context.Context, deadline time.Time) error {
	for _, source := range h.sources() {
		if source.refresh == nil {
			continue
		}
		if err := source.refresh(ctx); err != nil {
			return err
		}
	}
	for _, source := range slices.Backward(h.sources()) {
		if source.settle == nil {
			continue
		}
		if err := source.settle(ctx, deadline); err != nil {
			return err
		}
	}
	return nil
}
