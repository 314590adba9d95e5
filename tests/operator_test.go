package tests

import (
	"context"
	"sync/atomic"
	"testing"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	pluginApp = "nvidia-device-plugin-daemonset"
	driverApp = "nvidia-driver-daemonset"
)

// operatorNode is a Node with a scripted agent of the gpu-operator profile, whose own check is tested with the agent.
type operatorNode struct {
	w       *world
	name    string
	version atomic.Value
	// healthy is asked at each inspection.
	healthy atomic.Value
}

func (w *world) operatorNode(suffix string) *operatorNode {
	r := w.registration(suffix)
	r.Labels["driver"] = "new"
	n := &operatorNode{w: w, name: r.Name}
	n.version.Store("570.1")
	n.healthy.Store(func() bool { return true })
	w.must(w.Kube.Create(w.ctx, &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: r.Name}, Status: n.report()}))
	agent := worker.New(w.Temporal, contract.HostQueue(r.Name), worker.Options{DisableWorkflowWorker: true})
	agent.RegisterActivityWithOptions(n.inspect, activity.RegisterOptions{Name: task.InspectHost})
	w.must(agent.Start())
	w.t.Cleanup(agent.Stop)
	w.register(r)
	w.awaitServing(r.Name)
	return n
}

func (n *operatorNode) report() v1alpha1.NodeHealthStatus {
	report := v1alpha1.NodeHealthStatus{
		BootID: "boot-1", GPUs: []v1alpha1.GPU{{UUID: "GPU-" + n.name, Address: "0000:07:00"}},
		Service: v1alpha1.Service{State: v1alpha1.ServiceHealthy, Profile: "gpu-operator", Version: n.version.Load().(string)},
	}
	if !n.healthy.Load().(func() bool)() {
		report.Service.State = v1alpha1.ServiceUnhealthy
		report.Findings = []v1alpha1.Finding{{Code: v1alpha1.FindingServiceUnhealthy, Since: metav1.NewMicroTime(epoch)}}
	}
	return report
}

func (n *operatorNode) inspect(ctx context.Context, _ task.Inspection) (task.Reading, error) {
	health := &v1alpha1.NodeHealth{}
	if err := n.w.Kube.Get(ctx, client.ObjectKey{Name: n.name}, health); err != nil {
		return task.Reading{}, err
	}
	health.Status = n.report()
	return health.Status, n.w.Kube.Update(ctx, health)
}

func (n *operatorNode) breakUntil(healthy func() bool) {
	n.healthy.Store(healthy)
	_, err := n.inspect(n.w.ctx, task.Inspection{})
	n.w.must(err)
}

// gone reports whether the pod has been replaced. It is called from an activity, so it fails no test.
func (w *world) gone(pod client.Object) bool {
	return w.Kube.Get(w.ctx, client.ObjectKeyFromObject(pod), pod.DeepCopyObject().(client.Object)) != nil
}

func TestTheOperatorProfileReplacesThePluginThenTheDriverAndRollsBackByLabel(t *testing.T) {
	w := common(t)
	w.must(dev.InstallCRD(w.ctx, w.Config, []byte(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: nvidiadrivers.nvidia.com},
		spec: {group: nvidia.com, scope: Cluster, names: {kind: NVIDIADriver, plural: nvidiadrivers},
		versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)))
	w.must(w.Create(w.ctx, `{apiVersion: nvidia.com/v1alpha1, kind: NVIDIADriver, metadata: {name: `+w.id+`},
		spec: {version: "570.1", nodeSelector: {driver: old, pool: `+w.id+`}, tolerations: [`+tolerateAll+`]}}`))
	w.createPool(`{repair: {driverLabel: driver}}`)
	n := w.operatorNode("a")
	plugin, driver := w.runDaemons(pluginApp, "", tolerateAll), w.runDaemons(driverApp, "driver: new", tolerateAll)
	// What the operator would run for that NVIDIADriver.
	w.must(w.Create(w.ctx, `{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: `+w.id+`, name: old-driver}, spec: {selector: {matchLabels: {app: old}},
		template: {metadata: {labels: {app: old, app.kubernetes.io/component: nvidia-driver}},
		spec: {nodeSelector: {pool: `+w.id+`, driver: old}, tolerations: [`+tolerateAll+`], containers: [{name: c, image: example.com/c}]}}}}`))
	w.runPod(n.name, "training", 1, ``)
	n.version.Store("580.1")
	n.breakUntil(func() bool { return false })
	w.awaitNote(n.name, "AttemptStarted", "reinstall")
	equal(t, "the plugin was replaced, and the node drained", w.gone(&plugin) && w.pod("training").Name == "", true)
	w.awaitNote(n.name, "AttemptStarted", "rollback 570.1")
	equal(t, "the driver was replaced", w.gone(&driver), true)
	n.healthy.Store(func() bool { return true })
	w.awaitServing(n.name)
	w.awaitDaemon("old", "")
	equal(t, "the driver label", w.node(n.name).Labels["driver"], "old")
}

func TestTheOperatorProfileSkipsWhatWouldNotComeBackOrWouldRemoveACordon(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	n := w.operatorNode("a")
	plugin, driver := w.runDaemons(pluginApp, "", ""), w.runDaemons(driverApp, "", tolerateAll)
	w.patch(w.node(n.name), `{spec: {unschedulable: true}}`)
	n.breakUntil(func() bool { return false })
	w.awaitStatus(n.name, "NeedsHuman", "reinstall (replacing the driver pod could remove the node's cordon)")
	w.awaitNote(n.name, "RungSkipped", "a new device plugin pod would not tolerate "+quarantine)
	equal(t, "a pod was deleted", w.gone(&plugin) || w.gone(&driver), false)

	w.changePool(`{repair: {ladder: [{action: rollback}]}}`)
	w.patch(w.node(n.name), `{spec: {unschedulable: false}}`)
	w.awaitStatus(n.name, "only if the pool sets repair.driverLabel")
}

func TestTooFewAllocatableGPUsRestartTheDevicePlugin(t *testing.T) {
	w := common(t)
	w.createPool(`{faults: {unallocatableAfter: 1s}}`)
	m := w.machine("a")
	plugin := w.runDaemons(pluginApp, "", tolerateAll)
	w.must(m.Kubelet.Post(w.ctx, dev.Status{GPUs: new(7)}))
	w.awaitNote(m.Name(), "Quarantined", "7 of 8 nvidia.com/gpu are allocatable")
	w.awaitDaemon(pluginApp, plugin.Name)
	w.must(m.Kubelet.Post(w.ctx, dev.Status{GPUs: new(8)}))
	w.awaitRecovery(m)
}
