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
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const gpuResource = "nvidia.com/gpu"

func (w *world) awaitAdmission(reason string) (message string) {
	w.t.Helper()
	w.await("the pool's Admission condition is "+reason, func() bool {
		pool := w.pool()
		c := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionAdmission)
		if c != nil {
			message = c.Message
		}
		return c != nil && c.Reason == reason && c.ObservedGeneration == pool.Generation
	})
	return message
}

// admitted returns the taints that a node with these labels would be created with.
func (w *world) admitted(labels map[string]string, taints ...corev1.Taint) []corev1.Taint {
	w.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: w.id + "-trial", Labels: labels}, Spec: corev1.NodeSpec{Taints: taints}}
	w.must(w.Kube.Create(w.ctx, node, client.DryRunAll))
	return slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
}

// wouldBe returns the node as a patch would leave it.
func (w *world) wouldBe(name, subresource, patch string) *corev1.Node {
	w.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	w.must(err)
	node, change := w.node(name), client.RawPatch(types.MergePatchType, data)
	if subresource == "" {
		w.must(w.Kube.Patch(w.ctx, node, change, client.DryRunAll))
	} else {
		w.must(w.Kube.SubResource(subresource).Patch(w.ctx, node, change, client.DryRunAll))
	}
	return node
}

func (w *world) gpusAfterReboot(name string) int64 {
	w.t.Helper()
	count := w.wouldBe(name, "status", `{status: {nodeInfo: {bootID: later}}}`).Status.Allocatable[gpuResource]
	return count.Value()
}

func (w *world) admissionObjects() int {
	w.t.Helper()
	var policies admissionv1beta1.MutatingAdmissionPolicyList
	var bindings admissionv1beta1.MutatingAdmissionPolicyBindingList
	w.must(w.Kube.List(w.ctx, &policies, client.MatchingLabels{v1alpha1.LabelPool: w.id}))
	w.must(w.Kube.List(w.ctx, &bindings, client.MatchingLabels{v1alpha1.LabelPool: w.id}))
	return len(policies.Items) + len(bindings.Items)
}

func (w *world) pendingPod(name string, selector map[string]string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.id, Name: name}, Spec: corev1.PodSpec{
		NodeSelector: selector,
		Containers: []corev1.Container{{
			Name: "job", Image: "job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{gpuResource: resource.MustParse("1")}},
		}},
	}}
}

// scheduled counts the world's pods that have a node, and those for which the scheduler has found none.
func (w *world) scheduled() (bound, refused int) {
	w.t.Helper()
	var pods corev1.PodList
	w.must(w.Kube.List(w.ctx, &pods, client.InNamespace(w.id)))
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
	w := own(t, dev.Servers{Scheduler: true, APIServerArgs: []string{"--enable-admission-plugins=NodeRestriction", "--authorization-mode=Node"}})
	w.createPool(`{agent: None, admission: null}`)
	w.awaitAdmission("Installed")
	var rebooting, late []*dev.Kubelet
	for i := range nodes {
		r := w.registration(fmt.Sprint("rebooting-", i))
		rebooting = append(rebooting, w.register(r))
		r.Name, r.Labels = fmt.Sprint(w.id, "-late-", i), nil
		late = append(late, w.register(r))
	}
	w.awaitAll(nodes, "serve", serving)
	w.await("the policies are in force", func() bool {
		return w.gpusAfterReboot(rebooting[0].Name()) == 0 && len(w.admitted(w.registration("").Labels)) == 1
	})
	w.controller.Kill()
	admitsKubelets(w, rebooting[0].Name())
	var group errgroup.Group
	group.SetLimit(8)
	for _, kubelet := range rebooting {
		w.must(kubelet.Post(w.ctx, dev.Status{GPUs: new(0)}))
	}
	for i := range pods {
		group.Go(func() error {
			return w.Kube.Create(w.ctx, w.pendingPod(fmt.Sprint("job-", i), map[string]string{"pool": w.id}))
		})
	}
	w.must(group.Wait())
	w.await("every pod is pending", func() bool { _, refused := w.scheduled(); return refused == pods })

	for i := range nodes {
		w.must(rebooting[i].Post(w.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue, GPUs: new(8)}))
		w.patch(w.node(late[i].Name()), `{metadata: {labels: {pool: `+w.id+`}}}`)
		w.register(w.registration(fmt.Sprint("new-", i)))
	}
	// The scheduler sees Nodes in order, and tries pods in order: once this one has landed, the others have had their chance.
	control := w.registration("control")
	control.Labels, control.GPUs = map[string]string{"pool": w.id, v1alpha1.LabelManaged: "false"}, 1
	w.register(control)
	w.await("a pod lands on the node that has opted out", func() bool { bound, _ := w.scheduled(); return bound > 0 })
	bound, _ := w.scheduled()
	equal(t, "pods on unverified nodes", bound-1, 0)
	var onControl corev1.PodList
	w.must(w.Kube.List(w.ctx, &onControl, client.MatchingFields{"spec.nodeName": control.Name}))
	equal(t, "pods on the control", len(onControl.Items), 1)

	w.startController()
	w.awaitAll(3*nodes, "serve with no trace of the policy", func(node *corev1.Node) bool {
		return serving(node) && node.Annotations[v1alpha1.AnnotationGatedOnAdmission] == ""
	})
	w.await("every pod runs", func() bool { bound, _ := w.scheduled(); return bound == pods })
}

