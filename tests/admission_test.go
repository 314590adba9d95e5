package tests

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1beta1 "k8s.io/api/admissionregistration/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const gpuResource = "nvidia.com/gpu"

func (f *fixture) awaitAdmission(reason string) (message string) {
	f.t.Helper()
	f.await("the pool's Admission condition is "+reason, func() bool {
		pool := f.pool()
		c := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionAdmission)
		if c != nil {
			message = c.Message
		}
		return c != nil && c.Reason == reason && c.ObservedGeneration == pool.Generation
	})
	return message
}

// admitted returns the taints that a node with these labels would be created with.
func (f *fixture) admitted(labels map[string]string, taints ...corev1.Taint) []corev1.Taint {
	f.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.id + "-trial", Labels: labels}, Spec: corev1.NodeSpec{Taints: taints}}
	f.must(f.Kube.Create(f.ctx, node, client.DryRunAll))
	return slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
}

// wouldBe returns the node as a patch would leave it.
func (f *fixture) wouldBe(name, subresource, patch string) *corev1.Node {
	f.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	f.must(err)
	node, change := f.node(name), client.RawPatch(types.MergePatchType, data)
	if subresource == "" {
		f.must(f.Kube.Patch(f.ctx, node, change, client.DryRunAll))
	} else {
		f.must(f.Kube.SubResource(subresource).Patch(f.ctx, node, change, client.DryRunAll))
	}
	return node
}

func (f *fixture) gpusAfterReboot(name string) int64 {
	f.t.Helper()
	count := f.wouldBe(name, "status", `{status: {nodeInfo: {bootID: later}}}`).Status.Allocatable[gpuResource]
	return count.Value()
}

func (f *fixture) admissionObjects() int {
	f.t.Helper()
	var policies admissionv1beta1.MutatingAdmissionPolicyList
	var bindings admissionv1beta1.MutatingAdmissionPolicyBindingList
	f.must(f.Kube.List(f.ctx, &policies, client.MatchingLabels{v1alpha1.LabelPool: f.id}))
	f.must(f.Kube.List(f.ctx, &bindings, client.MatchingLabels{v1alpha1.LabelPool: f.id}))
	return len(policies.Items) + len(bindings.Items)
}

func (f *fixture) pendingPod(name string, selector map[string]string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: name}, Spec: corev1.PodSpec{
		NodeSelector: selector,
		Containers: []corev1.Container{{
			Name: "job", Image: "job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{gpuResource: resource.MustParse("1")}},
		}},
	}}
}

// scheduled counts the fixture's pods that have a node, and those for which the scheduler has found none.
func (f *fixture) scheduled() (bound, refused int) {
	f.t.Helper()
	var pods corev1.PodList
	f.must(f.Kube.List(f.ctx, &pods, client.InNamespace(f.id)))
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" {
			bound++
		} else if len(pod.Status.Conditions) > 0 {
			refused++
		}
	}
	return bound, refused
}

// The controller is dead while the nodes join and reboot, so the policies get no help from a quick watcher.
func TestNoneOf100PendingPodsLandsOnAnUnverifiedNode(t *testing.T) {
	const nodes, pods = 10, 100
	f := own(t, dev.Servers{Scheduler: true, APIServerArgs: []string{"--enable-admission-plugins=NodeRestriction", "--authorization-mode=Node"}})
	f.createPool(`{agent: None, admission: null}`)
	f.awaitAdmission("Installed")
	var rebooting, late []*dev.Kubelet
	for i := range nodes {
		r := f.registration(fmt.Sprint("rebooting-", i))
		rebooting = append(rebooting, f.register(r))
		r.Name, r.Labels = fmt.Sprint(f.id, "-late-", i), nil
		late = append(late, f.register(r))
	}
	f.awaitAll(nodes, "serve", serving)
	f.await("the policies are in force", func() bool {
		return f.gpusAfterReboot(rebooting[0].Name()) == 0 && len(f.admitted(f.registration("").Labels)) == 1
	})
	f.controller.Kill()
	admitsKubelets(f, rebooting[0].Name())
	var group errgroup.Group
	group.SetLimit(8)
	for _, kubelet := range rebooting {
		f.must(kubelet.Post(f.ctx, dev.Status{GPUs: new(0)}))
	}
	for i := range pods {
		group.Go(func() error {
			return f.Kube.Create(f.ctx, f.pendingPod(fmt.Sprint("job-", i), map[string]string{"pool": f.id}))
		})
	}
	f.must(group.Wait())
	f.await("every pod is pending", func() bool { _, refused := f.scheduled(); return refused == pods })

	for i := range nodes {
		f.must(rebooting[i].Post(f.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue, GPUs: new(8)}))
		f.patch(f.node(late[i].Name()), `{metadata: {labels: {pool: `+f.id+`}}}`)
		f.register(f.registration(fmt.Sprint("new-", i)))
	}
	// The scheduler sees Nodes in order, and tries pods in order: once this one has landed, the others have had their chance.
	control := f.registration("control")
	control.Labels, control.GPUs = map[string]string{"pool": f.id, v1alpha1.LabelManaged: "false"}, 1
	f.register(control)
	f.await("a pod lands on the node that has opted out", func() bool { bound, _ := f.scheduled(); return bound > 0 })
	bound, _ := f.scheduled()
	equal(t, "pods on unverified nodes", bound-1, 0)
	var onControl corev1.PodList
	f.must(f.Kube.List(f.ctx, &onControl, client.MatchingFields{"spec.nodeName": control.Name}))
	equal(t, "pods on the control", len(onControl.Items), 1)

	f.startController()
	f.awaitAll(3*nodes, "serve with no trace of the policy", func(node *corev1.Node) bool {
		return serving(node) && node.Annotations[v1alpha1.AnnotationGatedOnAdmission] == ""
	})
	f.await("every pod runs", func() bool { bound, _ := f.scheduled(); return bound == pods })
}

