package checker

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestANodeCountsAgainstTheBudgetFromItsFirstEviction(t *testing.T) {
	for _, tc := range []struct {
		name    string
		phase   v1alpha1.Phase
		attempt record.Attempt
		counts  bool
	}{
		{"it lets its jobs finish", v1alpha1.PhaseDraining, record.Attempt{State: record.Intended, Action: v1alpha1.ActionReboot}, false},
		{"it evicts", v1alpha1.PhaseDraining, record.Attempt{State: record.Intended, Action: v1alpha1.ActionReboot, Draining: time.Now()}, true},
		{"it saves the evidence", v1alpha1.PhaseRepairing, record.Attempt{State: record.Intended, Action: v1alpha1.ActionReboot, Draining: time.Now(), Drained: true}, true},
		{"it reinstalls", v1alpha1.PhaseRepairing, record.Attempt{State: record.Started, Action: v1alpha1.ActionReinstall}, true},
		{"it restarts", v1alpha1.PhaseRepairing, record.Attempt{State: record.Started, Action: v1alpha1.ActionRestart}, false},
		{"it restarts after a drain", v1alpha1.PhaseRepairing, record.Attempt{State: record.Started, Action: v1alpha1.ActionRestart, Drained: true}, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			encoded, err := record.Encode(&record.Record{Version: record.Version, UID: "u", Pool: "p", Incident: &record.Incident{Attempt: &tc.attempt}})
			if err != nil {
				t.Fatal(err)
			}
			node := &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{
					Labels:      map[string]string{v1alpha1.LabelPhase: string(tc.phase)},
					Annotations: map[string]string{v1alpha1.AnnotationRecord: encoded},
				},
				Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: v1alpha1.TaintQuarantined}}},
			}
			c := New(Bounds{Budget: 1})
			for _, node.Name = range []string{"a", "b"} {
				c.See(node.DeepCopy())
			}
			if (len(c.Violations()) > 0) != tc.counts {
				t.Errorf("with two such nodes and a budget of one, the checker found %v", c.Violations())
			}
		})
	}
}
