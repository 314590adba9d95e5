package host

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The tests in dev/internal/simhost cover the activities with real servers and NVML's bindings.
// These cover the built-in profiles, against stand-ins for the programs that they call.

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == journal.RunnerCommand {
		_ = journal.Serve()
		os.Exit(0)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a host in a temporary folder, and its own Cluster.
type rig struct {
	*Host
	t    *testing.T
	dir  string
	live atomic.Pointer[corev1.Node]
	logs *observer.ObservedLogs
}

func (r *rig) CachedNode() *corev1.Node                       { return r.live.Load() }
func (r *rig) LiveNode(context.Context) (*corev1.Node, error) { return r.live.Load(), nil }
func (r *rig) ReportChanged()                                 {}
func (r *rig) Publish(context.Context) (v1alpha1.NodeHealthStatus, error) {
	report, _ := r.Report()
	return report, nil
}

var target = task.Target{Node: "gpu-1"}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	r.write(bootIDPath, "boot\n")
	r.live.Store(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelPhase: "Ready", corev1.LabelTopologyZone: "zone-a"}},
		Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "boot"}, Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeExternalIP, Address: "192.0.2.2"}, {Type: corev1.NodeInternalIP, Address: "192.0.2.1"},
		}},
	})
	return r
}

// open starts an agent whose commands find the stand-ins in the host's /usr/local/bin first, and
// have the host's folder in ROOT.
func (r *rig) open(config string) {
	r.t.Helper()
	r.write("agent.yaml", config+"\nchecks: {interval: 10ms, transitional: 5}\nenv: {ROOT: "+r.dir+", PATH: '"+r.dir+"/usr/local/bin:"+os.Getenv("PATH")+"'}")
	core, logs := observer.New(zap.DebugLevel)
	options := Options{Node: target.Node, Config: r.dir + "/agent.yaml", Root: r.dir, StateDir: r.dir + "/state"}
	r.Host, r.logs = must(New(options, r, zap.New(core), prometheus.NewRegistry())), logs
}

func (r *rig) write(name, content string) {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	r.do(os.MkdirAll(filepath.Dir(path), 0o755))
	r.do(os.WriteFile(path, []byte(content), 0o755))
}

func (r *rig) program(name, script string) { r.write("usr/local/bin/"+name, "#!/bin/sh\n"+script) }

func (r *rig) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(data)
}

func (r *rig) do(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// expectService inspects the host, and checks the service's state, finding and version, separated by blanks.
func (r *rig) expectService(want string) task.Reading {
	r.t.Helper()
	reading := must(r.inspect(r.t.Context(), task.Inspection{Target: target, Settle: time.Minute}))
	got := string(reading.Service.State)
	for _, finding := range reading.Findings {
		got += " " + finding.Code
	}
	if got = strings.TrimSpace(got + " " + reading.Service.Version); got != want {
		r.t.Fatalf("got %q, want %q: %+v", got, want, reading.Service)
	}
	return reading
}

func (r *rig) repair(action v1alpha1.Action, version string, want task.RunState, devices ...string) task.RunResult {
	r.t.Helper()
	ran := must(r.run(r.t.Context(), task.HostRun{
		Target: target, Attempt: time.Now().String(), Action: action, BootID: "boot", Version: version, Devices: devices, EvenIfHealthy: true,
	}))
	if ran.State != want {
		r.t.Fatalf("%s gave %+v, want %s", action, ran, want)
	}
	return ran
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.After(20 * time.Second); !holds(); {
		select {
		case <-deadline:
			r.t.Fatalf("still waiting for %s", what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func TestAnAgentRefusesToStartOnWhatItCannotTrust(t *testing.T) {
	for want, file := range map[string][2]string{
		"run a newer agent":         {"state/version", "2"},
		"holds no boot ID":          {bootIDPath, "\n"},
		"not a valid configuration": {"agent.yaml", "servce: {}"},
		"longer than":               {"agent.yaml", strings.Repeat("#", 1<<20)},
	} {
		r := newRig(t)
		r.write("agent.yaml", "")
		r.write(file[0], file[1])
		_, err := New(Options{Config: r.dir + "/agent.yaml", Root: r.dir, StateDir: r.dir + "/state"}, r, zap.NewNop(), prometheus.NewRegistry())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACancelledActivityLeavesItsCommandRunning(t *testing.T) {
	r := newRig(t)
	r.program("slow", `echo begun >>log; until [ -e go ] || [ ! -e log ]; do sleep 0.01; done; echo ended >>log`)
	r.open("reboot: [slow]")
	in := task.HostRun{Target: target, Attempt: "1", Action: v1alpha1.ActionReboot, BootID: "boot", EvenIfHealthy: true}
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := r.run(ctx, in)
		failed <- err
	}()
	r.eventually("the command", func() bool { return r.read("log") != "" })
	if cancel(); <-failed == nil {
		t.Fatal("a cancelled activity succeeded")
	}
	r.write("go", "")
	in.AttachOnly = true
	if ran := must(r.run(t.Context(), in)); ran.State != task.Finished || r.read("log") != "begun\nended\n" {
		t.Fatalf("got %+v and %q", ran, r.read("log"))
	}
}

func TestABrokenVersionIsNeverReportedAsHealthy(t *testing.T) {
	r := newRig(t)
	r.write("version", "1")
	r.open("service: {profile: command, check: [grep, -q, '1', version], unhealthyExitCodes: [1], version: [cat, version]}")
	r.expectService("Healthy 1")
	r.write("version", "2")
	for _, want := range []string{"Healthy 1", "Healthy 1", "Unhealthy 2"} {
		_, _, err := r.check(t.Context(), true)
		if report, _ := r.Report(); err != nil || string(report.Service.State)+" "+report.Service.Version != want {
			t.Fatalf("got %+v and %v, want %s", report.Service, err, want)
		}
	}
}
