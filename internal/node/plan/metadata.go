package plan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// scaleDownGuards keep autoscalers from deleting a node that looks idle because it is drained.
var scaleDownGuards = []string{"karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

// DesiredMetadata are the Node's taints, labels and annotations as they should be, apart from the record itself.
type DesiredMetadata struct {
	Taints              []corev1.Taint
	Labels, Annotations map[string]string
	// Forget is true if the record should go too.
	Forget bool
}

// DesiredMetadata derives the marks from the record and the step, and notes in the record what it changes.
func (s *NodeState) DesiredMetadata(step task.Step) DesiredMetadata {
	m := DesiredMetadata{Taints: slices.Clone(s.Node.Spec.Taints), Labels: map[string]string{}, Annotations: map[string]string{}, Forget: s.unmanaged}
	maps.Copy(m.Labels, s.Node.Labels)
	maps.Copy(m.Annotations, s.Node.Annotations)
	if s.Pool == nil && !s.unmanaged {
		return m
	}
	maps.Copy(m.Annotations, s.restored)
	s.setTaints(&m)
	s.setOutOfService(&m)
	s.Record.Labels = override(m.Labels, s.Record.Labels, s.labelsToSwitchOff(), "false")
	s.Record.Annotations = override(m.Annotations, s.Record.Annotations, s.scaleDownAnnotations(step), "true")
	if s.Pause != PauseOf(s.Node.Annotations) {
		set(m.Annotations, v1alpha1.AnnotationPaused, s.Pause)
	}
	if s.removeReport {
		delete(m.Annotations, v1alpha1.AnnotationReport)
	}
	verified, wanted := s.Record.VerifiedBoot, ""
	if s.unmanaged {
		verified = ""
	} else if step.Agent {
		wanted = "true"
	}
	set(m.Annotations, v1alpha1.AnnotationVerifiedBoot, verified)
	set(m.Annotations, v1alpha1.AnnotationAgentWanted, wanted)
	if step.Phase == v1alpha1.PhaseNeedsHuman && m.Labels[v1alpha1.LabelPhase] != string(step.Phase) {
		s.warn(record.ReasonNeedsHuman, "%s", step.Doing)
	}
	set(m.Labels, v1alpha1.LabelPhase, string(step.Phase))
	return m
}

func set(marks map[string]string, key, value string) {
	marks[key] = value
	if value == "" {
		delete(marks, key)
	}
}

func (s *NodeState) setTaints(m *DesiredMetadata) {
	r := s.Record
	var gate, quarantine string
	if r.Gated() {
		gate = string(s.Pool.Spec.Taints.Unverified)
	}
	if r.Quarantined() {
		quarantine = string(s.Pool.Spec.Taints.Quarantined)
	}
	if len(r.Holds) == 0 && r.Gate.Key+r.Quarantine.Key != "" && !s.unmanaged {
		s.note(record.ReasonReleased, "no hold is left, and the node is in service")
	}
	// Both go before either comes, in case the pool has swapped its keys.
	s.untaint(m, &r.Gate, gate)
	s.untaint(m, &r.Quarantine, quarantine)
	s.taint(m, &r.Gate, gate, " --hold "+contract.HoldUnverified)
	s.taint(m, &r.Quarantine, quarantine, "")
}

func (s *NodeState) untaint(m *DesiredMetadata, mark *record.Taint, wanted string) {
	if mark.Key == "" || mark.Key == wanted {
		return
	}
	if mark.Ours || !s.unmanaged {
		m.Taints = slices.DeleteFunc(m.Taints, func(t corev1.Taint) bool { return isTaint(t, mark.Key) })
	}
	*mark = record.Taint{}
}

func (s *NodeState) taint(m *DesiredMetadata, mark *record.Taint, key, clearFlags string) {
	switch {
	case key == "":
	case HasTaint(m.Taints, key):
		mark.Key = key
	default:
		if mark.Key == key {
			s.warn(record.ReasonTaintRestored, "the taint was removed while a hold stands, and is back. To release the node: gpuward clear %s%s",
				s.Node.Name, clearFlags)
		}
		m.Taints, *mark = WithTaint(m.Taints, key), record.Taint{Key: key, Ours: true}
	}
}

func isTaint(t corev1.Taint, key string) bool {
	return t.Key == key && t.Effect == corev1.TaintEffectNoSchedule
}

// HasTaint reports whether there is a NoSchedule taint with this key.
func HasTaint(taints []corev1.Taint, key string) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return isTaint(t, key) })
}

// WithTaint returns the taints with a NoSchedule taint of this key among them. It does not change its argument.
func WithTaint(taints []corev1.Taint, key string) []corev1.Taint {
	if HasTaint(taints, key) {
		return taints
	}
	return append(slices.Clone(taints), corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
}

// override sets marks that belong to others, and restores those that are no longer wanted, unless
// someone has changed them since. It returns what is left to restore.
func override(marks, before map[string]string, wanted []string, value string) map[string]string {
	borrowed := map[string]string{}
	for key, original := range before {
		if slices.Contains(wanted, key) {
			borrowed[key] = original
		} else if marks[key] == value {
			set(marks, key, original)
		}
	}
	for _, key := range wanted {
		if _, has := borrowed[key]; !has && marks[key] != value {
			borrowed[key], marks[key] = marks[key], value
		}
	}
	return borrowed
}

// Restore restores all the marks of others that gpuward has set. Only the record knows the originals.
func Restore(r *record.Record, labels, annotations map[string]string) {
	r.Labels, r.Annotations = override(labels, r.Labels, nil, "false"), override(annotations, r.Annotations, nil, "true")
}

// labelsToSwitchOff follows from the record alone, so the labels come back after any crash.
func (s *NodeState) labelsToSwitchOff() []string {
	incident := s.Record.OpenIncident()
	if incident == nil || incident.Attempt == nil {
		return nil
	}
	if a := incident.Attempt; !traitsOf(a).ResetsGPUs || !a.Evicted || a.CommandEnded {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Stack().GPUHolderLabels), func(key string) bool {
		_, borrowed := s.Record.Labels[key]
		return !borrowed && s.Node.Labels[key] != "true"
	})
}

func (s *NodeState) scaleDownAnnotations(step task.Step) []string {
	if s.hold(record.Maintenance) != nil || s.Record.Work.Is(record.WorkRunning) {
		return scaleDownGuards
	}
	if s.unmanaged || s.deleting() || step.Phase == v1alpha1.PhaseNeedsHuman {
		return nil
	}
	if len(s.Record.HoldsOf(record.Fault))+len(s.recoverable()) > 0 || s.Record.AttemptIn(record.Started) != nil ||
		(s.Record.OpenTest() != nil && !s.inService(s.Record.TestRun)) {
		return scaleDownGuards
	}
	return nil
}
