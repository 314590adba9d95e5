package plan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const reasonReleased = "Released"

// GPUHolders are the Node labels that switch off those of the GPU Operator's pods which keep GPUs open.
var GPUHolders = []string{
	"nvidia.com/gpu.deploy.device-plugin", "nvidia.com/gpu.deploy.gpu-feature-discovery",
	"nvidia.com/gpu.deploy.dcgm", "nvidia.com/gpu.deploy.dcgm-exporter",
	"nvidia.com/gpu.deploy.mig-manager", "nvidia.com/gpu.deploy.nvsm",
}

// scaleDownGuards keep autoscalers from deleting a node that looks idle because it is drained.
var scaleDownGuards = []string{"karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

// Marks are the Node's taints, labels and annotations as they should be, apart from the record itself.
type Marks struct {
	Taints              []corev1.Taint
	Labels, Annotations map[string]string
	// Forget is true if the record should go too.
	Forget bool
}

// Marks derives the marks from the record and the step, and notes in the record what it changes.
func (f *Facts) Marks(step task.Step) Marks {
	m := Marks{Taints: slices.Clone(f.Node.Spec.Taints), Labels: map[string]string{}, Annotations: map[string]string{}, Forget: f.letGo}
	maps.Copy(m.Labels, f.Node.Labels)
	maps.Copy(m.Annotations, f.Node.Annotations)
	if f.Pool == nil && !f.letGo {
		return m
	}
	f.markTaints(&m)
	f.Record.Labels = borrow(m.Labels, f.Record.Labels, f.labelsToSwitchOff(), "false")
	f.Record.Annotations = borrow(m.Annotations, f.Record.Annotations, f.guards(step), "true")
	if f.Pause != PauseOf(f.Node.Annotations) {
		set(m.Annotations, v1alpha1.AnnotationPaused, f.Pause)
	}
	if f.reportDone {
		delete(m.Annotations, v1alpha1.AnnotationReport)
	}
	verified, wanted := f.Record.VerifiedBoot, ""
	if f.letGo {
		verified = ""
	} else if step.Agent {
		wanted = "true"
	}
	set(m.Annotations, v1alpha1.AnnotationVerifiedBoot, verified)
	set(m.Annotations, v1alpha1.AnnotationAgentWanted, wanted)
	if step.Phase == v1alpha1.PhaseNeedsHuman && m.Labels[v1alpha1.LabelPhase] != string(step.Phase) {
		f.warn("NeedsHuman", "%s", step.Doing)
	}
	set(m.Labels, v1alpha1.LabelPhase, string(step.Phase))
	return m
}

func set(marks map[string]string, key, value string) {
	if marks[key] = value; value == "" {
		delete(marks, key)
	}
}

func (f *Facts) markTaints(m *Marks) {
	r := f.Record
	var gate, quarantine string
	if r.Gated() {
		gate = string(f.Pool.Spec.Taints.Unverified)
	}
	if r.Quarantined() {
		quarantine = string(f.Pool.Spec.Taints.Quarantined)
	}
	if len(r.Holds) == 0 && r.Gate.Key+r.Quarantine.Key != "" && !f.letGo {
		f.note(reasonReleased, "no hold is left, and the node is in service")
	}
	// Both go before either comes, in case the pool has swapped its keys.
	f.untaint(m, &r.Gate, gate)
	f.untaint(m, &r.Quarantine, quarantine)
	f.taint(m, &r.Gate, gate, " --hold "+contract.HoldUnverified)
	f.taint(m, &r.Quarantine, quarantine, "")
}

func (f *Facts) untaint(m *Marks, mark *record.Taint, wanted string) {
	if mark.Key == "" || mark.Key == wanted {
		return
	}
	if mark.Ours || !f.letGo {
		m.Taints = slices.DeleteFunc(m.Taints, func(t corev1.Taint) bool { return isTaint(t, mark.Key) })
	}
	*mark = record.Taint{}
}

func (f *Facts) taint(m *Marks, mark *record.Taint, key, clearFlags string) {
	switch {
	case key == "":
	case HasTaint(m.Taints, key):
		mark.Key = key
	default:
		if mark.Key == key {
			f.warn("TaintRestored", "the taint was removed while a hold stands, and is back. To release the node: gpuward clear %s%s",
				f.Node.Name, clearFlags)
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

// borrow sets marks that belong to others, and restores those that are no longer wanted, unless
// someone has changed them since. It returns what is left to restore.
func borrow(marks, before map[string]string, wanted []string, value string) map[string]string {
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

// GiveBack restores all the marks of others that gpuward has set. Only the record knows the originals.
func GiveBack(r *record.Record, labels, annotations map[string]string) {
	r.Labels, r.Annotations = borrow(labels, r.Labels, nil, "false"), borrow(annotations, r.Annotations, nil, "true")
}

// labelsToSwitchOff follows from the record alone, so the labels come back after any crash.
func (f *Facts) labelsToSwitchOff() []string {
	incident := f.Record.OpenIncident()
	if incident == nil || incident.Attempt == nil {
		return nil
	}
	if a := incident.Attempt; a.Action != v1alpha1.ActionResetGPU || !a.Evicted || a.Ran {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(GPUHolders), func(key string) bool {
		_, borrowed := f.Record.Labels[key]
		return !borrowed && f.Node.Labels[key] != "true"
	})
}

func (f *Facts) guards(step task.Step) []string {
	if f.hold(record.Maintenance) != nil {
		return scaleDownGuards
	}
	if f.letGo || step.Phase == v1alpha1.PhaseNeedsHuman {
		return nil
	}
	if len(f.Record.HoldsOf(record.Fault))+len(f.recoverable()) > 0 || f.Record.AttemptIn(record.Started) != nil || f.Record.OpenTrial() != nil {
		return scaleDownGuards
	}
	return nil
}
