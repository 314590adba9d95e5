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

func (f *fixture) driverName() string { return f.id + ".example.com" }

func (f *fixture) resourceSlices() []resourcev1.ResourceSlice {
	f.t.Helper()
	var list resourcev1.ResourceSliceList
	f.must(f.Kube.List(f.ctx, &list, client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: f.driverName()}))
	return list.Items
}

func (f *fixture) deviceClasses() []resourcev1.DeviceClass {
	f.t.Helper()
	var list resourcev1.DeviceClassList
	f.must(f.Kube.List(f.ctx, &list))
	return slices.DeleteFunc(list.Items, func(c resourcev1.DeviceClass) bool { return !strings.HasSuffix(c.Name, "."+f.driverName()) })
}

// publishedVersions changes with any write of a slice or a class.
func (f *fixture) publishedVersions() (versions []string) {
	f.t.Helper()
	for _, slice := range f.resourceSlices() {
		versions = append(versions, slice.Name+"@"+slice.ResourceVersion)
	}
	for _, class := range f.deviceClasses() {
		versions = append(versions, class.Name+"@"+class.ResourceVersion)
	}
	return versions
}

// awaitDevices waits until that many are published, with a class unless there are none, and returns their names.
func (f *fixture) awaitDevices(count int) (names []string) {
	f.t.Helper()
	f.await(fmt.Sprintf("%d devices are published", count), func() bool {
		names = nil
		published := f.resourceSlices()
		for _, slice := range published {
			for _, device := range slice.Spec.Devices {
				names = append(names, device.Name)
			}
		}
		return len(names) == count && (len(published) == 0) == (count == 0) && (len(f.deviceClasses()) == 0) == (count == 0)
	})
	return names
}

func (f *fixture) awaitOffers(offers ...v1alpha1.Offer) {
	f.t.Helper()
	var last *v1alpha1.CapacityStatus
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the last capacity: %v", last)
		}
	}()
	f.await(fmt.Sprintf("the pool offers %v", offers), func() bool {
		last = f.pool().Status.Capacity
		return last != nil && slices.Equal(last.Offers, offers)
	})
}

func (f *fixture) gpuNode(suffix, zone, product string, gpus int) string {
	f.t.Helper()
	r := f.registration(suffix)
	r.GPUs, r.Labels[corev1.LabelTopologyZone], r.Labels["nvidia.com/gpu.product"] = gpus, zone, product
	f.awaitServing(f.register(r).Name())
	return r.Name
}

func (f *fixture) setCordon(cordoned bool, nodes ...string) {
	f.t.Helper()
	for _, name := range nodes {
		f.patch(f.node(name), fmt.Sprintf(`{spec: {unschedulable: %t}}`, cordoned))
	}
}

// claimGPUs has the scheduler place a pod with a claim, and returns the devices that it got.
func (f *fixture) claimGPUs(name, class string, count int) (devices []string) {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {namespace: %s, name: %s},
		spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: %s.%s, count: %d}}]}}}`, f.id, name, class, f.driverName(), count)))
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s}, spec: {nodeSelector: {pool: %[1]s},
		resourceClaims: [{name: gpus, resourceClaimName: %[2]s}], containers: [{name: c, image: example.com/c}]}}`, f.id, name)))
	f.await("pod "+name+" is scheduled", func() bool { return f.pod(name).Spec.NodeName != "" })
	var claim resourcev1.ResourceClaim
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, &claim))
	for _, result := range claim.Status.Allocation.Devices.Results {
		devices = append(devices, result.Device)
	}
	return devices
}

// freeGPUs does what the controller manager does once a claim's pod has ended.
func (f *fixture) freeGPUs(name string) {
	f.t.Helper()
	var claim resourcev1.ResourceClaim
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, &claim))
	claim.Status = resourcev1.ResourceClaimStatus{}
	f.must(f.Kube.Status().Update(f.ctx, &claim))
}

