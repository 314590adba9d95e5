package drain

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestANetworkCardIsNoGPUAndAClaimMayBeOne(t *testing.T) {
	for name, want := range map[corev1.ResourceName]bool{
		"nvidia.com/gpu": true, "nvidia.com/gpu.shared": true, "nvidia.com/mig-1g.10gb": true, "nvidia.com/hostdev": false, "cpu": false,
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: resource.MustParse("1")}
		if UsesGPU(pod, "nvidia.com/gpu") != want {
			t.Errorf("that %s is a GPU should be %t", name, want)
		}
	}
	if !UsesGPU(&corev1.Pod{Spec: corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "gpu"}}}}, "nvidia.com/gpu") {
		t.Error("a claim is not taken for a GPU where the pool names a resource")
	}
}
