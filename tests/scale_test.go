package tests

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	kubeclient "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/kube/machines"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workers/controller"
)

func idleActivity(context.Context) error { return nil }

func oneActivity(ctx workflow.Context) error {
	return workflow.ExecuteActivity(workflow.WithStartToCloseTimeout(ctx, time.Minute), idleActivity).Get(ctx, nil)
}

// plainRate is how many workflows of one empty activity the server finishes in a second.
func (c *crowd) plainRate(count int) float64 {
	const queue = "plain"
	w := worker.New(c.Temporal, queue, worker.Options{MaxConcurrentWorkflowTaskPollers: 8, MaxConcurrentActivityTaskPollers: 8})
	w.RegisterWorkflow(oneActivity)
	w.RegisterActivity(idleActivity)
	c.must(w.Start())
	defer w.Stop()
	var group errgroup.Group
	group.SetLimit(controller.DefaultMaxVerifying)
	began := time.Now()
	for range count {
		group.Go(func() error {
			run, err := c.Temporal.ExecuteWorkflow(c.ctx, client.StartWorkflowOptions{TaskQueue: queue}, oneActivity)
			if err != nil {
				return err
			}
			return run.Get(c.ctx, nil)
		})
	}
	c.must(group.Wait())
	return float64(count) / time.Since(began).Seconds()
}

// verified is true for a node that serves on its host's present boot.
func (c *crowd) verified() func(*corev1.Node) bool {
	boots := map[string]string{}
	for i := range c.hosts {
		boots[c.names[i]] = c.boot(i)
	}
	return func(node *corev1.Node) bool { return serving(node) && node.Status.NodeInfo.BootID == boots[node.Name] }
}

func (f *fixture) timeRepair(m *dev.Machine) time.Duration {
	held := false
	return f.timeTo(f.id, 1, func(node *corev1.Node) bool {
		held = held || (node.Name == m.Name() && !serving(node))
		return held && node.Name == m.Name() && serving(node)
	}, func() { f.must(m.Break(restart)) }).last
}

// A service dies once all the nodes are gated, which shows whether its repair waits behind them.
func BenchmarkVerify1000Nodes(b *testing.B) {
	const size = 1000
	c := newCrowd(b, size, size)
	c.start()
	quiet, busy := c.realMachine("quiet"), c.realMachine("busy")
	b.ReportMetric(c.timeRepair(quiet).Seconds(), "s-repair-alone")
	quiet.KillAgent()
	c.loop(size, c.bootHost)
	plain := c.plainRate(size)
	before, actions := c.usage(), c.temporalActions()
	took := c.timeTo(c.id, size, c.verified(), func() {
		c.timeTo(c.id, size, hasTaint(gate), func() { c.loop(size, func(i int) error { return c.postBoot(c.names[i], c.boot(i)) }) })
		b.ReportMetric(c.timeRepair(busy).Seconds(), "s-repair-meanwhile")
		busy.KillAgent()
	}).last
	b.ReportMetric(size/took.Seconds(), "nodes/s")
	b.ReportMetric(plain, "plain/s")
	b.ReportMetric((c.temporalActions()-actions)/size, "actions/node")
	b.ReportMetric(size/took.Seconds()/plain, "x-plain")
	b.ReportMetric(float64((c.usage().cpu-before.cpu).Milliseconds())/size, "cpu-ms/node")
}

// temporalActions is the server's own count of billable actions. It is served a second or so late.
func (f *fixture) temporalActions() (sum float64) {
	sleep.For(f.ctx, 3*time.Second)
	reply, err := http.Get(f.TemporalMetrics)
	f.must(err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	f.must(err)
	for _, line := range regexp.MustCompile(`(?m)^(?:temporal_)?action\{.*namespace="default".*\} (\S+)$`).FindAllSubmatch(metrics, -1) {
		count, err := strconv.ParseFloat(string(line[1]), 64)
		f.must(err)
		sum += count
	}
	return sum
}

// usage is the controller's, as the kernel tells it.
type usage struct {
	cpu            time.Duration
	resident, peak float64 // MiB
}

func (c *crowd) usage() usage {
	read := func(file string) string { return readFile(c.b, fmt.Sprintf("/proc/%d/%s", c.controller.PID(), file)) }
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(text, 64)
		c.must(err)
		return n
	}
	mebibytes := func(name string) float64 {
		return number(regexp.MustCompile(name + `:\s*(\d+) kB`).FindStringSubmatch(read("status"))[1]) / 1024
	}
	stat := strings.Fields(read("stat"))
	return usage{time.Duration(number(stat[13])+number(stat[14])) * 10 * time.Millisecond, mebibytes("VmRSS"), mebibytes("VmHWM")}
}

func BenchmarkSettled(b *testing.B) {
	var first map[string]float64
	for _, size := range []int{1000, 10000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			c := newCrowd(b, size, samples)
			figures := c.idle()
			figures["gate-ms"], figures["cpu-ms/event"] = c.eventCost()
			figures["peak-MiB"] = c.usage().peak
			for unit, value := range figures {
				b.ReportMetric(value, unit)
			}
			if first == nil {
				first = figures
				return
			}
			for _, unit := range []string{"gate-ms", "cpu-ms/event", "MiB"} {
				b.ReportMetric(figures[unit]/first[unit], "x-"+unit)
			}
		})
	}
}

// idle kills the controller, starts another, and looks on for longer than any of its periods.
func (c *crowd) idle() map[string]float64 {
	c.start()
	c.controller.Kill()
	ready := c.start()
	c.await("every machine is remembered", func() bool {
		var stores corev1.ConfigMapList
		c.must(c.Kube.List(c.ctx, &stores, kubeclient.MatchingLabels{v1alpha1.LabelKind: machines.Kind}))
		remembered := 0
		for _, store := range stores.Items {
			remembered += len(store.Data)
		}
		return remembered == len(c.names)
	})
	c.controller.Kill()
	kube, temporal, tapped := c.tap()
	c.start(tapped)
	sleep.For(c.ctx, 5*time.Second)
	before := c.usage()
	sleep.For(c.ctx, 65*time.Second)
	after, writes, calls := c.usage(), kube.Take(), temporal.Take()
	c.b.Log("since the restart: writes", writes, "and calls", calls)
	// A worker always has its polls open, and asks about the server when it starts.
	maps.DeleteFunc(calls, func(name string, _ int) bool {
		return slices.Contains([]string{"PollWorkflowTaskQueue", "PollActivityTaskQueue", "GetSystemInfo", "DescribeNamespace", "ListSearchAttributes"}, name)
	})
	c.controller.Kill()
	c.release.apiServer = ""
	c.start()
	return map[string]float64{
		"s-ready": ready.Seconds(), "MiB": after.resident, "idle-cpu-%": (after.cpu - before.cpu).Seconds() / 65 * 100,
		"writes": float64(total(writes)), "temporal-calls": float64(total(calls)),
	}
}

func total(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// eventCost takes one node at a time through a reboot, until the pool's status has counted it out and in again.
func (c *crowd) eventCost() (gateMillis, cpuMillis float64) {
	c.loop(samples, c.bootHost)
	sleep.For(c.ctx, 5*time.Second)
	before, gates := c.usage(), []time.Duration{}
	for i := range samples {
		t := c.timeTo(c.id, 1, hasTaint(gate), func() { c.must(c.postBoot(c.names[i], c.boot(i))) })
		gates = append(gates, t.last-t.first)
		c.awaitServing(c.names[i])
		sleep.For(c.ctx, 2500*time.Millisecond)
	}
	return medianMillis(gates), float64((c.usage().cpu - before.cpu).Milliseconds()) / samples
}

// repairCost has a restart cure a dead service, slowly enough for the pool's status to show it.
// It counts all that the controller and the agent write, and the events in the histories.
func (f *fixture) repairCost() (writes, events map[string]int, actions float64) {
	kube, _, _ := f.tap()
	f.startController("--resync=20s")
	f.createPool(defaultPool)
	m := f.boot(f.registration("a"), dev.Hardware{})
	settled := func(reason string) {
		f.awaitServing(m.Name())
		f.awaitClosed(m.Name())
		f.awaitEvent(m.Name(), reason, "")
		f.await("the pool has counted the node", func() bool {
			status := f.pool().Status
			return status.Phases[v1alpha1.PhaseReady] == 1 && status.Capacity != nil && status.Capacity.GPUs == 8
		})
	}
	settled("Released")
	before, began := f.temporalActions(), time.Now()
	kube.Take()
	finish := f.block(m, restart)
	f.must(m.Break(restart))
	f.await("the pool has counted the node out", func() bool { return f.pool().Status.Phases[v1alpha1.PhaseRepairing] == 1 })
	finish()
	settled("AttemptSucceeded")
	actions = f.temporalActions() - before
	return kube.Take(), f.eventsSince(began), actions
}

func BenchmarkOneRepair(b *testing.B) {
	writes, events, actions := alone(b, dev.Servers{}).repairCost()
	b.Log("writes", writes)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(total(writes)), "writes")
	b.ReportMetric(actions, "temporal-actions")
	b.ReportMetric(float64(total(events)), "history-events")
	for unit, kind := range map[string]string{
		"runs": "WorkflowExecutionStarted", "activities": "ActivityTaskScheduled", "local-activities": "LocalActivity", "timers": "TimerStarted",
		"signals": "WorkflowExecutionSignaled", "upserts": "UpsertWorkflowSearchAttributes", "workflow-tasks": "WorkflowTaskCompleted",
	} {
		b.ReportMetric(float64(events[kind]), unit)
	}
}
