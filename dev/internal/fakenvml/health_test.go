package fakenvml_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/internal/cli/scan"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const notSupported, noPermission, gpuIsLost, versionMismatch = 3, 4, 15, 18

type readings map[string]int

// twoGPUs gives the second GPU some readings.
func twoGPUs(r readings) fakenvml.State {
	state := fakenvml.State{DriverVersion: "570.1", GPUs: fakenvml.GPUs("a", 2)}
	for key, value := range r {
		state.Settings = append(state.Settings, fakenvml.Setting{GPU: 1, Key: key, Value: value})
	}
	return state
}

func probe(t *testing.T, state fakenvml.State) health.Probe {
	t.Helper()
	return prober(t, state).Probe(t.Context())
}

// lasting lets each probe's answer stand for five minutes.
func lasting(g *health.GPUs, probes ...health.Probe) string {
	now := time.Unix(0, 0)
	for _, p := range probes {
		for range 5 {
			now = now.Add(time.Minute)
			g.Observe(p, 2*time.Minute, now)
		}
	}
	var names []string
	for _, f := range g.Findings {
		names = append(names, strings.TrimSpace(f.Code+" "+f.Detail))
	}
	return strings.Join(names, ", ")
}

func TestEachReadingGivesItsFindingAndAHealthyOneClosesIt(t *testing.T) {
	t.Parallel()
	healthy := probe(t, twoGPUs(readings{"pages": 0}))
	for _, c := range []struct {
		readings
		want string
	}{
		{readings{"recovery": 1}, "gpu-recovery-action reset"},
		{readings{"recovery": 7}, "gpu-recovery-action reboot"},
		{readings{"ecc": 1, "remap_pending": 1}, "ecc-uncorrectable, row-remap-pending"},
		{readings{"sram_exceeded": 1, "remap_failed": 1}, "ecc-sram-threshold, row-remap-failed"},
		{readings{"pages": 59, "pages_pending": 1}, "page-retirement-pending"},
		{readings{"pages": 60}, "retired-pages-limit"},
		{readings{"clock_events": 0x8}, "gpu-slowdown hardware"},
		{readings{"clock_events": 0x48}, "gpu-slowdown thermal"},
		{readings{"clock_events": 0x88}, "gpu-slowdown power-brake"},
		{readings{"links_down": 1}, "nvlink-down"},
		{readings{"fabric_status": 999}, "fabric-unhealthy"},
		{readings{"fabric_mask": 0x9a}, "fabric-unhealthy"},
		{readings{"fabric_mask": 0xa9}, "fabric-unhealthy degraded"},
		{readings{"fabric_state": 2, "fabric_status": 999}, "fabric-unhealthy pending"},
		{readings{"width": 8}, "pcie-narrow shrunk"},
		{readings{"mig_pending": 1}, "mig-pending"},

		{readings{"ecc_lifetime": 9, "clock_events": 0x27, "links_asleep": 18, "width": 4, "pstate": 8}, ""},
		{readings{"fabric_status": notSupported}, "fabric-unhealthy"},
		{readings{"width": 8, "max_width": 8, "fabric_state": 0, "recovery": -1}, ""},
	} {
		var g health.GPUs
		if got := lasting(&g, healthy, probe(t, twoGPUs(c.readings))); got != c.want || got != "" && g.Findings[0].Device != "0000:0a:00" {
			t.Errorf("%v gives %q, want %q: %+v", c.readings, got, c.want, g.Findings)
		}
		if got := lasting(&g, healthy); got != "" {
			t.Errorf("%v leaves %q", c.readings, got)
		}
	}
}

