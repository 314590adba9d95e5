package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (f *Facts) verifying(gate *record.Hold) task.Step {
	var step task.Step
	switch {
	case !f.ready() || f.boot() == "":
		step = waiting(gate.Procedure, "waiting for the node to be Ready and to report its boot ID")
	case f.Now.Before(gate.NotBefore):
		step = waiting(gate.Procedure, "waiting for the node to stay Ready")
		step.Until = gate.NotBefore
	case gate.Procedure == contract.WorkflowEnrollment && f.Pool.Spec.Registry != nil && !gate.Registered:
		step = f.paced(task.Step{
			Procedure: gate.Procedure, Do: task.Register, Key: "register/" + gate.Stamp(), Token: f.Record.Token,
			Doing: strings.TrimSuffix("enrolling the host with the registry: "+gate.Problem, ": "),
		})
	case gate.Inspected:
		step = f.looking(gate.Procedure, "verifying: "+cmp.Or(f.unfit(f.report()), "all looks well"))
	case f.hasAgent():
		step = f.looking(gate.Procedure, "verifying: waiting for the agent to read the GPUs and check the service")
	default:
		step = f.looking(gate.Procedure, "verifying")
	}
	if step.Agent = f.ready(); f.queued {
		return step
	}
	return f.overdue(step, latest(gate.Since, gate.Turn))
}

// Queue has a routine verification wait until takeTurn says that its agent may be called. The wait counts towards no deadline.
func (f *Facts) Queue(takeTurn func() bool) {
	if !f.Routine() || f.Node.Annotations[v1alpha1.AnnotationAgentWanted] != "" || !f.Next().Agent {
		return
	}
	gate := f.gate()
	if f.queued = !takeTurn(); !f.queued && gate.Turn.IsZero() && f.Now.After(gate.Since) {
		gate.Turn = f.Now
	}
}

// Routine reports whether the node needs nothing but a verification, and no person is waiting for it.
func (f *Facts) Routine() bool {
	r := f.Record
	return f.Pool != nil && !f.Leaving && f.Pause == "" && f.gate() != nil && r.OpenIncident() == nil && r.OpenTrial() == nil && !f.requested("")
}

// unfit says what keeps the gate closed, or "".
func (f *Facts) unfit(report *v1alpha1.NodeHealthStatus) string {
	whole := int(f.Pool.Spec.Verification.GPUs)
	if f.hasAgent() {
		if problem := cmp.Or(f.gpuProblem(report), serviceProblem(report)); problem != "" {
			return problem
		}
		whole = wholeGPUs(report)
	}
	switch {
	case f.Resource() != "" && f.allocatable() < whole:
		return fmt.Sprintf("%d of %d %s are allocatable", f.allocatable(), whole, f.Resource())
	case !f.CertificationsKnown:
		return "the Certifications have not been read yet"
	}
	return ""
}

func (f *Facts) gpuProblem(report *v1alpha1.NodeHealthStatus) string {
	switch {
	case report == nil || report.BootID != f.boot():
		return "the agent and the kubelet do not report the same boot"
	case report.GPUsUnknown != "":
		return "the GPUs cannot be read: " + report.GPUsUnknown
	case len(report.GPUs) < f.expectedGPUs():
		return f.tooFewGPUs(report)
	}
	for _, finding := range f.reported(report) {
		if finding.Symptom == v1alpha1.SymptomGPU && f.open(finding) {
			return "the agent reports " + finding.ID
		}
	}
	return f.unconfirmedProblem(report)
}

func (f *Facts) tooFewGPUs(report *v1alpha1.NodeHealthStatus) string {
	return fmt.Sprintf("%d of %d GPUs are there%s", len(report.GPUs), f.expectedGPUs(), listed("; missing", f.missingGPUs(report)))
}

// wholeGPUs leaves out those that are partitioned, which may be advertised under other names.
func wholeGPUs(report *v1alpha1.NodeHealthStatus) int {
	return len(slices.DeleteFunc(slices.Clone(report.GPUs), func(gpu v1alpha1.GPU) bool { return gpu.MIG }))
}

func serviceProblem(report *v1alpha1.NodeHealthStatus) string {
	if report == nil || serviceState(report) == cured {
		return ""
	}
	return fmt.Sprintf("the service is %s: %s", strings.ToLower(string(report.Service.State)), report.Service.Message)
}

// expectedGPUs is at least the enrolled count, except in an enrollment, which takes the inventory anew.
func (f *Facts) expectedGPUs() int {
	expected := max(int(f.Pool.Spec.Verification.GPUs), 1)
	for _, h := range f.Record.Holds {
		expected = max(expected, h.GPUs)
	}
	if gate := f.gate(); gate != nil && gate.Procedure == contract.WorkflowEnrollment {
		return expected
	}
	return max(expected, len(f.Record.Inventory))
}

func (f *Facts) missingGPUs(report *v1alpha1.NodeHealthStatus) []string {
	var missing []string
	for _, gpu := range f.Record.Inventory {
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
func (f *Facts) verify(reading *task.Reading) {
	gate := f.gate()
	if gate == nil || f.boot() == "" || f.Now.Before(gate.NotBefore) || f.unfit(reading) != "" || f.unfit(f.report()) != "" {
		return
	}
	occasion, detail := v1alpha1.AfterReboot, ""
	if gate.Procedure == contract.WorkflowEnrollment {
		if f.Pool.Spec.Registry != nil && !gate.Registered {
			return
		}
		occasion = v1alpha1.AfterEnrollment
	}
	if f.hasAgent() {
		detail = fmt.Sprintf(" with %d GPUs and driver %s%s", len(reading.GPUs), reading.DriverVersion, listed("; replaced", f.missingGPUs(reading)))
		f.Record.Inventory = reading.GPUs
	}
	f.openGate()
	f.note("Verified", "boot %s is verified%s", f.boot(), detail)
	f.askProof(occasion)
}

func (f *Facts) openGate() {
	f.Record.Drop(string(record.Unverified))
	f.Record.VerifiedBoot, f.Record.ReadyLost, f.Record.Driver = f.boot(), nil, ""
	if report := f.report(); report != nil {
		f.Record.Driver = report.DriverVersion
	}
}

// RegistryProblem says why a host with this reading may not be enrolled with the registry, or "".
func (f *Facts) RegistryProblem(reading *task.Reading) string {
	if problem := f.gpuProblem(reading); problem != "" {
		return problem
	}
	if oldest := f.Pool.Spec.Registry.MinDriverVersion; slices.Compare(numbers(reading.DriverVersion), numbers(oldest)) < 0 {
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

// Registered applies one try to enroll the host with the registry.
func (f *Facts) Registered(result task.Registration) {
	key, gate := f.Next().Key, f.gate()
	switch {
	case result.Done:
		gate.Registered, gate.Problem, f.Record.Token = true, "", ""
		f.note("Registered", "the host has its auth token")
	case gate.Problem != text.Line(result.Problem, record.MaxMessage):
		gate.Problem = text.Line(result.Problem, record.MaxMessage)
		f.warn("RegistrationDelayed", "%s", gate.Problem)
	}
	f.tried(key)
}
