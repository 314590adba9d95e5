// Package v1alpha1 holds the gpuward.io resources and the marks that gpuward puts on Nodes.
//
// +kubebuilder:object:generate=true
// +groupName=gpuward.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's resources.
var GroupVersion = schema.GroupVersion{Group: "gpuward.io", Version: "v1alpha1"}

// AddToScheme registers GPUPool, NodeHealth and NodeIncident.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &GPUPool{}, &GPUPoolList{}, &NodeHealth{}, &NodeHealthList{}, &NodeIncident{}, &NodeIncidentList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
