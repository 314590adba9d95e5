// Package slim keeps the controller's watches small. A real Node has some 25 KB, of which little is read.
package slim

import (
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/capacity"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Object is a transform for an informer. It may be applied twice, and leaves other kinds alone.
func Object(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		node(o)
	case *v1alpha1.NodeHealth:
		health(o)
	case *corev1.Pod:
		return pod(o), nil
	}
	return object, nil
}

// shared returns a copy that the fleet's objects have in common.
func shared[S ~string](s S) S { return S(unique.Make(string(s)).Value()) }

func sharedMap(all map[string]string) map[string]string {
	if len(all) == 0 {
		return nil
	}
	small := make(map[string]string, len(all))
	for key, value := range all {
		if key != v1alpha1.AnnotationRecord {
			value = shared(value)
		}
		small[shared(key)] = value
	}
	return small
}

func node(n *corev1.Node) {
	n.ManagedFields, n.Labels, n.Annotations = nil, sharedMap(n.Labels), sharedMap(n.Annotations)
	n.Status = corev1.NodeStatus{
		Capacity: n.Status.Capacity, Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions,
		NodeInfo: corev1.NodeSystemInfo{BootID: n.Status.NodeInfo.BootID},
	}
	for i := range n.Status.Conditions {
		c := &n.Status.Conditions[i]
		c.Type, c.Status, c.Reason, c.Message = shared(c.Type), shared(c.Status), shared(c.Reason), shared(c.Message)
	}
}

func health(h *v1alpha1.NodeHealth) {
	h.ManagedFields, h.OwnerReferences = nil, nil
	for i := range h.Status.GPUs {
		gpu := &h.Status.GPUs[i]
		gpu.Address, gpu.Model = shared(gpu.Address), shared(gpu.Model)
	}
}

// pod keeps only where a pod runs, and the devices that it takes.
func pod(p *corev1.Pod) *corev1.Pod {
	small := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion},
		Spec:       corev1.PodSpec{NodeName: p.Spec.NodeName},
	}
	if devices := capacity.Devices(p); len(devices) > 0 {
		small.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: devices}}}
	}
	return small
}
