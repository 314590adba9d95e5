package plan

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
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
const restartPlugin finding.Action = "restart"

var firstRungs = map[finding.Action]v1alpha1.Action{
	restartPlugin: v1alpha1.ActionRestart,
	finding.Reset: v1alpha1.ActionResetGPU, finding.Reboot: v1alpha1.ActionReboot, finding.Human: ladder.Human,
	// Only a pool gives these.
	"power-cycle": v1alpha1.ActionPowerCycle, "replace": v1alpha1.ActionReplace,
}

// Findings are all that is wrong with the node now, those that call for no action too, the most serious first.
func (s *NodeState) Findings() []Finding {
	found := slices.Concat(s.reported(s.report()), s.conditionFindings())
	for _, find := range []func() *Finding{s.missingFinding, s.reportedByPerson, s.unallocatableFinding, s.notReadyFinding, s.slowFinding} {
		if f := find(); f != nil {
			found = append(found, *f)
		}
	}
	slices.SortStableFunc(found, func(a, b Finding) int { return ladder.Severity(b.MinAction) - ladder.Severity(a.MinAction) })
	return found
}

// reported judges the agent's findings. It leaves out codes that only a newer release knows.
func (s *NodeState) reported(report *v1alpha1.NodeHealthStatus) []Finding {
	if report == nil {
		return nil
	}
	var found []Finding
	for _, f := range report.Findings {
		service := Finding{Finding: f, ID: "service", Remedy: record.Remedy{Symptom: v1alpha1.SymptomService, MinAction: v1alpha1.ActionRestart}}
		switch builtIn, known := finding.Of(f.Code, f.Detail); {
		case f.Code == v1alpha1.FindingServiceUnhealthy && s.ignoresService(report):
		case f.Code == v1alpha1.FindingServiceUnhealthy:
			service.Blameless = checksPlugin(report) && afterHarmlessXid(report, f.Since.Time)
			found = append(found, service)
		case f.Code == v1alpha1.FindingServiceMissing:
			service.MinAction = v1alpha1.ActionReinstall
			found = append(found, service)
		case s.beforeAdoption(f): // what is still wrong shows in the GPU's state
		case outdated(f, report), s.modeOf(f.Code) == v1alpha1.SourceOff:
		case s.withdrawnForUnknownXid(f, report):
			found = append(found, *s.judgedAs(f, builtIn.Symptom, finding.Verdict{Action: finding.Reset, Urgency: finding.JobEnd}))
		case known && !f.Unconfirmed:
			found = append(found, *s.judgedAs(f, builtIn.Symptom, builtIn.Verdict))
		}
	}
	return found
}

// outdated is true for what only an earlier agent reports. It was harmless then, and would now take a healthy node out.
func outdated(f v1alpha1.Finding, report *v1alpha1.NodeHealthStatus) bool {
	switch row, _ := finding.Of(f.Code, f.Detail); {
	case f.Code == finding.Xid(171) || f.Code == finding.Xid(172):
		return slices.ContainsFunc(report.Findings, func(leader v1alpha1.Finding) bool {
			return leader.Code == finding.Xid(48) && leader.Device == f.Device && leader.Since.Sub(f.Since.Time).Abs() < time.Minute
		})
	case f.Detail == finding.DetailPending:
		return partitioned(report, f.Device)
	default:
		return f.Logged && row.Passes
	}
}

func partitioned(report *v1alpha1.NodeHealthStatus, address string) bool {
	return slices.ContainsFunc(report.GPUs, func(gpu v1alpha1.GPU) bool { return gpu.MIG && gpu.Address == address })
}

// unconfirmed returns the findings that would call for action, and of which no reading has told since a repair.
func (s *NodeState) unconfirmed(report *v1alpha1.NodeHealthStatus) (found []Finding) {
	for _, f := range report.Findings {
		if builtIn, known := finding.Of(f.Code, f.Detail); known && f.Unconfirmed && !outdated(f, report) {
			if judged := s.judgedAs(f, builtIn.Symptom, builtIn.Verdict); s.open(*judged) {
				found = append(found, *judged)
			}
		}
	}
	return found
}

