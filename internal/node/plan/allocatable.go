package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// xidExplainsFor is how far apart an Xid and the device plugin's answer to it may be dated.
const xidExplainsFor = 30 * time.Minute

// shortfall compares the Node's offer with the GPUs of a report or, without one, with a count.
func (s *NodeState) shortfall(report *v1alpha1.NodeHealthStatus, otherwise int) stack.Shortfall {
	expected := stack.Expected{Any: otherwise}
	if report != nil && report.GPUsUnknown == "" {
		expected = stack.Expect(report.GPUs)
	}
	return stack.Short(s.Node, s.Resource(), expected)
}

// pluginState also goes by what was missed at first, since a restarted plugin may have lowered the capacity.
func (s *NodeState) pluginState(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	changeable := report != nil && stack.Expect(report.GPUs).Whole < len(report.GPUs) // by MIG or passthrough
	return faultyIf(s.shortfall(report, h.GPUs).Wanted > 0 || (!changeable && s.shortfall(nil, h.GPUs).Wanted > 0))
}

// checksPlugin is true where the agent's service is the device plugin.
func checksPlugin(report *v1alpha1.NodeHealthStatus) bool {
	return report != nil && report.Service.Profile == ladder.ProfileGPUOperator
}

// unallocatable is the shortfall of a node in service.
func (s *NodeState) unallocatable() stack.Shortfall {
	if report := s.report(); !stack.Advertises(s.Node, s.Resource()) || (checksPlugin(report) && report.GPUsUnknown == "") {
		return stack.Shortfall{}
	}
	return s.shortfall(s.report(), 0)
}

// reconcileAllocatable times a shortfall, except while something else explains it.
func (s *NodeState) reconcileAllocatable() {
	r := s.Record
	r.DRA = s.Resource() == ""
	switch explained := r.Gated() || s.upgrading() || (len(r.HoldsOf(record.Fault)) > 0 && r.Hold(codeUnallocatable) == nil); {
	case explained || s.unallocatable().Wanted == 0:
		r.UnallocatableSince = time.Time{}
	case r.UnallocatableSince.IsZero():
		r.UnallocatableSince = s.Now
	}
}

func (s *NodeState) unallocatableDue() time.Time {
	if s.Record.UnallocatableSince.IsZero() {
		return time.Time{}
	}
	return s.Record.UnallocatableSince.Add(s.Pool.Spec.Faults.UnallocatableAfter.Value())
}

// unallocatableFinding gives way to an unknown Xid, since a restart would put that GPU back on offer.
func (s *NodeState) unallocatableFinding() *Finding {
	if !s.reached(s.unallocatableDue()) ||
		slices.ContainsFunc(s.reported(s.report()), func(f Finding) bool { return finding.UnknownXid(f.Code) && s.open(f) }) {
		return nil
	}
	since := s.Record.UnallocatableSince
	f := s.judgedAs(v1alpha1.Finding{Code: codeUnallocatable, Since: metav1.NewMicroTime(since), Message: s.unallocatable().String()},
		v1alpha1.SymptomDevicePlugin, finding.Verdict{Action: restartPlugin, Urgency: finding.JobEnd})
	f.Blameless = f.MinAction == v1alpha1.ActionRestart && afterHarmlessXid(s.report(), since)
	return f
}

// afterHarmlessXid reports whether an Xid that calls for nothing explains a shortfall.
func afterHarmlessXid(report *v1alpha1.NodeHealthStatus, shortfall time.Time) bool {
	return report != nil && slices.ContainsFunc(report.Findings, func(f v1alpha1.Finding) bool {
		row, _ := finding.Of(f.Code, f.Detail)
		return finding.WithdrawsGPU(f.Code) && !finding.UnknownXid(f.Code) && row.Weight() == 0 && shortfall.Sub(f.Since.Time).Abs() < xidExplainsFor
	})
}

// withdrawnForUnknownXid makes a fault of an Xid that gpuward cannot judge, once the device plugin has judged it.
func (s *NodeState) withdrawnForUnknownXid(f v1alpha1.Finding, report *v1alpha1.NodeHealthStatus) bool {
	return finding.UnknownXid(f.Code) && (s.reached(s.unallocatableDue()) || s.Record.Hold(record.FaultID(f)) != nil ||
		(checksPlugin(report) && s.serviceState(report) == faulty))
}

// blameless reports whether the node is held only for what an application has caused.
func (s *NodeState) blameless() bool {
	return s.Record.Quarantined() && !slices.ContainsFunc(s.Record.Holds, func(h record.Hold) bool { return !h.Gate && !h.Blameless })
}

// blamelessAttempt reports whether the intended attempt counts against nothing. If it fails, the next one does.
func (s *NodeState) blamelessAttempt() bool {
	return s.blameless() && s.Record.Incident.Attempt.Action == v1alpha1.ActionRestart
}
