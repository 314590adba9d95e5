package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (s *NodeState) verifyStep(gate *record.Hold) task.Step {
	var step task.Step
	switch {
	case !s.ready() || s.boot() == "":
		step = waiting(gate.Procedure, task.NodeReady, "waiting for the node to be Ready and to report its boot ID")
	case s.Now.Before(gate.NotBefore):
		step = waiting(gate.Procedure, task.NodeReady, "waiting for the node to stay Ready")
		step.Until = gate.NotBefore
	case gate.Procedure == contract.WorkflowEnrollment && s.Pool.Spec.Registry != nil && !gate.Registered:
		step = s.withBackoff(task.Step{
			Procedure: gate.Procedure, Do: task.DoRegister, Key: "register/" + gate.Stamp(), Token: s.Record.Token,
			Doing: strings.TrimSuffix("enrolling the host with the registry: "+gate.Problem, ": "),
		})
	case gate.Inspected:
		step = s.inspectStep(gate.Procedure, task.ToVerifyBoot, "verifying: "+cmp.Or(s.unfit(s.report()), "all looks well"))
	case s.hasAgent():
		step = s.inspectStep(gate.Procedure, task.ToVerifyBoot, "verifying: waiting for the agent to read the GPUs and check the service")
	default:
		step = s.inspectStep(gate.Procedure, task.ToVerifyBoot, "verifying")
	}
	step.Agent = s.ready()
	if s.queued {
		return step
	}
	return s.overdue(step, latest(gate.Since, gate.AdmittedAt))
}

// Queue has a routine verification wait until takeTurn says that its agent may be called. The wait counts towards no deadline.
func (s *NodeState) Queue(takeTurn func() bool) {
	if !s.Routine() || s.Node.Annotations[v1alpha1.AnnotationAgentWanted] != "" || !s.Next().Agent {
		return
	}
	gate := s.gate()
	s.queued = !takeTurn()
	if !s.queued && gate.AdmittedAt.IsZero() && s.Now.After(gate.Since) {
		gate.AdmittedAt = s.Now
	}
}

// Routine reports whether the node needs nothing but a verification, and no person is waiting for it.
func (s *NodeState) Routine() bool {
	r := s.Record
	return s.Pool != nil && !s.Leaving && !s.deleting() && s.Pause == "" && s.gate() != nil &&
		r.OpenIncident() == nil && r.OpenTest() == nil && !s.requested("")
}

// unfit says what keeps the gate closed, or "".
func (s *NodeState) unfit(report *v1alpha1.NodeHealthStatus) string {
	if s.hasAgent() {
		if problem := cmp.Or(s.gpuProblem(report), s.serviceProblem(report), s.hardwareProblem(report)); problem != "" {
			return problem
		}
	}
	for _, f := range s.conditionFindings() {
		if s.open(f) { // it may have no hold, while the breaker is open
			return "the node has the finding " + f.ID
		}
	}
	switch short := s.shortfall(report, int(s.Pool.Spec.Verification.GPUs)); {
	case short.Wanted > 0:
		return short.String()
	case !s.CertificationsKnown:
		return "the Certifications have not been read yet"
	}
	return ""
}

func (s *NodeState) gpuProblem(report *v1alpha1.NodeHealthStatus) string {
	switch {
	case report == nil || report.BootID != s.boot():
		return "the agent and the kubelet do not report the same boot"
	case report.GPUsUnknown != "":
		return "the GPUs cannot be read: " + report.GPUsUnknown
	case len(report.GPUs) < s.expectedGPUs():
		return s.tooFewGPUs(report)
	}
	for _, f := range s.reported(report) {
		if f.Symptom == v1alpha1.SymptomGPU && s.open(f) {
			return "the agent reports " + f.ID
		}
	}
	if report.GPUsSettling != "" {
		return "the agent waits to see whether this lasts: " + report.GPUsSettling
	}
	return s.unconfirmedProblem(report)
}

func (s *NodeState) tooFewGPUs(report *v1alpha1.NodeHealthStatus) string {
	count, missing := fmt.Sprintf("%d of %d GPUs are there", len(report.GPUs), s.expectedGPUs()), listed("; missing", s.missingGPUs(report))
	if s.gate() != nil && len(report.GPUs) >= s.fewestGPUs() {
		return count + missing + "; to accept that, start an Enrollment, or send clear for the hold " + contract.HoldUnverified
	}
	return count + missing
}

