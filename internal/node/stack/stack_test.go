package stack

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestGKEsDevicePluginIsKnown(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"k8s-app": "nvidia-gpu-device-plugin"}}}
	if !NVIDIA.Has(DevicePlugin, pod) || NVIDIA.Has(Driver, pod) {
		t.Error("the pod has the wrong role")
	}
}

func TestAGPUThatIsPassedThroughExcusesOnlyItsOwnReplicas(t *testing.T) {
	gpus := make([]v1alpha1.GPU, 8)
	gpus[0].Passthrough = true
	for allocatable, short := range map[string]bool{"28": false, "24": true} {
		node := &corev1.Node{Status: corev1.NodeStatus{
			Capacity:    corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("32")},
			Allocatable: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(allocatable)},
		}}
		if got := Short(node, "nvidia.com/gpu", Expect(gpus)); short != (got.Wanted > 0) {
			t.Errorf("%s of 32 give %+v", allocatable, got)
		}
	}
}

func TestANewDriverIsProbedWhileItIsValidated(t *testing.T) {
	if NVIDIA.NeedsGPUsClosed(map[string]string{NVIDIA.UpgradeLabel: "validation-required"}) {
		t.Error("the node would return to service before its new driver is seen")
	}
}
