package objects

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// CheckJob returns why a template is no Job's spec.
func CheckJob(template *runtime.RawExtension) error {
	_, err := buildJob(template, nil)
	return err
}

// ProofJob returns a Job that runs on the node, whatever taints of these it has.
func ProofJob(template *runtime.RawExtension, node string, taints []corev1.Taint) (*batchv1.Job, error) {
	job, err := buildJob(template, []corev1.EnvVar{{Name: "GPUWARD_NODE", Value: node}})
	if err != nil {
		return nil, err
	}
	pod := &job.Spec.Template.Spec
	pod.NodeName = ""
	// A pod that is preempted or evicted says nothing of the GPUs, so another takes its place.
	if job.Spec.PodFailurePolicy == nil && pod.RestartPolicy == corev1.RestartPolicyNever && job.Spec.PodReplacementPolicy == nil {
		job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}}
	}
	place(pod, corev1.NodeSelectorOpIn, node)
	for _, taint := range taints {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
	}
	return job, nil
}

// HookJob returns a Job that runs anywhere but on the node, and learns of it through variables.
func HookJob(template *runtime.RawExtension, call contract.HookCall) (*batchv1.Job, error) {
	job, err := buildJob(template, []corev1.EnvVar{
		{Name: "GPUWARD_NODE", Value: call.Node}, {Name: "GPUWARD_PROVIDER_ID", Value: call.ProviderID},
		{Name: "GPUWARD_POOL", Value: call.Pool}, {Name: "GPUWARD_INCIDENT", Value: call.Incident},
		{Name: "GPUWARD_ATTEMPT", Value: call.Attempt}, {Name: "GPUWARD_HOLDS", Value: strings.Join(call.Holds, ",")},
	})
	if err == nil {
		place(&job.Spec.Template.Spec, corev1.NodeSelectorOpNotIn, call.Node)
	}
	return job, err
}

func buildJob(template *runtime.RawExtension, variables []corev1.EnvVar) (*batchv1.Job, error) {
	job := &batchv1.Job{}
	if template == nil {
		return nil, errors.New("the pool no longer has a template for the Job")
	}
	if err := yaml.UnmarshalStrict(template.Raw, &job.Spec); err != nil {
		return nil, fmt.Errorf("this is not a Job's spec: %w", err)
	}
	pod := &job.Spec.Template.Spec
	if len(pod.Containers) == 0 {
		return nil, errors.New("the Job's spec has no template.spec.containers")
	}
	// A test that is retried until it passes proves nothing, and a hook must not run twice.
	job.Spec.BackoffLimit = cmp.Or(job.Spec.BackoffLimit, new(int32(0)))
	pod.RestartPolicy = cmp.Or(pod.RestartPolicy, corev1.RestartPolicyNever)
	// gpuward removes its old Jobs itself, and must first read how they ended.
	job.Spec.TTLSecondsAfterFinished = nil
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			for _, v := range variables {
				// The kubelet would expand $(NAME) in a value.
				containers[i].Env = append(containers[i].Env, corev1.EnvVar{Name: v.Name, Value: strings.ReplaceAll(v.Value, "$", "$$")})
			}
		}
	}
	return job, nil
}

// FillImages gives the image to each container that names none, and reports whether all have one now.
func FillImages(pod *corev1.PodSpec, image string) bool {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			containers[i].Image = cmp.Or(containers[i].Image, image)
			if containers[i].Image == "" {
				return false
			}
		}
	}
	return true
}

// place adds a rule on the node's name to each of the pod's required node affinity terms.
func place(pod *corev1.PodSpec, operator corev1.NodeSelectorOperator, node string) {
	pod.Affinity = cmp.Or(pod.Affinity, &corev1.Affinity{})
	pod.Affinity.NodeAffinity = cmp.Or(pod.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	affinity := pod.Affinity.NodeAffinity
	required := cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{})
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = []corev1.NodeSelectorTerm{{}}
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchFields = append(term.MatchFields, corev1.NodeSelectorRequirement{Key: "metadata.name", Operator: operator, Values: []string{node}})
	}
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = required
}

// JobVerdict returns how the Job ended, or "" while it has not.
func JobVerdict(job *batchv1.Job) (record.TestVerdict, string) {
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete && job.Status.Succeeded > 0:
			return record.Passed, ""
		case c.Type == batchv1.JobComplete:
			return record.NoVerdict, "it completed without running a pod"
		case c.Type == batchv1.JobFailed:
			return record.Failed, text.Line(c.Reason+": "+c.Message, record.MaxMessage)
		}
	}
	return "", ""
}

// Disrupted says why the pods of a failed Job prove nothing, or is empty if one has failed by itself.
// A pod that its kubelet refuses or evicts has a reason, and one whose container has failed has none.
func Disrupted(pods []corev1.Pod) (why string) {
	for _, pod := range pods {
		cause := pod.Status.Reason
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue {
				cause = cmp.Or(cause, c.Reason, string(c.Type))
			}
		}
		switch {
		case pod.Status.Phase != corev1.PodFailed:
		case cause == "" || cause == batchv1.JobReasonDeadlineExceeded: // a test that hangs has failed
			return ""
		default:
			why = text.Line(fmt.Sprintf("its pod %s did not get to finish: %s", pod.Name, cause), record.MaxMessage)
		}
	}
	return why
}
