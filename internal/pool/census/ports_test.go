package census

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestWhichLossesOfPortsAreShared(t *testing.T) {
	now := time.Unix(1e9, 0)
	var members budget.Census
	for rack, size := range map[string]int{"small": 4, "a": 16, "b": 16, "c": 64} {
		members.Add(v1alpha1.PhaseReady, rack, size)
	}
	// Each loss is a rack, and a mark for each minute of its age.
	for losses, want := range map[string]string{
		"a": "none", "a a": "none", "a a a": "3 [a]", "small small": "2 [small]", "a b c small": "none",
		"a a a'''": "none", "a a' a''": "3 [a]", "a a a b b b c": "6 [a b]",
		"a a a b b b c c small small": "10 []", "a a a a a b b b b b": "10 [a b]",
	} {
		pool := &v1alpha1.GPUPool{Spec: v1alpha1.GPUPoolSpec{Breaker: v1alpha1.Breaker{Percent: 10, Min: 3, Max: 100}}}
		var all []PortLoss
		for loss := range strings.FieldsSeq(losses) {
			all = append(all, PortLoss{strings.TrimRight(loss, "'"), now.Add(-time.Duration(strings.Count(loss, "'")) * time.Minute)})
		}
		got := "none"
		if NotePorts(pool, all, members, now); pool.Status.PortsLost != nil {
			got = fmt.Sprint(pool.Status.PortsLost.Nodes, " ", pool.Status.PortsLost.Domains)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", losses, got, want)
		}
		for minutes := range 3 {
			NotePorts(pool, all[:1], members, now.Add(time.Duration(minutes)*time.Minute))
			if stands := pool.Status.PortsLost != nil; stands != (want != "none" && minutes < 2) {
				t.Errorf("%s: %d minutes after all but one are back: %+v", losses, minutes, pool.Status.PortsLost)
			}
		}
	}
}
