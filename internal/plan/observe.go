package plan

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Rehearse has an observing pool adopt the node, with no breaker. These facts must never be stored.
func (f *Facts) Rehearse(observer *v1alpha1.GPUPool) {
	f.Leaving, f.Pool = false, observer.DeepCopy()
	f.Pool.Spec.Breaker.Disabled, f.Pool.Status.EnforcingSince = true, new(metav1.NewTime(f.Now.Add(time.Hour)))
}

// Would holds the node of a rehearsal, and says what came of that.
func (f *Facts) Would() (would *v1alpha1.ObservedAction, message string) {
	f.Hold()
	would, message = &v1alpha1.ObservedAction{Node: f.Node.Name, Holds: f.Record.HoldIDs()}, "pool "+f.Pool.Name+" only observes the node"
	if len(would.Holds) == 0 {
		return would, message
	}
	message += "; it would hold it for " + strings.Join(would.Holds, ", ")
	if f.Record.OpenIncident() != nil {
		if choice := f.Choice(); choice.Action != "" {
			would.Repair, would.Approval = choice.Action, choice.Approval
			message += ", and try a " + string(choice.Action)
		}
	}
	for _, h := range f.Record.HoldsOf(record.Fault) {
		if h.Logged && h.Code != codeReported {
			would.Logged = append(would.Logged, h.ID)
		}
	}
	return would, message + listed("; a switch to Enforce ignores what was logged before it", would.Logged)
}