func (s *NodeState) serviceProblem(report *v1alpha1.NodeHealthStatus) string {
	if report == nil || s.serviceState(report) == cured {
		return ""
	}
	return fmt.Sprintf("the service is %s: %s", strings.ToLower(string(report.Service.State)), report.Service.Message)
}

// expectedGPUs is at least the inventory, unless a person has asked for that to be taken anew.
func (s *NodeState) expectedGPUs() int {
	if s.requested(contract.WorkflowEnrollment) {
		return s.fewestGPUs()
	}
	return max(s.fewestGPUs(), len(s.Record.Inventory))
}

func (s *NodeState) fewestGPUs() int {
	fewest := max(int(s.Pool.Spec.Verification.GPUs), 1)
	for _, h := range s.Record.Holds {
		if h.Symptom != v1alpha1.SymptomDevicePlugin { // which counts replicas and parts
			fewest = max(fewest, h.GPUs)
		}
	}
	return fewest
}

func (s *NodeState) missingGPUs(report *v1alpha1.NodeHealthStatus) []string {
	var missing []string
	for _, gpu := range s.Record.Inventory {
		if !slices.ContainsFunc(report.GPUs, func(g v1alpha1.GPU) bool { return g.UUID == gpu.UUID }) {
			missing = append(missing, gpu.UUID+" at "+gpu.Address)
		}
	}
	return missing
}

func listed(label string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	return label + ": " + strings.Join(items, ", ")
}

// verify ends the verification if the reading and the latest report both find the node fit.
func (s *NodeState) verify(reading *task.Reading) {
	gate := s.gate()
	if gate == nil || s.boot() == "" || s.Now.Before(gate.NotBefore) || s.unfit(reading) != "" || s.unfit(s.report()) != "" {
		return
	}
	occasion, detail := v1alpha1.AfterReboot, ""
	if gate.Procedure == contract.WorkflowEnrollment {
		if s.Pool.Spec.Registry != nil && !gate.Registered {
			return
		}
		occasion = v1alpha1.AfterEnrollment
	}
	if s.hasAgent() {
		detail = fmt.Sprintf(" with %d GPUs and driver %s%s", len(reading.GPUs), reading.DriverVersion, s.inventoryChange(reading))
		s.Record.Inventory = reading.GPUs
	}
	s.openGate()
	s.note(record.ReasonVerified, "boot %s is verified%s", s.boot(), detail)
	s.askProof(occasion)
}

func (s *NodeState) inventoryChange(reading *task.Reading) string {
	if len(reading.GPUs) < len(s.Record.Inventory) {
		return listed("; accepted without", s.missingGPUs(reading))
	}
	return listed("; replaced", s.missingGPUs(reading))
}

func (s *NodeState) openGate() {
	s.Record.InventoryInDoubt = false
	s.Record.Drop(string(record.Unverified))
	s.Record.VerifiedBoot, s.Record.ReadyLost, s.Record.Driver = s.boot(), nil, ""
	if report := s.report(); report != nil {
		s.Record.Driver = report.DriverVersion
	}
}

// RegistryProblem says why a host with this reading may not be enrolled with the registry, or "".
func (s *NodeState) RegistryProblem(reading *task.Reading) string {
	if problem := s.gpuProblem(reading); problem != "" {
		return problem
	}
	if oldest := s.Pool.Spec.Registry.MinDriverVersion; slices.Compare(numbers(reading.DriverVersion), numbers(oldest)) < 0 {
		return fmt.Sprintf("driver %q is older than the pool's minDriverVersion %s", reading.DriverVersion, oldest)
	}
	return ""
}

// numbers pads a dotted version, so that 580.0 equals 580.
func numbers(version string) []int {
	parts := make([]int, 4)
	for i, part := range strings.SplitN(version, ".", len(parts)) {
		parts[i], _ = strconv.Atoi(part) // what is no number counts as 0, which is too old
	}
	return parts
}

// RecordRegistration applies one try to enroll the host with the registry.
func (s *NodeState) RecordRegistration(result task.Registration) {
	key, gate := s.Next().Key, s.gate()
	switch {
	case result.Done:
		gate.Registered, gate.Problem, s.Record.Token = true, "", ""
		s.note(record.ReasonRegistered, "the host has its auth token")
	case gate.Problem != text.Line(result.Problem, record.MaxMessage):
		gate.Problem = text.Line(result.Problem, record.MaxMessage)
		s.warn(record.ReasonRegistrationDelayed, "%s", gate.Problem)
	}
	s.recordTry(key)
}
