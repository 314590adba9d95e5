package objects

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// The reasons are those of the kubelet's admission and eviction, and of the scheduler's preemption.
func TestOnlyAPodThatFailsByItselfFailsAProof(t *testing.T) {
	refused := corev1.PodStatus{Phase: corev1.PodFailed, Reason: "UnexpectedAdmissionError"}
	preempted := corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{
		{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler},
	}}
	exited := corev1.PodStatus{Phase: corev1.PodFailed}
	for name, c := range map[string]struct {
		pods      []corev1.PodStatus
		disrupted bool
	}{
		"refused": {[]corev1.PodStatus{refused}, true}, "preempted": {[]corev1.PodStatus{preempted}, true},
		"exited": {[]corev1.PodStatus{exited}, false}, "preempted, and its successor exited": {[]corev1.PodStatus{preempted, exited}, false},
		"hung": {[]corev1.PodStatus{{Phase: corev1.PodFailed, Reason: "DeadlineExceeded"}}, false}, "gone": {nil, false},
	} {
		var pods []corev1.Pod
		for _, status := range c.pods {
			pods = append(pods, corev1.Pod{Status: status})
		}
		if why := Disrupted(pods); (why != "") != c.disrupted {
			t.Errorf("%s: got %q", name, why)
		}
	}
}