func TestCapacityLeavesOutCordonedAndHeldNodesButNotTheGPUsInUse(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, capacity: {interval: 1s, oversubscription: [{type: H100, percent: 150}]}}`)
	a, b, held := f.gpuNode("a", "east", "H100", 8), f.gpuNode("b", "west", "A100", 4), f.gpuNode("held", "east", "H100", 8)
	west := v1alpha1.Offer{Zone: "west", Type: "a100", HostGPUs: 4, GPUs: 4}
	f.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", HostGPUs: 16, GPUs: 24}, west)
	f.awaitMetric(`gpuward_schedulable_gpus{pool="` + f.id + `",type="h100",zone="east"} 24`)
	f.runPod(a, "training", 3, ``)
	f.publish(f.failed("run", 10, held))
	f.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", HostGPUs: 8, GPUs: 12}, west)
	f.setCordon(true, a, b)
	f.awaitOffers(v1alpha1.Offer{Zone: "east", Type: "h100", GPUs: 3})
	equal(t, "what is published without the option", f.publishedVersions(), nil)
}

func TestPublishedGPUsAreAllocatedAndShrinkToThoseInUse(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, ` + f.publishing() + `}`)
	f.changePool(`{capacity: {oversubscription: [{percent: 1000}]}}`)
	a, b := f.gpuNode("a", "US_West", "H100", 15), f.gpuNode("b", "US_West", "H100", 15)
	f.awaitDevices(300)
	equal(t, "slices", len(f.resourceSlices()), 3)
	f.awaitPluginPods(2)
	f.claimGPUs("first", "h100", 5)
	inUse := f.claimGPUs("second", "h100", 2)
	f.freeGPUs("first")

	f.setCordon(true, a, b)
	equal(t, "the devices that are left", f.awaitDevices(2), inUse)
	f.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", GPUs: 2})
	f.freeGPUs("second")
	f.awaitDevices(0)
	f.setCordon(false, a, b)
	f.awaitDevices(300)
	equal(t, "the devices of a new claim", len(f.claimGPUs("third", "h100", 1)), 1)

	f.changePool(`{capacity: {publish: {plugin: {spec: {containers: [{name: plugin, image: "example.com/plugin:2"}]}}}}}`)
	f.await("the plugin follows its template", func() bool { return f.pluginSets()[0].Spec.Template.Spec.Containers[0].Image == "example.com/plugin:2" })
	f.changePool(`{capacity: {publish: {plugin: {spec: {containerz: []}}}}}`)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionValid, "Refused", "containerz")
	f.changePool(`{capacity: {publish: {plugin: null}}}`)
	f.awaitPluginPods(0)
	equal(t, "DaemonSets and slices", fmt.Sprint(len(f.pluginSets()), len(f.resourceSlices())), "0 3")
	contains(t, "the refusal", fmt.Sprint(f.Create(f.ctx, f.manifest(f.id+"-o", `{mode: Observe, capacity: {publish: {driver: d}}}`))), "needs mode Enforce")
	f.changePool(`{capacity: {publish: null}}`)
	f.awaitDevices(0)
}

func TestTwoPoolsShareADriverAndItsClass(t *testing.T) {
	f := common(t)
	spec := `agent: None, capacity: {publish: {driver: ` + f.driverName() + `}}`
	f.createPool(`{` + spec + `}`)
	f.must(f.Create(f.ctx, f.manifest(f.id+"-other", `{nodeSelector: {matchLabels: {pool: `+f.id+`-other}}, `+spec+`}`)))
	f.gpuNode("a", "east", "H100", 8)
	f.relabel(f.gpuNode("b", "east", "H100", 4), `{pool: `+f.id+`-other}`)
	f.await("both pools publish", func() bool {
		classes := f.deviceClasses()
		return len(classes) == 1 && len(classes[0].OwnerReferences) == 2 && len(f.resourceSlices()) == 2
	})
	f.awaitDevices(12)
	class := f.deviceClasses()[0].UID
	f.deletePool(f.id)
	f.awaitPoolGone(f.id)
	f.awaitDevices(4)
	equal(t, "the class", f.deviceClasses()[0].UID, class)
}

