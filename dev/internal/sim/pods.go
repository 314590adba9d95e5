package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// guarded is the label of a pod whose disruption budget allows no eviction.
	guarded     = "guarded"
	gracePeriod = 5 * time.Second
)

// runPod starts a pod that uses the node's GPUs.
func (n *node) runPod(name string, labels map[string]string) {
	n.pods = append(n.pods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: name, Labels: labels, CreationTimestamp: metav1.NewTime(n.now)},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: n.object.Status.Capacity}}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	})
}

// pod is nil once the pod is gone.
func (n *node) pod(name string) *corev1.Pod {
	if i := slices.IndexFunc(n.pods, func(pod corev1.Pod) bool { return pod.Name == name }); i >= 0 {
		return &n.pods[i]
	}
	return nil
}

func (n *node) endPod(name string) {
	n.pods = slices.DeleteFunc(n.pods, func(pod corev1.Pod) bool { return pod.Name == name })
}

// Evict marks the pod for deletion. Only its kubelet removes it, so it stays on a host that is down.
func (n *node) Evict(pod *corev1.Pod, force bool) (refusal string) {
	switch {
	case pod.DeletionTimestamp != nil:
		return ""
	case pod.Labels[guarded] != "" && !force:
		return "its disruption budget allows no eviction"
	}
	pod.DeletionTimestamp = new(metav1.NewTime(n.now.Add(gracePeriod)))
	n.after(gracePeriod, n.reapPods)
	return ""
}

func (n *node) reapPods() {
	n.pods = slices.DeleteFunc(n.pods, func(pod corev1.Pod) bool { return n.host.up && pod.DeletionTimestamp != nil })
}

func (n *node) Mark(pod *corev1.Pod, faults string) (refusal string) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationGPUFault, faults)
	return ""
}
