package tests

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var controllerWords = flag.String("controller", "", "more flags and NAME=value variables for the benchmarks' controller, such as --pprof-addr=127.0.0.1:6060")

const (
	// writers is how many requests the controller makes at once to hold nodes.
	writers = 16
	// defaultPool undoes what the tests shorten or switch off, except the admission policies.
	defaultPool = `{repair: null, breaker: null, budget: null}`
	driver      = "570.86.15"
)

// crowd is a settled fleet of Nodes of real size, with their NodeHealths.
type crowd struct {
	*fixture
	b     *testing.B
	names []string
	// hosts are behind the first Nodes. Their agents run in this process, and connect to Temporal itself.
	hosts []*dev.Host
	stops []func() error
}

// newCrowd starts no controller.
func newCrowd(b *testing.B, size, hosts int) *crowd {
	c := &crowd{fixture: alone(b, dev.Servers{}), b: b, hosts: make([]*dev.Host, hosts), stops: make([]func() error, hosts)}
	b.ReportMetric(0, "ns/op")
	for _, variable := range c.Env() {
		if name, value, _ := strings.Cut(variable, "="); name == "KUBECONFIG" || strings.HasPrefix(name, "TEMPORAL_") {
			b.Setenv(name, value)
		}
	}
	c.names = numbered(c.id, size)
	dir := b.TempDir()
	b.Cleanup(func() { c.loop(hosts, c.stopAgent) })
	c.loop(size, func(i int) error {
		if i < hosts {
			return c.addHost(i, dir)
		}
		report := &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: c.names[i]}, Status: v1alpha1.NodeHealthStatus{
			BootID: newBoot(), GPUs: dev.MakeGPUs(c.names[i], 8), GPUCount: 8, DriverVersion: driver,
			Service: v1alpha1.Service{State: v1alpha1.ServiceHealthy, Profile: "systemd", Actions: actions{restart, reinstall, rollback, resetGPU, reboot}},
		}}
		return cmp.Or(c.Kube.Create(c.ctx, report), c.addSettled(c.names[i], c.id, report.Status.BootID))
	})
	c.must(c.Create(c.ctx, c.manifest(c.id, defaultPool)))
	return c
}

// start returns how long the controller took to become ready. It then waits until the pool's status is up to date.
func (c *crowd) start(words ...string) time.Duration {
	began := time.Now()
	c.startController(append(append(words, "--resync=20s"), strings.Fields(*controllerWords)...)...)
	took := time.Since(began)
	c.awaitCounted()
	return took
}

func (c *crowd) awaitCounted() {
	c.await("the pool counts all nodes as Ready", func() bool {
		status := c.pool().Status
		return status.Capacity != nil && len(status.Capacity.Offers) == 1 && int(status.Capacity.Offers[0].HostGPUs) >= 8*len(c.names) &&
			status.Phases[v1alpha1.PhaseReady] == status.Nodes
	})
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%d", prefix, i))
	}
	return names
}

func newBoot() string { return string(uuid.NewUUID()) }

func (f *fixture) loop(count int, do func(i int) error) {
	f.t.Helper()
	var group errgroup.Group
	group.SetLimit(writers)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	f.must(group.Wait())
}

func (c *crowd) join(name, pool, bootID string, ready bool) error {
	_, err := c.Kubelets.Register(c.ctx, dev.Registration{
		Name: name, BootID: bootID, GPUs: 8, NotReady: !ready, RealSize: true,
		Labels: map[string]string{"pool": pool, corev1.LabelTopologyZone: "zone-a"},
	})
	return err
}

func (c *crowd) postBoot(name, bootID string) error {
	return c.Kubelets.Node(name).Post(c.ctx, dev.Status{BootID: bootID})
}

// addSettled adds a Node that has been in service for long, and so has a full history.
func (c *crowd) addSettled(name, pool, bootID string) error {
	node := &corev1.Node{}
	if err := cmp.Or(c.join(name, pool, bootID, true), c.Kube.Get(c.ctx, client.ObjectKey{Name: name}, node)); err != nil {
		return err
	}
	r := &record.Record{Version: record.Version, UID: string(node.UID), Pool: pool, VerifiedBoot: bootID, Inventory: dev.MakeGPUs(name, 8), Driver: driver}
	for at := time.Now().UTC().Truncate(time.Millisecond).Add(-time.Hour); len(r.History) < 20; {
		r.History = append(r.History, record.Entry{At: at, Reason: "Gated", Message: "the node has rebooted"},
			record.Entry{At: at, Reason: "Verified", Message: "boot " + newBoot() + " is verified with 8 GPUs and driver " + driver},
			record.Entry{At: at, Reason: "Released", Message: "no hold is left, and the node is in service"})
	}
	data, err := record.Encode(r)
	node.Labels[v1alpha1.LabelPhase] = string(v1alpha1.PhaseReady)
	node.Annotations[v1alpha1.AnnotationRecord], node.Annotations[v1alpha1.AnnotationVerifiedBoot] = data, bootID
	return cmp.Or(err, c.Kube.Update(c.ctx, node))
}

func (c *crowd) addHost(i int, dir string) (err error) {
	c.hosts[i], err = dev.NewHost(dev.Hardware{
		Name: c.names[i], Dir: filepath.Join(dir, c.names[i]), Binary: binary, NoService: true,
		CheckInterval: 10 * time.Second, ProbeInterval: time.Hour, ProbeTimeout: time.Minute,
	})
	if err != nil {
		return err
	}
	return cmp.Or(c.startAgent(i), c.addSettled(c.names[i], c.id, c.boot(i)), c.awaitReport(i))
}

func (c *crowd) boot(i int) string { return c.hosts[i].BootID() }

// bootHost returns once the host's agent has reported a new boot. The kubelet has not.
func (c *crowd) bootHost(i int) error {
	return cmp.Or(c.stopAgent(i), c.startAgent(i), c.awaitReport(i))
}

func (c *crowd) startAgent(i int) (err error) {
	c.stops[i], err = c.hosts[i].BootInProcess(c.ctx)
	return err
}

func (c *crowd) awaitReport(i int) error {
	return wait.PollUntilContextTimeout(c.ctx, 200*time.Millisecond, patience, false, func(ctx context.Context) (bool, error) {
		var report v1alpha1.NodeHealth
		err := c.Kube.Get(ctx, client.ObjectKey{Name: c.names[i]}, &report)
		return report.Status.BootID == c.boot(i) && report.Status.GPUCount > 0, client.IgnoreNotFound(err)
	})
}

func (c *crowd) stopAgent(i int) error {
	stop := c.stops[i]
	if c.stops[i] = nil; stop == nil {
		return nil
	}
	return stop()
}
