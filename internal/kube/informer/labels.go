package informer

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// No annotation can have these keys, and no label this separator.
const keysKey, valuesKey, separator = " keys", " values", "\n"

// Labels are a Node's, in a tenth of the room that a map takes. Equal labels compare equal.
type Labels struct{ keys, values string }

// LabelsOf takes a Node as a watch has it.
func LabelsOf(n *corev1.Node) Labels { return Labels{n.Annotations[keysKey], n.Annotations[valuesKey]} }

// Map returns a new map.
func (l Labels) Map() map[string]string {
	if l.keys == "" {
		return nil
	}
	all, rest := make(map[string]string, strings.Count(l.keys, separator)+1), l.values
	for key := range strings.SplitSeq(l.keys, separator) {
		all[key], rest, _ = strings.Cut(rest, separator)
	}
	return all
}

// pack leaves only the phase among the labels, for those who look through the whole fleet.
func pack(n *corev1.Node) {
	keys := slices.Sorted(maps.Keys(n.Labels))
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = n.Labels[key]
	}
	annotations := map[string]string{keysKey: shared(strings.Join(keys, separator)), valuesKey: strings.Join(values, separator)}
	for key, value := range n.Annotations {
		if key != v1alpha1.AnnotationRecord {
			value = shared(value)
		}
		annotations[shared(key)] = value
	}
	phase, has := n.Labels[v1alpha1.LabelPhase]
	n.Annotations, n.Labels = annotations, nil
	if has {
		n.Labels = map[string]string{v1alpha1.LabelPhase: shared(phase)}
	}
}

func packed(n *corev1.Node) bool {
	_, has := n.Annotations[keysKey]
	return has
}

// unpack changes no map, since a list may share them with the watch.
func unpack(n *corev1.Node) {
	n.Labels, n.Annotations = LabelsOf(n).Map(), maps.Clone(n.Annotations)
	delete(n.Annotations, keysKey)
	delete(n.Annotations, valuesKey)
}

// Reader reads the watches, and gives Nodes their labels back.
type Reader struct{ Cache client.Reader }

func (r Reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	err := r.Cache.Get(ctx, key, object, options...)
	if n, ok := object.(*corev1.Node); ok && err == nil {
		unpack(n)
	}
	return err
}

func (r Reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := r.Cache.List(ctx, list, options...)
	if nodes, ok := list.(*corev1.NodeList); ok {
		for i := range nodes.Items {
			unpack(&nodes.Items[i])
		}
	}
	return err
}
