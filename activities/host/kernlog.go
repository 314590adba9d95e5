package host

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

const (
	// readPause makes a storm arrive in batches. The first line after a quiet spell does not wait.
	readPause = 20 * time.Millisecond
	// checkpointEvery stores the progress of an incident that goes on. The log usually lets a new
	// agent read those lines again, but a storm overwrites them, which would look like a quiet gap.
	checkpointEvery = kernlog.QuietGap / 4
)

// follower is ahead of the memory, which takes a copy only of what must not be lost.
type follower struct {
	live       *kernlog.Live // nil while the log cannot be read
	log        health.Log
	missed     uint64
	unstored   bool
	checkpoint time.Time
}

// lookAtLog reads the backlog, which the first report must have.
func (h *Host) lookAtLog(ctx context.Context) {
	_, _ = h.readLog(ctx) // it fails only when ctx ends
}

func (h *Host) settleLog(ctx context.Context, _ time.Time) error {
	_, err := h.readLog(ctx)
	return err
}

// followLog reads each line as it comes, until ctx ends.
func (h *Host) followLog(ctx context.Context) {
	for ctx.Err() == nil {
		live, _ := h.readLog(ctx) // it fails only when ctx ends
		if live == nil || !sleep.For(ctx, readPause) || live.Wait(ctx) != nil {
			sleep.For(ctx, h.config.Checks.Interval.Duration)
		}
	}
}

// readLog reads the kernel log to its end, and returns it unless it cannot be read.
func (h *Host) readLog(ctx context.Context) (*kernlog.Live, error) {
	if err := h.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer h.reading.Release(1)
	f := &h.follower
	// A line that is read after an attempt has ended counts as a recurrence, though it may be a moment older.
	changed := f.log.AfterAttempt(h.journal.LastEnded())
	begun, err := h.drainLog(ctx)
	if ctx.Err() == nil {
		var unknown string
		if err != nil {
			unknown = health.Clip(fmt.Sprintf("cannot read the kernel log: %v", err), health.MaxMessage)
		}
		changed, f.log.Unknown = changed || unknown != f.log.Unknown, unknown
	}
	if changed || begun || f.unstored && time.Since(f.checkpoint) >= checkpointEvery {
		h.storeLog()
	}
	if begun && slices.ContainsFunc(f.log.Ledger, func(e kernlog.Entry) bool { return health.Actionable(e.Code, e.Detail) }) {
		h.markLooked() // a fault does not wait for the first probe, which may well hang
	}
	return f.live, ctx.Err()
}

// checkpointLog comes before an attempt. A new agent would otherwise read the older lines of the
// incident again, and take them for its recurrence.
func (h *Host) checkpointLog(ctx context.Context) error {
	if _, err := h.readLog(ctx); err != nil {
		return err
	}
	if err := h.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.reading.Release(1)
	h.storeLog()
	return nil
}

func (h *Host) storeLog() {
	f := &h.follower
	f.unstored, f.checkpoint = false, time.Now()
	stored := f.log
	stored.Ledger = slices.Clone(stored.Ledger)
	h.update(func(m *health.Memory) { m.Log = stored })
}

func (h *Host) drainLog(ctx context.Context) (begun bool, err error) {
	f := &h.follower
	var uptime time.Duration
	if f.live == nil {
		if f.live, err = kernlog.Open(h.root, f.log.Cursor); err != nil {
			return false, err
		}
		// Only the backlog is dated by the log's own clock, which drifts from the others.
		uptime, f.missed = h.sysfs.Uptime(), 0
	}
	err = f.live.Drain(ctx, func(event kernlog.Event) {
		h.metrics.faultLines.Inc()
		f.unstored = true
		begun = f.log.Observe(h.sysfs.Place(event), time.Now().Add(-max(uptime-event.At, 0))) || begun
	})
	h.metrics.missedLines.Add(float64(f.live.Missed() - f.missed))
	f.log.Cursor, f.missed = f.live.Cursor(), f.live.Missed()
	if err != nil && ctx.Err() == nil {
		f.live.Close()
		f.live = nil
	}
	return begun, err
}

// addEvents puts faults that sysfs shows beside the kernel's lines, so that one fault makes one finding. The log is read
// first, since its line says more. With resumed, they go on with the incidents of an earlier agent, however old.
func (h *Host) addEvents(ctx context.Context, events []kernlog.Event, began time.Time, resumed bool) error {
	if len(events) == 0 {
		return nil
	}
	if _, err := h.readLog(ctx); err != nil {
		return err
	}
	if err := h.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.reading.Release(1)
	begun, uptime := false, h.sysfs.Uptime()
	for _, event := range events {
		event.At = uptime
		if resumed {
			h.follower.log.Ledger.Bridge(event)
		}
		begun = h.follower.log.Observe(event, began) || begun
	}
	if begun {
		h.storeLog()
	}
	return nil
}
