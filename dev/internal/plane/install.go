package plane

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/k8s/chart"
)

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

func (p *Plane) install(ctx context.Context) error {
	client, err := kubernetes.NewForConfig(p.Config)
	if err != nil {
		return err
	}
	// The API server makes the default namespace too, but it can report ready first.
	for _, name := range []string{metav1.NamespaceDefault, Namespace} {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create the namespace %s: %w", name, err)
		}
	}
	files, err := fs.Glob(chart.CRDs, "crds/*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		manifest, err := chart.CRDs.ReadFile(file)
		if err != nil {
			return err
		}
		if err := InstallCRD(ctx, p.Config, manifest); err != nil {
			return err
		}
	}
	return nil
}

// InstallCRD applies one CRD, given as YAML, and waits until clients can discover and list it.
func InstallCRD(ctx context.Context, config *rest.Config, manifest []byte) error {
	var crd unstructured.Unstructured
	if err := yaml.Unmarshal(manifest, &crd); err != nil {
		return fmt.Errorf("read a CRD: %w", err)
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	finder, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	applied, err := client.Resource(crds).Apply(ctx, crd.GetName(), &crd, metav1.ApplyOptions{FieldManager: "gpuward-dev", Force: true})
	if err != nil {
		return fmt.Errorf("apply the CRD %s: %w", crd.GetName(), err)
	}
	name := schema.ParseGroupResource(crd.GetName())
	versions, _, err := unstructured.NestedStringSlice(applied.Object, "status", "storedVersions")
	if err != nil || len(versions) == 0 {
		return fmt.Errorf("the CRD %s has no stored version", name)
	}
	resource := name.WithVersion(versions[0])
	err = await(ctx, func(ctx context.Context) error {
		if err := discoverable(finder, resource); err != nil {
			return err
		}
		if _, err := client.Resource(resource).List(ctx, metav1.ListOptions{}); err != nil {
			return err
		}
		return backdate(ctx, client, crd.GetName())
	})
	if err != nil {
		return fmt.Errorf("wait for the CRD %s: %w", name, err)
	}
	return nil
}

// discoverable asks the aggregated document that clients read, which lags behind Established.
func discoverable(finder *discovery.DiscoveryClient, resource schema.GroupVersionResource) error {
	_, lists, _, err := finder.GroupsAndMaybeResources()
	if err != nil {
		return err
	}
	list := lists[resource.GroupVersion()]
	if list == nil || !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
		return fmt.Errorf("discovery does not list %s", resource.GroupResource())
	}
	return nil
}

// backdate makes a CRD look old. For the first five seconds the API server delays every create by
// two, for the sake of peers that this one does not have.
func backdate(ctx context.Context, client dynamic.Interface, name string) error {
	crd, err := client.Resource(crds).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "status", "conditions")
	conditions, _ := field.([]any)
	for _, entry := range conditions {
		if condition, ok := entry.(map[string]any); ok {
			condition["lastTransitionTime"] = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
		}
	}
	_, err = client.Resource(crds).UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	return err
}
