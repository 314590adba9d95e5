package plan

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxFaults keeps a storm of findings within the record. The rest are raised as these are cured.
const maxFaults = 16

// open reports whether the finding calls for action, and has been neither cured nor cleared.
func (s *NodeState) open(f Finding) bool {
	dismissed, ok := s.Record.Dismissed[f.ID]
	remembered := f.Logged && f.Dismissed
	return f.MinAction != "" && !remembered && (!ok || !dismissed.Equal(f.Since.Time))
}

func (s *NodeState) holdFaults() {
	s.reconcileAllocatable()
	s.reconcileConditions()
	s.readOldLines()
	s.forgetSuppressed()
	if s.upgrading() || s.othersAtWork() || s.halfChanged() {
		return
	}
	for _, f := range s.Findings() {
		hold := record.Hold{
			ID: f.ID, Kind: record.Fault, Since: s.Now, Message: f.Message, Boot: s.boot(), Remedy: f.Remedy,
			Code: f.Code, Device: f.Device, Logged: f.Logged, Finding: f.Since.UTC(),
		}
		switch f.Symptom {
		case v1alpha1.SymptomGPU:
			hold.GPUs = s.knownGPUs()
		case v1alpha1.SymptomDevicePlugin:
			hold.GPUs = s.unallocatable().Wanted
		default:
		}
		switch held := s.Record.Hold(f.ID); {
		case held != nil && held.Finding.Equal(hold.Finding) && held.Code == hold.Code:
			held.Remedy = hold.Remedy // the pool's rules may have changed
		case held != nil:
			hold.Since, hold.Marked, hold.Evicted, hold.GPUs = held.Since, held.Marked, held.Evicted, max(hold.GPUs, held.GPUs)
			hold.Renewed, hold.Saved = s.Now, held.Saved
			s.Record.Put(hold)
		case !s.open(f) || s.crowdedOut(f):
		case f.Code == finding.InitFailed && s.gpuState(hold, s.report()) == cured && len(s.report().GPUs) >= hold.GPUs:
			s.dismiss(hold) // a driver's rollout must not open the breaker
		case (f.Symptom == v1alpha1.SymptomService || f.FollowsService) && s.gate() != nil && !s.gate().Inspected:
			// After a boot the service may only need starting, which the first inspection does.
		case s.admits(f):
			s.Record.Put(hold)
			s.warn(record.ReasonQuarantined, "%s: %s", f.ID, f.Message)
			s.countReturn(f.ID)
		}
	}
}

// crowdedOut is never true for a finding graver than all that are held, whose lines their repair could erase.
func (s *NodeState) crowdedOut(f Finding) bool {
	held := s.Record.HoldsOf(record.Fault)
	return len(held) >= maxFaults &&
		slices.ContainsFunc(held, func(h record.Hold) bool { return ladder.Severity(h.MinAction) >= ladder.Severity(f.MinAction) })
}

// knownGPUs counts those that NVML lists and those that an open finding names. A node that has no
// inventory yet must still not pass without the GPU that failed.
func (s *NodeState) knownGPUs() int {
	addresses := map[string]bool{}
	for _, gpu := range s.report().GPUs {
		addresses[gpu.Address] = true
	}
	for _, f := range s.reported(s.report()) {
		if kind, _ := finding.Of(f.Code, f.Detail); kind.InInventory && f.Device != "" && s.open(f) {
			addresses[f.Device] = true
		}
	}
	return len(addresses)
}

// admits puts a node's first fault to the breaker. Soft evidence quarantines only once it has been counted.
func (s *NodeState) admits(f Finding) bool {
	since, reset := f.Since.Time, text.Digest(s.Pool.Status.Breaker.Reset)
	if s.Record.Suppressed != "" && s.Record.Suppressed != reset {
		since = time.Time{} // the last reset came after it, whatever the node's clock says
	}
	out := len(s.Record.HoldsOf(record.Fault)) > 0 || s.hold(record.Flapping) != nil || s.deleting() || s.hold(record.Planned) != nil
	if out || s.requested(contract.WorkflowRepair) || f.Code == codeReported || budget.BreakerAdmits(s.Pool, s.Node.Name, since, s.Now) {
		return true
	}
	// The first nodes that lose a port with a switch cannot know that yet.
	if (f.Blameless || LosesPort(f.Code)) && !budget.BreakerOpen(s.Pool) {
		return true
	}
	s.NeedsBreakerCount = !budget.BreakerOpen(s.Pool)
	if !s.NeedsBreakerCount && !f.BypassesBreaker && f.Since.After(s.Now) {
		s.Record.Suppressed = reset
	}
	return f.BypassesBreaker
}

