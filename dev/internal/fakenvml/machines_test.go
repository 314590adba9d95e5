package fakenvml_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/internal/cli/scan"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
)

const unknownError, insufficientPower = 999, 8

// scanned gives each distinct finding of a machine with no history, or else "cannot tell" or nothing.
func scanned(t *testing.T, state fakenvml.State) string {
	t.Helper()
	machine := scan.Machine{Root: prober(t, state).Root, Timeout: time.Minute}
	do(t, machine.Root.Write("/dev/kmsg", nil))
	report, found := machine.Scan(t.Context()), []string{}
	for _, f := range report.Findings {
		found = append(found, strings.Join(strings.Fields(f.Code+" "+f.Detail+" "+string(f.Action)), " "))
		if f.Device == "" && f.Code != "driver-mismatch" {
			t.Errorf("%s names no device", f.Code)
		}
	}
	if len(found) == 0 && len(report.Unknown) > 0 {
		return "cannot tell"
	}
	return strings.Join(slices.Compact(found), ", ")
}

// A fault gives want on every machine that others does not name.
type fault struct {
	readings
	everyGPU bool
	want     string
	others   map[string]string
}

func without(want string, machines ...fakenvml.Machine) map[string]string {
	others := map[string]string{}
	for _, m := range machines {
		others[m.Name] = want
	}
	return others
}

var (
	noFabric    = without("", fakenvml.HGXA100, fakenvml.Bridged, fakenvml.Unbridged, fakenvml.Partitioned, fakenvml.OneGPUVM)
	onlyOne     = without("cannot tell", fakenvml.OneGPUVM)
	noOwnSwitch = without("", fakenvml.Bridged, fakenvml.Unbridged, fakenvml.Partitioned, fakenvml.OneGPUVM)
)

var faults = map[string]fault{
	"healthy":                {},
	"unknown error":          {readings: readings{"handle_error": unknownError}, want: "gpu-lost reboot", others: onlyOne},
	"no power":               {readings: readings{"handle_error": insufficientPower}, want: "gpu-lost reboot", others: onlyOne},
	"only unknown errors":    {readings: readings{"call_error": unknownError}, want: "gpu-lost reboot", others: onlyOne},
	"all in error":           {readings: readings{"handle_error": unknownError}, everyGPU: true, want: "cannot tell"},
	"no permission":          {readings: readings{"handle_error": noPermission}, want: "cannot tell"},
	"unrepairable":           {readings: readings{"unrepairable": 1}, want: "memory-unrepairable human"},
	"channel repair":         {readings: readings{"channel_repair": 1}, want: "repair-pending reset"},
	"TPC repair":             {readings: readings{"tpc_repair": 1}, want: "repair-pending reset"},
	"double-bit error":       {readings: readings{"ecc": 1}, want: "ecc-uncorrectable reset"},
	"SRAM":                   {readings: readings{"sram_exceeded": 1}, want: "ecc-sram-threshold human"},
	"remap pending":          {readings: readings{"remap_pending": 1}, want: "row-remap-pending reset", others: without("", fakenvml.Partitioned)},
	"remap failed":           {readings: readings{"remap_failed": 1}, want: "row-remap-failed human", others: without("", fakenvml.Partitioned)},
	"power brake":            {readings: readings{"clock_events": 0x88}, want: "gpu-slowdown power-brake human"},
	"narrow riser":           {readings: readings{"width": 8}, want: "pcie-narrow none"},
	"reset":                  {readings: readings{"recovery": 1}, want: "gpu-recovery-action reset reset"},
	"IMEX":                   {readings: readings{"recovery": 5}, want: "gpu-recovery-action not-local human"},
	"no partition":           {readings: readings{"fabric_mask": 0x4aa}, want: "fabric-unhealthy misconfigured human", others: noFabric},
	"unassigned":             {readings: readings{"fabric_mask": 0x21aa}, want: "fabric-unhealthy misconfigured human", others: noFabric},
	"access timeout":         {readings: readings{"fabric_mask": 0x6a}, want: "fabric-unhealthy recovering reset", others: noFabric},
	"route recovery":         {readings: readings{"fabric_mask": 0xa6}, want: "fabric-unhealthy recovering reset", others: noFabric},
	"unhealthy route":        {readings: readings{"fabric_mask": 0x9a}, want: "fabric-unhealthy reset", others: noFabric},
	"rack's manager gone":    {readings: readings{"fabric_mask": 0x91aa}, want: "fabric-unhealthy disconnected none", others: noFabric},
	"no link, and no past":   {readings: readings{"links_down": 18}, want: "nvlink-down reset", others: noOwnSwitch},
	"left out of the fabric": {readings: readings{"fabric_status": notSupported}, want: "fabric-unhealthy reset", others: noFabric},
	"half of the links": {readings: readings{"links_down": 9}, want: "nvlink-down reset", others: map[string]string{
		fakenvml.Bridged.Name: "nvlink-down uneven none", fakenvml.Unbridged.Name: "", fakenvml.Partitioned.Name: "", fakenvml.OneGPUVM.Name: "",
	}},
}

func TestEveryMachineIsHealthyAndShowsEachFaultThatItCanHave(t *testing.T) {
	t.Parallel()
	for _, m := range fakenvml.Machines {
		t.Run(m.Name, func(t *testing.T) {
			t.Parallel()
			for name, f := range faults {
				state := m.State().With(f.readings, m.GPUs-1)
				if f.everyGPU {
					state = m.State().With(f.readings)
				}
				want, other := f.others[m.Name]
				if !other {
					want = f.want
				}
				if got := scanned(t, state); got != want {
					t.Errorf("%s: got %q, want %q", name, got, want)
				}
			}
			mismatched := m.State()
			mismatched.Answers = map[string]int{"nvmlInit_v2": versionMismatch}
			if got := scanned(t, mismatched); got != "driver-mismatch reboot" {
				t.Errorf("a mismatch gives %q", got)
			}
		})
	}
}

