package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/policy"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/internal/verdict"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The codes of the findings that the controller makes itself.
const (
	codeStaysNotReady = "stays-not-ready"
	codeGPUMissing    = "gpu-missing"
	codeUnallocatable = "gpus-unallocatable"
	codeCondition     = "condition"
	codeReported      = "reported"
)

// Finding is a finding with its verdict.
type Finding struct {
	v1alpha1.Finding
	record.Remedy
	// ID is the id of the hold that it raises.
	ID string
}

// restartPlugin is the one built-in verdict that a rule cannot give.
const restartPlugin verdict.Action = "restart"

var firstRungs = map[verdict.Action]v1alpha1.Action{
	restartPlugin: v1alpha1.ActionRestart,
	verdict.Reset: v1alpha1.ActionResetGPU, verdict.Reboot: v1alpha1.ActionReboot, verdict.Human: ladder.Human,
}

// Findings are all that is wrong with the node now, those that call for no action too, the most serious first.
func (f *Facts) Findings() []Finding {
	found := slices.Concat(f.reported(f.report()), f.conditionFindings())
	for _, find := range []func() *Finding{f.missingFinding, f.personsFinding, f.unallocatableFinding, f.notReadyFinding} {
		if finding := find(); finding != nil {
			found = append(found, *finding)
		}
	}
	slices.SortStableFunc(found, func(a, b Finding) int { return ladder.Severity(b.First) - ladder.Severity(a.First) })
	return found
}

// reported judges the agent's findings. It leaves out codes that only a newer release knows.
func (f *Facts) reported(report *v1alpha1.NodeHealthStatus) []Finding {
	if report == nil {
		return nil
	}
	var found []Finding
	for _, finding := range report.Findings {
		service := Finding{Finding: finding, ID: "service", Remedy: record.Remedy{Symptom: v1alpha1.SymptomService, First: v1alpha1.ActionRestart}}
		switch builtIn, known := verdict.Of(finding.Code, finding.Detail); {
		case finding.Code == v1alpha1.FindingServiceUnhealthy:
			found = append(found, service)
		case finding.Code == v1alpha1.FindingServiceMissing:
			service.First = v1alpha1.ActionReinstall
			found = append(found, service)
		case finding.Logged && f.beforeAdoption(finding.Since.Time):
			// Someone may have dealt with it long ago. What is still wrong shows in the GPU's state.
		case known && !finding.Unconfirmed:
			found = append(found, *f.judgedAs(finding, v1alpha1.SymptomGPU, builtIn))
		}
	}
	return found
}

// unconfirmed returns the findings that would call for action, and of which no reading has told since a repair.
func (f *Facts) unconfirmed(report *v1alpha1.NodeHealthStatus) (found []Finding) {
	for _, finding := range report.Findings {
		if builtIn, known := verdict.Of(finding.Code, finding.Detail); known && finding.Unconfirmed {
			if judged := f.judgedAs(finding, v1alpha1.SymptomGPU, builtIn); f.open(*judged) {
				found = append(found, *judged)
			}
		}
	}
	return found
}

func (f *Facts) unconfirmedProblem(report *v1alpha1.NodeHealthStatus) string {
	if found := f.unconfirmed(report); len(found) > 0 {
		return "no reading shows the cure of " + found[0].ID
	}
	return ""
}

// beforeAdoption is false in an observing pool, which shows all that the log has.
func (f *Facts) beforeAdoption(at time.Time) bool {
	return f.Pool.Spec.Mode == v1alpha1.ModeEnforce && at.Before(f.Record.Adopted)
}

