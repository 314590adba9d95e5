package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func (w *world) driverName() string { return w.id + ".example.com" }

func (w *world) resourceSlices() []resourcev1.ResourceSlice {
	w.t.Helper()
	var list resourcev1.ResourceSliceList
	w.must(w.Kube.List(w.ctx, &list, client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: w.driverName()}))
	return list.Items
}

func (w *world) deviceClasses() []resourcev1.DeviceClass {
	w.t.Helper()
	var list resourcev1.DeviceClassList
	w.must(w.Kube.List(w.ctx, &list))
	return slices.DeleteFunc(list.Items, func(c resourcev1.DeviceClass) bool { return !strings.HasSuffix(c.Name, "."+w.driverName()) })
}

// publishedVersions changes with any write of a slice or a class.
func (w *world) publishedVersions() (versions []string) {
	w.t.Helper()
	for _, slice := range w.resourceSlices() {
		versions = append(versions, slice.Name+"@"+slice.ResourceVersion)
	}
	for _, class := range w.deviceClasses() {
		versions = append(versions, class.Name+"@"+class.ResourceVersion)
	}
	return versions
}

// awaitDevices waits until that many are published, with a class unless there are none, and returns their names.
func (w *world) awaitDevices(count int) (names []string) {
	w.t.Helper()
	w.await(fmt.Sprintf("%d devices are published", count), func() bool {
		names = nil
		published := w.resourceSlices()
		for _, slice := range published {
			for _, device := range slice.Spec.Devices {
				names = append(names, device.Name)
			}
		}
		return len(names) == count && (len(published) == 0) == (count == 0) && (len(w.deviceClasses()) == 0) == (count == 0)
	})
	return names
}

func (w *world) awaitOffers(offers ...v1alpha1.Offer) {
	w.t.Helper()
	var last *v1alpha1.CapacityStatus
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last capacity: %v", last)
		}
	}()
	w.await(fmt.Sprintf("the pool offers %v", offers), func() bool {
		last = w.pool().Status.Capacity
		return last != nil && slices.Equal(last.Offers, offers)
	})
}

func (w *world) gpuNode(suffix, zone, product string, gpus int) string {
	w.t.Helper()
	r := w.registration(suffix)
	r.GPUs, r.Labels[corev1.LabelTopologyZone], r.Labels["nvidia.com/gpu.product"] = gpus, zone, product
	w.awaitServing(w.register(r).Name())
	return r.Name
}

func (w *world) setCordon(cordoned bool, nodes ...string) {
	w.t.Helper()
	for _, name := range nodes {
		w.patch(w.node(name), fmt.Sprintf(`{spec: {unschedulable: %t}}`, cordoned))
	}
}

// claimGPUs has the scheduler place a pod with a claim, and returns the devices that it got.
func (w *world) claimGPUs(name, class string, count int) (devices []string) {
	w.t.Helper()
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {namespace: %s, name: %s},
		spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: %s.%s, count: %d}}]}}}`, w.id, name, class, w.driverName(), count)))
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s}, spec: {nodeSelector: {pool: %[1]s},
		resourceClaims: [{name: gpus, resourceClaimName: %[2]s}], containers: [{name: c, image: example.com/c}]}}`, w.id, name)))
	w.await("pod "+name+" is scheduled", func() bool { return w.pod(name).Spec.NodeName != "" })
	var claim resourcev1.ResourceClaim
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: name}, &claim))
	for _, result := range claim.Status.Allocation.Devices.Results {
		devices = append(devices, result.Device)
	}
	return devices
}

// freeGPUs does what the controller manager does once a claim's pod has ended.
func (w *world) freeGPUs(name string) {
	w.t.Helper()
	var claim resourcev1.ResourceClaim
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: name}, &claim))
	claim.Status = resourcev1.ResourceClaimStatus{}
	w.must(w.Kube.Status().Update(w.ctx, &claim))
}

