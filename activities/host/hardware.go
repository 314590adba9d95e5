package host

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// hardware is what the looks at sysfs and the extra checks keep in memory only.
type hardware struct {
	// looking admits one look at a time, and guards the rest. Each of running admits one run of an extra check.
	looking *semaphore.Weighted
	running []*semaphore.Weighted
	meter   health.Meter
	// looked is false until this agent's first look at the devices.
	looked bool
	// last is for the evidence.
	last hardwareReadings
}

type hardwareReadings struct {
	Ports []health.Port `json:"ports,omitempty"`
	health.Devices
}

func newHardware(config *profile.Config) hardware {
	h := hardware{looking: semaphore.NewWeighted(1), meter: health.Meter{}}
	for range config.ExtraChecks {
		h.running = append(h.running, semaphore.NewWeighted(1))
	}
	return h
}

// polled is a source that is read at an interval, and once more by each inspection. What has yet to settle is in the report.
func polled(read func(context.Context) error, interval time.Duration) source {
	look := func(ctx context.Context) { _ = read(ctx) } // it fails only when ctx ends
	return source{look: look, refresh: read, follow: func(ctx context.Context) {
		for sleep.For(ctx, interval) {
			look(ctx)
		}
	}}
}

func (h *Host) readNetwork(ctx context.Context) error {
	if err := h.hardware.looking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.hardware.looking.Release(1)
	network, config, now := h.sysfs.Network(), h.config.Network, time.Now()
	patience := health.Patience{Sustained: config.Sustained.Duration, Training: config.Training.Duration, Uptime: h.sysfs.Uptime()}
	h.hardware.last.Ports = network.Ports
	h.update(func(m *health.Memory) { m.Hardware.Ports.Observe(network, patience, now) })
	return h.addEvents(ctx, h.hardware.meter.Observe(network.Ports, patience.Sustained, now), now, false)
}

func (h *Host) readDevices(ctx context.Context) error {
	if err := h.hardware.looking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.hardware.looking.Release(1)
	devices, known, first := h.sysfs.Devices(), h.remembered().Hardware, !h.hardware.looked
	// An error that was counted before any agent ran may be as old as the boot, like a line of the log's backlog.
	counted := time.Now()
	if !known.Read {
		counted = counted.Add(-h.sysfs.Uptime())
	}
	err := errors.Join(h.addEvents(ctx, known.Risen(devices), counted, !known.Read), h.addEvents(ctx, devices.Failed, time.Now(), first))
	if err != nil {
		return err
	}
	for source, count := range devices.Corrected {
		h.metrics.corrected.WithLabelValues(string(source)).Set(float64(count))
	}
	h.hardware.last.Devices, h.hardware.looked = devices, true
	h.update(func(m *health.Memory) { m.Hardware.Observe(devices) })
	return nil
}

// followExtraChecks runs a check that has just failed again soon, since a gate may be waiting for its verdict.
func (h *Host) followExtraChecks(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	for i, check := range h.config.ExtraChecks {
		loops.Go(func() {
			for pause := time.Duration(0); sleep.For(ctx, pause); {
				// A repair takes down what a check may look at.
				_, repairing := h.journal.Unfinished()
				if !repairing {
					_ = h.runExtraCheck(ctx, i) // it fails only when ctx ends
				}
				pause = check.Interval.Duration
				if known := h.remembered().Hardware; repairing || known.Check(check.Name).Suspect() {
					pause = min(pause, h.config.Checks.Interval.Duration)
				}
			}
		})
	}
}

// runExtraChecks leaves out those that have just failed: more runs would shorten the time that a failure must last.
func (h *Host) runExtraChecks(ctx context.Context) error {
	var runs errgroup.Group
	known := h.remembered().Hardware
	for i, check := range h.config.ExtraChecks {
		if !known.Check(check.Name).Suspect() {
			runs.Go(func() error { return h.runExtraCheck(ctx, i) })
		}
	}
	return runs.Wait()
}

func (h *Host) runExtraCheck(ctx context.Context, i int) error {
	if err := h.hardware.running[i].Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.hardware.running[i].Release(1)
	check := &h.config.ExtraChecks[i]
	result := h.askWithin(ctx, check.Command, check.Timeout.Duration)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	judged := check.Judge(result)
	if secrets, known := h.secrets(); known {
		judged.Output = result.Excerpt(secrets)
	}
	h.update(func(m *health.Memory) {
		m.Hardware.ObserveCheck(check.Name, judged, check.Action, check.Failures, time.Now())
	})
	return nil
}

// addHardware takes the last readings.
func (h *Host) addHardware(ctx context.Context, evidence *task.Evidence) (err error) {
	if err := h.hardware.looking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.hardware.looking.Release(1)
	if last := h.hardware.last; len(last.Ports)+len(last.Counts)+len(last.Corrected) > 0 {
		evidence.Hardware, err = json.Marshal(last)
	}
	if len(evidence.Hardware) > task.MaxEvidence/2 {
		evidence.Hardware, evidence.Gaps = nil, append(evidence.Gaps, "the readings of the ports are left out for their size")
	}
	return err
}