func (s *NodeState) unconfirmedProblem(report *v1alpha1.NodeHealthStatus) string {
	if found := s.unconfirmed(report); len(found) > 0 {
		return "no reading shows the cure of " + found[0].ID
	}
	return ""
}

// beforeAdoption is false in an observing pool, which shows all that the log has.
func (s *NodeState) beforeAdoption(f v1alpha1.Finding) bool {
	return s.Pool.Spec.Mode == v1alpha1.ModeEnforce && s.Record.PassesOver(f)
}

func (s *NodeState) readOldLines() {
	if old, report := s.Record.OldLines, s.report(); old != nil && !old.Read && report != nil && report.KernelLogUnknown == "" {
		s.Record.ReadOldLines(report.Findings)
	}
}

// Ignored says why a finding that may call for a repair holds nothing, or "".
func (s *NodeState) Ignored(f Finding) string {
	switch {
	case s.modeOf(f.Code) == v1alpha1.SourceReport:
		return "the pool's faults.sources only report its source"
	case f.MinAction == "" && f.Detail == finding.DetailUnknown:
		return "gpuward does not know what it means"
	case f.MinAction == "" || s.open(f):
		return ""
	}
	return "it was cured or cleared"
}

// PassedOver returns the agent's findings that Findings leaves out, each with the reason.
func (s *NodeState) PassedOver() (findings []v1alpha1.Finding, reasons []string) {
	for _, f := range cmp.Or(s.report(), &v1alpha1.NodeHealthStatus{}).Findings {
		var why string
		switch _, known := finding.Of(f.Code, f.Detail); {
		case f.Code == v1alpha1.FindingServiceUnhealthy || f.Code == v1alpha1.FindingServiceMissing:
		case s.beforeAdoption(f):
			why = "it was logged before the pool began to enforce"
		case s.modeOf(f.Code) == v1alpha1.SourceOff:
			why = "the pool's faults.sources turn its source off"
		case !known:
			why = "this release does not know its code"
		case f.Unconfirmed:
			why = "no reading has told of it since a reset or a reboot"
		}
		if why != "" {
			findings, reasons = append(findings, f), append(reasons, why)
		}
	}
	return findings, reasons
}

// judgedAs applies the pool's rules over the built-in verdict.
func (s *NodeState) judgedAs(f v1alpha1.Finding, symptom v1alpha1.Symptom, v finding.Verdict) *Finding {
	override, err := s.Rules.Judge(
		policy.Finding{Code: f.Code, Detail: f.Detail, Device: f.Device, Message: f.Message, Logged: f.Logged},
		policy.Node{Name: s.Node.Name, Labels: s.Node.Labels})
	if err != nil {
		s.RuleError = err
	}
	if override != nil {
		v.Action, v.Urgency = finding.Action(override.Action), finding.Urgency(override.Urgency)
	}
	if s.modeOf(f.Code) != v1alpha1.SourceAct {
		v.Action = finding.None
	}
	return &Finding{Finding: f, ID: record.FaultID(f), Remedy: record.Remedy{
		Symptom:         symptom,
		MinAction:       firstRungs[v.Action],
		Urgent:          v.Urgency != finding.JobEnd,
		WaitForJobs:     v.Urgency == finding.JobEnd,
		BypassesBreaker: v.BypassesBreaker,
		FollowsService:  v.FollowsService,
		Blameless:       s.sharesPortLoss(f),
	}}
}

