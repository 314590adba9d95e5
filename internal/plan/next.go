package plan

import (
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// KeyRelease is the key of the step that drops certification holds. It should be taken on the freshest facts.
const KeyRelease = "release"

// Next returns what the node needs now. Call Hold first.
func (f *Facts) Next() task.Step {
	if f.Pool == nil {
		return f.lettingGo()
	}
	step := f.next()
	switch {
	case len(f.Record.Holds) == 0:
		step.Phase = v1alpha1.PhaseReady
	case step.Phase != "":
	case f.Record.Quarantined():
		step.Phase = v1alpha1.PhaseQuarantined
	default:
		step.Phase = v1alpha1.PhaseVerifying
	}
	step.Agent = step.Agent && f.hasAgent() && !f.queued
	for _, at := range append(f.findingsDue(), f.certified.LookAgain) {
		if at.After(f.Now) {
			step.Until = earliest(step.Until, at)
		}
	}
	if f.upgrading() {
		step.Until = earliest(step.Until, f.upgradeDeadline())
	}
	return step
}

// next is the order of precedence. Work that only waits gives way to whatever stands above it.
func (f *Facts) next() task.Step {
	gate, started, trial := f.gate(), f.Record.AttemptIn(record.Started), f.Record.OpenTrial()
	mark, evict := f.AlertDue()
	switch {
	case mark || evict:
		return task.Step{Procedure: contract.WorkflowRepair, Do: task.Alert, Key: fmt.Sprint("alert/", evict), Doing: "alerting the pods that use the GPUs"}
	case started != nil && !f.givesWayToMaintenance(started):
		return f.running(started)
	case f.Pause != "" && !f.Leaving:
		return waiting("", "paused (%s); send resume to go on", f.Pause)
	case trial != nil:
		return f.trying(trial)
	case f.hold(record.Maintenance) != nil:
		return f.maintaining(f.hold(record.Maintenance))
	case len(f.releasable()) > 0:
		return task.Step{Procedure: contract.WorkflowCertification, Do: task.Release, Key: KeyRelease, Doing: "dropping the holds that no result supports any more"}
	case f.upgrading() && len(f.Record.Holds) > 0:
		return waiting("", "waiting for the GPU Operator to finish upgrading the driver")
	case gate != nil && !gate.Inspected && f.ready():
		return f.verifying(gate)
	case f.unchecked() != nil && f.ready():
		return f.checking(f.unchecked())
	case len(f.Record.HoldsOf(record.Fault)) > 0:
		return f.repairing()
	case gate != nil:
		return f.verifying(gate)
	}
	return f.certifying()
}

// resting is the step of a node on which gpuward has nothing to do.
func (f *Facts) resting() task.Step {
	lost := f.hold(record.NotReady)
	switch {
	case f.hold(record.Found) != nil:
		return needsHuman("%s; send clear to release the node", f.hold(record.Found).Message)
	case f.Record.Quarantined():
		step := waiting("", "waiting for a Certification that lists the node as passed, or for clear")
		step.Final = true
		return step
	case lost == nil && f.unchecked() == nil:
		return task.Step{Do: task.Done, Final: true}
	case lost == nil:
		return f.checking(f.unchecked())
	}
	step := f.overdue(waiting("", "waiting for the node to be Ready"), lost.Since)
	if !step.Final && !f.requested("") {
		step.Do = task.Done // the starter lifts this gate, and comes back at the deadline
	}
	return step
}

func waiting(procedure, format string, args ...any) task.Step {
	return task.Step{Procedure: procedure, Do: task.Wait, Doing: fmt.Sprintf(format, args...)}
}

func needsHuman(format string, args ...any) task.Step {
	step := waiting("", format, args...)
	step.Phase, step.Final = v1alpha1.PhaseNeedsHuman, true
	return step
}

// overdue tells a person once the pool's deadline has passed. The step itself goes on.
func (f *Facts) overdue(step task.Step, since time.Time) task.Step {
	return f.dueBy(step, since.Add(f.Pool.Spec.Verification.Deadline.Value()))
}

func (f *Facts) dueBy(step task.Step, deadline time.Time) task.Step {
	if f.Now.Before(deadline) {
		step.Until = earliest(step.Until, deadline)
		return step
	}
	step.Phase, step.Final = v1alpha1.PhaseNeedsHuman, true
	step.Doing += "; this was due by " + deadline.Format(time.RFC3339)
	return step
}

// halted says who has paused the pool or everything. That stops repairs and tests, but no release.
func (f *Facts) halted() string {
	if pause := PauseOf(f.Pool.Annotations); pause != "" {
		return fmt.Sprintf("pool %s is paused (%s)", f.Pool.Name, pause)
	}
	if f.FleetPause != "" {
		return fmt.Sprintf("all pools are paused (%s)", f.FleetPause)
	}
	return ""
}
