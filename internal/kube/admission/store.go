package admission

import (
	"context"
	"errors"
	"fmt"

	api "k8s.io/api/admissionregistration/v1beta1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var errNotServed = errors.New("this cluster does not serve MutatingAdmissionPolicy")

// shelf is gpuward's objects of one kind. Both versions of the API have the same fields.
type shelf struct {
	client dynamic.ResourceInterface
	kind   schema.GroupVersionKind
	stored map[string]*unstructured.Unstructured
	wanted map[string]bool
}

func openShelf(ctx context.Context, client dynamic.Interface, resource, kind string) (*shelf, error) {
	for _, version := range []string{"v1", "v1beta1"} {
		group := schema.GroupVersion{Group: api.GroupName, Version: version}
		s := &shelf{
			client: client.Resource(group.WithResource(resource)), kind: group.WithKind(kind),
			stored: map[string]*unstructured.Unstructured{}, wanted: map[string]bool{},
		}
		list, err := s.client.List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelPool})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		for i := range list.Items {
			s.stored[list.Items[i].GetName()] = &list.Items[i]
		}
		return s, nil
	}
	return nil, errNotServed
}

func (s *shelf) put(ctx context.Context, pool *v1alpha1.GPUPool, name string, spec any) error {
	s.wanted[name] = true
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	object.SetGroupVersionKind(s.kind)
	object.SetName(name)
	object.SetLabels(map[string]string{v1alpha1.LabelPool: pool.Name})
	// The garbage collector removes the policy even if no controller is left to.
	object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUPool", Name: pool.Name, UID: pool.UID}})
	switch old := s.stored[name]; {
	case old == nil:
		_, err = s.client.Create(ctx, object, metav1.CreateOptions{})
	case !equality.Semantic.DeepEqual(old.Object["spec"], fields) || !equality.Semantic.DeepEqual(old.GetOwnerReferences(), object.GetOwnerReferences()):
		object.SetResourceVersion(old.GetResourceVersion())
		_, err = s.client.Update(ctx, object, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("cannot write %s %s: %w", s.kind.Kind, name, err)
	}
	return nil
}

// prune deletes what has not been put.
func (s *shelf) prune(ctx context.Context) (err error) {
	for name := range s.stored {
		if s.wanted[name] {
			continue
		}
		if failed := s.client.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(failed) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// store makes the cluster's policies those of these pools. It returns each pool's error, and one that is no pool's.
func store(ctx context.Context, client dynamic.Interface, pools []v1alpha1.GPUPool) (map[string]error, error) {
	failed := map[string]error{}
	policies, err := openShelf(ctx, client, "mutatingadmissionpolicies", "MutatingAdmissionPolicy")
	var bindings *shelf
	if err == nil {
		bindings, err = openShelf(ctx, client, "mutatingadmissionpolicybindings", "MutatingAdmissionPolicyBinding")
	}
	if err != nil {
		for i := range pools {
			failed[pools[i].Name] = err
		}
		if unavailable(err) {
			err = nil
		}
		return failed, err
	}
	for i := range pools {
		pool := &pools[i]
		for name, spec := range policiesOf(pool, pools) {
			failed[pool.Name] = errors.Join(failed[pool.Name], policies.put(ctx, pool, name, &spec),
				bindings.put(ctx, pool, name, &api.MutatingAdmissionPolicyBindingSpec{PolicyName: name}))
		}
		err = errors.Join(err, failed[pool.Name])
	}
	return failed, errors.Join(err, bindings.prune(ctx), policies.prune(ctx))
}

// unavailable is true of a cluster that lacks the API, or has chosen not to let gpuward use it.
func unavailable(err error) bool { return errors.Is(err, errNotServed) || apierrors.IsForbidden(err) }
