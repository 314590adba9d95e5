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
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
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

func (f *fixture) registration(suffix string) dev.Registration {
	return dev.Registration{
		Name: f.id + "-" + suffix, BootID: "boot-1", GPUs: 8,
		Labels: map[string]string{"pool": f.id, corev1.LabelTopologyZone: "zone-a"},
	}
}

func (f *fixture) register(r dev.Registration) *dev.Kubelet {
	f.t.Helper()
	kubelet, err := f.Kubelets.Register(f.ctx, r)
	f.must(err)
	return kubelet
}

// bare is a Node with no host behind it, for a pool without agents. It returns once the node serves.
func (f *fixture) bare(suffix string) *dev.Kubelet {
	f.t.Helper()
	kubelet := f.register(f.registration(suffix))
	f.awaitServing(kubelet.Name())
	return kubelet
}

func (f *fixture) boot(r dev.Registration, hardware dev.Hardware) *dev.Machine {
	f.t.Helper()
	hardware.CheckInterval = 200 * time.Millisecond
	m, err := f.AddMachine(f.ctx, r, hardware)
	f.must(err)
	f.t.Cleanup(func() {
		if err := m.Stop(); err != nil {
			f.t.Errorf("host %s: %v", m.Name(), err)
		}
	})
	return m
}

// machine is a host with a real agent. It returns once the node serves.
func (f *fixture) machine(suffix string) *dev.Machine {
	f.t.Helper()
	m := f.boot(f.registration(suffix), dev.Hardware{})
	f.awaitServing(m.Name())
	return m
}

func (f *fixture) poolWithMachine(spec string) *dev.Machine {
	f.t.Helper()
	f.createPool(spec)
	return f.machine("a")
}

func (f *fixture) node(name string) *corev1.Node {
	f.t.Helper()
	node := &corev1.Node{}
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Name: name}, node))
	return node
}

func (f *fixture) nodes() []corev1.Node {
	f.t.Helper()
	var nodes corev1.NodeList
	f.must(f.Kube.List(f.ctx, &nodes, client.MatchingLabels{"pool": f.id}))
	return nodes.Items
}

func (f *fixture) editNode(name string, edit func(*corev1.Node)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	return retry.RetryOnConflict(backoff, func() error {
		node := &corev1.Node{}
		if err := f.Kube.Get(f.ctx, client.ObjectKey{Name: name}, node); err != nil {
			return err
		}
		edit(node)
		return f.Kube.Update(f.ctx, node)
	})
}

// recordOf is empty for a node that has no readable record.
func recordOf(node *corev1.Node) *record.Record {
	if r, _ := record.Of(node); r != nil {
		return r
	}
	return &record.Record{}
}

func (f *fixture) record(name string) *record.Record {
	f.t.Helper()
	return recordOf(f.node(name))
}

func (f *fixture) tainted(name, key string) bool {
	f.t.Helper()
	return plan.HasTaint(f.node(name).Spec.Taints, key)
}

func phaseOf(node *corev1.Node) v1alpha1.Phase {
	return v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])
}

func serving(node *corev1.Node) bool {
	return phaseOf(node) == v1alpha1.PhaseReady && !plan.HasTaint(node.Spec.Taints, gate) && !plan.HasTaint(node.Spec.Taints, quarantine) &&
		node.Annotations[v1alpha1.AnnotationVerifiedBoot] == node.Status.NodeInfo.BootID
}

func (f *fixture) awaitServing(name string) {
	f.t.Helper()
	f.await(name+" serves", func() bool { return serving(f.node(name)) }, name)
}

func (f *fixture) awaitAll(count int, what string, condition func(*corev1.Node) bool) {
	f.t.Helper()
	f.await(fmt.Sprintf("%d nodes %s", count, what), func() bool {
		met := 0
		for _, node := range f.nodes() {
			if condition(&node) {
				met++
			}
		}
		return met == count
	})
}

func (f *fixture) awaitTaint(name, key string) {
	f.t.Helper()
	f.await(name+" has the taint "+key, func() bool { return f.tainted(name, key) }, name)
}

func (f *fixture) awaitPhase(name string, phase v1alpha1.Phase) {
	f.t.Helper()
	f.await(name+" is "+string(phase), func() bool { return phaseOf(f.node(name)) == phase }, name)
}

// awaitHolds waits until the node has exactly these holds.
func (f *fixture) awaitHolds(name string, ids ...string) {
	f.t.Helper()
	slices.Sort(ids)
	f.await(fmt.Sprintf("%s has the holds %v", name, ids), func() bool {
		r := f.record(name)
		return r.UID != "" && slices.Equal(slices.Sorted(slices.Values(r.HoldIDs())), ids)
	}, name)
}

func notes(r *record.Record, reason string) []record.Entry {
	return slices.DeleteFunc(slices.Clone(r.History), func(e record.Entry) bool { return e.Reason != reason })
}

// awaitNote waits for an entry of the node's history, which shows a state that may have passed.
func (f *fixture) awaitNote(name, reason, text string) {
	f.t.Helper()
	f.await(fmt.Sprintf("the history of %s has %s with %q", name, reason, text), func() bool {
		return slices.ContainsFunc(notes(f.record(name), reason), func(e record.Entry) bool { return strings.Contains(e.Message, text) })
	}, name)
}

// awaitRecovery waits until the node has been quarantined and serves again, and checks the host's own truth.
func (f *fixture) awaitRecovery(m *dev.Machine, operations ...v1alpha1.Action) {
	f.t.Helper()
	// A killed controller may lose the Event, and a long history may have dropped the entry.
	f.await(m.Name()+" has been quarantined", func() bool {
		r := f.record(m.Name())
		return r.Incident != nil || len(notes(r, "Quarantined"))+len(notes(r, "Cured")) > 0
	}, m.Name())
	f.awaitServing(m.Name())
	equal(f.t, "the host is healthy", m.Healthy(), true)
	equal(f.t, "the commands that ran on the host", m.Operations(), operations)
}

// block holds an operation of the host up until release is called, or the test ends.
func (f *fixture) block(m *dev.Machine, operation v1alpha1.Action) (release func()) {
	f.t.Helper()
	release, err := m.Block(operation)
	f.must(err)
	return release
}

func (f *fixture) awaitOperation(m *dev.Machine, operation v1alpha1.Action) {
	f.t.Helper()
	f.await(fmt.Sprintf("the %s runs on %s", operation, m.Name()), func() bool { return slices.Contains(m.Operations(), operation) }, m.Name())
}

// health is empty until the agent has reported.
func (f *fixture) health(name string) v1alpha1.NodeHealthStatus {
	f.t.Helper()
	var health v1alpha1.NodeHealth
	f.must(client.IgnoreNotFound(f.Kube.Get(f.ctx, client.ObjectKey{Name: name}, &health)))
	return health.Status
}

// watchNodes has every write to the fixture's Nodes from now on, until ctx ends.
func (f *fixture) watchNodes(ctx context.Context) <-chan watch.Event { return f.watchPool(ctx, f.id) }

func (f *fixture) watchPool(ctx context.Context, pool string) <-chan watch.Event {
	f.t.Helper()
	var now corev1.NodeList
	f.must(f.Kube.List(ctx, &now, client.Limit(1)))
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return f.Kube.Watch(ctx, &corev1.NodeList{}, &client.ListOptions{Raw: &options}, client.MatchingLabels{"pool": pool})
		},
	})
	f.must(err)
	return watcher.ResultChan()
}
