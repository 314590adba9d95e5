package nvcre

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// target is a Certification's spec.target. All its parts must match.
type target struct {
	NodeNames        []string                          `json:"nodeNames"`
	NodeSelector     map[string]string                 `json:"nodeSelector"`
	MatchExpressions []metav1.LabelSelectorRequirement `json:"matchExpressions"`
	TaintSelectors   []corev1.Taint                    `json:"taintSelectors"`
}

func (t target) labelSelector() (labels.Selector, error) {
	return metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchLabels: t.NodeSelector, MatchExpressions: t.MatchExpressions})
}

// selects judges all but the labels.
func (t target) selects(node *corev1.Node) bool {
	gpus := node.Status.Capacity["nvidia.com/gpu"]
	if gpus.IsZero() && node.Labels["nvidia.com/gpu.present"] != "true" {
		return false
	}
	if len(t.NodeNames) > 0 && !slices.Contains(t.NodeNames, node.Name) {
		return false
	}
	for _, selector := range t.TaintSelectors {
		if !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return matches(selector, taint) }) {
			return false
		}
	}
	return true
}

// schedules says whether a test pod, which tolerates exactly the selected taints, can start on the node.
func (t target) schedules(node *corev1.Node) bool {
	for _, taint := range node.Spec.Taints {
		tolerated := slices.ContainsFunc(t.TaintSelectors, func(selector corev1.Taint) bool { return matches(selector, taint) })
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return false
		}
	}
	return true
}

// matches takes a selector's empty value or effect to mean any.
func matches(selector, taint corev1.Taint) bool {
	return selector.Key == taint.Key &&
		(selector.Value == "" || selector.Value == taint.Value) &&
		(selector.Effect == "" || selector.Effect == taint.Effect)
}
