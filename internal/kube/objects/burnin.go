package objects

import (
	"cmp"
	"slices"

	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	batchv1 "k8s.io/api/batch/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
)

// Preemptible is the priority class of a pool's burn-ins. It is below that of a pod which names none.
func Preemptible(pool *v1alpha1.GPUPool) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "gpuward-burn-in-" + pool.Name, OwnerReferences: []metav1.OwnerReference{OwnerReference(pool)}},
		Value:      -1, PreemptionPolicy: new(corev1.PreemptNever), Description: "Tests of idle nodes, which give way to any work.",
	}
}

// BurnInJob is like a proof's, but ends when its pod is preempted. It then fails by its failure policy, and by nothing else does it.
func BurnInJob(pool *v1alpha1.GPUPool, node string, taints []corev1.Taint) (*batchv1.Job, error) {
	job, err := ProofJob(pool.Spec.BurnIn.Job, node, taints)
	if err != nil {
		return nil, err
	}
	pod := &job.Spec.Template.Spec
	pod.PriorityClassName, pod.RestartPolicy = cmp.Or(pod.PriorityClassName, Preemptible(pool).Name), corev1.RestartPolicyNever
	job.Spec.PodReplacementPolicy, job.Spec.PodFailurePolicy = nil, &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action:          batchv1.PodFailurePolicyActionFailJob,
		OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
	}}}
	return job, nil
}

// Preempted reports whether a BurnInJob has ended for that.
func Preempted(job *batchv1.Job) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Reason == batchv1.JobReasonPodFailurePolicy })
}
