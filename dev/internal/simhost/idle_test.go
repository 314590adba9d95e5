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

// BenchmarkIdleAgent watches the real binary on a settled node with eight GPUs and a service, at the
// default intervals. The time includes that of its probes and checks.
func BenchmarkIdleAgent(b *testing.B) {
	const seconds = 125 // two probes
	pid := idleAgent(b)
	var resident []float64
	began, before := time.Now(), cpuTime(pid)
	for b.Loop() {
		for range seconds {
			<-time.After(time.Second)
			resident = append(resident, mebibytes(pid, "VmRSS"))
		}
	}
	slices.Sort(resident)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(cpuTime(pid)-before).Seconds()/time.Since(began).Seconds(), "%core")
	b.ReportMetric(resident[len(resident)/2], "MiB-resident-p50")
	b.ReportMetric(resident[len(resident)*95/100], "MiB-resident-p95")
	b.ReportMetric(mebibytes(pid, "RssAnon"), "MiB-private")
	b.ReportMetric(mebibytes(pid, "VmHWM"), "MiB-peak")
}

func idleAgent(b *testing.B) (pid int) {
	binary := filepath.Join(b.TempDir(), "gpuward")
	if output, err := exec.Command("go", "build", "-o", binary, "../../..").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	host := must(simhost.New(simhost.Options{
		Name: newName(), Dir: b.TempDir(), Binary: binary, Env: servers.Env(), CheckInterval: 10 * time.Second, ProbeInterval: time.Minute,
	}))
	b.Cleanup(func() { _ = host.Stop() })
	if err := cluster.Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host.Name()}}); err != nil {
		b.Fatal(err)
	}
	if err := host.Start(); err != nil {
		b.Fatal(err)
	}
	eventually(b, "the first report", func() bool {
		return cluster.Get(b.Context(), kube.ObjectKey{Name: host.Name()}, &v1alpha1.NodeHealth{}) == nil
	})
	pids := host.Processes()
	return pids[slices.IndexFunc(pids, func(pid int) bool { return bytes.HasPrefix(procFile(pid, "cmdline"), []byte(binary+"\x00agent")) })]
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
