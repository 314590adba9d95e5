package simhost_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// BenchmarkIdleAgent watches the real binary on a settled node with eight GPUs, 16 ports, a service and an extra check, at the
// default intervals. The time includes that of its probes and checks.
func BenchmarkIdleAgent(b *testing.B) {
	const seconds = 125 // two probes
	host, pid := idleAgent(b)
	written := lastWrites(b, host)
	var resident []float64
	began, before := time.Now(), cpuTime(pid)
	for b.Loop() {
		for range seconds {
			<-time.After(time.Second)
			resident = append(resident, mebibytes(pid, "VmRSS"))
		}
	}
	if now := lastWrites(b, host); now != written {
		b.Errorf("the agent has written: %s, then %s", written, now)
	}
	slices.Sort(resident)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(cpuTime(pid)-before).Seconds()/time.Since(began).Seconds(), "%core")
	b.ReportMetric(resident[len(resident)/2], "MiB-resident-p50")
	b.ReportMetric(resident[len(resident)*95/100], "MiB-resident-p95")
	b.ReportMetric(mebibytes(pid, "RssAnon"), "MiB-private")
	b.ReportMetric(mebibytes(pid, "VmHWM"), "MiB-peak")
}

// lastWrites identifies the report and the state folder's memory.
func lastWrites(b *testing.B, host *simhost.Host) string {
	var report v1alpha1.NodeHealth
	eventually(b, "a report with every source", func() bool {
		return cluster.Get(b.Context(), kube.ObjectKey{Name: host.Name()}, &report) == nil &&
			report.Status.Hardware != nil && report.Status.Hardware.RDMAPorts == 16 && len(report.Status.Hardware.Settling) == 0
	})
	return fmt.Sprint(report.ResourceVersion, " ", must(os.Stat(filepath.Join(host.StateDir(), "health.json"))).ModTime())
}

func idleAgent(b *testing.B) (_ *simhost.Host, pid int) {
	binary := filepath.Join(b.TempDir(), "gpuward")
	if output, err := exec.Command("go", "build", "-o", binary, "../../..").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	host := must(simhost.New(simhost.Options{
		Name: newName(), Dir: b.TempDir(), Binary: binary, Env: servers.Env(), CheckInterval: 10 * time.Second, ProbeInterval: time.Minute,
		Ports: 16, Config: map[string]any{"extraChecks": []any{map[string]any{"name": "true", "command": []string{"true"}, "unhealthyExitCodes": []int{1}}}},
	}))
	host.Sys.AddBasics()
	b.Cleanup(func() { _ = host.Stop() })
	if err := cluster.Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host.Name()}}); err != nil {
		b.Fatal(err)
	}
	if err := host.Start(); err != nil {
		b.Fatal(err)
	}
	pids := host.Processes()
	return host, pids[slices.IndexFunc(pids, func(pid int) bool { return bytes.HasPrefix(procFile(pid, "cmdline"), []byte(binary+"\x00agent")) })]
}

func procFile(pid int, name string) []byte {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return data
}

// cpuTime adds up user and system time, of the process and of the children that it has waited for.
func cpuTime(pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	_, afterName, _ := strings.Cut(string(procFile(pid, "stat")), ") ")
	for _, ticks := range strings.Fields(afterName)[11:15] {
		total += time.Duration(must(strconv.Atoi(ticks))) * tick
	}
	return total
}

func mebibytes(pid int, field string) float64 {
	match := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(procFile(pid, "status"))
	return must(strconv.ParseFloat(string(match[1]), 64)) / 1024
}