func TestCapacityLeavesOutCordonedAndHeldNodesButNotTheGPUsInUse(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, capacity: {interval: 1s, oversubscription: [{type: H100, percent: 150}]}}`)
	a, b, held := w.gpuNode("a", "east", "H100", 8), w.gpuNode("b", "west", "A100", 4), w.gpuNode("held", "east", "H100", 8)
	west := v1alpha1.Offer{Zone: "west", Type: "a100", HostGPUs: 4, GPUs: 4}
	w.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", HostGPUs: 16, GPUs: 24}, west)
	w.awaitMetric(`gpuward_schedulable_gpus{pool="` + w.id + `",type="h100",zone="east"} 24`)
	w.runPod(a, "training", 3, ``)
	w.publish(w.failed("run", 10, held))
	w.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", HostGPUs: 8, GPUs: 12}, west)
	w.setCordon(true, a, b)
	w.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", GPUs: 3})
	equal(t, "what is published without the option", w.publishedVersions(), nil)
}

func TestPublishedGPUsAreAllocatedAndShrinkToThoseInUse(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, ` + w.publishing() + `}`)
	w.changePool(`{capacity: {oversubscription: [{percent: 1000}]}}`)
	a, b := w.gpuNode("a", "US_West", "H100", 15), w.gpuNode("b", "US_West", "H100", 15)
	w.awaitDevices(300)
	equal(t, "slices", len(w.resourceSlices()), 3)
	w.awaitPluginPods(2)
	w.claimGPUs("first", "h100", 5)
	inUse := w.claimGPUs("second", "h100", 2)
	w.freeGPUs("first")

	w.setCordon(true, a, b)
	equal(t, "the devices that are left", w.awaitDevices(2), inUse)
	w.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", GPUs: 2})
	w.freeGPUs("second")
	w.awaitDevices(0)
	w.setCordon(false, a, b)
	w.awaitDevices(300)
	equal(t, "the devices of a new claim", len(w.claimGPUs("third", "h100", 1)), 1)

	w.changePool(`{capacity: {publish: {plugin: {spec: {containers: [{name: plugin, image: "example.com/plugin:2"}]}}}}}`)
	w.await("the plugin follows its template", func() bool { return w.pluginSets()[0].Spec.Template.Spec.Containers[0].Image == "example.com/plugin:2" })
	w.changePool(`{capacity: {publish: {plugin: {spec: {containerz: []}}}}}`)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionValid, "Refused", "containerz")
	w.changePool(`{capacity: {publish: {plugin: null}}}`)
	w.awaitPluginPods(0)
	equal(t, "DaemonSets and slices", fmt.Sprint(len(w.pluginSets()), len(w.resourceSlices())), "0 3")
	contains(t, "the refusal", fmt.Sprint(w.Create(w.ctx, w.manifest(w.id+"-o", `{mode: Observe, capacity: {publish: {driver: d}}}`))), "needs mode Enforce")
	w.changePool(`{capacity: {publish: null}}`)
	w.awaitDevices(0)
}

func TestTwoPoolsShareADriverAndItsClass(t *testing.T) {
	w := common(t)
	spec := `agent: None, capacity: {publish: {driver: ` + w.driverName() + `}}`
	w.createPool(`{` + spec + `}`)
	w.must(w.Create(w.ctx, w.manifest(w.id+"-other", `{nodeSelector: {matchLabels: {pool: `+w.id+`-other}}, `+spec+`}`)))
	w.gpuNode("a", "east", "H100", 8)
	w.relabel(w.gpuNode("b", "east", "H100", 4), `{pool: `+w.id+`-other}`)
	w.await("both pools publish", func() bool {
		classes := w.deviceClasses()
		return len(classes) == 1 && len(classes[0].OwnerReferences) == 2 && len(w.resourceSlices()) == 2
	})
	w.awaitDevices(12)
	class := w.deviceClasses()[0].UID
	w.deletePool(w.id)
	w.awaitPoolGone(w.id)
	w.awaitDevices(4)
	equal(t, "the class", w.deviceClasses()[0].UID, class)
}

