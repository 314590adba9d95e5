// Package informer keeps the controller's watches small. A real Node has some 25 KB, of which little is read.
package informer

import (
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Object is a transform for an informer. It may be applied twice, and leaves other kinds alone.
// Of a Node's labels it leaves only the phase in place: read the rest through a Reader.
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

// devices keeps the extended resources, which are the only ones that a pool can name.
func devices(all corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for name, quantity := range all {
		if strings.Contains(string(name), "/") {
			kept[shared(name)] = quantity
		}
	}
	return kept
}

func node(n *corev1.Node) {
	if packed(n) {
		return
	}
	pack(n)
	n.ManagedFields, n.Status = nil, corev1.NodeStatus{
		Capacity: devices(n.Status.Capacity), Allocatable: devices(n.Status.Allocatable), Conditions: slices.Clone(n.Status.Conditions),
		NodeInfo: corev1.NodeSystemInfo{
			BootID: n.Status.NodeInfo.BootID, SystemUUID: n.Status.NodeInfo.SystemUUID, KernelVersion: shared(n.Status.NodeInfo.KernelVersion),
		},
	}
	if equality.Semantic.DeepEqual(n.Status.Capacity, n.Status.Allocatable) {
		n.Status.Capacity = n.Status.Allocatable
	}
	for i := range n.Status.Conditions {
		c := &n.Status.Conditions[i]
		c.Type, c.Status, c.Reason, c.Message = shared(c.Type), shared(c.Status), shared(c.Reason), shared(c.Message)
	}
}

func health(h *v1alpha1.NodeHealth) {
	h.ObjectMeta = metav1.ObjectMeta{Name: h.Name, UID: h.UID, ResourceVersion: h.ResourceVersion} // its agent chooses the rest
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
	if taken := capacity.Devices(p); len(taken) > 0 {
		small.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: taken}}}
	}
	return small
}