func TestWhatWasNeverBetterAsksForNoAction(t *testing.T) {
	t.Parallel()
	partitioned := twoGPUs(nil)
	partitioned.GPUs[1].MIG = true
	for want, state := range map[string]fakenvml.State{
		"":                                fakenvml.Bridged.State().With(readings{"links_down": 12}, 1), // a card without a bridge
		"nvlink-down uneven, pcie-narrow": fakenvml.Bridged.State().With(readings{"links_down": 4, "width": 8}, 1),
	} {
		if got := lasting(new(health.GPUs), probe(t, state)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := lasting(new(health.GPUs), probe(t, twoGPUs(nil)), probe(t, partitioned)); got != "" {
		t.Errorf("switching MIG on gives %q", got)
	}
}

func TestAGPUThatBootsWithNoLinkIsFaultyOnceItsNeighboursHaveTheirs(t *testing.T) {
	t.Parallel()
	untrained := twoGPUs(readings{"links_down": 18})
	untrained.Settings = append(untrained.Settings, fakenvml.Setting{GPU: 0, Key: "links_down", Value: 18})
	healthy, cutOff := probe(t, twoGPUs(nil)), probe(t, twoGPUs(readings{"links_down": 18}))
	var g health.GPUs
	lasting(&g, healthy)
	g = g.NextBoot()
	if g.Observe(probe(t, untrained), 2*time.Minute, time.Unix(0, 0)); len(g.Findings) > 0 || !g.Suspects() {
		t.Errorf("before any link is trained: %+v", g)
	}
	if g.Observe(cutOff, 2*time.Minute, time.Unix(0, 0)); len(g.Findings) > 0 || !g.Suspects() {
		t.Errorf("a GPU that may only be trained last is not awaited: %+v", g)
	}
	if got := lasting(&g, cutOff); got != "nvlink-down" {
		t.Errorf("a GPU that stays cut off gives %q", got)
	}
	if got := lasting(&g, healthy); got != "" {
		t.Errorf("its links' return leaves %q", got)
	}
}

func TestACheckWithoutAnAnswerOpensNothingAndClosesNothing(t *testing.T) {
	t.Parallel()
	sick := twoGPUs(readings{"remap_pending": 1, "links_down": 2})
	healthy, faulty := probe(t, twoGPUs(nil)), probe(t, sick)
	for answer, unchecked := range map[int]string{notSupported: "", noPermission: "nvmlDeviceGetRemappedRows: Insufficient Permissions"} {
		sick.Answers = map[string]int{"*": answer}
		silent := probe(t, sick)
		var g health.GPUs
		if got := lasting(&g, healthy, silent); got != "" || g.Unknown != "" || len(g.Present) != 2 {
			t.Errorf("answer %d gives %q: %+v", answer, got, g)
		}
		if failed := strings.Join(silent.Devices[0].Readings.Failed, "; "); !strings.Contains(failed, unchecked) || (g.Unchecked == "") != (unchecked == "") {
			t.Errorf("answer %d is reported as %q", answer, failed)
		}
		if got := lasting(&g, faulty, silent); got != "nvlink-down, row-remap-pending" {
			t.Errorf("answer %d leaves %q", answer, got)
		}
	}
}

func TestAnOldDriverIsAskedByTheOldNames(t *testing.T) {
	t.Parallel()
	state := twoGPUs(readings{"clock_events": 0x40, "fabric_status": 999, "remap_failed": 1, "recovery": 1})
	state.MissingSymbols = []string{
		"nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetGpuFabricInfoV", "nvmlDeviceGetSramEccErrorStatus",
		"nvmlDeviceGetRemappedRows", "nvmlDeviceGetFieldValues",
	}
	if got := lasting(new(health.GPUs), probe(t, state)); got != "fabric-unhealthy, gpu-slowdown thermal" {
		t.Errorf("got %q", got)
	}
}

func TestAGPUThatIsLostDuringTheProbeIsAskedNothingMore(t *testing.T) {
	t.Parallel()
	state := twoGPUs(nil)
	state.Answers = map[string]int{"nvmlDeviceGetTotalEccErrors": gpuIsLost, "nvmlDeviceGetRemappedRows": fakenvml.Never}
	if got := probe(t, state); len(got.Devices) != 2 || got.Devices[0].Fault != v1alpha1.FindingGPULost || got.Devices[0].Serial == "" {
		t.Errorf("got %+v", got)
	}
}

func TestHangsAndAMismatchAreFaultsOnlyWhenTheyRepeat(t *testing.T) {
	t.Parallel()
	state := twoGPUs(nil)
	state.Answers = map[string]int{"nvmlDeviceGetRemappedRows": fakenvml.Never}
	p := prober(t, state)
	var hung health.Probe
	for p.Timeout = 200 * time.Millisecond; !hung.Hung && p.Timeout < time.Minute; p.Timeout *= 2 { // a busy machine may need longer to get there
		hung = p.Probe(t.Context())
	}
	state.Answers = map[string]int{"nvmlInit_v2": versionMismatch}
	mismatched := probe(t, state)

	var g health.GPUs
	for _, p := range []health.Probe{hung, hung, mismatched, hung, hung} {
		if g.Observe(p, 0, time.Now()); len(g.Findings) > 0 || g.Unknown == "" {
			t.Fatalf("got %+v", g)
		}
	}
	if got := lasting(&g, hung, mismatched); got != "driver-mismatch, nvml-hangs" {
		t.Errorf("got %q", got)
	}
	if got := lasting(&g, probe(t, twoGPUs(nil))); got != "" {
		t.Errorf("an answer leaves %q", got)
	}
}

func TestScanJudgesAMachineByItsGPUsAndItsLog(t *testing.T) {
	t.Parallel()
	machine := scan.Machine{Root: prober(t, twoGPUs(nil)).Root, Timeout: time.Minute}
	do(t, machine.Root.Write("/dev/kmsg", []byte("4,0,1,-;NVRM: Xid (PCI:0000:07:00): 13, a\n")))
	if r := machine.Scan(t.Context()); r.NeedsAction() || len(r.Unknown) > 0 || len(r.Findings) != 1 || len(r.GPUs) != 2 {
		t.Errorf("a healthy machine gives %+v", r)
	}
	do(t, fakenvml.Install(string(machine.Root), twoGPUs(readings{"clock_events": 0x80})))
	if r := machine.Scan(t.Context()); !r.NeedsAction() || r.Findings[0].Detail != "power-brake" {
		t.Errorf("a slow one gives %+v", r)
	}
}
