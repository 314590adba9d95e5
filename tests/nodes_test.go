package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	gate       = v1alpha1.TaintUnverified
	quarantine = v1alpha1.TaintQuarantined

	restart   = v1alpha1.ActionRestart
	reinstall = v1alpha1.ActionReinstall
	rollback  = v1alpha1.ActionRollback
	resetGPU  = v1alpha1.ActionResetGPU
	reboot    = v1alpha1.ActionReboot
	update    = v1alpha1.ActionUpdate
)

func (w *world) registration(suffix string) dev.Registration {
	return dev.Registration{
		Name: w.id + "-" + suffix, BootID: "boot-1", GPUs: 8,
		Labels: map[string]string{"pool": w.id, corev1.LabelTopologyZone: "zone-a"},
	}
}

func (w *world) register(r dev.Registration) *dev.Kubelet {
	w.t.Helper()
	kubelet, err := w.Kubelets.Register(w.ctx, r)
	w.must(err)
	return kubelet
}

// bare is a Node with no host behind it, for a pool without agents. It returns once the node serves.
func (w *world) bare(suffix string) *dev.Kubelet {
	w.t.Helper()
	kubelet := w.register(w.registration(suffix))
	w.awaitServing(kubelet.Name())
	return kubelet
}

func (w *world) boot(r dev.Registration, hardware dev.Hardware) *dev.Machine {
	w.t.Helper()
	hardware.CheckInterval = 200 * time.Millisecond
	m, err := w.AddMachine(w.ctx, r, hardware)
	w.must(err)
	w.t.Cleanup(func() {
		if err := m.Stop(); err != nil {
			w.t.Errorf("host %s: %v", m.Name(), err)
		}
	})
	return m
}

// machine is a host with a real agent. It returns once the node serves.
func (w *world) machine(suffix string) *dev.Machine {
	w.t.Helper()
	m := w.boot(w.registration(suffix), dev.Hardware{})
	w.awaitServing(m.Name())
	return m
}

func (w *world) poolWithMachine(spec string) *dev.Machine {
	w.t.Helper()
	w.createPool(spec)
	return w.machine("a")
}

func (w *world) node(name string) *corev1.Node {
	w.t.Helper()
	node := &corev1.Node{}
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Name: name}, node))
	return node
}

func (w *world) nodes() []corev1.Node {
	w.t.Helper()
	var nodes corev1.NodeList
	w.must(w.Kube.List(w.ctx, &nodes, client.MatchingLabels{"pool": w.id}))
	return nodes.Items
}

func (w *world) editNode(name string, edit func(*corev1.Node)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	return retry.RetryOnConflict(backoff, func() error {
		node := &corev1.Node{}
		if err := w.Kube.Get(w.ctx, client.ObjectKey{Name: name}, node); err != nil {
			return err
		}
		edit(node)
		return w.Kube.Update(w.ctx, node)
	})
}

// recordOf is empty for a node that has no readable record.
func recordOf(node *corev1.Node) *record.Record {
	if r, _ := record.Of(node); r != nil {
		return r
	}
	return &record.Record{}
}

func (w *world) record(name string) *record.Record {
	w.t.Helper()
	return recordOf(w.node(name))
}

func (w *world) tainted(name, key string) bool {
	w.t.Helper()
	return plan.HasTaint(w.node(name).Spec.Taints, key)
}

func phaseOf(node *corev1.Node) v1alpha1.Phase {
	return v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])
}

func serving(node *corev1.Node) bool {
	return phaseOf(node) == v1alpha1.PhaseReady && !plan.HasTaint(node.Spec.Taints, gate) && !plan.HasTaint(node.Spec.Taints, quarantine) &&
		node.Annotations[v1alpha1.AnnotationVerifiedBoot] == node.Status.NodeInfo.BootID
}

func (w *world) awaitServing(name string) {
	w.t.Helper()
	w.await(name+" serves", func() bool { return serving(w.node(name)) }, name)
}

