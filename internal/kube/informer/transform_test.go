package informer

import (
	"context"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// oneNode lists its Node without a copy, as the cache can.
type oneNode struct {
	client.Reader
	node *corev1.Node
}

func (o oneNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*corev1.NodeList).Items = []corev1.Node{*o.node}
	return nil
}

func TestANodeComesBackWithItsMarksAndItsDevices(t *testing.T) {
	for _, labels := range []map[string]string{nil, {"empty": ""}, {"a": "", "b": "2", v1alpha1.LabelPhase: "Ready", "z": ""}} {
		whole := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: map[string]string{"note": "two\nlines"}}}
		whole.Status.Allocatable = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8")}
		small := whole.DeepCopy()
		node(small)
		node(small)
		for range 2 {
			var list corev1.NodeList
			if err := (Reader{oneNode{node: small}}).List(t.Context(), &list); err != nil {
				t.Fatal(err)
			}
			if got := list.Items[0]; !reflect.DeepEqual(got.ObjectMeta, whole.ObjectMeta) || got.Status.Allocatable.Name("nvidia.com/gpu", "").Value() != 8 {
				t.Errorf("got %v from %v", got, whole)
			}
		}
	}
}