// judgedAs applies the pool's rules over the built-in verdict.
func (f *Facts) judgedAs(finding v1alpha1.Finding, symptom v1alpha1.Symptom, v verdict.Verdict) *Finding {
	override, err := f.Rules.Judge(
		policy.Finding{Code: finding.Code, Detail: finding.Detail, Device: finding.Device, Message: finding.Message, Logged: finding.Logged},
		policy.Node{Name: f.Node.Name, Labels: f.Node.Labels})
	if err != nil {
		f.RuleError = err
	}
	if override != nil {
		v.Action, v.Urgency = verdict.Action(override.Action), verdict.Urgency(override.Urgency)
	}
	return &Finding{Finding: finding, ID: record.FaultID(finding), Remedy: record.Remedy{
		Symptom: symptom, First: firstRungs[v.Action], Urgent: v.Urgency != verdict.JobEnd, Patient: v.Urgency == verdict.JobEnd, Hard: v.Hard,
	}}
}

// missingFinding compares what NVML lists with what was enrolled, and with what the pool expects.
// A verification does that for itself.
func (f *Facts) missingFinding() *Finding {
	report, enrolled := f.report(), len(f.Record.Inventory)
	if report == nil || report.GPUsUnknown != "" || f.gate() != nil || hasLostGPU(report) {
		return nil
	}
	var v verdict.Verdict
	switch expected := int(f.Pool.Spec.Verification.GPUs); {
	case len(report.GPUs) < enrolled:
		v = verdict.Verdict{Action: verdict.Reboot, Urgency: verdict.Now, Hard: true}
	case len(report.GPUs) < expected && expected > 1:
		v = verdict.Verdict{Action: verdict.Human, Urgency: verdict.JobEnd}
	default:
		return nil
	}
	// It has no time of its own. The count stands in, so that a clear lasts until another GPU goes.
	since := metav1.NewMicroTime(f.Node.CreationTimestamp.Add(time.Duration(len(report.GPUs)) * time.Microsecond))
	return f.judgedAs(v1alpha1.Finding{Code: codeGPUMissing, Message: f.tooFewGPUs(report), Since: since}, v1alpha1.SymptomGPU, v)
}

func hasLostGPU(report *v1alpha1.NodeHealthStatus) bool {
	return slices.ContainsFunc(report.Findings, func(finding v1alpha1.Finding) bool { return finding.Code == v1alpha1.FindingGPULost })
}

