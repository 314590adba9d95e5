package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// codeStaysNotReady is the one finding that the controller makes itself.
const codeStaysNotReady = "stays-not-ready"

// faultKind is what a finding's code means.
type faultKind struct {
	ladder.Need
	// hard evidence quarantines even while the breaker is open. It is also urgent: jobs are likely to hang.
	hard bool
}

var faultKinds = map[string]faultKind{
	v1alpha1.FindingServiceUnhealthy: {Need: ladder.Need{Symptom: v1alpha1.SymptomService, First: v1alpha1.ActionRestart}},
	v1alpha1.FindingServiceMissing:   {Need: ladder.Need{Symptom: v1alpha1.SymptomService, First: v1alpha1.ActionReinstall}},
	v1alpha1.FindingGPUResetRequired: {Need: ladder.Need{Symptom: v1alpha1.SymptomGPU, First: v1alpha1.ActionResetGPU}, hard: true},
	v1alpha1.FindingGPULost:          {Need: ladder.Need{Symptom: v1alpha1.SymptomGPU, First: v1alpha1.ActionReboot}, hard: true},
	codeStaysNotReady:                {Need: ladder.Need{Symptom: v1alpha1.SymptomNotReady, First: v1alpha1.ActionHook}},
}

// faultID is the id of a finding's hold. The service has one, however it fails.
func faultID(finding v1alpha1.Finding) string {
	switch {
	case faultKinds[finding.Code].Symptom == v1alpha1.SymptomService:
		return "service"
	case finding.Device != "":
		return finding.Code + "/" + finding.Device
	}
	return finding.Code
}

// findings leaves out codes that this release does not know, which a newer agent may send.
func (f *Facts) findings() []v1alpha1.Finding {
	var found []v1alpha1.Finding
	if report := f.report(); report != nil {
		found = slices.DeleteFunc(slices.Clone(report.Findings), func(finding v1alpha1.Finding) bool {
			_, known := faultKinds[finding.Code]
			return !known
		})
	}
	if at := f.notReadyBecomesFault(); !at.IsZero() && !f.Now.Before(at) {
		found = append(found, v1alpha1.Finding{Code: codeStaysNotReady, Message: "the node stays NotReady", Since: metav1.NewMicroTime(at)})
	}
	return found
}

// notReadyBecomesFault is zero unless the node is not Ready and the pool has a hook for that.
func (f *Facts) notReadyBecomesFault() time.Time {
	lost := f.hold(record.NotReady)
	hooked := slices.ContainsFunc(f.Pool.Spec.Repair.Ladder, func(r v1alpha1.Rung) bool {
		return r.Action == v1alpha1.ActionHook && (len(r.For) == 0 || slices.Contains(r.For, v1alpha1.SymptomNotReady))
	})
	if lost == nil || !hooked {
		return time.Time{}
	}
	return lost.Since.Add(f.Pool.Spec.Repair.NotReadyAfter.Value())
}

func (f *Facts) holdFaults() {
	if f.upgrading() {
		return
	}
	for _, finding := range f.findings() {
		id, since := faultID(finding), finding.Since.UTC()
		held := f.Record.Hold(id)
		switch {
		case f.Record.Dismissed[id].Equal(since):
		case held != nil:
			if held.Code != finding.Code || !held.Finding.Equal(since) {
				renewed := *held
				renewed.Code, renewed.Finding, renewed.Message = finding.Code, since, finding.Message
				f.Record.Put(renewed)
			}
		case faultKinds[finding.Code].Symptom == v1alpha1.SymptomService && f.gate() != nil && !f.gate().Inspected:
			// After a boot the service may only need starting, which the first inspection does.
		case f.admits(finding):
			f.Record.Put(record.Hold{
				ID: id, Kind: record.Fault, Since: f.Now, Message: finding.Message,
				Code: finding.Code, Device: finding.Device, Finding: since,
			})
			f.warn("Quarantined", "%s: %s", id, finding.Message)
		}
	}
}

// admits puts a node's first fault to the breaker. Soft evidence quarantines only once it has been counted.
func (f *Facts) admits(finding v1alpha1.Finding) bool {
	if len(f.Record.HoldsOf(record.Fault)) > 0 || f.requested(contract.WorkflowRepair) ||
		brakes.Admits(f.Pool, f.Node.Name, finding.Since.Time, f.Now) {
		return true
	}
	f.Uncounted = !brakes.Tripped(f.Pool)
	return faultKinds[finding.Code].hard
}

// state is what the evidence says of a fault, from the best to the worst.
type state int

const (
	cured state = iota
	unknown
	faulty
)

// stateOf needs positive evidence for a cure: the absence of a finding is not enough.
func (f *Facts) stateOf(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	switch symptom := faultKinds[h.Code].Symptom; {
	case symptom == v1alpha1.SymptomNotReady:
		if f.ready() {
			return cured
		}
		return faulty
	case report == nil || symptom == "":
		return unknown
	case symptom == v1alpha1.SymptomService:
		return serviceState(report)
	case slices.ContainsFunc(report.Findings, func(finding v1alpha1.Finding) bool { return faultID(finding) == h.ID }):
		return faulty
	case report.GPUsUnknown != "":
		return unknown
	case len(report.GPUs) < f.expectedGPUs():
		return faulty // after a reboot, a lost GPU is simply not there
	}
	return cured
}

func serviceState(report *v1alpha1.NodeHealthStatus) state {
	switch report.Service.State {
	case v1alpha1.ServiceHealthy, v1alpha1.ServiceNone:
		return cured
	case v1alpha1.ServiceUnhealthy:
		return faulty
	default:
		return unknown
	}
}

func (f *Facts) faultsIn(want state) []record.Hold {
	return slices.DeleteFunc(f.Record.HoldsOf(record.Fault), func(h record.Hold) bool { return f.stateOf(h, f.report()) != want })
}

// dismiss drops a fault's hold so that a late copy of the same finding does not raise it again.
func (f *Facts) dismiss(h record.Hold) {
	if f.Record.Dismissed == nil {
		f.Record.Dismissed = map[string]time.Time{}
	}
	f.Record.Dismissed[h.ID] = h.Finding
	f.Record.Drop(h.ID)
}
