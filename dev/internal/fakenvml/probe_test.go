package fakenvml_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == nvml.ProbeCommand {
		_ = nvml.Serve(os.Args[2], os.Stdout)
		os.Exit(0)
	}
	m.Run()
}

func do(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func prober(t *testing.T, state fakenvml.State) *nvml.Prober {
	root := t.TempDir()
	do(t, fakenvml.Install(root, state))
	return &nvml.Prober{Root: hostfs.Root(root), Timeout: time.Minute}
}

func TestTheRealBindingsReadInventoryAndFaults(t *testing.T) {
	gpus := fakenvml.GPUs("a", 5)
	gpus[0].MIG, gpus[0].Address, gpus[1].Serial = true, "000b:00:00", ""
	state := fakenvml.State{DriverVersion: "570.1", GPUs: gpus, Lost: []int{2}, ResetRequired: []int{3}, Gone: []int{4}}
	want := health.Probe{DriverVersion: "570.1", Devices: []health.Device{
		{GPU: gpus[0]}, {GPU: gpus[1]}, {Fault: v1alpha1.FindingGPULost},
		{GPU: v1alpha1.GPU{Address: gpus[3].Address}, Fault: v1alpha1.FindingGPUResetRequired},
	}}
	got := prober(t, state).Probe(t.Context())
	for i := range got.Devices {
		got.Devices[i].Readings = health.Readings{}
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestAnOldDriverStillGivesAnInventory(t *testing.T) {
	state := fakenvml.State{GPUs: fakenvml.GPUs("a", 1), MissingSymbols: []string{"nvmlDeviceGetMigMode", "nvmlDeviceGetSerial", "nvmlShutdown"}}
	if got := prober(t, state).Probe(t.Context()); got.Unknown != "" || len(got.Devices) != 1 || got.Devices[0].UUID == "" {
		t.Fatalf("got %+v", got)
	}
}

func TestWhatIsNoAnswerIsNoFault(t *testing.T) {
	damaged := prober(t, fakenvml.State{})
	do(t, damaged.Root.Write(fakenvml.Path, []byte("not a library")))
	for want, p := range map[string]*nvml.Prober{
		"Driver Not Loaded":        prober(t, fakenvml.State{DriverNotLoaded: true}),
		"lacks nvmlInit":           prober(t, fakenvml.State{MissingSymbols: []string{"nvmlInit_v2"}}),
		"lacks nvmlDeviceGetUUID":  prober(t, fakenvml.State{MissingSymbols: []string{"nvmlDeviceGetUUID"}}),
		"cannot load NVML":         damaged,
		"install the driver":       {Root: hostfs.Root(t.TempDir())},
		"cannot find gpus.library": {Root: damaged.Root, Library: "/opt/nvml.so"},
	} {
		if got := p.Probe(t.Context()); !strings.Contains(got.Unknown, want) || len(got.Devices) > 0 {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestAHangEndsAtTheDeadlineAndLeavesNoProcess(t *testing.T) {
	p := prober(t, fakenvml.State{Hang: true})
	p.Timeout = 200 * time.Millisecond
	for range 3 {
		if got := p.Probe(t.Context()); !strings.Contains(got.Unknown, "timed out") {
			t.Fatalf("got %+v", got)
		}
	}
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commandLines {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), string(p.Root)) {
			t.Errorf("%q still runs", line)
		}
	}
}

func TestTheGPUOperatorsDriverComesFirstAndItsLinksStayInItsRoot(t *testing.T) {
	p := prober(t, fakenvml.State{DriverVersion: "host"})
	driver := filepath.Join(string(p.Root), "run/nvidia/driver")
	do(t, os.MkdirAll(filepath.Join(driver, "usr/lib/x86_64-linux-gnu"), 0o755))
	do(t, fakenvml.Install(driver, fakenvml.State{DriverVersion: "operator"}))
	do(t, os.Symlink(fakenvml.Path, filepath.Join(driver, "usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1")))
	if got := p.Probe(t.Context()); got.DriverVersion != "operator" {
		t.Errorf("got %+v", got)
	}
	p.Library = fakenvml.Path
	if got := p.Probe(t.Context()); got.DriverVersion != "host" {
		t.Errorf("with a configured path got %+v", got)
	}
}
