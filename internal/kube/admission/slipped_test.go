package admission

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestOnlyOnANewNodeDoAllPodsCountAsSlippedIn(t *testing.T) {
	now := time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)
	pool := &v1alpha1.GPUPool{Status: v1alpha1.GPUPoolStatus{EnforcingSince: new(metav1.NewTime(now.AddDate(0, 0, -30)))}}
	pool.Spec.Verification.Deadline = "30m"
	for age, want := range map[time.Duration]time.Time{time.Minute: pool.Status.EnforcingSince.Time, 24 * time.Hour: now.Add(-lag)} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))}}
		if got := unverifiedSince(node, pool, &record.Record{}, &record.Hold{Since: now}); !got.Equal(want) {
			t.Errorf("a node of %s: got %s, want %s", age, got, want)
		}
	}
}
