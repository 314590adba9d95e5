package tests

import (
	"context"
	"sync/atomic"
	"testing"

	"go.temporal.io/sdk/worker"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	pluginApp = "nvidia-device-plugin-daemonset"
	driverApp = "nvidia-driver-daemonset"
)

// operatorNode is a Node with a scripted agent of the gpu-operator profile, whose own check is tested with the agent.
type operatorNode struct {
	w       *fixture
	name    string
	version atomic.Value
	// healthy is asked at each inspection.
	healthy atomic.Value
}

func (f *fixture) operatorNode(suffix string) *operatorNode {
	r := f.registration(suffix)
	r.Labels["driver"] = "new"
	n := &operatorNode{w: f, name: r.Name}
	n.version.Store("570.1")
	n.healthy.Store(func() bool { return true })
	f.must(f.Kube.Create(f.ctx, &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: r.Name}, Status: n.report()}))
	agent := worker.New(f.Temporal, contract.HostQueue(r.Name), worker.Options{DisableWorkflowWorker: true})
	task.InspectHost.Register(agent, n.inspect)
	f.must(agent.Start())
	f.t.Cleanup(agent.Stop)
	f.register(r)
	f.awaitServing(r.Name)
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
func (f *fixture) gone(pod client.Object) bool {
	return f.Kube.Get(f.ctx, client.ObjectKeyFromObject(pod), pod.DeepCopyObject().(client.Object)) != nil
}

func TestTheOperatorProfileReplacesThePluginThenTheDriverAndRollsBackByLabel(t *testing.T) {
	f := common(t)
	f.must(dev.InstallCRD(f.ctx, f.Config, []byte(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: nvidiadrivers.nvidia.com},
		spec: {group: nvidia.com, scope: Cluster, names: {kind: NVIDIADriver, plural: nvidiadrivers},
		versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)))
	f.must(f.Create(f.ctx, `{apiVersion: nvidia.com/v1alpha1, kind: NVIDIADriver, metadata: {name: `+f.id+`},
		spec: {version: "570.1", nodeSelector: {driver: old, pool: `+f.id+`}, tolerations: [`+tolerateAll+`]}}`))
	f.createPool(`{repair: {driverLabel: driver}}`)
	n := f.operatorNode("a")
	plugin, driver := f.runDaemons(pluginApp, "", tolerateAll), f.runDaemons(driverApp, "driver: new", tolerateAll)
	// What the operator would run for that NVIDIADriver.
	f.must(f.Create(f.ctx, `{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: `+f.id+`, name: old-driver}, spec: {selector: {matchLabels: {app: old}},
		template: {metadata: {labels: {app: old, app.kubernetes.io/component: nvidia-driver}},
		spec: {nodeSelector: {pool: `+f.id+`, driver: old}, tolerations: [`+tolerateAll+`], containers: [{name: c, image: example.com/c}]}}}}`))
	f.runPod(n.name, "training", 1, ``)
	n.version.Store("580.1")
	n.breakUntil(func() bool { return false })
	f.awaitNote(n.name, "AttemptStarted", "reinstall")
	equal(t, "the plugin was replaced, and the node drained", f.gone(&plugin) && f.pod("training").Name == "", true)
	f.awaitNote(n.name, "AttemptStarted", "rollback 570.1")
	equal(t, "the driver was replaced", f.gone(&driver), true)
	n.healthy.Store(func() bool { return true })
	f.awaitServing(n.name)
	f.awaitDaemon("old", "")
	equal(t, "the driver label", f.node(n.name).Labels["driver"], "old")
}

func TestTheOperatorProfileSkipsWhatWouldNotComeBackOrWouldRemoveACordon(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	n := f.operatorNode("a")
	plugin, driver := f.runDaemons(pluginApp, "", ""), f.runDaemons(driverApp, "", tolerateAll)
	f.patch(f.node(n.name), `{spec: {unschedulable: true}}`)
	n.breakUntil(func() bool { return false })
	f.awaitStatus(n.name, "NeedsHuman", "reinstall (replacing the driver pod could remove the node's cordon)")
	f.awaitNote(n.name, "RungSkipped", "a new device plugin pod would not tolerate "+quarantine)
	equal(t, "a pod was deleted", f.gone(&plugin) || f.gone(&driver), false)

	f.patch(f.node(n.name), `{metadata: {labels: {nvidia.com/gpu-driver-upgrade-state: upgrade-required}}, spec: {unschedulable: false}}`)
	f.awaitNote(n.name, "RungSkipped", "upgrade the node out of its turn")
	equal(t, "the driver's pod was deleted", f.gone(&driver), false)

	f.changePool(`{repair: {ladder: [{action: rollback}]}}`)
	f.awaitStatus(n.name, "only if the pool sets repair.driverLabel")

	f.changePool(`{resourceName: ""}`) // with DRA, no device plugin is missed
	f.awaitServing(n.name)
}

func TestTooFewAllocatableGPUsRestartTheDevicePlugin(t *testing.T) {
	f := common(t)
	f.createPool(`{faults: {unallocatableAfter: 1s}}`)
	m := f.machine("a")
	plugin := f.runDaemons(pluginApp, "", tolerateAll)
	f.must(m.Kubelet.Post(f.ctx, dev.Status{GPUs: new(7)}))
	f.awaitNote(m.Name(), "Quarantined", "7 of 8 nvidia.com/gpu are allocatable")
	f.awaitDaemon(pluginApp, plugin.Name)
	f.must(m.Kubelet.Post(f.ctx, dev.Status{GPUs: new(8)}))
	f.awaitRecovery(m)
}