// capacityFromTheRegistry changes the settings, and so needs a site that it shares with no other test at the time.
func capacityFromTheRegistry(w *world) {
	registry := dev.StartRegistry()
	defer registry.Close()
	registry.AddZone("z2", "US_West")
	registry.AddZone("z1", "US_West")
	registry.AddZone("z3", "elsewhere")
	registry.SetStock("z3", dev.Stock{Hosts: []dev.StockHost{{Type: "h100", GPUs: 8}}})
	node := w.register(w.registration("a")).Name()
	stock := dev.Stock{
		Hosts: []dev.StockHost{
			{Name: node, Type: " H100 ", GPUs: 8, Status: "ONLINE"}, {Name: "b", Type: "h100", GPUs: 2},
			{Name: "c", Type: "h100", GPUs: 8, Cordoned: true}, {Name: "d", Type: "h100", GPUs: 8, Status: "offline"},
		},
		Clients: []dev.StockClient{{Type: "H100", GPUs: 2}, {Type: "h100", GPUs: 50, Decommissioned: true}},
		Targets: map[string]float64{"H100": 1.55}, Target: 4,
	}
	registry.SetStock("z1", stock)
	w.createPool(`{agent: None, capacity: {source: Registry, zones: [US_West], interval: 1s, publish: {driver: ` + w.driverName() + `,
		plugin: {spec: {containers: [{name: plugin}]}}}}}`)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionCapacityCurrent, "CannotCount", "set registry-url")
	w.setSetting("registry-url", registry.URL)
	w.setSetting("registry-token", registry.APIToken)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionCapacityCurrent, "CannotPublish", "plugin-image is empty")
	w.setSetting("plugin-image", "example.com/plugin:3")
	w.awaitPoolCondition(w.id, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(w.t, "the plugin's image", w.pluginSets()[0].Spec.Template.Spec.Containers[0].Image, "example.com/plugin:3")
	w.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", HostGPUs: 10, GPUs: 15})
	w.awaitDevices(15)

	w.awaitServing(node)
	w.await("the node is counted", func() bool { return w.pool().Status.Phases[v1alpha1.PhaseReady] == 1 })
	versions := func() []string { return append(w.publishedVersions(), w.pluginSets()[0].ResourceVersion) }
	before, status, reads := versions(), w.pool().ResourceVersion, registry.Calls(dev.ListHosts)
	w.await("the registry has been read twice more", func() bool { return registry.Calls(dev.ListHosts) >= reads+2 })
	equal(w.t, "the idle pool's version", w.pool().ResourceVersion, status)
	registry.Fail(dev.ListHosts, dev.ServerError, dev.ServerError)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionCapacityCurrent, "CannotCount", "503")
	equal(w.t, "the GPUs in the status", w.pool().Status.Capacity.GPUs, 15)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(w.t, "what is published after idle and failed reads", versions(), before)

	w.setCordon(true, node)
	w.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", HostGPUs: 2, GPUs: 3})
	stock.Hosts = nil
	registry.SetStock("z1", stock)
	w.awaitDevices(2)
}

func TestPodsSetTheFloorWhenAllocatableGPUsDropBeneathThem(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.runPod(name, "training", 8, ``)
	w.must(w.Kube.Status().Patch(w.ctx, w.node(name), client.RawPatch(types.MergePatchType, []byte(`{"status":{"allocatable":{"nvidia.com/gpu":"7"}}}`))))
	w.await("7 GPUs count, and 8 are on offer", func() bool {
		counted := w.pool().Status.Capacity
		return counted != nil && len(counted.Offers) == 1 && counted.Offers[0].HostGPUs == 7 && counted.GPUs == 8
	})
}
