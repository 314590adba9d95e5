package plan

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/brakes"
	"github.com/gpuward/gpuward/internal/ladder"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/verdict"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxFaults keeps a storm of findings within the record. The rest are raised as these are cured.
const maxFaults = 16

// open reports whether the finding calls for action, and has been neither cured nor cleared.
func (f *Facts) open(finding Finding) bool {
	dismissed, ok := f.Record.Dismissed[finding.ID]
	remembered := finding.Logged && finding.Dismissed
	return finding.First != "" && !remembered && (!ok || !dismissed.Equal(finding.Since.Time))
}

func (f *Facts) holdFaults() {
	f.followAllocatable()
	f.forgetEndedConditions()
	if f.upgrading() || f.inMaintenance() {
		return
	}
	for _, finding := range f.Findings() {
		hold := record.Hold{
			ID: finding.ID, Kind: record.Fault, Since: f.Now, Message: finding.Message, Boot: f.boot(), Remedy: finding.Remedy,
			Code: finding.Code, Device: finding.Device, Logged: finding.Logged, Finding: finding.Since.UTC(),
		}
		switch finding.Symptom {
		case v1alpha1.SymptomGPU:
			hold.GPUs = f.knownGPUs()
		case v1alpha1.SymptomDevicePlugin:
			hold.GPUs = f.unallocatable()
		default:
		}
		switch held := f.Record.Hold(finding.ID); {
		case held != nil && held.Finding.Equal(hold.Finding) && held.Code == hold.Code:
			held.Remedy = hold.Remedy // the pool's rules may have changed
		case held != nil:
			hold.Since, hold.Marked, hold.Evicted, hold.GPUs = held.Since, held.Marked, held.Evicted, max(hold.GPUs, held.GPUs)
			f.Record.Put(hold)
		case !f.open(finding) || f.crowdedOut(finding):
		case finding.Code == verdict.InitFailed && f.gpuState(hold, f.report()) == cured && len(f.report().GPUs) >= hold.GPUs:
			f.dismiss(hold) // a driver's rollout must not open the breaker
		case finding.Symptom == v1alpha1.SymptomService && f.gate() != nil && !f.gate().Inspected:
			// After a boot the service may only need starting, which the first inspection does.
		case f.admits(finding):
			f.Record.Put(hold)
			f.warn("Quarantined", "%s: %s", finding.ID, finding.Message)
		}
	}
}

// crowdedOut is never true for a finding graver than all that are held, whose lines their repair could erase.
func (f *Facts) crowdedOut(finding Finding) bool {
	held := f.Record.HoldsOf(record.Fault)
	return len(held) >= maxFaults && slices.ContainsFunc(held, func(h record.Hold) bool { return ladder.Severity(h.First) >= ladder.Severity(finding.First) })
}

// forgetEndedConditions lets a condition count again however soon it returns. Its time has whole seconds, or is absent.
func (f *Facts) forgetEndedConditions() {
	for id := range f.Record.Dismissed {
		if strings.HasPrefix(id, codeCondition+":") && f.conditionState(id) == cured {
			delete(f.Record.Dismissed, id)
		}
	}
}

// knownGPUs counts those that NVML lists and those that an open finding names. A node that has no
// inventory yet must still not pass without the GPU that failed.
func (f *Facts) knownGPUs() int {
	addresses := map[string]bool{}
	for _, gpu := range f.report().GPUs {
		addresses[gpu.Address] = true
	}
	for _, finding := range f.reported(f.report()) {
		// NVML lists no switch, and no card of AMD's.
		if finding.Device != "" && f.open(finding) && !strings.HasPrefix(finding.Code, "sxid-") && !strings.HasPrefix(finding.Code, "amdgpu-") {
			addresses[finding.Device] = true
		}
	}
	return len(addresses)
}

// admits puts a node's first fault to the breaker. Soft evidence quarantines only once it has been counted.
func (f *Facts) admits(finding Finding) bool {
	if len(f.Record.HoldsOf(record.Fault)) > 0 || f.requested(contract.WorkflowRepair) || finding.Code == codeReported ||
		brakes.Admits(f.Pool, f.Node.Name, finding.Since.Time, f.Now) {
		return true
	}
	f.Uncounted = !brakes.Tripped(f.Pool)
	return finding.Hard
}