// missingFinding compares what NVML lists with what was enrolled, and with what the pool expects.
// A verification does that for itself.
func (s *NodeState) missingFinding() *Finding {
	report, enrolled := s.report(), len(s.Record.Inventory)
	if report == nil || report.GPUsUnknown != "" || s.gate() != nil || hasLostGPU(report) || s.modeOf(codeGPUMissing) == v1alpha1.SourceOff {
		return nil
	}
	var v finding.Verdict
	switch expected := int(s.Pool.Spec.Verification.GPUs); {
	case len(report.GPUs) < enrolled:
		v = finding.Verdict{Action: finding.Reboot, Urgency: finding.Now, BypassesBreaker: true}
	case len(report.GPUs) < expected && expected > 1:
		v = finding.Verdict{Action: finding.Human, Urgency: finding.JobEnd}
	default:
		return nil
	}
	// It has no time of its own. The count stands in, so that a clear lasts until another GPU goes.
	since := metav1.NewMicroTime(s.Node.CreationTimestamp.Add(time.Duration(len(report.GPUs)) * time.Microsecond))
	return s.judgedAs(v1alpha1.Finding{Code: codeGPUMissing, Message: s.tooFewGPUs(report), Since: since}, v1alpha1.SymptomGPU, v)
}

func hasLostGPU(report *v1alpha1.NodeHealthStatus) bool {
	return slices.ContainsFunc(report.Findings, func(f v1alpha1.Finding) bool { return f.Code == v1alpha1.FindingGPULost })
}

// reportedByPerson is the report annotation. Like a logged fault, it ends only by repair or by a person.
func (s *NodeState) reportedByPerson() *Finding {
	report, reported := s.annotation(v1alpha1.AnnotationReport)
	if !reported || s.removeReport {
		return nil
	}
	message, since := cmp.Or(text.Line(report, record.MaxMessage), "no reason given"), s.Now
	if held := s.Record.Hold(codeReported); held != nil && held.Message == message {
		since = held.Finding
	}
	f := v1alpha1.Finding{Code: codeReported, Logged: true, Message: message, Since: metav1.NewMicroTime(since)}
	judged := s.judgedAs(f, v1alpha1.SymptomOutside, finding.Verdict{Action: finding.Human, Urgency: finding.JobEnd})
	if judged.MinAction == "" {
		return nil // without a hold it has no date, and would be news at every look
	}
	return judged
}

func (s *NodeState) repairsNotReady() bool {
	return slices.ContainsFunc(s.Pool.Spec.Repair.Ladder, func(r v1alpha1.Rung) bool {
		return ladder.TraitsOf(r.Action).WorksWhileDown && (len(r.For) == 0 || slices.Contains(r.For, v1alpha1.SymptomNotReady))
	})
}

// notReadyDue is zero unless the node alone is not Ready, and the pool has a rung for that.
func (s *NodeState) notReadyDue() time.Time {
	lost := s.hold(record.NotReady)
	if lost == nil || lost.Blameless || !s.repairsNotReady() {
		return time.Time{}
	}
	return lost.Since.Add(s.Pool.Spec.Repair.NotReadyAfter.Value())
}

func (s *NodeState) notReadyFinding() *Finding {
	if !s.reached(s.notReadyDue()) {
		return nil
	}
	return &Finding{
		ID: codeStaysNotReady, Remedy: record.Remedy{Symptom: v1alpha1.SymptomNotReady, MinAction: v1alpha1.ActionHook},
		Finding: v1alpha1.Finding{Code: codeStaysNotReady, Message: "the node stays NotReady", Since: metav1.NewMicroTime(s.hold(record.NotReady).Since)},
	}
}

// findingsDue are the times at which something that lasts becomes a finding.
func (s *NodeState) findingsDue() []time.Time {
	times := []time.Time{s.notReadyDue(), s.unallocatableDue()}
	for _, fault := range s.Pool.Spec.Faults.Conditions {
		times = append(times, s.conditionDue(fault))
	}
	return times
}

func (s *NodeState) reached(at time.Time) bool { return !at.IsZero() && !s.Now.Before(at) }
