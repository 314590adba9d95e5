// Package objects builds the Jobs of hooks and proofs, and finds and deletes what a pool has made.
package objects

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// OwnerReference makes the pool an object's owner.
func OwnerReference(pool *v1alpha1.GPUPool) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUPool", Name: pool.Name, UID: pool.UID}
}

// OwnerNamed returns a test for the references to a pool of this name.
func OwnerNamed(pool string) func(metav1.OwnerReference) bool {
	return func(r metav1.OwnerReference) bool {
		return r.Kind == "GPUPool" && r.Name == pool && strings.HasPrefix(r.APIVersion, v1alpha1.GroupVersion.Group+"/")
	}
}

// OwnedBy reports whether the pool owns the object. A label would not do: people copy those.
func OwnedBy(pool string, object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), OwnerNamed(pool))
}

// MadeFor reports whether some pool has made the object for this node.
func MadeFor(node string, object metav1.Object) bool {
	return object.GetAnnotations()[v1alpha1.AnnotationNode] == node &&
		slices.ContainsFunc(object.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return OwnerNamed(r.Name)(r) })
}

// ListOwned returns the metadata of the pool's objects of one kind. A kind that the cluster lacks has none.
func ListOwned(
	ctx context.Context,
	kube client.Reader,
	pool string,
	kind schema.GroupVersionKind,
	options ...client.ListOption,
) ([]metav1.PartialObjectMetadata, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := kube.List(ctx, &list, options...); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot list the objects of kind %s: %w", kind.Kind, err)
	}
	items := slices.DeleteFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return !OwnedBy(pool, &o) })
	for i := range items {
		items[i].SetGroupVersionKind(kind)
	}
	return items, nil
}

// DeleteOwned deletes them, and says which one is still there, if any.
func DeleteOwned(
	ctx context.Context,
	kube client.Client,
	pool string,
	kind schema.GroupVersionKind,
	options ...client.ListOption,
) (waiting string, err error) {
	items, err := ListOwned(ctx, kube, pool, kind, options...)
	for _, o := range items {
		if len(o.Finalizers) > 0 && waiting == "" {
			waiting = Waiting(kind.Kind, &o)
		}
		if o.DeletionTimestamp != nil {
			continue
		}
		err := kube.Delete(ctx, &o, client.Preconditions{UID: &o.UID}, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("cannot delete %s %s: %w", kind.Kind, o.Name, err)
		}
	}
	return waiting, err
}

// Waiting words the wait for an object to go.
func Waiting(kind string, object metav1.Object) string {
	return fmt.Sprintf("waiting for %s %s to go", kind, strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/"))
}
