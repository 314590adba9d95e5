package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	maxTemplate = 64 << 10
	// annotationTemplate is a digest of the template as it was sent: the API server fills in defaults, so the stored one never compares equal.
	annotationTemplate = "gpuward.io/template"
)

// CheckPlugin says why a template is no pod template.
func CheckPlugin(raw *runtime.RawExtension) error {
	_, err := parse(raw)
	return err
}

func parse(raw *runtime.RawExtension) (template corev1.PodTemplateSpec, err error) {
	if len(raw.Raw) > maxTemplate {
		return template, fmt.Errorf("it has %d bytes, and the limit is %d", len(raw.Raw), maxTemplate)
	}
	if err := yaml.UnmarshalStrict(raw.Raw, &template); err != nil {
		return template, fmt.Errorf("this is not a pod template: %w", err)
	}
	if len(template.Spec.Containers) == 0 {
		return template, errors.New("the pod template has no spec.containers")
	}
	return template, nil
}

func daemonSet(pool *v1alpha1.GPUPool, namespace, image string) (*appsv1.DaemonSet, error) {
	publish, ours := pool.Spec.Capacity.Publish, map[string]string(pluginLabels(pool.Name))
	template, err := parse(publish.Plugin)
	if err != nil {
		return nil, err
	}
	if !objects.FillImages(&template.Spec, image) {
		return nil, fmt.Errorf("a container names no image, and the setting %s is empty", settings.PluginImage)
	}
	template.Labels = labels.Merge(template.Labels, ours)
	for i := range template.Spec.Containers {
		c := &template.Spec.Containers[i]
		c.Env = append([]corev1.EnvVar{{Name: "GPUWARD_DRIVER", Value: publish.Driver}}, c.Env...)
	}
	// A held node still needs the plugin, or its pods cannot give their devices back.
	for _, key := range []v1alpha1.TaintKey{pool.Spec.Taints.Unverified, pool.Spec.Taints.Quarantined} {
		template.Spec.Tolerations = append(template.Spec.Tolerations,
			corev1.Toleration{Key: string(key), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	sent, err := json.Marshal(template)
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace,
			Name:      contract.Shorten("gpuward-dra-"+pool.Name, 63),
			Labels:    ours,
			Annotations: map[string]string{
				annotationTemplate: text.Digest(string(sent)),
			},
			OwnerReferences: []metav1.OwnerReference{objects.OwnerReference(pool)},
		},
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: ours}, Template: template},
	}, err
}

// RunPlugin makes the pool's DaemonSet follow its template. A template that is refused leaves the running one alone.
func RunPlugin(ctx context.Context, kube client.Client, namespace string, pool *v1alpha1.GPUPool, image string) error {
	want, err := daemonSet(pool, namespace, image)
	if err != nil {
		return fmt.Errorf("capacity.publish.plugin: %w", err)
	}
	var have appsv1.DaemonSet
	switch err = kube.Get(ctx, client.ObjectKeyFromObject(want), &have); {
	case apierrors.IsNotFound(err):
		err = kube.Create(ctx, want)
	case err != nil:
	case !objects.OwnedBy(pool.Name, &have):
		err = errors.New("someone else has made one of that name, and it is left as it is")
	case have.Annotations[annotationTemplate] != want.Annotations[annotationTemplate]:
		have.Annotations, have.Spec.Template = labels.Merge(have.Annotations, want.Annotations), want.Spec.Template
		err = kube.Update(ctx, &have)
	}
	if err != nil {
		return fmt.Errorf("cannot run DaemonSet %s/%s: %w", namespace, want.Name, err)
	}
	return nil
}
