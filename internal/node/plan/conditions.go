package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func conditionID(fault v1alpha1.ConditionFault) string { return codeCondition + ":" + fault.Type }

func (s *NodeState) condition(name string) corev1.NodeCondition {
	if i := slices.IndexFunc(s.Node.Status.Conditions, func(c corev1.NodeCondition) bool { return string(c.Type) == name }); i >= 0 {
		return s.Node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

func (s *NodeState) conditionDate(name string) time.Time {
	return cmp.Or(s.condition(name).LastTransitionTime, s.Node.CreationTimestamp).UTC()
}

// reconcileConditions times each condition that shows trouble. Its own date may be ahead, or move at each heartbeat.
func (s *NodeState) reconcileConditions() {
	r, sightings := s.Record, map[string]record.Sighting{}
	for _, fault := range s.Pool.Spec.Faults.Conditions {
		c, id, dated := s.condition(fault.Type), conditionID(fault), s.conditionDate(fault.Type)
		if h := r.Hold(id); h != nil && c.Type != "" {
			h.AwaitsCondition = false
		}
		if string(c.Status) != fault.Status {
			continue
		}
		sighting, known := r.Conditions[id]
		if _, cleared := r.Dismissed[id]; known && cleared && !dated.Equal(sighting.Dated) {
			delete(r.Dismissed, id) // it may have ended and returned between two looks
			known = false
		}
		if !known {
			sighting = record.Sighting{Since: earliest(dated, s.Now), Dated: dated}
		}
		sightings[id] = sighting
	}
	r.Conditions = sightings
	// A condition that has ended counts again however soon it returns.
	maps.DeleteFunc(r.Dismissed, func(id string, _ time.Time) bool {
		return strings.HasPrefix(id, codeCondition+":") && s.conditionState(record.Hold{ID: id}) == cured
	})
}

// conditionDue is when the condition becomes a fault, or zero if it shows no trouble.
func (s *NodeState) conditionDue(fault v1alpha1.ConditionFault) time.Time {
	sighting, seen := s.Record.Conditions[conditionID(fault)]
	if !seen {
		return time.Time{}
	}
	return sighting.Since.Add(fault.For.Value())
}

func (s *NodeState) conditionFindings() []Finding {
	var found []Finding
	for _, fault := range s.Pool.Spec.Faults.Conditions {
		if due := s.conditionDue(fault); s.reached(due) {
			c := s.condition(fault.Type)
			f := v1alpha1.Finding{
				Code: codeCondition, Detail: fault.Type, Since: metav1.NewMicroTime(due.Add(-fault.For.Value())),
				Message: text.Line(cmp.Or(strings.Trim(c.Reason+": "+c.Message, ": "), "its status is "+fault.Status), record.MaxMessage),
			}
			v := finding.Verdict{Action: finding.Action(fault.Action), Urgency: finding.Urgency(fault.Urgency)}
			found = append(found, *s.judgedAs(f, v1alpha1.SymptomOutside, v))
		}
	}
	return found
}

func (s *NodeState) conditionState(h record.Hold) state {
	for _, fault := range s.Pool.Spec.Faults.Conditions {
		if h.ID != conditionID(fault) {
			continue
		}
		status := s.condition(fault.Type).Status
		if status == corev1.ConditionUnknown || h.AwaitsCondition {
			return unknown
		}
		return faultyIf(string(status) == fault.Status)
	}
	return cured // the pool no longer lists it
}

// clearCondition notes the date that a condition has when a person clears it.
func (s *NodeState) clearCondition(id string) {
	if sighting, seen := s.Record.Conditions[id]; seen {
		sighting.Dated = s.conditionDate(strings.TrimPrefix(id, codeCondition+":"))
		s.Record.Conditions[id] = sighting
	}
}
