// Package drain decides what a drain does with each pod of a node.
package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Check returns an error for the first rule whose selector is not valid.
func Check(rules []v1alpha1.DrainRule) error {
	for i, rule := range rules {
		if _, err := metav1.LabelSelectorAsSelector(rule.PodSelector); err != nil {
			return fmt.Errorf("repair.drain.rules[%d].podSelector: %w", i, err)
		}
	}
	return nil
}

// Workload reports whether a drain has to deal with the pod: it is no DaemonSet's, no mirror, and has not ended.
func Workload(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return !mirror && !Daemon(pod) && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// Daemon reports whether a DaemonSet controls the pod.
func Daemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// ruleFor returns the first rule that matches the pod, or one without a mode.
func ruleFor(rules []v1alpha1.DrainRule, pod *corev1.Pod) v1alpha1.DrainRule {
	for _, rule := range rules {
		if len(rule.Namespaces) > 0 && !slices.Contains(rule.Namespaces, pod.Namespace) {
			continue
		}
		selector, err := metav1.LabelSelectorAsSelector(cmp.Or(rule.PodSelector, &metav1.LabelSelector{}))
		if err != nil {
			return v1alpha1.DrainRule{Mode: v1alpha1.DrainFinish} // a typing error must not evict the jobs that the rule was meant to spare
		}
		if selector.Matches(labels.Set(pod.Labels)) {
			return rule
		}
	}
	return v1alpha1.DrainRule{}
}

// Ignored reports whether the rules leave the pod alone.
func Ignored(rules []v1alpha1.DrainRule, pod *corev1.Pod) bool {
	return ruleFor(rules, pod).Mode == v1alpha1.DrainIgnore
}

// Overdue reports whether the pod's own deadline has passed, in an incident that began at since.
func Overdue(rules []v1alpha1.DrainRule, pod *corev1.Pod, since, now time.Time) bool {
	rule := ruleFor(rules, pod)
	return rule.Mode == v1alpha1.DrainFinishUntil && !now.Before(since.Add(rule.Deadline.Value()))
}

// MayFinish reports whether the rules still let the pod run, in an incident that began at since.
// UnlessRuled is the answer for a pod that no rule matches.
func MayFinish(rules []v1alpha1.DrainRule, pod *corev1.Pod, unlessRuled bool, since, now time.Time) bool {
	if !Workload(pod) || pod.DeletionTimestamp != nil || SlurmDrained(pod) {
		return false
	}
	mode := ruleFor(rules, pod).Mode
	return (mode == "" && unlessRuled) || mode == v1alpha1.DrainFinish || (mode == v1alpha1.DrainFinishUntil && !Overdue(rules, pod, since, now))
}

// Tolerates reports whether a NoSchedule taint with this key lets the pod in.
func Tolerates(pod *corev1.PodSpec, key string) bool {
	taint := &corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
	return slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), taint, false) })
}

// Stuck reports whether the pod should have been gone for this long. Its deletion time includes its grace period.
func Stuck(pod *corev1.Pod, after time.Duration, now time.Time) bool {
	return pod.DeletionTimestamp != nil && now.After(pod.DeletionTimestamp.Add(after))
}

// UsesGPU reports whether the pod asks for the pool's resource, for a share of such a GPU, or for any DRA claim.
func UsesGPU(pod *corev1.Pod, resource string) bool {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, quantity := range container.Resources.Limits {
			if stack.IsGPU(string(name), resource) && !quantity.IsZero() {
				return true
			}
		}
	}
	return len(pod.Spec.ResourceClaims) > 0
}

// KeepsGPUsOpen reports whether the pod is a daemon that runs only while one of these Node labels is "true".
func KeepsGPUsOpen(pod *corev1.Pod, switches []string) bool {
	return Daemon(pod) && slices.ContainsFunc(switches, func(key string) bool { return pod.Spec.NodeSelector[key] == "true" })
}
