package controller

import (
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/kube/machines"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/internal/ops/settings"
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
		Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}, PprofBindAddress: options.ProfileAddr,
		LeaderElection: options.LeaderElect, LeaderElectionID: "gpuward", LeaderElectionNamespace: options.Namespace,
		LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{NewInformer: informer.NewInformer, ByObject: map[client.Object]cache.ByObject{
			&corev1.Node{}:         {Transform: informer.Object},
			&v1alpha1.NodeHealth{}: {Transform: informer.Object},
			&v1alpha1.GPUPool{}:    {},
			&batchv1.Job{}:         {Label: ours, Transform: cache.TransformStripManagedFields()},
			// This watch starts only if a count of capacity comes to need it.
			&corev1.Pod{}: {Field: fields.ParseSelectorOrDie("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"), Transform: informer.Object},
			&corev1.ConfigMap{}: {
				Namespaces: map[string]cache.Config{options.Namespace: {}},
				Label:      labels.SelectorFromSet(labels.Set{v1alpha1.LabelKind: machines.Kind}), Transform: cache.TransformStripManagedFields(),
			},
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
