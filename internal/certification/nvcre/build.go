package nvcre

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/gpuward/gpuward/internal/node/record"
)

// Spec is a Certification's spec. Its options are NVCRE's business, so they are copied unread.
type Spec map[string]any

// SpecOf returns a copy of a Certification's spec with only the categories of one variant. The
// options of those categories, and those for all categories, stay as they are.
func SpecOf(source *unstructured.Unstructured, variant string) (Spec, error) {
	spec, _, _ := unstructured.NestedMap(source.Object, "spec")
	categories, _ := spec["categories"].([]any)
	categories = slices.DeleteFunc(categories, func(c any) bool {
		fields, _ := c.(map[string]any)
		return fields["variant"] != variant
	})
	if len(categories) == 0 {
		return nil, fmt.Errorf("the spec of Certification %s/%s has no category %s", source.GetNamespace(), source.GetName(), variant)
	}
	spec["categories"] = categories
	return spec, nil
}

// ParseSpec reads a spec from a pool's template.
func ParseSpec(template *runtime.RawExtension) (Spec, error) {
	var spec map[string]any
	if template == nil || json.Unmarshal(template.Raw, &spec) != nil {
		return nil, errors.New("the template is not a Certification's spec")
	}
	if categories, _ := spec["categories"].([]any); len(categories) == 0 {
		return nil, errors.New("the Certification's spec has no categories")
	}
	if _, has := spec["target"]; has {
		return nil, errors.New("leave the target out: gpuward sets it to the node under test")
	}
	return spec, nil
}

// Bisecting makes each category narrow a failure down to the nodes that cause it.
func (s Spec) Bisecting() {
	categories, _ := s["categories"].([]any)
	for _, c := range categories {
		if fields, ok := c.(map[string]any); ok {
			_ = unstructured.SetNestedField(fields, "diagnose", "options", "testScale") // fails only on options that NVCRE refuses too
		}
	}
}

// Pairing has each category run one job on two nodes, whatever the failed run's scale was.
func (s Spec) Pairing() {
	categories, _ := s["categories"].([]any)
	delete(s, "testScale")
	delete(s, "nodesPerJob")
	for _, c := range categories {
		if fields, ok := c.(map[string]any); ok {
			unstructured.RemoveNestedField(fields, "options", "testScale")
			_ = unstructured.SetNestedField(fields, int64(2), "options", "nodesPerJob") // fails only on options that NVCRE refuses too
		}
	}
}

// New builds a Certification for exactly these nodes, whose pods tolerate exactly these taints.
func New(namespace, name string, spec Spec, nodes []string, taints []corev1.Taint) (*unstructured.Unstructured, error) {
	if len(nodes) == 0 || slices.Contains(nodes, "") {
		return nil, errors.New("a Certification without node names would test every GPU node")
	}
	var names, selectors []any
	for _, node := range nodes {
		names = append(names, node)
	}
	for _, taint := range taints {
		selector := map[string]any{"key": taint.Key, "effect": string(taint.Effect)}
		if taint.Value != "" {
			selector["value"] = taint.Value
		}
		selectors = append(selectors, selector)
	}
	target := map[string]any{"nodeNames": names}
	if len(selectors) > 0 {
		target["taintSelectors"] = selectors
	}
	fields := runtime.DeepCopyJSON(spec)
	fields["target"] = target
	object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	object.SetGroupVersionKind(Kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object, nil
}

// Verdict says how a run that gpuward made ended for its node, or "" while it has not. Only the
// node's name in every category's succeeded list is a pass.
func (r *Result) Verdict(node string, now time.Time) (record.TestVerdict, string) {
	run, _ := r.For(node)
	switch {
	case run.Ended.IsZero():
		return "", ""
	case len(run.Failures) > 0:
		return record.Failed, run.Failures[0].ID() + ": " + run.Failures[0].Message
	case cmp.Or(run.DatedAhead, run.Ended).After(now):
		return "", ""
	case run.Unreadable:
		return "", "" // the list is read again when it changes, until the deadline
	case len(run.Passed) > 0 && len(run.Passed) >= len(r.Variants):
		return record.Passed, ""
	}
	return record.NoVerdict, fmt.Sprintf("it ended (%s) without listing the node as passed: the node was skipped, or the set-up failed", r.Reason)
}

// PairVerdict is a pass only for both nodes together.
func (r *Result) PairVerdict(now time.Time) record.TestVerdict {
	first, _ := r.Verdict(r.Pair[0], now)
	second, _ := r.Verdict(r.Pair[1], now)
	switch {
	case first == second:
		return first
	case first == "" || second == "":
		return ""
	}
	return record.NoVerdict // one was skipped, so the other did not have its partner
}