func TestThePoliciesFollowThePoolAndGoWithIt(t *testing.T) {
	f := common(t)
	const key = "example.com/gate"
	labels := func(more ...string) map[string]string {
		all := map[string]string{"pool": f.id, "tier": "a", "fast": ""}
		for pair := range slices.Chunk(more, 2) {
			all[pair[0]] = pair[1]
		}
		return all
	}
	older, adopted, newer := f.registration("older"), f.registration("adopted"), f.registration("newer")
	older.Labels, adopted.Labels, newer.Labels = nil, labels(), nil
	f.register(older)
	f.register(adopted)
	created := f.node(adopted.Name).CreationTimestamp
	f.await("the second has passed", func() bool { return time.Since(created.Time) > time.Second })
	f.must(f.Create(f.ctx, f.manifest("a-"+f.id, `{agent: None, nodeSelector: {matchLabels: {rival: "true"}}}`)))
	f.createPool(`{agent: None, admission: null, taints: {unverified: ` + key + `}, nodeSelector: {matchExpressions: [
    {key: tier, operator: In, values: [a, b]}, {key: spot, operator: NotIn, values: ["yes"]},
    {key: fast, operator: Exists}, {key: retired, operator: DoesNotExist}]}}`)
	f.register(newer)
	f.awaitServing(adopted.Name)
	f.awaitAdmission("Installed")
	f.await("the policies are in force", func() bool { return len(f.admitted(labels())) == 1 && f.gpusAfterReboot(adopted.Name) == 0 })

	gated, foreign := []corev1.Taint{noSchedule(key)}, noSchedule("example.com/other")
	equal(t, "a new node", f.admitted(labels("spot", "no")), gated)
	equal(t, "one that has the gate", f.admitted(labels(), gated...), gated)
	equal(t, "one with another taint", f.admitted(labels(), foreign), []corev1.Taint{foreign, gated[0]})
	for _, out := range []map[string]string{
		nil, {"pool": f.id, "tier": "a"}, labels("tier", "c"), labels("spot", "yes"), labels("retired", ""),
		labels(v1alpha1.LabelManaged, "false"), labels("nvsentinel.dgxc.nvidia.com/managed", "false"),
	} {
		equal(t, fmt.Sprint("taints with the labels ", out), len(f.admitted(out)), 0)
	}
	f.await("a node of an older pool is left to that", func() bool { return len(f.admitted(labels("rival", "true"))) == 0 })
	label := `{metadata: {labels: {pool: ` + f.id + `, tier: a, fast: ""}}}`
	equal(t, "a newer node that gets its label", f.wouldBe(newer.Name, "", label).Spec.Taints, gated)
	equal(t, "an older node that gets its label", len(f.wouldBe(older.Name, "", label).Spec.Taints), 0)
	equal(t, "GPUs of a rebooted node with no verified boot", f.gpusAfterReboot(older.Name), 8)
	same := f.wouldBe(adopted.Name, "status", `{status: {nodeInfo: {kernelVersion: "6"}}}`).Status.Allocatable[gpuResource]
	equal(t, "GPUs on the verified boot", same.Value(), 8)
	offers := f.wouldBe(adopted.Name, "status", `{status: {nodeInfo: {bootID: later},
		allocatable: {nvidia.com/gpu.shared: "32", nvidia.com/mig-1g.10gb: "7", nvidia.com/hostdev: "4"}}}`).Status.Allocatable
	for name, want := range map[corev1.ResourceName]string{"nvidia.com/gpu.shared": "0", "nvidia.com/mig-1g.10gb": "0", "nvidia.com/hostdev": "4"} {
		equal(t, string(name)+" of a rebooted node", offers.Name(name, "").String(), want)
	}
	none := f.wouldBe(adopted.Name, "status", `{status: {nodeInfo: {bootID: later}, allocatable: {`+gpuResource+`: null}}}`)
	equal(t, "resources of a rebooted node that offers no GPUs", len(none.Status.Allocatable), 3)

	f.changePool(`{resourceName: ""}`)
	contains(t, "the condition", f.awaitAdmission("JoinOnly"), "DRA")
	equal(t, "policies and bindings", f.admissionObjects(), 2)
	f.changePool(`{resourceName: example.com/gpu}`)
	f.patch(f.node(newer.Name), label)
	f.awaitHolds(newer.Name, "unverified")
	f.changePool(`{mode: Observe}`)
	f.awaitAdmission("NotEnforcing")
	equal(t, "policies and bindings", f.admissionObjects(), 0)
	f.await("the node that a policy gated is let go", func() bool {
		node := f.node(newer.Name)
		return len(node.Spec.Taints)+len(node.Annotations) == 0
	}, newer.Name)

	f.changePool(`{mode: Enforce}`)
	f.awaitAdmission("Installed")
	f.must(f.Kube.Delete(f.ctx, f.pool()))
	f.await("the policies are gone", func() bool { return f.admissionObjects() == 0 })
}

