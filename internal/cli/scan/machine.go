package scan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/internal/host/sysfs"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Machine says how to scan a live host.
type Machine struct {
	Root hostfs.Root
	// Timeout is the deadline of one probe, and Sustained the time for which a problem that may pass must last.
	Timeout, Sustained time.Duration
}

// Scan reads the hardware and the kernel log, and changes nothing.
func (m Machine) Scan(ctx context.Context) Report {
	report := Report{Findings: []Finding{}}
	host := sysfs.New(m.Root)
	gpus, hardware, events := m.probe(ctx, host)
	devices := host.Devices()
	events = slices.Concat(events, hardware.Risen(devices), devices.Failed)
	hardware.Observe(devices)
	m.readLog(ctx, host, events, &report) // last, since a probe can make a sick GPU speak up
	report.addHardware(hardware.Report(), devices)
	for _, f := range slices.Concat(gpus.Findings, hardware.Findings()) {
		report.add(Finding{Code: f.Code, Detail: f.Detail, Device: f.Device, Message: f.Message})
	}
	report.DriverVersion, report.GPUs = gpus.DriverVersion, gpus.Present
	switch {
	case gpus.Unknown != "":
		report.cannotTell("%s", gpus.Unknown)
	case gpus.Unchecked != "":
		report.cannotTell("some checks failed: %s", gpus.Unchecked)
	case gpus.Suspects():
		report.cannotTell("%s came and went during the scan", gpus.Suspicions[0].Code)
	case len(gpus.Present)+len(gpus.Findings) == 0:
		report.cannotTell("NVML lists no GPU")
	}
	return report
}

func (r *Report) addHardware(hardware *v1alpha1.Hardware, devices health.Devices) {
	r.RDMAPorts = int(hardware.RDMAPorts)
	for _, doubt := range slices.Concat(hardware.Unknown, hardware.Settling) {
		r.cannotTell("%s", doubt.Message)
	}
	for _, source := range slices.Sorted(maps.Keys(devices.Corrected)) {
		if count := devices.Corrected[source]; count > 0 {
			r.Notes = append(r.Notes, fmt.Sprintf("%s has had %d corrected errors since the boot", source, count))
		}
	}
}

// probe looks again while a problem may still prove to last, but not for ever if problems take turns.
func (m Machine) probe(ctx context.Context, host *sysfs.Reader) (gpus health.GPUs, hardware health.Hardware, events []kernlog.Event) {
	const steps = 4
	prober, meter := &nvml.Prober{Root: m.Root, Timeout: m.Timeout}, health.Meter{}
	network := host.Network()
	// A scan remembers nothing, so only a port's own counter tells that it has been up.
	for _, port := range network.Ports {
		if port.State != "" && !port.Up && host.WentDown(port) {
			hardware.Ports.Known = append(hardware.Ports.Known, health.KnownPort{Key: port.Key, Device: port.Device, Name: port.Name, WasUp: true})
		}
	}
	for range 2 * steps {
		probe, isAMD := host.AMD(gpus.AMD)
		if !isAMD {
			probe = prober.Probe(ctx)
		}
		gpus.Observe(probe, m.Sustained, time.Now())
		hardware.Ports.Observe(network, health.Patience{Sustained: m.Sustained}, time.Now())
		events = append(events, meter.Observe(network.Ports, m.Sustained, time.Now())...)
		if len(gpus.Suspicions)+len(hardware.Ports.Suspicions) == 0 {
			break
		}
		sleep.For(ctx, m.Sustained/steps) // if ctx ends, the next probe says so
		network = host.Network()
	}
	return gpus, hardware, events
}

func (m Machine) readLog(ctx context.Context, host *sysfs.Reader, counted []kernlog.Event, report *Report) {
	var ledger kernlog.Ledger
	live, err := kernlog.Open(m.Root, 0)
	if err == nil {
		defer live.Close()
		err = live.Drain(ctx, func(event kernlog.Event) { ledger.Add(host.Place(event), maxLogged) })
	}
	if err != nil {
		report.cannotTell("cannot read the kernel log: %v: run as root, or pass a saved log with --log", err)
	}
	for _, event := range counted {
		ledger.Add(event, maxLogged)
	}
	report.addLedger(ledger)
}
