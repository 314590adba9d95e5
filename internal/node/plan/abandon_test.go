package plan_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestADeletedPoolGivesBackWhatItBorrowedEvenFromANodeThatStaysHeld(t *testing.T) {
	holder := stack.NVIDIA.GPUHolderLabels[0]
	for release, wantTaints := range map[bool]int{false: 2, true: 1} {
		node := &corev1.Node{}
		node.Labels = map[string]string{holder: "false", v1alpha1.LabelPhase: "Draining"}
		node.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true", v1alpha1.AnnotationAgentWanted: "true"}
		node.Spec.Taints = plan.WithTaint(plan.WithTaint(nil, "theirs"), v1alpha1.TaintQuarantined)
		r := &record.Record{
			Holds: []record.Hold{{ID: "xid", Kind: record.Fault}}, Quarantine: record.Taint{Key: v1alpha1.TaintQuarantined, Ours: true},
			Labels: map[string]string{holder: "true"}, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": ""},
			Incident: &record.Incident{Attempt: &record.Attempt{Action: v1alpha1.ActionResetGPU, State: record.Intended, Approved: true, Evicted: true}},
			TestRun:  &record.TestRun{State: record.Started},
		}
		marks := (plan.New(plan.Inputs{Node: node}, r)).Abandon(release)
		got := fmt.Sprint(marks.Labels, marks.Annotations, len(marks.Taints), marks.Forget)
		if want := fmt.Sprint(map[string]string{holder: "true"}, map[string]string{}, wantTaints, release); got != want {
			t.Errorf("release %t: got %s, want %s", release, got, want)
		}
		if !release && (r.AttemptIn(record.Intended) != nil || r.OpenTest() != nil) {
			t.Errorf("the next pool would inherit an approval or a deleted test: %+v", r)
		}
	}
}
