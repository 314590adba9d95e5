package census

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestOnlyALossThatManyHaveAtOnceIsShared(t *testing.T) {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		down   []int
		apart  time.Duration
		shared bool
	}{
		"a tenth of the pool":         {[]int{0, 4, 8, 12, 16, 20, 24, 28, 32, 36}, time.Second, true},
		"one less":                    {[]int{0, 4, 8, 12, 16, 20, 24, 28, 32}, time.Second, false},
		"as many, one after another":  {[]int{0, 4, 8, 12, 16, 20, 24, 28, 32, 36}, time.Minute, false},
		"a whole rack":                {[]int{0, 1, 2, 3}, time.Second, true},
		"a rack, but for a held node": {[]int{96, 97, 98}, time.Second, true},
		"most of a rack":              {[]int{0, 1, 2}, time.Second, false},
	} {
		pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}}
		pool.Spec.Breaker, pool.Spec.Verification.FlapWindow = v1alpha1.Breaker{Percent: 10, Min: 3, Max: 100}, "10m"
		losses, now := NewLosses(), began
		observe := func(i int, down time.Time) {
			losses.Observe(pool, fmt.Sprint(i), fmt.Sprint("rack-", i/4), Standing{DownSince: down, Excused: i == 99}, now)
		}
		for i := range 100 {
			observe(i, time.Time{})
		}
		for _, i := range c.down {
			now = now.Add(c.apart)
			observe(i, now)
		}
		losses.Note(pool, now)
		if losses.Shared(fmt.Sprint(c.down[0])) != c.shared || (pool.Status.ReadinessLost != nil) != c.shared {
			t.Errorf("%s: that it is shared is %t, and the status has %v", name, losses.Shared(fmt.Sprint(c.down[0])), pool.Status.ReadinessLost)
		}
		if losses.Note(pool, now.Add(10*time.Minute)); pool.Status.ReadinessLost != nil {
			t.Errorf("%s: the status still has %v", name, pool.Status.ReadinessLost)
		}
	}
}

func TestAControllerThatStartsDuringAnOutageTakesItForSharedAndTellsNobodyAgain(t *testing.T) {
	pool, losses, now := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}}, NewLosses(), time.Now()
	for _, node := range []string{"a", "b"} {
		if losses.Observe(pool, node, "", Standing{DownSince: now.Add(-time.Hour)}, now) {
			t.Errorf("the loss of %s is news", node)
		}
	}
	if !losses.Shared("a") {
		t.Error("the loss counts against the node")
	}
}
