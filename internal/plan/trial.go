package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// trying follows a test of gpuward's own to its verdict.
func (f *Facts) trying(t *record.Trial) task.Step {
	step := task.Step{Procedure: contract.WorkflowCertification, Key: "trial/" + t.Name, Phase: v1alpha1.PhaseCertifying}
	switch {
	case f.TrialVerdict != "" || f.interrupted(t) != "" || !f.Now.Before(t.Deadline):
		step.Do, step.Doing = task.ConcludeTrial, "taking the verdict of "+trialName(t)
	case t.State == record.Intended:
		step.Do, step.Doing = task.CreateTrial, "creating "+trialName(t)
	default:
		step.Do, step.Doing = task.Wait, "waiting for "+trialName(t)
	}
	step.Key += "/" + string(step.Do)
	if f.Now.Before(t.Deadline) {
		step.Until = t.Deadline
	}
	return step
}

func trialName(t *record.Trial) string {
	kind := "Certification"
	if t.Job {
		kind = "Job"
	}
	return fmt.Sprintf("%s %s/%s", kind, t.Namespace, t.Name)
}

// interrupted says why the trial can no longer prove anything, or is no longer wanted.
func (f *Facts) interrupted(t *record.Trial) string {
	switch {
	case f.Leaving:
		return "the node is leaving its pool"
	case f.inMaintenance():
		return "the node is in maintenance"
	case t.Boot != f.boot() || f.gate() != nil:
		return "the node must be verified first"
	case len(f.Record.HoldsOf(record.Fault)) > 0:
		return "the node has a fault"
	case t.Variant == "" && (f.hold(record.Unproven) == nil || f.Pool.Spec.Proof == nil):
		return "no proof is needed any more"
	case t.Variant != "" && f.TrialVerdict == "" && f.CertificationsKnown &&
		!slices.ContainsFunc(f.recoverable(), func(h record.Hold) bool { return h.Variant == t.Variant }):
		return "no rerun is needed any more"
	}
	return ""
}

// TrialCreated notes that the test exists.
func (f *Facts) TrialCreated() {
	f.Record.Trial.State = record.Started
	f.note("TrialStarted", "created %s", trialName(f.Record.Trial))
}

// ConcludeTrial copies the verdict into the record, where deleting the test cannot change it.
func (f *Facts) ConcludeTrial() {
	t := f.Record.Trial
	interrupted := f.interrupted(t)
	t.State = record.Judged
	if interrupted != "" {
		t.Verdict, t.Message = record.NoVerdict, interrupted
		f.note("TrialAbandoned", "%s does not count: %s", trialName(t), interrupted)
		return
	}
	t.Verdict, t.Message = f.TrialVerdict, f.TrialMessage
	if t.Verdict == "" {
		t.Verdict, t.Message = record.NoVerdict, "it passed its deadline"
	}
	if t.Verdict == record.Passed {
		f.note("TrialPassed", "%s passed", trialName(t))
	} else {
		f.warn("TrialNotPassed", "%s did not pass: %s", trialName(t), cmp.Or(t.Message, "it failed"))
	}
	if t.Variant == "" {
		f.proofEnded(t.Verdict)
	} else {
		f.rerunEnded(t)
	}
}

func (f *Facts) proofEnded(verdict record.Verdict) {
	unproven := f.hold(record.Unproven)
	unproven.Runs, unproven.Failed = unproven.Runs+1, verdict == record.Failed
	if verdict == record.Passed {
		f.Record.Drop(unproven.ID)
	}
}

func (f *Facts) rerunEnded(t *record.Trial) {
	incident := f.Record.OpenIncident()
	if incident == nil {
		return
	}
	if incident.Reruns == nil {
		incident.Reruns = map[string]int{}
	}
	incident.Reruns[t.Variant]++
	incident.Progress = f.Now
	if t.Verdict != record.Passed {
		incident.RerunAsked = false
	}
	// Only a real failure earns another rung. A skipped node says nothing about the last repair.
	if t.Verdict == record.Failed {
		incident.Repaired = false
	}
	if unproven := f.hold(record.Unproven); unproven != nil && t.Verdict == record.Passed {
		unproven.Failed = false
	}
}
