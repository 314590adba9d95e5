package controller

import (
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/gpuward/gpuward/internal/capacity"
	"github.com/gpuward/gpuward/internal/process"
	"github.com/gpuward/gpuward/internal/settings"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// newManager returns the watches with the leader election, and a client that bypasses the watches.
func newManager(options Options) (manager.Manager, client.Client, error) {
	config, err := process.Kubernetes()
	if err != nil {
		return nil, nil, err
	}
	scheme := runtime.NewScheme()
	ours, selectorErr := labels.Parse(v1alpha1.LabelPool)
	if err := errors.Join(selectorErr, kubescheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, nil, err
	}
	m, err := manager.New(config, manager.Options{
		Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		LeaderElection: options.LeaderElect, LeaderElectionID: "gpuward", LeaderElectionNamespace: options.Namespace,
		LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
			&corev1.Node{}:         {Transform: slimNode},
			&v1alpha1.NodeHealth{}: {Transform: cache.TransformStripManagedFields()},
			&v1alpha1.GPUPool{}:    {},
			&batchv1.Job{}:         {Label: ours, Transform: cache.TransformStripManagedFields()},
			// This watch starts only if a count of capacity comes to need it.
			&corev1.Pod{}: {Field: fields.ParseSelectorOrDie("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"), Transform: slimPod},
			&corev1.Secret{}: {
				Namespaces: map[string]cache.Config{options.Namespace: {}},
				Field:      fields.OneTermEqualSelector("metadata.name", settings.Secret),
			},
		}},
	})
	if meta.IsNoMatchError(err) {
		return nil, nil, fmt.Errorf("gpuward's CRDs are not installed; apply those in k8s/chart/crds: %w", err)
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot reach the cluster at %s: %w", config.Host, err)
	}
	live, err := client.New(config, client.Options{Scheme: scheme, Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	return m, live, err
}

// slimNode drops what makes up most of a real Node, and is never read here.
func slimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields = nil
		node.Status = corev1.NodeStatus{
			Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable, Conditions: node.Status.Conditions,
			NodeInfo: corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID},
		}
	}
	return object, nil
}

// slimPod keeps only where a pod runs, and the devices that it takes.
func slimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	slim := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion},
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
	}
	if devices := capacity.Devices(pod); len(devices) > 0 {
		slim.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: devices}}}
	}
	return slim, nil
}
