package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// GPUResource is the resource that GPUs are advertised as, unless the Registration names another.
const GPUResource corev1.ResourceName = "nvidia.com/gpu"

const (
	loopback = "127.0.0.1"
	// syncPeriod is 10 s in a real kubelet.
	syncPeriod = 300 * time.Millisecond
	// Outage is how long a kubelet keeps trying to reach the API server.
	Outage = 2 * time.Minute
)

// conflictBackoff outlasts a writer that fights over the same node.
var conflictBackoff = wait.Backoff{Steps: 200, Duration: 5 * time.Millisecond, Jitter: 4}

// Node is the kubelet of one node.
type Node struct {
	fleet    *Fleet
	name     string
	uid      types.UID
	resource corev1.ResourceName

	posting   sync.Mutex // held from a status write until the taints match it
	gpus      int        // as the device plugin has them
	insisting bool

	mu      sync.Mutex
	ready   corev1.ConditionStatus
	stuck   bool
	jobs    JobFunc
	message string
	// refused has the pods that had GPUs before a reboot.
	refused []types.UID
}

// Status is a change to a node's status. Fields left at zero are not written.
type Status struct {
	BootID string
	Ready  corev1.ConditionStatus
	GPUs   *int // capacity and allocatable; write new(8)
}

// Name is the Node's name.
func (n *Node) Name() string { return n.name }

// UID is the Node's.
func (n *Node) UID() types.UID { return n.uid }

// Post writes the change in one patch, which keeps the conditions of other writers. It then sets the
// not-ready or unreachable taint (NoSchedule) as the node lifecycle controller would.
func (n *Node) Post(ctx context.Context, s Status) error {
	n.posting.Lock()
	defer n.posting.Unlock()
	if s.GPUs != nil {
		n.gpus = *s.GPUs
	}
	return n.post(ctx, s)
}

// Reboot does what a kubelet does when its machine has started again. No device plugin runs yet, so its first
// status is Ready with no GPUs, and it refuses the pods that had some. The GPUs return at its next sync.
func (n *Node) Reboot(ctx context.Context, bootID string) error {
	n.posting.Lock()
	defer n.posting.Unlock()
	pods, err := n.fleet.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.name + ",status.phase=Running"})
	if err != nil {
		return fmt.Errorf("list the pods of %s: %w", n.name, err)
	}
	n.change(func() {
		for _, pod := range pods.Items {
			if usesGPUs(&pod) {
				n.refused = append(n.refused, pod.UID)
			}
		}
	})
	return n.post(ctx, Status{BootID: bootID, Ready: corev1.ConditionTrue, GPUs: new(0)})
}

func (n *Node) post(ctx context.Context, s Status) error {
	patch, err := json.Marshal(map[string]any{"status": s.patch(n.resource, n.readiness())})
	if err != nil {
		return err
	}
	node, err := n.fleet.client.CoreV1().Nodes().PatchStatus(ctx, n.name, patch)
	if err != nil {
		return fmt.Errorf("post the status of %s: %w", n.name, err)
	}
	n.insist(ctx, node)
	if s.Ready == "" {
		return nil
	}
	n.change(func() { n.ready = s.Ready })
	return n.settleTaints(ctx, node)
}

// insist posts the GPUs again while the Node has none, as a kubelet does at its next sync.
func (n *Node) insist(ctx context.Context, stored *corev1.Node) {
	if allocatable := stored.Status.Allocatable[n.resource]; !allocatable.IsZero() || n.gpus == 0 || n.insisting {
		return
	}
	n.insisting = true
	go func() {
		_ = wait.PollUntilContextTimeout(ctx, syncPeriod, Outage, false, func(context.Context) (bool, error) {
			n.posting.Lock()
			defer n.posting.Unlock()
			n.insisting = false
			err := n.post(ctx, Status{GPUs: new(n.gpus)})
			return err == nil || apierrors.IsNotFound(err), nil
		})
	}()
}

// Delete removes the Node, if it is there. Its pods stay, as they do until a cluster collects them.
func (n *Node) Delete(ctx context.Context) error {
	err := n.fleet.client.CoreV1().Nodes().Delete(ctx, n.name, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the node %s: %w", n.name, err)
	}
	n.fleet.forget(n)
	return nil
}

func (n *Node) readiness() corev1.ConditionStatus {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ready
}