func (f *Facts) condition(name string) corev1.NodeCondition {
	if i := slices.IndexFunc(f.Node.Status.Conditions, func(c corev1.NodeCondition) bool { return string(c.Type) == name }); i >= 0 {
		return f.Node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// conditionDue is when the condition becomes a fault, or zero if it shows no trouble.
func (f *Facts) conditionDue(fault v1alpha1.ConditionFault) time.Time {
	c := f.condition(fault.Type)
	if string(c.Status) != fault.Status {
		return time.Time{}
	}
	return cmp.Or(c.LastTransitionTime, f.Node.CreationTimestamp).UTC().Add(fault.For.Value())
}

func (f *Facts) conditionFindings() []Finding {
	var found []Finding
	for _, fault := range f.Pool.Spec.Faults.Conditions {
		if due := f.conditionDue(fault); f.reached(due) {
			c := f.condition(fault.Type)
			finding := v1alpha1.Finding{
				Code: codeCondition, Detail: fault.Type, Since: metav1.NewMicroTime(due.Add(-fault.For.Value())),
				Message: text.Line(cmp.Or(strings.Trim(c.Reason+": "+c.Message, ": "), "its status is "+fault.Status), record.MaxMessage),
			}
			v := verdict.Verdict{Action: verdict.Action(fault.Action), Urgency: verdict.Urgency(fault.Urgency)}
			found = append(found, *f.judgedAs(finding, v1alpha1.SymptomOutside, v))
		}
	}
	return found
}

// personsFinding is the report annotation. Like a logged fault, it ends only by repair or by a person.
func (f *Facts) personsFinding() *Finding {
	report, reported := f.Node.Annotations[v1alpha1.AnnotationReport]
	if !reported || f.reportDone {
		return nil
	}
	message, since := cmp.Or(text.Line(report, record.MaxMessage), "no reason given"), f.Now
	if held := f.Record.Hold(codeReported); held != nil && held.Message == message {
		since = held.Finding
	}
	finding := v1alpha1.Finding{Code: codeReported, Logged: true, Message: message, Since: metav1.NewMicroTime(since)}
	judged := f.judgedAs(finding, v1alpha1.SymptomOutside, verdict.Verdict{Action: verdict.Human, Urgency: verdict.JobEnd})
	if judged.First == "" {
		return nil // without a hold it has no date, and would be news at every look
	}
	return judged
}

// unallocatable returns how many GPUs are there if that is more than are allocatable, else 0.
func (f *Facts) unallocatable() int {
	capacity, advertised := f.Node.Status.Capacity[corev1.ResourceName(f.Resource())]
	present := int(capacity.Value())
	if report := f.report(); report != nil && report.GPUsUnknown == "" {
		if present = wholeGPUs(report); report.Service.Profile == ladder.ProfileGPUOperator {
			return 0 // that profile's own check is this one
		}
	}
	if !advertised || f.allocatable() >= present {
		return 0
	}
	return present
}

// followAllocatable times a shortfall, except while something else explains it.
func (f *Facts) followAllocatable() {
	r := f.Record
	switch explained := r.Gated() || f.upgrading() || (len(r.HoldsOf(record.Fault)) > 0 && r.Hold(codeUnallocatable) == nil); {
	case explained || f.unallocatable() == 0:
		r.Short = time.Time{}
	case r.Short.IsZero():
		r.Short = f.Now
	}
}

func (f *Facts) unallocatableDue() time.Time {
	if f.Record.Short.IsZero() {
		return time.Time{}
	}
	return f.Record.Short.Add(f.Pool.Spec.Faults.UnallocatableAfter.Value())
}

func (f *Facts) unallocatableFinding() *Finding {
	if !f.reached(f.unallocatableDue()) {
		return nil
	}
	return f.judgedAs(v1alpha1.Finding{
		Code: codeUnallocatable, Since: metav1.NewMicroTime(f.Record.Short),
		Message: fmt.Sprintf("%d of %d %s are allocatable", f.allocatable(), f.unallocatable(), f.Resource()),
	}, v1alpha1.SymptomDevicePlugin, verdict.Verdict{Action: restartPlugin, Urgency: verdict.JobEnd})
}

// notReadyDue is zero unless the node is not Ready and the pool has a hook for that.
func (f *Facts) notReadyDue() time.Time {
	lost := f.hold(record.NotReady)
	hooked := slices.ContainsFunc(f.Pool.Spec.Repair.Ladder, func(r v1alpha1.Rung) bool {
		return r.Action == v1alpha1.ActionHook && (len(r.For) == 0 || slices.Contains(r.For, v1alpha1.SymptomNotReady))
	})
	if lost == nil || !hooked {
		return time.Time{}
	}
	return lost.Since.Add(f.Pool.Spec.Repair.NotReadyAfter.Value())
}

func (f *Facts) notReadyFinding() *Finding {
	if !f.reached(f.notReadyDue()) {
		return nil
	}
	return &Finding{
		ID: codeStaysNotReady, Remedy: record.Remedy{Symptom: v1alpha1.SymptomNotReady, First: v1alpha1.ActionHook},
		Finding: v1alpha1.Finding{Code: codeStaysNotReady, Message: "the node stays NotReady", Since: metav1.NewMicroTime(f.hold(record.NotReady).Since)},
	}
}

// findingsDue are the times at which something that lasts becomes a finding.
func (f *Facts) findingsDue() []time.Time {
	times := []time.Time{f.notReadyDue(), f.unallocatableDue()}
	for _, fault := range f.Pool.Spec.Faults.Conditions {
		times = append(times, f.conditionDue(fault))
	}
	return times
}

func (f *Facts) reached(at time.Time) bool { return !at.IsZero() && !f.Now.Before(at) }