func TestThePoliciesFollowThePoolAndGoWithIt(t *testing.T) {
	w := common(t)
	const key = "example.com/gate"
	labels := func(more ...string) map[string]string {
		all := map[string]string{"pool": w.id, "tier": "a", "fast": ""}
		for pair := range slices.Chunk(more, 2) {
			all[pair[0]] = pair[1]
		}
		return all
	}
	older, adopted, newer := w.registration("older"), w.registration("adopted"), w.registration("newer")
	older.Labels, adopted.Labels, newer.Labels = nil, labels(), nil
	w.register(older)
	w.register(adopted)
	created := w.node(adopted.Name).CreationTimestamp
	w.await("the second has passed", func() bool { return time.Since(created.Time) > time.Second })
	w.must(w.Create(w.ctx, w.manifest("a-"+w.id, `{agent: None, nodeSelector: {matchLabels: {rival: "true"}}}`)))
	w.createPool(`{agent: None, admission: null, taints: {unverified: ` + key + `}, nodeSelector: {matchExpressions: [
    {key: tier, operator: In, values: [a, b]}, {key: spot, operator: NotIn, values: ["yes"]},
    {key: fast, operator: Exists}, {key: retired, operator: DoesNotExist}]}}`)
	w.register(newer)
	w.awaitServing(adopted.Name)
	w.awaitAdmission("Installed")
	w.await("the policies are in force", func() bool { return len(w.admitted(labels())) == 1 && w.gpusAfterReboot(adopted.Name) == 0 })

	gated, foreign := []corev1.Taint{noSchedule(key)}, noSchedule("example.com/other")
	equal(t, "a new node", w.admitted(labels("spot", "no")), gated)
	equal(t, "one that has the gate", w.admitted(labels(), gated...), gated)
	equal(t, "one with another taint", w.admitted(labels(), foreign), []corev1.Taint{foreign, gated[0]})
	for _, out := range []map[string]string{
		nil, {"pool": w.id, "tier": "a"}, labels("tier", "c"), labels("spot", "yes"), labels("retired", ""),
		labels(v1alpha1.LabelManaged, "false"), labels("nvsentinel.dgxc.nvidia.com/managed", "false"),
	} {
		equal(t, fmt.Sprint("taints with the labels ", out), len(w.admitted(out)), 0)
	}
	w.await("a node of an older pool is left to that", func() bool { return len(w.admitted(labels("rival", "true"))) == 0 })
	label := `{metadata: {labels: {pool: ` + w.id + `, tier: a, fast: ""}}}`
	equal(t, "a newer node that gets its label", w.wouldBe(newer.Name, "", label).Spec.Taints, gated)
	equal(t, "an older node that gets its label", len(w.wouldBe(older.Name, "", label).Spec.Taints), 0)
	equal(t, "GPUs of a rebooted node with no verified boot", w.gpusAfterReboot(older.Name), 8)
	same := w.wouldBe(adopted.Name, "status", `{status: {nodeInfo: {kernelVersion: "6"}}}`).Status.Allocatable[gpuResource]
	equal(t, "GPUs on the verified boot", same.Value(), 8)
	none := w.wouldBe(adopted.Name, "status", `{status: {nodeInfo: {bootID: later}, allocatable: {`+gpuResource+`: null}}}`)
	equal(t, "resources of a rebooted node that offers no GPUs", len(none.Status.Allocatable), 3)

	w.changePool(`{resourceName: ""}`)
	contains(t, "the condition", w.awaitAdmission("JoinOnly"), "DRA")
	equal(t, "policies and bindings", w.admissionObjects(), 2)
	w.changePool(`{resourceName: example.com/gpu}`)
	w.patch(w.node(newer.Name), label)
	w.awaitHolds(newer.Name, "unverified")
	w.changePool(`{mode: Observe}`)
	w.awaitAdmission("NotEnforcing")
	equal(t, "policies and bindings", w.admissionObjects(), 0)
	w.await("the node that a policy gated is let go", func() bool {
		node := w.node(newer.Name)
		return len(node.Spec.Taints)+len(node.Annotations) == 0
	}, newer.Name)

	w.changePool(`{mode: Enforce}`)
	w.awaitAdmission("Installed")
	w.must(w.Kube.Delete(w.ctx, w.pool()))
	w.await("the policies are gone", func() bool { return w.admissionObjects() == 0 })
}

