//go:build node

package node

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/guest"
	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// node is empty until the guest has joined.
func (c *cluster) node() *corev1.Node {
	c.t.Helper()
	node := &corev1.Node{}
	c.must(client.IgnoreNotFound(c.Kube.Get(c.ctx, client.ObjectKey{Name: guest.Name}, node)))
	return node
}

func (c *cluster) record() *record.Record {
	c.t.Helper()
	r, err := record.Of(c.node())
	c.must(err)
	if r == nil {
		return &record.Record{}
	}
	return r
}

// history has the messages of the record's entries with this reason, from a time on.
func (c *cluster) history(since time.Time, reason string) (messages []string) {
	for _, entry := range c.record().History {
		// The guest's clock is set to whole seconds at its boot.
		if entry.Reason == reason && entry.At.After(since.Add(-2*time.Second)) {
			messages = append(messages, entry.Message)
		}
	}
	return messages
}

// rungs lists the actions that have been started since a time.
func (c *cluster) rungs(since time.Time) string {
	var actions []string
	for _, message := range c.history(since, "AttemptStarted") {
		actions = append(actions, strings.Fields(message)[0])
	}
	return strings.Join(actions, " ")
}

func gated(node *corev1.Node) bool { return plan.HasTaint(node.Spec.Taints, v1alpha1.TaintUnverified) }

func quarantined(node *corev1.Node) bool {
	return plan.HasTaint(node.Spec.Taints, v1alpha1.TaintQuarantined)
}

func verified(node *corev1.Node) bool {
	return node.Annotations[v1alpha1.AnnotationVerifiedBoot] == node.Status.NodeInfo.BootID
}

func gpus(resources corev1.ResourceList) int64 {
	quantity := resources[kubelet.GPUResource]
	return quantity.Value()
}

func (c *cluster) awaitServing() {
	c.t.Helper()
	c.await("the node serves", func() bool {
		node := c.node()
		return verified(node) && len(node.Spec.Taints) == 0 && gpus(node.Status.Allocatable) == 8
	})
}

func (c *cluster) awaitQuarantine() {
	c.t.Helper()
	c.await("the node is quarantined", func() bool { return quarantined(c.node()) })
}

// ownPod returns gpuward's one Ready pod of a component, once there is no other.
func (c *cluster) ownPod(component string) *corev1.Pod {
	c.t.Helper()
	var pods corev1.PodList
	c.await("the "+component+" is Ready", func() bool {
		c.must(c.Kube.List(c.ctx, &pods, client.InNamespace(plane.Namespace), client.MatchingLabels{"app.kubernetes.io/component": component}))
		return len(pods.Items) == 1 && pods.Items[0].DeletionTimestamp == nil &&
			condition(&pods.Items[0], corev1.PodReady).Status == corev1.ConditionTrue
	})
	return &pods.Items[0]
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// submitJob creates a tenant's pod that takes all the GPUs.
func (c *cluster) submitJob(name string) {
	c.t.Helper()
	c.must(c.Create(c.ctx, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: default}
spec:
  automountServiceAccountToken: false
  containers: [{name: job, image: %q, resources: {limits: {nvidia.com/gpu: 8}}}]`, name, guest.IdleImage)))
}

// job is empty if the pod is gone.
func (c *cluster) job(name string) *corev1.Pod {
	c.t.Helper()
	pod := &corev1.Pod{}
	c.must(client.IgnoreNotFound(c.Kube.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: name}, pod)))
	return pod
}

func (c *cluster) awaitRunning(job string) {
	c.t.Helper()
	c.await(job+" runs", func() bool { return c.job(job).Status.Phase == corev1.PodRunning })
}

// firstWrite replays the writes since a revision, and returns the first object that meets a condition.
// Polling would miss a state that lasts a moment.
func firstWrite[T client.Object](c *cluster, list client.ObjectList, since, what string, met func(T) bool) T {
	c.t.Helper()
	options := &client.ListOptions{}
	options.Raw = options.AsListOptions()
	options.Raw.ResourceVersion, options.Raw.TimeoutSeconds = since, new(int64(patience.Seconds()))
	writes, err := c.Kube.Watch(c.ctx, list, options)
	c.must(err)
	defer writes.Stop()
	for write := range writes.ResultChan() {
		object, ok := write.Object.(T)
		if !ok {
			c.t.Fatalf("cannot watch for the write in which %s: %v", what, write.Object)
		}
		if met(object) {
			return object
		}
	}
	c.t.Fatalf("there was no write in which %s", what)
	panic("not reached")
}

// revision is the present one of etcd, which orders the writes of all kinds.
func (c *cluster) revision() string {
	var nodes corev1.NodeList
	c.must(c.Kube.List(c.ctx, &nodes))
	return nodes.ResourceVersion
}

func (c *cluster) before(first, second client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(first.GetResourceVersion(), second.GetResourceVersion())
	c.must(err)
	return order < 0
}
