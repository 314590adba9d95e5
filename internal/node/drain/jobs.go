package drain

import (
	"cmp"
	"path"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1 "k8s.io/api/core/v1"
)

// SlurmCordon on a worker's pod has Slinky's operator drain that Slurm node.
const SlurmCordon = "nodeset.slinky.slurm.net/pod-cordon"

// SlurmWorker reports whether the pod is one of Slinky's, which runs job after job and never ends.
func SlurmWorker(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "NodeSet" && strings.HasPrefix(owner.APIVersion, "slinky.slurm.net/")
}

// SlurmDrained reports whether a worker has no job, and takes none.
func SlurmDrained(pod *corev1.Pod) bool {
	in := func(state string) bool { return HasCondition(pod, corev1.PodConditionType("SlurmNodeState"+state)) }
	return SlurmWorker(pod) && in("Drain") && !slices.ContainsFunc([]string{"Undrain", "Allocated", "Mixed", "Completing"}, in)
}

// HasCondition reports whether the pod's condition is true.
func HasCondition(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

// Job is what a pod is a part of.
type Job struct {
	// Name is kind/name. It is empty for a pod on its own.
	Name string
	// Labels narrow down its pods within their namespace.
	Labels map[string]string
}

// jobLabels name the jobs whose pods have several owners.
var jobLabels = []struct{ key, kind string }{
	{"jobset.sigs.k8s.io/jobset-name", "JobSet"}, {"leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet"},
	{"ray.io/cluster", "RayCluster"}, {"training.kubeflow.org/job-name", ""}, {batchv1.JobNameLabel, "Job"},
}

// JobOf returns the widest that the pod shows.
func JobOf(pod *corev1.Pod) Job {
	owner := cmp.Or(metav1.GetControllerOf(pod), &metav1.OwnerReference{})
	for _, label := range jobLabels {
		if name := pod.Labels[label.key]; name != "" {
			return Job{Name: path.Join(cmp.Or(label.kind, owner.Kind), name), Labels: map[string]string{label.key: name}}
		}
	}
	return Job{Name: path.Join(owner.Kind, owner.Name)}
}

// Span counts the nodes on which a pod's job runs, among the pods of its namespace.
func Span(pod *corev1.Pod, others []corev1.Pod) int {
	job, nodes := JobOf(pod).Name, sets.New(pod.Spec.NodeName)
	for i := range others {
		if other := &others[i]; job != "" && other.Spec.NodeName != "" && Workload(other) && JobOf(other).Name == job {
			nodes.Insert(other.Spec.NodeName)
		}
	}
	return len(nodes)
}
