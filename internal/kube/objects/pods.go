package objects

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The labels that the chart puts on gpuward's own pods.
const (
	LabelName      = "app.kubernetes.io/name"
	LabelComponent = "app.kubernetes.io/component"
	// Application is the value of LabelName.
	Application = "gpuward"
)

// PodReady reports whether the pod is Ready.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
