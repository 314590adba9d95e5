package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/kube/objects"
)

// vitalImages are parts of the names of the images without which a gated node may never become fit.
var vitalImages = []string{"coredns", "kube-dns", "csi-attacher", "gpu-operator", "node-feature-discovery"}

func vital(deployment *appsv1.Deployment) bool {
	return deployment.Labels[objects.LabelName] == objects.Application ||
		slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(vitalImages, func(name string) bool { return strings.Contains(c.Image, name) })
		})
}

// vitalDeployments finds those that have no node left to run on once every node of the pools is held.
func (d *Doctor) vitalDeployments(ctx context.Context) (problems []string, err error) {
	var deployments appsv1.DeploymentList
	if err := d.Kube.List(ctx, &deployments); err != nil {
		return nil, err
	}
	for _, deployment := range deployments.Items {
		pod := &deployment.Spec.Template.Spec
		if !vital(&deployment) || d.fitsOutsidePools(pod) {
			continue
		}
		if missing := d.untolerated(pod); missing != "" {
			problems = append(
				problems,
				fmt.Sprintf("Deployment %s/%s can run only on GPU nodes, and does not tolerate %s; add that, or the nodes may all stay held",
					deployment.Namespace, deployment.Name, missing),
			)
		}
	}
	return problems, nil
}

func (d *Doctor) fitsOutsidePools(pod *corev1.PodSpec) bool {
	selects := placement(pod)
	return slices.ContainsFunc(d.nodes, func(n status.Node) bool {
		return d.poolOf(n) == nil && selects(n.Object) && repellingTaint(pod, n.Object.Spec.Taints) == ""
	})
}

// controllerPlacement has nothing to say of a cluster of only GPU nodes, where the controllers have no other place.
func (d *Doctor) controllerPlacement(ctx context.Context) (problems []string, err error) {
	var deployments appsv1.DeploymentList
	if err := d.Kube.List(ctx, &deployments, client.InNamespace(d.Namespace), ownLabels("controller")); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(d.nodes, func(n status.Node) bool { return d.poolOf(n) == nil }) {
		return nil, nil
	}
	for _, deployment := range deployments.Items {
		pod := &deployment.Spec.Template.Spec
		selects := placement(pod)
		selectsGPUNode := slices.ContainsFunc(d.nodes, func(n status.Node) bool { return d.poolOf(n) != nil && selects(n.Object) })
		if selectsGPUNode || !slices.ContainsFunc(slices.Collect(maps.Keys(pod.NodeSelector)), restricted) {
			problems = append(problems, fmt.Sprintf("a GPU node can get a pod of Deployment %s/%s, and with it the controller's rights; "+
				"set the chart's controller.nodeSelector to a label under %s/ that no GPU node has",
				deployment.Namespace, deployment.Name, corev1.LabelNamespaceNodeRestriction))
		}
	}
	return problems, nil
}

// restricted reports whether NodeRestriction keeps a kubelet from giving its own Node the label.
func restricted(label string) bool {
	prefix, _, _ := strings.Cut(label, "/")
	prefix = "." + prefix
	return (strings.HasSuffix(prefix, ".kubernetes.io") || strings.HasSuffix(prefix, ".k8s.io")) && !kubeletapis.IsKubeletLabel(label)
}
