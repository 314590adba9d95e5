package cluster

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// keptPerNode is how many of a node's earlier Jobs, and of its Certifications, stay for people to read.
const keptPerNode = 3

// create makes an object for a node, unless an earlier try has. The pool owns it.
func (c *Cluster) create(ctx context.Context, e edit.Result, object client.Object) error {
	ours := map[string]string{v1alpha1.LabelPool: e.Pool.Name, v1alpha1.LabelNode: contract.Shorten(e.Node.Name, 63)}
	object.SetLabels(labels.Merge(object.GetLabels(), ours))
	object.SetAnnotations(map[string]string{v1alpha1.AnnotationNode: e.Node.Name})
	object.SetOwnerReferences([]metav1.OwnerReference{objects.OwnerReference(e.Pool)})
	if job, ok := object.(*batchv1.Job); ok {
		s, err := c.editor().ReadSettings(ctx, false)
		if err != nil {
			return err
		}
		if !objects.FillImages(&job.Spec.Template.Spec, s.JobImage) {
			return apierrors.NewBadRequest("a container names no image, and the setting " + settings.JobImage + " is empty")
		}
	}
	owned := func(o client.Object) bool { return objects.OwnedBy(e.Pool.Name, o) }
	if err := c.prune(ctx, object, ours, keptPerNode, owned); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.Live.Create(ctx, object))
}

// prune deletes all but the newest of an object's siblings that have the labels, and are ours.
func (c *Cluster) prune(ctx context.Context, like client.Object, matching labels.Set, keep int, ours func(client.Object) bool) error {
	kind, err := c.Live.GroupVersionKindFor(like)
	if err != nil {
		return err
	}
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := c.Live.List(ctx, &list, client.InNamespace(like.GetNamespace()), client.MatchingLabels(matching)); err != nil {
		return err
	}
	earlier := slices.DeleteFunc(list.Items, func(o metav1.PartialObjectMetadata) bool {
		return o.Name == like.GetName() || !ours(&o)
	})
	slices.SortFunc(earlier, func(a, b metav1.PartialObjectMetadata) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	for _, old := range earlier[min(len(earlier), keep):] {
		old.SetGroupVersionKind(kind)
		if err := c.Live.Delete(ctx, &old, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// refusedForGood reports whether trying the same request again would be of no use.
func refusedForGood(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsNotFound(err) || meta.IsNoMatchError(err)
}
