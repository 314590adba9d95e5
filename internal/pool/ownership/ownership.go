// Package ownership decides which pool a node belongs to, and since when a pool enforces.
package ownership

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// optOutLabels opt a node out when set to "false". The last two are NVSentinel's.
var optOutLabels = []string{
	v1alpha1.LabelManaged, "nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel",
}

// OptedOut reports whether a person has told gpuward to leave the node alone.
func OptedOut(node *corev1.Node) bool {
	return slices.ContainsFunc(optOutLabels, func(key string) bool { return node.Labels[key] == "false" })
}

// Enforces reports whether the pool acts on its nodes. It starts to once its status says since when.
func Enforces(pool *v1alpha1.GPUPool) bool {
	return pool.Spec.Mode == v1alpha1.ModeEnforce && pool.Status.EnforcingSince != nil
}

// Selector is the one in force: the spec's if that is valid, or else the last one that was. It is nil if none ever was.
func Selector(pool *v1alpha1.GPUPool) *metav1.LabelSelector {
	valid := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionValid)
	if valid != nil && valid.ObservedGeneration == pool.Generation && pool.Status.NodeSelector != nil {
		return pool.Status.NodeSelector // spares compiling it
	}
	if _, err := metav1.LabelSelectorAsSelector(&pool.Spec.NodeSelector); err != nil {
		return pool.Status.NodeSelector
	}
	return &pool.Spec.NodeSelector
}

// selects returns the pool's test of a node's labels.
func selects(pool *v1alpha1.GPUPool) func(map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(Selector(pool))
	return func(has map[string]string) bool { return err == nil && selector.Matches(labels.Set(has)) }
}

// Matches reports whether the pool selects the node.
func Matches(pool *v1alpha1.GPUPool, node *corev1.Node) bool {
	// Most pairs differ in a plain label, which is far cheaper to see than to compile the selector.
	for key, value := range cmp.Or(Selector(pool), &metav1.LabelSelector{}).MatchLabels {
		if node.Labels[key] != value {
			return false
		}
	}
	return selects(pool)(node.Labels)
}

// Size counts the nodes that the pool selects.
func Size(pool *v1alpha1.GPUPool, nodes []corev1.Node) int {
	selected, size := selects(pool), 0
	for i := range nodes {
		if selected(nodes[i].Labels) && !OptedOut(&nodes[i]) {
			size++
		}
	}
	return size
}

// Deleted reports whether the pool is being torn down.
func Deleted(pool *v1alpha1.GPUPool) bool { return pool.DeletionTimestamp != nil }

// Owner returns the pool that looks after the node, or nil.
func Owner(pools []v1alpha1.GPUPool, node *corev1.Node, present string, held bool) *v1alpha1.GPUPool {
	if pool := Claimant(pools, node, present, held); pool != nil && Enforces(pool) && !Deleted(pool) {
		return pool
	}
	return nil
}

// Claimant returns the one pool that may touch the node, or nil. The present owner keeps the node while
// it matches or is held, so that a lost label releases nothing. Then comes a pool that is being torn
// down, and then the oldest. That one may not have begun to enforce: the order in which a controller
// first sees two pools must not decide.
func Claimant(pools []v1alpha1.GPUPool, node *corev1.Node, present string, held bool) *v1alpha1.GPUPool {
	if OptedOut(node) {
		return nil
	}
	var oldest, deleted *v1alpha1.GPUPool
	for i := range pools {
		pool := &pools[i]
		switch {
		case Deleted(pool) && pool.Name == present:
			return pool
		case Deleted(pool) && slices.Contains(pool.Status.Strays, node.Name):
			deleted = pool
		case pool.Spec.Mode != v1alpha1.ModeEnforce:
		case pool.Name == present && (held || Selector(pool) == nil || Matches(pool, node)):
			return pool
		case !Matches(pool, node):
		case Deleted(pool):
			deleted = pool
		case oldest == nil || Older(pool, oldest):
			oldest = pool
		}
	}
	return cmp.Or(deleted, oldest)
}

// LetsGo reports whether a node that has no Owner should lose its marks. Last is the pool in its
// record, or nil if that is gone. A hold is given up only on a person's word, never for a missing object.
func LetsGo(last *v1alpha1.GPUPool, node *corev1.Node, held bool) bool {
	switch {
	case OptedOut(node):
		return true
	case last == nil:
		return !held
	case held && node.Labels[v1alpha1.LabelPhase] == "" && !Deleted(last):
		return false // a teardown has left it held, and this is a new pool of the same name
	}
	return last.Spec.Mode == v1alpha1.ModeObserve || Enforces(last) || Deleted(last)
}

// Observer returns a pool in Observe mode that selects the node, or nil.
func Observer(pools []v1alpha1.GPUPool, node *corev1.Node) *v1alpha1.GPUPool {
	var oldest *v1alpha1.GPUPool
	for i := range pools {
		pool := &pools[i]
		if pool.Spec.Mode == v1alpha1.ModeObserve && !Deleted(pool) && !OptedOut(node) && Matches(pool, node) && (oldest == nil || Older(pool, oldest)) {
			oldest = pool
		}
	}
	return oldest
}

// Older tells pools of the same second apart by name.
func Older(a, b *v1alpha1.GPUPool) bool {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name)) < 0
}

// Predates reports whether the node was there before the pool began to enforce. Times have whole
// seconds, so within one second the order of the writes decides.
func Predates(node *corev1.Node, pool *v1alpha1.GPUPool) bool {
	if order := node.CreationTimestamp.Compare(pool.Status.EnforcingSince.Time); order != 0 {
		return order < 0
	}
	if slices.Contains(pool.Status.EnforcingAfter, node.Name) {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, pool.Status.EnforcingRevision)
	return err != nil || order < 0
}

// JustBefore names the nodes that Predates tells by their resourceVersion, which will change.
func JustBefore(pool *v1alpha1.GPUPool, nodes []corev1.Node) []string {
	var names []string
	for i := range nodes {
		if node := &nodes[i]; node.CreationTimestamp.Equal(pool.Status.EnforcingSince) && Predates(node, pool) {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Began returns when the pool was set to Enforce, which may be long before a controller saw it.
// Where that is not certain it errs late, which adopts a node rather than taints it.
func Began(pool *v1alpha1.GPUPool, now time.Time) metav1.Time {
	if pool.Generation == 1 {
		return pool.CreationTimestamp
	}
	var latest time.Time
	for _, entry := range pool.ManagedFields {
		setsSpec := entry.Subresource == "" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`))
		if setsSpec && entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return metav1.NewTime(cmp.Or(latest, now.Truncate(time.Second)))
}