// Braked returns the findings that would hold the node but for the open breaker.
func (f *Facts) Braked() (ids []string) {
	if !brakes.Tripped(f.Pool) || f.upgrading() || f.inMaintenance() || len(f.Record.HoldsOf(record.Fault)) > 0 {
		return nil
	}
	for _, finding := range f.Findings() {
		if f.open(finding) {
			ids = append(ids, finding.ID)
		}
	}
	return ids
}

// state is what the evidence says of a fault, from the best to the worst.
type state int

const (
	cured state = iota
	unknown
	faulty
)

func faultyIf(bad bool) state {
	if bad {
		return faulty
	}
	return cured
}

// stateOf needs positive evidence for a cure: the absence of a finding is not enough.
func (f *Facts) stateOf(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	switch {
	case h.Symptom != "" && h.First == "":
		return cured // a rule now calls it harmless
	case h.Symptom == v1alpha1.SymptomNotReady:
		return faultyIf(!f.ready())
	case h.Symptom == v1alpha1.SymptomDevicePlugin:
		return f.pluginState(h, report)
	case h.Code == codeReported:
		return faultyIf(f.personsFinding() != nil && !f.repaired(h))
	case h.Code == codeCondition:
		return f.conditionState(h.ID)
	case report == nil:
		return unknown
	case h.Symptom == v1alpha1.SymptomService:
		return serviceState(report)
	case h.Symptom == v1alpha1.SymptomGPU:
		return f.gpuState(h, report)
	}
	return unknown // a symptom of a later release
}

// repaired reports whether a fault that shows in no state has had the repair that it needs.
func (f *Facts) repaired(h record.Hold) bool {
	// GPUs fail to start while their driver is being changed. One that stays away is missed in the count.
	excused := h.Code == verdict.InitFailed && (changesDriver(f.Record.AttemptIn(record.Started)) || h.Finding.Before(f.Record.DriverChanged))
	return h.First != ladder.Human && (h.Repaired || h.Boot != f.boot() || excused)
}

func (f *Facts) gpuState(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	still := slices.ContainsFunc(f.reported(report), func(finding Finding) bool {
		return finding.ID == h.ID && (!h.Logged || !finding.Since.Time.Equal(h.Finding))
	})
	switch {
	case still || (h.Logged && !f.repaired(h)):
		return faulty
	case report.GPUsUnknown != "":
		return unknown
	case len(report.GPUs) < f.expectedGPUs():
		return faulty // after a reboot, a lost GPU is simply not there
	case slices.ContainsFunc(f.unconfirmed(report), func(finding Finding) bool { return finding.ID == h.ID }):
		return unknown
	}
	return cured
}

// pluginState does not go by the capacity, which a restarted plugin may have lowered to what is allocatable.
func (f *Facts) pluginState(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	present := h.GPUs
	if report != nil && report.GPUsUnknown == "" {
		present = wholeGPUs(report)
	}
	return faultyIf(f.Resource() != "" && f.allocatable() < present)
}

func (f *Facts) conditionState(id string) state {
	for _, fault := range f.Pool.Spec.Faults.Conditions {
		if id != codeCondition+":"+fault.Type {
			continue
		}
		if f.condition(fault.Type).Status == corev1.ConditionUnknown {
			return unknown
		}
		return faultyIf(!f.conditionDue(fault).IsZero())
	}
	return cured // the pool no longer lists it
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

// dismiss drops a fault's hold so that the same finding does not raise it again.
func (f *Facts) dismiss(h record.Hold) {
	f.Record.Drop(h.ID)
	if h.Code == codeReported {
		f.reportDone = true // the annotation goes in the same patch
		return
	}
	if f.Record.Dismissed == nil {
		f.Record.Dismissed = map[string]time.Time{}
	}
	f.Record.Dismissed[h.ID] = h.Finding
}