// admitsKubelets writes as kubelets do, under the Node authorizer and NodeRestriction, and removes its nodes again.
func admitsKubelets(f *fixture, verified string) {
	t, r := f.t, f.registration("")
	kubelet := func(name string) client.Client {
		config := rest.CopyConfig(f.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + name, Groups: []string{"system:nodes"}}
		kube, err := client.New(config, client.Options{Scheme: f.Kube.Scheme(), Mapper: f.Kube.RESTMapper()})
		f.must(err)
		return kube
	}
	joined := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "joined", Labels: r.Labels}}
	f.must(kubelet(joined.Name).Create(f.ctx, joined))
	equal(t, "gated at registration", plan.HasTaint(joined.Spec.Taints, gate), true)

	labelled := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "labelled"}}
	f.must(kubelet(labelled.Name).Create(f.ctx, labelled))
	labelled.Labels = r.Labels
	f.must(kubelet(labelled.Name).Update(f.ctx, labelled))
	equal(t, "gated in an update, which NodeRestriction would refuse", plan.HasTaint(labelled.Spec.Taints, gate), false)
	f.must(errors.Join(f.Kube.Delete(f.ctx, joined), f.Kube.Delete(f.ctx, labelled)))

	rebooted := f.node(verified)
	rebooted.Status.NodeInfo.BootID = "boot-2"
	f.must(kubelet(verified).Status().Update(f.ctx, rebooted, client.DryRunAll))
	equal(t, "GPUs after a reboot", rebooted.Status.Allocatable.Name(gpuResource, resource.DecimalSI).Value(), 0)
}

func TestWithoutTheAPIPodsThatSlipInAreReportedAndEvictedByOptIn(t *testing.T) {
	f := own(t, dev.Servers{NoTemporal: true, Scheduler: true, APIServerArgs: []string{
		"--feature-gates=MutatingAdmissionPolicy=false", "--runtime-config=admissionregistration.k8s.io/v1beta1=false",
	}})
	run := func(name, node string, tolerations ...corev1.Toleration) *corev1.Pod {
		pod := f.pendingPod(name, map[string]string{corev1.LabelHostname: node})
		pod.Spec.Tolerations = tolerations
		f.must(f.Kube.Create(f.ctx, pod))
		f.await(name+" runs", func() bool {
			f.must(f.Kube.Get(f.ctx, client.ObjectKeyFromObject(pod), pod))
			return pod.Status.Phase == corev1.PodRunning
		})
		return pod
	}
	rebooted := f.register(f.registration("rebooted"))
	earlier := run("earlier", rebooted.Name())
	f.createPool(`{agent: None, admission: null}`)
	contains(t, "the condition", f.awaitAdmission("NotServed"), "does not serve MutatingAdmissionPolicy")
	f.awaitServing(rebooted.Name())
	f.controller.Kill()
	since := time.Now()
	f.await("that pod is older than any margin", func() bool {
		return time.Since(earlier.CreationTimestamp.Time) > 4*time.Second && time.Since(since) > time.Second
	})

	f.must(rebooted.Post(f.ctx, dev.Status{Ready: corev1.ConditionFalse}))
	f.must(rebooted.Post(f.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue}))
	joined := f.register(f.registration("joined"))
	run("after-reboot", rebooted.Name())
	run("after-join", joined.Name())
	run("tolerant", joined.Name(), corev1.Toleration{Key: gate, Operator: corev1.TolerationOpExists})
	f.startController()
	for node, pod := range map[string]string{rebooted.Name(): "after-reboot", joined.Name(): "after-join"} {
		equal(t, "the Event of "+node, f.awaitEvent(node, "PodsSlippedIn", ""), "GPU pods were scheduled before the gate was on, "+
			"and they stay, since the pool does not set admission.evictSlipped: "+f.id+"/"+pod)
		f.awaitEvent(pod, "SlippedIn", node)
	}
	bound, _ := f.scheduled()
	equal(t, "pods without the opt-in", bound, 4)

	f.changePool(`{admission: {evictSlipped: true}}`)
	f.await("two pods are evicted", func() bool { bound, _ := f.scheduled(); return bound == 2 })
	for _, name := range []string{"earlier", "tolerant"} {
		f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, &corev1.Pod{}))
	}
}
