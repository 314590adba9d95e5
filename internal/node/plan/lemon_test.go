package plan

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestALemonGetsWhatItsPoolSays(t *testing.T) {
	failing := func(action v1alpha1.LemonAction, apart time.Duration, codes ...string) func(*host) {
		return func(h *host) {
			h.pool.Spec.Faults.Lemons = v1alpha1.Lemons{Incidents: 3, Window: "6h", Action: action}
			h.pool.Spec.BurnIn = &v1alpha1.BurnIn{Job: &runtime.RawExtension{}}
			for i, code := range codes {
				h.pass(apart)
				h.log(code, address(i))
			}
		}
	}
	const resets = " [reset-gpu reset-gpu reset-gpu]"
	playAll(t, map[string]story{
		"a person":                 {"NeedsHuman" + resets, failing(v1alpha1.LemonHuman, time.Hour, "xid-48", "xid-119", "xid-48")},
		"a burn-in":                {"Certifying" + resets, failing(v1alpha1.LemonBurnIn, time.Hour, "xid-48", "xid-119", "xid-48")},
		"an Event":                 {"Ready" + resets, failing(v1alpha1.LemonReport, time.Hour, "xid-48", "xid-119", "xid-48")},
		"one reason is no lemon":   {"Ready" + resets, failing(v1alpha1.LemonHuman, time.Hour, "xid-48", "xid-48", "xid-48")},
		"nor are faults far apart": {"Ready" + resets, failing(v1alpha1.LemonHuman, 4*time.Hour, "xid-48", "xid-119", "xid-48")},
		"and its release": {"Ready" + resets, func(h *host) {
			failing(v1alpha1.LemonBurnIn, time.Hour, "xid-48", "xid-119", "xid-48")(h)
			h.pass(time.Hour)
			h.edit(func(s *NodeState) { s.ConcludeTest(record.Passed, "") })
		}},
	})
}
