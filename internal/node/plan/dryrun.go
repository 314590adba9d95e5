package plan

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// PrepareDryRun has an observing pool adopt the node, with no breaker. These facts must never be stored.
func (s *NodeState) PrepareDryRun(observer *v1alpha1.GPUPool) {
	s.Leaving, s.Pool = false, observer.DeepCopy()
	s.Pool.Spec.Breaker.Disabled, s.Pool.Status.EnforcingSince = true, new(metav1.NewTime(s.Now.Add(time.Hour)))
}

// DryRun holds the node of a rehearsal, and says what came of that.
func (s *NodeState) DryRun() (would *v1alpha1.ObservedAction, message string) {
	s.Reconcile()
	would, message = &v1alpha1.ObservedAction{Node: s.Node.Name, Holds: s.Record.HoldIDs()}, "pool "+s.Pool.Name+" only observes the node"
	if len(would.Holds) == 0 {
		return would, message
	}
	message += "; it would hold it for " + strings.Join(would.Holds, ", ")
	if s.Record.OpenIncident() != nil {
		if choice := s.Choice(); choice.Action != "" {
			would.Repair, would.Approval = choice.Action, choice.Approval
			message += ", and try a " + string(choice.Action)
		}
	}
	for _, h := range s.Record.HoldsOf(record.Fault) {
		if h.Logged && h.Code != codeReported {
			would.Logged = append(would.Logged, h.ID)
		}
	}
	return would, message + listed("; a switch to Enforce ignores what was logged before it", would.Logged)
}
