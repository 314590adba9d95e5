package kubelet

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	realLabels, realImages = 100, 50
	featureLabel           = "feature.node.kubernetes.io/"
)

// bulkUp gives a Node the size that it has beside Node Feature Discovery, the GPU Operator and a cloud's agents.
func bulkUp(node *corev1.Node) {
	own := sha256.Sum256([]byte(node.Name))
	for i, key := range []string{"example.com/instance-id", "example.com/serial", "nvidia.com/gfd.timestamp"} {
		node.Labels[key] = fmt.Sprintf("%x", own[8*i:8*i+8])
	}
	node.Labels["example.com/rack"] = fmt.Sprint("rack-", own[0])
	var features []string
	for len(node.Labels) < realLabels {
		features = append(features, fmt.Sprintf("cpu-cpuid.AVX512FEATURE%d", len(features)))
		node.Labels[featureLabel+features[len(features)-1]] = "true"
	}
	node.Annotations = map[string]string{
		"nfd.node.kubernetes.io/feature-labels":                  strings.Join(features, ","),
		"csi.volume.kubernetes.io/nodeid":                        fmt.Sprintf(`{"disk.csi.example.com":"i-%x"}`, own[:8]),
		"node.alpha.kubernetes.io/ttl":                           "0",
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}
	node.Spec.ProviderID = fmt.Sprintf("example:///zone/i-%x", own[:8])
	for i := range realImages {
		image := fmt.Sprintf("registry.example.com/machine-learning/training-image-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.2.3-cuda12.8"}, SizeBytes: 1 << 32,
		})
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceEphemeralStorage, "hugepages-1Gi", "hugepages-2Mi", "rdma/hca"} {
		node.Status.Capacity[name] = *resource.NewQuantity(int64(own[1])<<20, resource.BinarySI)
	}
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
	} {
		c := readyCondition(corev1.ConditionFalse)
		c.Type, c.Reason, c.Message = kind, "KubeletHasNo"+string(kind), "kubelet has no "+string(kind)
		node.Status.Conditions = append(node.Status.Conditions, c)
	}
}
