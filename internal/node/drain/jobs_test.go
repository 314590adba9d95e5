package drain

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
)

func ownedBy(apiVersion, kind, name, node string, labels map[string]string) corev1.Pod {
	owner := metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: name, Controller: new(true)}
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: labels, OwnerReferences: []metav1.OwnerReference{owner}}, Spec: corev1.PodSpec{NodeName: node}}
}

func TestASlurmWorkerIsDrainedOnlyWithNoJobLeft(t *testing.T) {
	for states, want := range map[string]bool{"": false, "Idle": false, "Drain Idle": true, "Drain Mixed": false, "Drain Allocated": false, "Drain Completing": false} {
		pod := ownedBy("slinky.slurm.net/v1beta1", "NodeSet", "slurm", "a", nil)
		for state := range strings.FieldsSeq(states) {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodConditionType("SlurmNodeState" + state), Status: "True"})
		}
		if SlurmDrained(&pod) != want {
			t.Errorf("%q: want %t", states, want)
		}
	}
}

func TestAJobSetSpansTheNodesOfAllItsJobs(t *testing.T) {
	set := map[string]string{"jobset.sigs.k8s.io/jobset-name": "llm"}
	pods := []corev1.Pod{
		ownedBy("batch/v1", "Job", "llm-0", "a", set), ownedBy("batch/v1", "Job", "llm-1", "b", set), ownedBy("batch/v1", "Job", "llm-1", "b", set),
		ownedBy("batch/v1", "Job", "llm-2", "", set), ownedBy("batch/v1", "Job", "other", "c", nil),
	}
	if got := fmt.Sprint(JobOf(&pods[0]).Name, " ", Span(&pods[0], pods)); got != "JobSet/llm 2" {
		t.Errorf("got %s", got)
	}
}
