package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// evidencePatience bounds the wait for fresh readings, since a repair waits for the evidence.
const evidencePatience = 10 * time.Second

// reading is the last that NVML told of a GPU. For a lost one, that was before the loss.
type reading struct {
	health.Device
	ReadAt time.Time `json:"readAt"`
}

func (h *Host) keepReadings(probe health.Probe) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, device := range probe.Devices {
		if device.UUID == "" {
			continue
		}
		fresh := reading{device, time.Now().UTC()}
		if at := slices.IndexFunc(h.readings, func(r reading) bool { return r.Address == device.Address }); at < 0 {
			h.readings = append(h.readings[:min(len(h.readings), health.MaxGPUs-1)], fresh)
		} else if device.Fault == "" || device.Readings.ECC != nil {
			h.readings[at] = fresh
		}
	}
}

// collectEvidence is task.CollectEvidence.
func (h *Host) collectEvidence(ctx context.Context, target task.Target) (task.Evidence, error) {
	ctx, end, err := h.begin(ctx, target)
	if err != nil {
		return task.Evidence{}, err
	}
	defer end()
	evidence := task.Evidence{BootID: h.journal.BootID, Machine: h.sysfs.Machine()}
	if h.remembered().GPUs.Hangs == 0 {
		probing, cancel := context.WithTimeout(ctx, evidencePatience)
		defer cancel()
		if h.probe(probing) != nil {
			evidence.Gaps = append(evidence.Gaps, "NVML gave no fresh readings in "+evidencePatience.String())
		}
	}
	if err := errors.Join(h.addKernelLines(ctx, &evidence), h.addHardware(ctx, &evidence)); err != nil {
		return task.Evidence{}, err
	}

	memory := h.remembered()
	evidence.CollectedAt, evidence.Kernel = time.Now().UTC(), h.kernel
	evidence.DriverVersion, evidence.GPUs, evidence.Findings = memory.GPUs.DriverVersion, memory.GPUs.Seen, memory.Report(nil).Findings
	for _, gap := range []string{memory.GPUs.Unknown, memory.GPUs.Unchecked, memory.Log.Unknown} {
		if gap != "" {
			evidence.Gaps = append(evidence.Gaps, gap)
		}
	}
	h.mu.Lock()
	readings := slices.Clone(h.readings)
	h.mu.Unlock()
	return fit(evidence, readings)
}

func (h *Host) addKernelLines(ctx context.Context, evidence *task.Evidence) error {
	if _, err := h.readLog(ctx); err != nil {
		return err
	}
	if err := h.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.reading.Release(1)
	if live := h.follower.live; live != nil {
		evidence.KernelLines = live.Excerpt()
		if missed := live.Missed(); missed > 0 {
			evidence.Gaps = append(evidence.Gaps, fmt.Sprintf("the kernel overwrote %d lines before they were read", missed))
		}
	}
	return nil
}

// fit shortens the longest list from its end until the whole is small enough. What matters most
// comes first in each: the cause among the lines, the worst finding, and the GPUs with a finding.
func fit(e task.Evidence, readings []reading) (_ task.Evidence, err error) {
	rank := func(r reading) int {
		if at := slices.IndexFunc(e.Findings, func(f v1alpha1.Finding) bool { return f.Device == r.Address }); at >= 0 {
			return at
		}
		return len(e.Findings)
	}
	slices.SortStableFunc(readings, func(a, b reading) int { return rank(a) - rank(b) })
	for shortened := false; ; shortened = true {
		if len(readings) > 0 {
			if e.Readings, err = json.Marshal(readings); err != nil {
				return e, err
			}
		}
		if size(e) <= task.MaxEvidence {
			return e, nil
		}
		if !shortened {
			e.Gaps = append(e.Gaps, "the ends of some lists are left out for their size")
		}
		switch max(size(e.KernelLines), size(e.Findings), size(e.GPUs), size(readings)) {
		case size(e.KernelLines):
			e.KernelLines = withoutEnd(e.KernelLines)
		case size(e.Findings):
			e.Findings = withoutEnd(e.Findings)
		case size(e.GPUs):
			e.GPUs = withoutEnd(e.GPUs)
		default:
			readings, e.Readings = withoutEnd(readings), nil
		}
	}
}

func withoutEnd[T any](list []T) []T { return list[:len(list)*7/8] }

func size(value any) int {
	data, _ := json.Marshal(value) // these types always encode
	return len(data)
}
