// Package dra offers a pool's GPUs to the scheduler: ResourceSlices, DeviceClasses and the driver's kubelet plugin.
package dra

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var (
	sliceKind = resourcev1.SchemeGroupVersion.WithKind("ResourceSlice")
	classKind = resourcev1.SchemeGroupVersion.WithKind("DeviceClass")

	// offNode leaves out the slices of node-local drivers, of which there are as many as nodes.
	offNode     = client.MatchingFields{resourcev1.ResourceSliceSelectorNodeName: ""}
	classLabels = client.MatchingLabels{v1alpha1.LabelComponent: "capacity"}
)

func pluginLabels(pool string) client.MatchingLabels {
	return client.MatchingLabels{v1alpha1.LabelComponent: "dra-plugin", v1alpha1.LabelPool: pool}
}

// Withdraw deletes the pool's slices and classes, and says what is still there. Stop its Publisher first.
func Withdraw(ctx context.Context, kube client.Client, pool string) (waiting string, err error) {
	if waiting, err = objects.DeleteOwned(ctx, kube, pool, sliceKind, offNode); waiting != "" || err != nil {
		return waiting, err
	}
	return dropClasses(ctx, kube, pool, nil)
}

// dropClasses gives up the pool's share in all classes but those to keep. A class goes with its last pool.
func dropClasses(ctx context.Context, kube client.Client, pool string, keep []string) (waiting string, err error) {
	classes, err := objects.ListOwned(ctx, kube, pool, classKind, classLabels)
	for _, class := range classes {
		before := class.DeepCopy()
		var err error
		switch class.OwnerReferences = slices.DeleteFunc(class.OwnerReferences, objects.OwnerNamed(pool)); {
		case slices.Contains(keep, class.Name):
			continue
		case len(class.OwnerReferences) > 0:
			err = kube.Patch(ctx, &class, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		case len(class.Finalizers) > 0:
			waiting = objects.Waiting(classKind.Kind, &class)
			fallthrough
		default:
			err = kube.Delete(ctx, &class, client.Preconditions{ResourceVersion: &before.ResourceVersion})
		}
		if client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("cannot remove DeviceClass %s: %w", before.Name, err)
		}
	}
	return waiting, err
}

// RemovePlugin deletes the pool's DaemonSet, and says which of its pods is still there, if any.
func RemovePlugin(ctx context.Context, kube client.Client, namespace, pool string) (waiting string, err error) {
	here := client.InNamespace(namespace)
	waiting, err = objects.DeleteOwned(ctx, kube, pool, appsv1.SchemeGroupVersion.WithKind("DaemonSet"), here, pluginLabels(pool))
	if waiting != "" || err != nil {
		return waiting, err
	}
	var pods corev1.PodList
	if err := kube.List(ctx, &pods, here, pluginLabels(pool), client.Limit(1)); err != nil || len(pods.Items) == 0 {
		return "", err
	}
	return objects.Waiting("pod", &pods.Items[0]), nil
}
