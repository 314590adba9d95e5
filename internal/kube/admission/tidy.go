package admission

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// claimed reports whether a record stands behind the gate, or soon will.
func claimed(node *corev1.Node, key string, pools []v1alpha1.GPUPool) bool {
	r, unreadable := record.Of(node)
	if unreadable != nil || (r != nil && r.Gate.Key == key) {
		return true
	}
	var present string
	if r != nil {
		present = r.Pool
	}
	owner := ownership.Owner(pools, node, present, r != nil && len(r.Holds) > 0)
	return owner != nil && string(owner.Spec.Taints.Unverified) == key
}

// tidy removes a policy's gate from a node that no pool has taken, or that its pool has let go.
// To the record such a gate looks like one that the node came with, which is not gpuward's to remove.
func tidy(ctx context.Context, live client.Client, node *corev1.Node, pools []v1alpha1.GPUPool) error {
	key := node.Annotations[v1alpha1.AnnotationGatedOnAdmission]
	if key == "" || (plan.HasTaint(node.Spec.Taints, key) && claimed(node, key, pools)) {
		return nil
	}
	clean := node.DeepCopy()
	delete(clean.Annotations, v1alpha1.AnnotationGatedOnAdmission)
	clean.Spec.Taints = slices.DeleteFunc(
		clean.Spec.Taints,
		func(t corev1.Taint) bool { return t.Key == key && t.Effect == corev1.TaintEffectNoSchedule },
	)
	return client.IgnoreNotFound(live.Patch(ctx, clean, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})))
}

// RemovePolicies deletes every pool's policies, for an uninstall.
func RemovePolicies(ctx context.Context, objects dynamic.Interface) error {
	_, err := store(ctx, objects, nil)
	return err
}

// RemoveGates removes the policies' gates that no record stands behind, once all pools are gone.
func RemoveGates(ctx context.Context, live client.Client) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var nodes corev1.NodeList
		err := live.List(ctx, &nodes)
		for i := range nodes.Items {
			err = errors.Join(err, tidy(ctx, live, &nodes.Items[i], nil))
		}
		return err
	})
}
