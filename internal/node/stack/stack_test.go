package stack

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestGKEsDevicePluginIsKnown(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"k8s-app": "nvidia-gpu-device-plugin"}}}
	if !NVIDIA.Has(DevicePlugin, pod) || NVIDIA.Has(Driver, pod) {
		t.Error("the pod has the wrong role")
	}
}
