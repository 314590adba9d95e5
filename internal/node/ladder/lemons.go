package ladder

import (
	"slices"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// AddTrouble keeps those within the window, and reports whether they now make a lemon.
func AddTrouble(earlier []record.Trouble, latest record.Trouble, rule v1alpha1.Lemons) (troubles []record.Trouble, lemon bool) {
	const most = 8
	troubles = append(slices.DeleteFunc(slices.Clone(earlier), func(t record.Trouble) bool { return latest.At.Sub(t.At) > rule.Window.Value() }), latest)
	troubles = troubles[max(0, len(troubles)-most):]
	return troubles, len(troubles) >= int(rule.Incidents) && slices.ContainsFunc(troubles, func(t record.Trouble) bool { return t.Code != latest.Code })
}
