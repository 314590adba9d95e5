package tests

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	bareTaint = "example.com/bare"
	samples   = 31
)

// timing runs from just before a cause, until a watch has shown the first write and the last effect.
type timing struct{ first, last time.Duration }

// timeTo waits until this many Nodes of a pool have met the condition.
func (f *fixture) timeTo(pool string, count int, met func(*corev1.Node) bool, cause func()) (t timing) {
	ctx, cancel := context.WithTimeout(f.ctx, 5*patience)
	defer cancel()
	events, seen, done := f.watchPool(ctx, pool), map[string]bool{}, make(chan struct{})
	start := time.Now()
	go func() {
		defer close(done)
		for event := range events {
			t.last = time.Since(start)
			t.first = cmp.Or(t.first, t.last)
			if node, ok := event.Object.(*corev1.Node); ok && met(node) {
				if seen[node.Name] = true; len(seen) == count {
					return
				}
			}
		}
	}()
	cause()
	if <-done; len(seen) < count {
		f.t.Fatalf("only %d of %d nodes got there", len(seen), count)
	}
	return t
}

func hasTaint(key string) func(*corev1.Node) bool {
	return func(node *corev1.Node) bool { return plan.HasTaint(node.Spec.Taints, key) }
}

func (f *fixture) barePatch(name, patch string) error {
	return f.Kube.Patch(f.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, client.RawPatch(types.MergePatchType, []byte(patch)))
}

// timeBareTaints only sets a taint on each node, and takes it off again afterwards.
func (f *fixture) timeBareTaints(names ...string) time.Duration {
	set := func(taints string) {
		f.loop(len(names), func(i int) error { return f.barePatch(names[i], `{"spec":{"taints":`+taints+`}}`) })
	}
	defer set("null")
	return f.timeTo(f.id, len(names), hasTaint(bareTaint), func() { set(`[{"key":"` + bareTaint + `","effect":"NoSchedule"}]`) }).last
}

func medianMillis(all []time.Duration) float64 {
	return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
}

func report(b *testing.B, ours, bare []time.Duration) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(ours), "ms")
	b.ReportMetric(medianMillis(bare), "bare-ms")
	b.ReportMetric(medianMillis(ours)/medianMillis(bare), "x-bare")
}

// gateCause is a kubelet's write that calls for the gate. A reboot needs a node that is there.
type gateCause struct {
	name  string
	joins bool
}

var gateCauses = []gateCause{{"join", true}, {"reboot", false}}

func (c *crowd) cause(cause gateCause, name, pool string) error {
	if cause.joins {
		return c.join("new-"+name, pool, newBoot(), false) // as a kubelet does, whose network comes up later
	}
	return c.postBoot(name, newBoot())
}

func (cause gateCause) node(name string) string {
	if cause.joins {
		return "new-" + name
	}
	return name
}

func BenchmarkGateOneNode(b *testing.B) {
	for _, cause := range gateCauses {
		b.Run(cause.name, func(b *testing.B) {
			c := newCrowd(b, samples, 0)
			c.start()
			var ours, whole, bare []time.Duration
			for _, name := range c.names {
				bare = append(bare, c.timeBareTaints(name))
				t := c.timeTo(c.id, 1, hasTaint(gate), func() { c.must(c.cause(cause, name, c.id)) })
				ours, whole = append(ours, t.last-t.first), append(whole, t.last)
				c.awaitStatus(cause.node(name), "waiting for the")
			}
			report(b, ours, bare)
			b.ReportMetric(medianMillis(whole), "ms-with-cause")
		})
	}
}