// change edits what the node's pods depend on.
func (n *Node) change(edit func()) {
	n.mu.Lock()
	edit()
	n.mu.Unlock()
	n.fleet.revisitPods(n.name)
}

// settleTaints writes under resourceVersion, since a patch replaces the whole list of taints.
func (n *Node) settleTaints(ctx context.Context, node *corev1.Node) error {
	nodes := n.fleet.client.CoreV1().Nodes()
	err := retry.RetryOnConflict(conflictBackoff, func() (err error) {
		if node == nil {
			if node, err = nodes.Get(ctx, n.name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		current := node
		node = nil // a retry reads afresh
		taints := lifecycleTaints(current.Spec.Taints, n.readiness())
		if slices.Equal(taints, current.Spec.Taints) {
			return nil
		}
		patch, err := json.Marshal(map[string]any{
			"metadata": map[string]any{"resourceVersion": current.ResourceVersion},
			"spec":     map[string]any{"taints": taints},
		})
		if err != nil {
			return err
		}
		_, err = nodes.Patch(ctx, n.name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("set the readiness taint of %s: %w", n.name, err)
	}
	return nil
}

func lifecycleTaints(taints []corev1.Taint, ready corev1.ConditionStatus) []corev1.Taint {
	taints = withTaint(taints, corev1.TaintNodeNotReady, ready == corev1.ConditionFalse)
	return withTaint(taints, corev1.TaintNodeUnreachable, ready == corev1.ConditionUnknown)
}

func withTaint(taints []corev1.Taint, key string, wanted bool) []corev1.Taint {
	taint := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
	same := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	switch taints = slices.Clone(taints); {
	case !wanted:
		return slices.DeleteFunc(taints, same)
	case slices.ContainsFunc(taints, same):
		return taints
	default:
		return append(taints, taint)
	}
}

func (s Status) patch(resource corev1.ResourceName, wasReady corev1.ConditionStatus) map[string]any {
	patch := map[string]any{}
	if s.BootID != "" {
		patch["nodeInfo"] = map[string]any{"bootID": s.BootID}
	}
	if s.GPUs != nil {
		gpus := corev1.ResourceList{resource: count(*s.GPUs)}
		patch["capacity"], patch["allocatable"] = gpus, gpus
	}
	if s.Ready != "" {
		c := readyCondition(s.Ready)
		condition := map[string]any{"type": c.Type, "status": c.Status, "reason": c.Reason, "lastHeartbeatTime": c.LastHeartbeatTime}
		if s.Ready != wasReady {
			condition["lastTransitionTime"] = c.LastTransitionTime
		}
		patch["conditions"] = []any{condition}
	}
	return patch
}

func readyCondition(status corev1.ConditionStatus) corev1.NodeCondition {
	reasons := map[corev1.ConditionStatus]string{
		corev1.ConditionTrue:    "KubeletReady",
		corev1.ConditionFalse:   "KubeletNotReady",
		corev1.ConditionUnknown: "NodeStatusUnknown",
	}
	now := metav1.Now()
	return corev1.NodeCondition{
		Type: corev1.NodeReady, Status: status, Reason: reasons[status],
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
}

func (r Registration) ready() corev1.ConditionStatus {
	if r.NotReady {
		return corev1.ConditionFalse
	}
	return corev1.ConditionTrue
}

func (r Registration) object() *corev1.Node {
	labels := map[string]string{corev1.LabelOSStable: "linux"}
	if len(r.Name) <= 63 { // the longest label value
		labels[corev1.LabelHostname] = r.Name
	}
	maps.Copy(labels, r.Labels)
	capacity := corev1.ResourceList{
		corev1.ResourcePods:             count(110),
		corev1.ResourceCPU:              count(64),
		corev1.ResourceMemory:           resource.MustParse("512Gi"),
		cmp.Or(r.Resource, GPUResource): count(r.GPUs),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: labels},
		Spec:       corev1.NodeSpec{Taints: r.Taints},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: loopback}},
			Conditions:  []corev1.NodeCondition{readyCondition(r.ready())},
			NodeInfo:    corev1.NodeSystemInfo{BootID: r.BootID, SystemUUID: r.SystemUUID, OperatingSystem: "linux"},
		},
	}
	if r.RealSize {
		bulkUp(node)
	}
	return node
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }
