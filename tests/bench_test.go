package tests

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/plan"
)

const bareTaint = "example.com/bare"

// timeToTaint is the time from just before act until a watch has shown the taint on this many nodes.
func (w *world) timeToTaint(key string, count int, act func()) time.Duration {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	events, tainted, end := w.watchNodes(ctx), map[string]bool{}, make(chan time.Time, 1)
	go func() {
		defer close(end)
		for event := range events {
			if node, ok := event.Object.(*corev1.Node); ok && plan.HasTaint(node.Spec.Taints, key) {
				if tainted[node.Name] = true; len(tainted) == count {
					end <- time.Now()
					return
				}
			}
		}
	}()
	start := time.Now()
	act()
	at, ok := <-end
	if !ok {
		w.t.Fatalf("%d of %d nodes got the taint %s", len(tainted), count, key)
	}
	return at.Sub(start)
}

// barePatches sets the taints of the nodes with as many writers as the controller has.
func (w *world) barePatches(taints string, names ...string) {
	var group errgroup.Group
	group.SetLimit(16)
	for _, name := range names {
		group.Go(func() error {
			patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"taints":`+taints+`}}`))
			return w.Kube.Patch(w.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, patch)
		})
	}
	w.must(group.Wait())
}

func (w *world) timeBarePatches(names ...string) time.Duration {
	took := w.timeToTaint(bareTaint, len(names), func() { w.barePatches(`[{"key":"`+bareTaint+`","effect":"NoSchedule"}]`, names...) })
	w.barePatches("null", names...)
	return took
}

func (w *world) timeCertification(run string, names ...string) time.Duration {
	result := w.failed(run, 10, names...)
	w.must(w.Results.WriteLists(w.ctx, result))
	return w.timeToTaint(quarantine, len(names), func() { w.must(w.Results.WriteStatus(w.ctx, result)) })
}

func benchFleet(b *testing.B, count int) (*world, []string) {
	w := alone(b, dev.Servers{})
	w.must(w.installNVCRE())
	w.fleet(count)
	w.startController("--resync=20s", "GPUWARD_LOG_LEVEL=error")
	w.createPool(`{agent: None}`)
	w.awaitAll(count, "are adopted", serving)
	var names []string
	for _, node := range w.nodes() {
		names = append(names, node.Name)
	}
	w.await("the Events are written", func() bool {
		var events corev1.EventList
		w.must(w.Kube.List(w.ctx, &events, client.MatchingFields{"reason": "Adopted"}))
		return len(events.Items) >= count
	})
	return w, names
}

func report(b *testing.B, ours, bare []time.Duration) {
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "ms")
	b.ReportMetric(median(bare), "bare-ms")
	b.ReportMetric(median(ours)/median(bare), "x-bare")
}

func BenchmarkCertificationToTaintOneNode(b *testing.B) {
	w, names := benchFleet(b, 31)
	var ours, bare []time.Duration
	for i, name := range names {
		bare = append(bare, w.timeBarePatches(name))
		ours = append(ours, w.timeCertification(fmt.Sprint("run-", i), name))
		w.awaitCondition(name, corev1.ConditionTrue)
		w.awaitStatus(name, loopback)
	}
	report(b, ours, bare)
}

func BenchmarkCertificationToTaint1000Nodes(b *testing.B) {
	w, names := benchFleet(b, 1000)
	bare := []time.Duration{w.timeBarePatches(names...), w.timeBarePatches(names...), w.timeBarePatches(names...)}
	report(b, []time.Duration{w.timeCertification("run", names...)}, bare)
}

// The breaker is on, as by default, but high enough to stay closed.
func BenchmarkFatalLineToTaint(b *testing.B) {
	w := alone(b, dev.Servers{})
	w.startController("--resync=20s", "GPUWARD_LOG_LEVEL=error")
	w.createPool(`{breaker: {disabled: false, min: 100}}`)
	var ours, bare []time.Duration
	for i := range 15 {
		m := w.machine(fmt.Sprint(i))
		w.awaitClosed(m.Name())
		bare = append(bare, w.timeBarePatches(m.Name()))
		ours = append(ours, w.timeToTaint(quarantine, 1, func() { w.must(m.Xid(0, 119)) }))
		w.awaitStatus(m.Name(), "waits for approve")
		m.KillAgent()
	}
	report(b, ours, bare)
}
