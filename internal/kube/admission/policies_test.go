package admission

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func enforcing(age int, label, value string) v1alpha1.GPUPool {
	created := metav1.NewTime(time.Unix(1e9, 0).Add(-time.Duration(age) * time.Hour))
	return v1alpha1.GPUPool{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pool-", age), CreationTimestamp: created},
		Spec:       v1alpha1.GPUPoolSpec{Mode: v1alpha1.ModeEnforce, NodeSelector: metav1.LabelSelector{MatchLabels: map[string]string{label: value}}},
		Status:     v1alpha1.GPUPoolStatus{EnforcingSince: &created},
	}
}

func TestAPolicyStaysSmallBesideManyPools(t *testing.T) {
	pool := enforcing(0, "pool", "new")
	var apart, overlapping []v1alpha1.GPUPool
	for age := 1; age <= 200; age++ {
		apart, overlapping = append(apart, enforcing(age, "pool", fmt.Sprint(age))), append(overlapping, enforcing(age, "rack", fmt.Sprint(age)))
	}
	alone := len(join(&pool, nil).MatchConditions)
	if got := len(join(&pool, apart).MatchConditions); got != alone {
		t.Errorf("pools that cannot overlap add %d conditions", got-alone)
	}
	conditions := join(&pool, overlapping).MatchConditions
	if len(conditions) == alone || len(conditions) > 64 {
		t.Errorf("there are %d conditions beside pools that overlap", len(conditions))
	}
	for _, c := range conditions {
		if len(c.Expression) > 1024 {
			t.Errorf("%s has %d bytes", c.Name, len(c.Expression))
		}
	}
}