// capacityFromTheRegistry changes the settings, and so needs a cluster that it shares with no other test at the time.
func capacityFromTheRegistry(f *fixture) {
	registry := dev.StartRegistry()
	defer registry.Close()
	registry.AddZone("z2", "US_West")
	registry.AddZone("z1", "US_West")
	registry.AddZone("z3", "elsewhere")
	registry.SetStock("z3", dev.Stock{Hosts: []dev.StockHost{{Type: "h100", GPUs: 8}}})
	node := f.register(f.registration("a")).Name()
	stock := dev.Stock{
		Hosts: []dev.StockHost{
			{Name: node, Type: " H100 ", GPUs: 8, Status: "ONLINE"}, {Name: "b", Type: "h100", GPUs: 2}, {Name: "untyped", GPUs: 4},
			{Name: "c", Type: "h100", GPUs: 8, Cordoned: true}, {Name: "d", Type: "h100", GPUs: 8, Status: "offline"},
		},
		Clients: []dev.StockClient{{Type: "H100", GPUs: 2}, {Type: "h100", GPUs: 50, Decommissioned: true}},
		Targets: map[string]float64{"H100": 1.55}, Target: 4,
	}
	registry.SetStock("z1", stock)
	f.createPool(`{agent: None, capacity: {source: Registry, zones: [US_West], interval: 1s, publish: {driver: ` + f.driverName() + `,
		plugin: {spec: {containers: [{name: plugin}]}}}}}`)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionCapacityCurrent, "CannotCount", "set registry-url")
	f.setSetting("registry-url", registry.URL)
	f.setSetting("registry-token", registry.APIToken)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionCapacityCurrent, "CannotPublish", "plugin-image is empty")
	f.setSetting("plugin-image", "example.com/plugin:3")
	f.awaitPoolCondition(f.id, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(f.t, "the plugin's image", f.pluginSets()[0].Spec.Template.Spec.Containers[0].Image, "example.com/plugin:3")
	f.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", HostGPUs: 10, GPUs: 15})
	f.awaitDevices(15)

	f.awaitServing(node)
	f.await("the node is counted", func() bool { return f.pool().Status.Phases[v1alpha1.PhaseReady] == 1 })
	versions := func() []string { return append(f.publishedVersions(), f.pluginSets()[0].ResourceVersion) }
	before, status, reads := versions(), f.pool().ResourceVersion, registry.Calls(dev.ListHosts)
	f.await("the registry has been read twice more", func() bool { return registry.Calls(dev.ListHosts) >= reads+2 })
	equal(f.t, "the idle pool's version", f.pool().ResourceVersion, status)
	registry.Fail(dev.ListHosts, dev.ServerError, dev.ServerError)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionCapacityCurrent, "CannotCount", "503")
	equal(f.t, "the GPUs in the status", f.pool().Status.Capacity.GPUs, 15)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(f.t, "what is published after idle and failed reads", versions(), before)

	f.setCordon(true, node)
	f.awaitOffers(v1alpha1.Offer{Zone: "US_West", Type: "h100", HostGPUs: 2, GPUs: 3})
	stock.Hosts = nil
	registry.SetStock("z1", stock)
	f.awaitDevices(2)
}

func TestPodsSetTheFloorWhenAllocatableGPUsDropBeneathThem(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.runPod(name, "training", 8, ``)
	f.must(f.Kube.Status().Patch(f.ctx, f.node(name), client.RawPatch(types.MergePatchType, []byte(`{"status":{"allocatable":{"nvidia.com/gpu":"7"}}}`))))
	f.await("7 GPUs count, and 8 are on offer", func() bool {
		counted := f.pool().Status.Capacity
		return counted != nil && len(counted.Offers) == 1 && counted.Offers[0].HostGPUs == 7 && counted.GPUs == 8
	})
}