func (w *world) awaitAll(count int, what string, condition func(*corev1.Node) bool) {
	w.t.Helper()
	w.await(fmt.Sprintf("%d nodes %s", count, what), func() bool {
		met := 0
		for _, node := range w.nodes() {
			if condition(&node) {
				met++
			}
		}
		return met == count
	})
}

func (w *world) awaitTaint(name, key string) {
	w.t.Helper()
	w.await(name+" has the taint "+key, func() bool { return w.tainted(name, key) }, name)
}

func (w *world) awaitPhase(name string, phase v1alpha1.Phase) {
	w.t.Helper()
	w.await(name+" is "+string(phase), func() bool { return phaseOf(w.node(name)) == phase }, name)
}

// awaitHolds waits until the node has exactly these holds.
func (w *world) awaitHolds(name string, ids ...string) {
	w.t.Helper()
	slices.Sort(ids)
	w.await(fmt.Sprintf("%s has the holds %v", name, ids), func() bool {
		r := w.record(name)
		return r.UID != "" && slices.Equal(slices.Sorted(slices.Values(r.HoldIDs())), ids)
	}, name)
}

func notes(r *record.Record, reason string) []record.Entry {
	return slices.DeleteFunc(slices.Clone(r.History), func(e record.Entry) bool { return e.Reason != reason })
}

// awaitNote waits for an entry of the node's history, which shows a state that may have passed.
func (w *world) awaitNote(name, reason, text string) {
	w.t.Helper()
	w.await(fmt.Sprintf("the history of %s has %s with %q", name, reason, text), func() bool {
		return slices.ContainsFunc(notes(w.record(name), reason), func(e record.Entry) bool { return strings.Contains(e.Message, text) })
	}, name)
}

// awaitRecovery waits until the node has been quarantined and serves again, and checks the host's own truth.
func (w *world) awaitRecovery(m *dev.Machine, operations ...v1alpha1.Action) {
	w.t.Helper()
	// A killed controller may lose the Event, and a long history may have dropped the entry.
	w.await(m.Name()+" has been quarantined", func() bool {
		r := w.record(m.Name())
		return r.Incident != nil || len(notes(r, "Quarantined"))+len(notes(r, "Cured")) > 0
	}, m.Name())
	w.awaitServing(m.Name())
	equal(w.t, "the host is healthy", m.Healthy(), true)
	equal(w.t, "the commands that ran on the host", m.Operations(), operations)
}

// block holds an operation of the host up until release is called, or the test ends.
func (w *world) block(m *dev.Machine, operation v1alpha1.Action) (release func()) {
	w.t.Helper()
	release, err := m.Block(operation)
	w.must(err)
	return release
}

func (w *world) awaitOperation(m *dev.Machine, operation v1alpha1.Action) {
	w.t.Helper()
	w.await(fmt.Sprintf("the %s runs on %s", operation, m.Name()), func() bool { return slices.Contains(m.Operations(), operation) }, m.Name())
}

// health is empty until the agent has reported.
func (w *world) health(name string) v1alpha1.NodeHealthStatus {
	w.t.Helper()
	var health v1alpha1.NodeHealth
	w.must(client.IgnoreNotFound(w.Kube.Get(w.ctx, client.ObjectKey{Name: name}, &health)))
	return health.Status
}

// watchNodes has every write to the world's Nodes from now on, until ctx ends.
func (w *world) watchNodes(ctx context.Context) <-chan watch.Event { return w.watchPool(ctx, w.id) }

func (w *world) watchPool(ctx context.Context, pool string) <-chan watch.Event {
	w.t.Helper()
	var now corev1.NodeList
	w.must(w.Kube.List(ctx, &now, client.Limit(1)))
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return w.Kube.Watch(ctx, &corev1.NodeList{}, &client.ListOptions{Raw: &options}, client.MatchingLabels{"pool": pool})
		},
	})
	w.must(err)
	return watcher.ResultChan()
}