func (s *NodeState) forgetSuppressed() {
	if s.Record.Suppressed != "" && (len(s.Record.HoldsOf(record.Fault)) > 0 || !slices.ContainsFunc(s.Findings(), s.open)) {
		s.Record.Suppressed = ""
	}
}

// SuppressedFindings returns the findings that would hold the node but for the open breaker.
func (s *NodeState) SuppressedFindings() (ids []string) {
	if !budget.BreakerOpen(s.Pool) || s.upgrading() || s.inMaintenance() || len(s.Record.HoldsOf(record.Fault)) > 0 {
		return nil
	}
	for _, f := range s.Findings() {
		if s.open(f) {
			ids = append(ids, f.ID)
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
func (s *NodeState) stateOf(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	switch {
	case h.Symptom != "" && h.MinAction == "":
		return cured // a rule now calls it harmless
	case s.modeOf(h.Code) != v1alpha1.SourceAct:
		return cured
	case h.Symptom == v1alpha1.SymptomNotReady:
		return faultyIf(!s.ready())
	case h.Symptom == v1alpha1.SymptomDevicePlugin:
		return s.pluginState(h, report)
	case h.Code == codeReported:
		return faultyIf(s.reportedByPerson() != nil && !s.repaired(h))
	case h.Code == codeSlow:
		return faultyIf(!s.repaired(h))
	case h.Code == codeCondition:
		return s.conditionState(h)
	case report == nil:
		return unknown
	case h.Symptom == v1alpha1.SymptomService:
		return s.serviceState(report)
	case h.Symptom == v1alpha1.SymptomGPU:
		return s.gpuState(h, report)
	case sourceOf(h.Code) != "":
		return s.hardwareState(h, report)
	}
	return unknown // a symptom of a later release
}

// repaired reports whether a fault that shows in no state has had the repair that it needs.
func (s *NodeState) repaired(h record.Hold) bool {
	// GPUs fail to start while their driver is being changed. One that stays away is missed in the count.
	excused := h.Code == finding.InitFailed && (changesDriver(s.Record.AttemptIn(record.Started)) || h.Finding.Before(s.Record.DriverChanged))
	return h.MinAction != ladder.Human && (h.Repaired || h.Boot != s.boot() || excused)
}

// stands reports whether the agent still shows the fault or, for a logged one, whether it is back or has had no repair.
func (s *NodeState) stands(h record.Hold, report *v1alpha1.NodeHealthStatus) bool {
	return (h.Logged && !s.repaired(h)) || slices.ContainsFunc(s.reported(report), func(f Finding) bool {
		return f.ID == h.ID && (!h.Logged || !f.Since.Time.Equal(h.Finding))
	})
}

func (s *NodeState) gpuState(h record.Hold, report *v1alpha1.NodeHealthStatus) state {
	switch {
	case s.stands(h, report):
		return faulty
	case report.GPUsUnknown != "":
		return unknown
	case len(report.GPUs) < s.expectedGPUs():
		return faulty // after a reboot, a lost GPU is simply not there
	case slices.ContainsFunc(s.unconfirmed(report), func(f Finding) bool { return f.ID == h.ID }):
		return unknown
	case h.Code == finding.RemapFailure && partitioned(report, h.Device):
		return unknown // NVML does not give the remap state
	}
	return cured
}

// ignoresService is true where the agent looks for a device plugin, and the pool's GPUs come through DRA.
func (s *NodeState) ignoresService(report *v1alpha1.NodeHealthStatus) bool {
	return checksPlugin(report) && s.Resource() == ""
}

func (s *NodeState) serviceState(report *v1alpha1.NodeHealthStatus) state {
	if s.ignoresService(report) {
		return cured
	}
	switch report.Service.State {
	case v1alpha1.ServiceHealthy, v1alpha1.ServiceNone:
		return cured
	case v1alpha1.ServiceUnhealthy:
		return faulty
	default:
		return unknown
	}
}

func (s *NodeState) faultsIn(want state) []record.Hold {
	return slices.DeleteFunc(s.Record.HoldsOf(record.Fault), func(h record.Hold) bool { return s.stateOf(h, s.report()) != want })
}

// dismiss drops a fault's hold so that the same finding does not raise it again.
func (s *NodeState) dismiss(h record.Hold) {
	s.Record.Drop(h.ID)
	if h.Code == codeSlow {
		s.Record.Slow = nil
	}
	if h.Code == codeReported {
		s.removeReport = true // the annotation goes in the same patch
		return
	}
	if s.Record.Dismissed == nil {
		s.Record.Dismissed = map[string]time.Time{}
	}
	s.Record.Dismissed[h.ID] = h.Finding
	s.clearCondition(h.ID)
}