// The bare loop makes each kubelet's write and then a copy of gpuward's patch, while no controller runs.
func BenchmarkGate1000Nodes(b *testing.B) {
	const size = 1000
	for _, cause := range gateCauses {
		b.Run(cause.name, func(b *testing.B) {
			c := newCrowd(b, size+1, 0)
			c.start()
			c.must(c.cause(cause, c.names[size], c.id))
			sample := cause.node(c.names[size])
			c.awaitTaint(sample, gate)
			c.controller.Kill()
			gated := c.node(sample)
			patch, err := json.Marshal(map[string]any{"spec": map[string]any{"taints": gated.Spec.Taints}, "metadata": metav1.ObjectMeta{
				Labels:      map[string]string{v1alpha1.LabelPhase: gated.Labels[v1alpha1.LabelPhase]},
				Annotations: map[string]string{v1alpha1.AnnotationRecord: gated.Annotations[v1alpha1.AnnotationRecord]},
			}})
			c.must(err)
			others := numbered("bare", size)
			c.loop(size, func(i int) error { return c.addSettled(others[i], "bare", newBoot()) })
			bare := c.timeTo("bare", size, hasTaint(gate), func() {
				c.loop(size, func(i int) error {
					return cmp.Or(c.cause(cause, others[i], "bare"), c.barePatch(cause.node(others[i]), string(patch)))
				})
			})
			c.must(c.Kube.DeleteAllOf(c.ctx, &corev1.Node{}, client.MatchingLabels{"pool": "bare"}))
			c.must(c.Kube.Delete(c.ctx, gated))
			c.names = c.names[:size]
			c.start()
			ours := c.timeTo(c.id, size, hasTaint(gate), func() {
				c.loop(size, func(i int) error { return c.cause(cause, c.names[i], c.id) })
			})
			report(b, []time.Duration{ours.last}, []time.Duration{bare.last})
		})
	}
}

func (f *fixture) timeCertification(run string, names ...string) time.Duration {
	result := f.failed(run, 10, names...)
	f.must(f.Results.WriteLists(f.ctx, result))
	return f.timeTo(f.id, len(names), hasTaint(quarantine), func() { f.must(f.Results.WriteStatus(f.ctx, result)) }).last
}

func certifiedCrowd(b *testing.B, size int) *crowd {
	c := newCrowd(b, size, 0)
	c.must(c.installNVCRE())
	c.start()
	return c
}

func BenchmarkCertificationToTaintOneNode(b *testing.B) {
	c := certifiedCrowd(b, samples)
	var ours, bare []time.Duration
	for i, name := range c.names {
		bare = append(bare, c.timeBareTaints(name))
		ours = append(ours, c.timeCertification(fmt.Sprint("run-", i), name))
		c.awaitCondition(name, corev1.ConditionTrue)
		c.awaitStatus(name, loopback)
	}
	report(b, ours, bare)
}

func BenchmarkCertificationToTaint1000Nodes(b *testing.B) {
	c := certifiedCrowd(b, 1000)
	bare := []time.Duration{c.timeBareTaints(c.names...)}
	report(b, []time.Duration{c.timeCertification("run", c.names...)}, bare)
}

// The breaker is on, as by default, but high enough to stay closed.
func BenchmarkFatalLineToTaint(b *testing.B) {
	f := alone(b, dev.Servers{})
	f.startController("--resync=20s")
	f.createPool(`{breaker: {min: 100}, budget: {max: 100%, maxNeedsHuman: 100%}}`)
	var ours, bare []time.Duration
	for i := range 15 {
		m := f.realMachine(fmt.Sprint(i))
		bare = append(bare, f.timeBareTaints(m.Name()))
		ours = append(ours, f.timeTo(f.id, 1, hasTaint(quarantine), func() { f.must(m.Xid(0, 119)) }).last)
		f.awaitStatus(m.Name(), "waits for approve")
		m.KillAgent()
	}
	report(b, ours, bare)
}

// realMachine has a Node of real size, and returns once that has settled.
func (f *fixture) realMachine(suffix string) *dev.Machine {
	r := f.registration(suffix)
	r.RealSize = true
	m := f.boot(r, dev.Hardware{})
	f.awaitServing(m.Name())
	f.awaitClosed(m.Name())
	return m
}