// admitsKubelets writes as kubelets do, under the Node authorizer and NodeRestriction, and removes its nodes again.
func admitsKubelets(w *world, verified string) {
	t, r := w.t, w.registration("")
	kubelet := func(name string) client.Client {
		config := rest.CopyConfig(w.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + name, Groups: []string{"system:nodes"}}
		kube, err := client.New(config, client.Options{Scheme: w.Kube.Scheme(), Mapper: w.Kube.RESTMapper()})
		w.must(err)
		return kube
	}
	joined := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "joined", Labels: r.Labels}}
	w.must(kubelet(joined.Name).Create(w.ctx, joined))
	equal(t, "gated at registration", plan.HasTaint(joined.Spec.Taints, gate), true)

	labelled := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "labelled"}}
	w.must(kubelet(labelled.Name).Create(w.ctx, labelled))
	labelled.Labels = r.Labels
	w.must(kubelet(labelled.Name).Update(w.ctx, labelled))
	equal(t, "gated in an update, which NodeRestriction would refuse", plan.HasTaint(labelled.Spec.Taints, gate), false)
	w.must(errors.Join(w.Kube.Delete(w.ctx, joined), w.Kube.Delete(w.ctx, labelled)))

	rebooted := w.node(verified)
	rebooted.Status.NodeInfo.BootID = "boot-2"
	w.must(kubelet(verified).Status().Update(w.ctx, rebooted, client.DryRunAll))
	equal(t, "GPUs after a reboot", rebooted.Status.Allocatable.Name(gpuResource, resource.DecimalSI).Value(), 0)
}

func TestWithoutTheAPIPodsThatSlipInAreReportedAndEvictedByOptIn(t *testing.T) {
	w := own(t, dev.Servers{NoTemporal: true, Scheduler: true, APIServerArgs: []string{
		"--feature-gates=MutatingAdmissionPolicy=false", "--runtime-config=admissionregistration.k8s.io/v1beta1=false",
	}})
	run := func(name, node string, tolerations ...corev1.Toleration) *corev1.Pod {
		pod := w.pendingPod(name, map[string]string{corev1.LabelHostname: node})
		pod.Spec.Tolerations = tolerations
		w.must(w.Kube.Create(w.ctx, pod))
		w.await(name+" runs", func() bool {
			w.must(w.Kube.Get(w.ctx, client.ObjectKeyFromObject(pod), pod))
			return pod.Status.Phase == corev1.PodRunning
		})
		return pod
	}
	rebooted := w.register(w.registration("rebooted"))
	earlier := run("earlier", rebooted.Name())
	w.createPool(`{agent: None, admission: null}`)
	contains(t, "the condition", w.awaitAdmission("NotServed"), "does not serve MutatingAdmissionPolicy")
	w.awaitServing(rebooted.Name())
	w.controller.Kill()
	since := time.Now()
	w.await("that pod is older than any margin", func() bool {
		return time.Since(earlier.CreationTimestamp.Time) > 4*time.Second && time.Since(since) > time.Second
	})

	w.must(rebooted.Post(w.ctx, dev.Status{Ready: corev1.ConditionFalse}))
	w.must(rebooted.Post(w.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue}))
	joined := w.register(w.registration("joined"))
	run("after-reboot", rebooted.Name())
	run("after-join", joined.Name())
	run("tolerant", joined.Name(), corev1.Toleration{Key: gate, Operator: corev1.TolerationOpExists})
	w.startController()
	for node, pod := range map[string]string{rebooted.Name(): "after-reboot", joined.Name(): "after-join"} {
		equal(t, "the Event of "+node, w.awaitEvent(node, "PodsSlippedIn", ""), "GPU pods were scheduled before the gate was on, "+
			"and they stay, since the pool does not set admission.evictSlipped: "+w.id+"/"+pod)
		w.awaitEvent(pod, "SlippedIn", node)
	}
	bound, _ := w.scheduled()
	equal(t, "pods without the opt-in", bound, 4)

	w.changePool(`{admission: {evictSlipped: true}}`)
	w.await("two pods are evicted", func() bool { bound, _ := w.scheduled(); return bound == 2 })
	for _, name := range []string{"earlier", "tolerant"} {
		w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: name}, &corev1.Pod{}))
	}
}