func TestAMachineWhoseFabricManagerIsDeadIsFaultyOnceThatLasts(t *testing.T) {
	t.Parallel()
	untrained := readings{"links_down": 18}
	for want, states := range map[string][]fakenvml.State{
		"nvlink-down pending": {
			fakenvml.HGXA100.State().With(untrained), fakenvml.GB200.State().With(untrained),
			fakenvml.HGXB200.State().With(untrained).With(readings{"fabric_status": notSupported}),
		},
		"fabric-unhealthy pending": {
			fakenvml.HGXH100.State().With(readings{"fabric_state": 1}), fakenvml.HGXH100.State().With(readings{"fabric_state": 2}).With(untrained),
			fakenvml.HGXB200.State().With(readings{"fabric_state": 2}), fakenvml.GB200.State().With(readings{"fabric_state": 2}, 3),
		},
	} {
		for _, state := range states {
			if got := scanned(t, state); got != want+" reboot" {
				t.Errorf("%s: got %q, want %q", state.GPUs[0].Model, got, want)
			}
			var memory health.Memory
			memory.GPUs.Observe(probe(t, state), time.Minute, time.Now())
			memory.ObserveService(health.Check{Verdict: health.Good}, health.Debounce{}, time.Now()) // which proves nothing of the fabric
			if report := memory.Report(nil); len(report.Findings) > 0 || !strings.Contains(report.GPUsSettling, strings.Fields(want)[0]) {
				t.Errorf("%s: the first report is %+v", state.GPUs[0].Model, report)
			}
		}
	}
}

func boundTo(m fakenvml.Machine, driver string, indexes ...int) fakenvml.State {
	state := m.State()
	state.Gone, state.Bus.Drivers = indexes, map[int]string{}
	for _, i := range indexes {
		state.Bus.Drivers[i] = driver
	}
	return state
}

func TestAGPUThatIsHandedToAVirtualMachineIsNotLost(t *testing.T) {
	t.Parallel()
	for _, m := range []fakenvml.Machine{fakenvml.HGXH100, fakenvml.Bridged} {
		var g health.GPUs
		handed := boundTo(m, "vfio-pci", 1)
		if m.Switches == 0 {
			handed = handed.With(readings{"links_down": 12}) // its peer is gone
		}
		lasting(&g, probe(t, m.State()))
		g.Observe(probe(t, boundTo(m, "", 1)), time.Minute, time.Now())
		if len(g.Findings) > 0 || g.Unknown == "" {
			t.Errorf("%s, between its drivers: %+v", m.Name, g)
		}
		for _, state := range []fakenvml.State{handed, handed, m.State()} {
			if got := lasting(&g, probe(t, state)); got != "" || len(g.Present) != m.GPUs || g.Present[1].UUID != state.GPUs[1].UUID {
				t.Errorf("%s: got %q with %+v", m.Name, got, g.Present)
			}
			g = g.NextBoot()
		}
		if got := lasting(&g, probe(t, m.State()), probe(t, boundTo(m, "nvidia", 1))); got != "gpu-lost" {
			t.Errorf("%s: one that stays away gives %q", m.Name, got)
		}
	}
	noDriver := boundTo(fakenvml.Bridged, "vfio-pci", 0, 1)
	noDriver.DriverNotLoaded = true
	if got := scanned(t, noDriver); got != "" {
		t.Errorf("a host of virtual machines gives %q", got)
	}
}

func TestMIGOnOneOfTwoBridgedCardsIsNoFaultOfTheOther(t *testing.T) {
	t.Parallel()
	partitioned := fakenvml.Bridged.State().With(readings{"links_down": 12})
	partitioned.GPUs[0].MIG = true
	if got := lasting(new(health.GPUs), probe(t, fakenvml.Bridged.State()), probe(t, partitioned)); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestDrainP2PCountsOnlyOnceItLastsAndLetsJobsFinish(t *testing.T) {
	t.Parallel()
	var g health.GPUs
	draining := probe(t, fakenvml.GB200.State().With(readings{"recovery": 3}, 0))
	if g.Observe(draining, time.Minute, time.Unix(0, 0)); len(g.Findings) > 0 {
		t.Errorf("at once: %+v", g.Findings)
	}
	lasting(&g, draining)
	if v, _ := finding.Of(g.Findings[0].Code, g.Findings[0].Detail); v.Urgency != finding.JobEnd || v.Action != finding.Reset {
		t.Errorf("once it lasts: %+v", v)
	}
	if got := lasting(&g, probe(t, fakenvml.GB200.State())); got != "" {
		t.Errorf("once it is withdrawn: %q", got)
	}
}

func TestTheLibraryIsFoundOnTalosAndBottlerocket(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"usr/local/glibc/usr/lib", "usr/local/glibc/lib", "usr/local/lib", "usr/lib/nvidia/tesla"} {
		p := prober(t, fakenvml.OneGPUVM.State())
		moved := filepath.Join(string(p.Root), folder)
		do(t, os.MkdirAll(filepath.Dir(moved), 0o755))
		do(t, os.Rename(filepath.Join(string(p.Root), filepath.Dir(fakenvml.Path)), moved))
		if got := p.Probe(t.Context()); got.Unknown != "" {
			t.Errorf("%s: %s", folder, got.Unknown)
		}
	}
}
