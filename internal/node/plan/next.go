package plan

import (
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// KeyRelease is the key of the step that drops certification holds. It should be taken on the freshest facts.
const KeyRelease = "release"

// Next returns what the node needs now. Call Reconcile first.
func (s *NodeState) Next() task.Step {
	if s.Pool == nil {
		return s.unmanageStep()
	}
	step := s.next()
	if s.belongsToWork(step) {
		step.Procedure = contract.WorkflowMaintenance
	} else if s.belongsToRepair(step) {
		step.Procedure = contract.WorkflowRepair
	}
	switch {
	case len(s.Record.Holds) == 0:
		step.Phase = v1alpha1.PhaseReady
	case step.Phase != "":
	case s.Record.Quarantined():
		step.Phase = v1alpha1.PhaseQuarantined
	default:
		step.Phase = v1alpha1.PhaseVerifying
	}
	step.Agent = step.Agent && s.hasAgent() && !s.queued
	for _, at := range append(s.findingsDue(), s.certified.LookAgain, s.notice().holdAt) {
		if at.After(s.Now) {
			step.Until = earliest(step.Until, at)
		}
	}
	if s.upgrading() {
		step.Until = earliest(step.Until, s.upgradeDeadline())
	}
	return step
}

// belongsToWork keeps planned work in one Maintenance run, until the release.
func (s *NodeState) belongsToWork(step task.Step) bool {
	releasing := step.Do == task.DoReleaseHolds && s.hold(record.Planned) != nil
	return step.Procedure == contract.WorkflowMaintenance || releasing ||
		(s.Record.Work.Is(record.WorkRunning) && step.Procedure != contract.WorkflowEnrollment)
}

// belongsToRepair keeps an incident in one Repair run, through its waits for people, its reboots and its tests.
func (s *NodeState) belongsToRepair(step task.Step) bool {
	summary := s.Record.OpenSummary()
	return summary != nil && summary.Repair && step.Do != task.Done && step.Procedure != contract.WorkflowEnrollment
}

// next is the order of precedence. Work that only waits gives way to whatever stands above it.
func (s *NodeState) next() task.Step {
	gate, started, trial := s.gate(), s.Record.AttemptIn(record.Started), s.Record.OpenTest()
	mark, evict := s.warningDue()
	switch {
	case mark || evict:
		const doing = "alerting the pods that use the GPUs"
		return task.Step{Procedure: contract.WorkflowRepair, Do: task.DoWarnPods, Key: fmt.Sprint("alert/", evict), Doing: doing}
	case started != nil && !s.givesWayToMaintenance(started):
		return s.attemptStep(started)
	case s.Pause != "" && !s.Leaving:
		return waiting("", task.NodeResume, "paused (%s); send resume to go on", s.Pause)
	case trial != nil:
		return s.testStep(trial)
	case s.deleting() && len(s.Record.Holds) > 0:
		step := waiting("", task.NodeDeletion, "the Node is being deleted, so nothing is done for it")
		step.Final = true
		return s.dueBy(step, s.Node.DeletionTimestamp.UTC().Add(s.Pool.Spec.Repair.Drain.JobDeadline.Value()))
	case s.hold(record.Maintenance) != nil:
		return s.withEvidence(s.maintenanceStep(s.hold(record.Maintenance)))
	case len(s.releasable()) > 0:
		const doing = "dropping the holds that no result supports any more"
		return task.Step{Procedure: contract.WorkflowCertification, Do: task.DoReleaseHolds, Key: KeyRelease, Doing: doing}
	case s.upgrading() && len(s.Record.Holds) > 0:
		return waiting("", task.DriverUpgrade, "waiting for the GPU Operator to finish upgrading the driver")
	case gate != nil && !gate.Inspected && s.ready():
		return s.verifyStep(gate)
	case s.unchecked() != nil && s.ready():
		return s.requestedCheckStep(s.unchecked())
	case s.workIsNext():
		return s.withEvidence(s.workStep())
	case s.workHasFailed():
		return s.withEvidence(s.failedWorkStep())
	case len(s.Record.HoldsOf(record.Fault)) > 0:
		return s.withEvidence(s.repairStep())
	case gate != nil:
		return s.verifyStep(gate)
	case s.hold(record.Flapping) != nil:
		return s.quietStep(s.hold(record.Flapping))
	}
	return s.certifyStep()
}

// idleStep is the step of a node on which gpuward has nothing to do.
func (s *NodeState) idleStep() task.Step {
	lost := s.hold(record.NotReady)
	switch {
	case s.hold(record.UnexplainedTaint) != nil:
		return needsHuman("%s; send clear to release the node", s.hold(record.UnexplainedTaint).Message)
	case s.hold(record.Lemon) != nil && len(s.Record.HoldsOf(record.Certification)) == 0:
		return needsHuman("%s%s; mend or replace it, and send clear", s.hold(record.Lemon).Message, s.lastTestResult())
	case s.Record.Quarantined():
		return s.certificationWait()
	case lost == nil && s.unchecked() == nil && s.maintenanceNeedsSlot():
		return task.Step{Do: task.Done, Final: true, Doing: "the maintenance waits for a slot in the disruption budget of pool " + s.Pool.Name}
	case lost == nil && s.unchecked() == nil:
		return task.Step{Do: task.Done, Final: true}
	case lost == nil:
		return s.requestedCheckStep(s.unchecked())
	}
	step := s.overdue(waiting("", task.NodeReady, "waiting for the node to be Ready"), lost.Since)
	if !step.Final && !s.requested("") {
		step.Do = task.Done // the starter lifts this gate, and comes back at the deadline
	}
	return step
}

func waiting(procedure string, awaited task.Awaited, format string, args ...any) task.Step {
	return task.Step{Procedure: procedure, Do: task.Wait, WaitingFor: awaited, Doing: fmt.Sprintf(format, args...)}
}

func needsHuman(format string, args ...any) task.Step {
	step := waiting("", task.Person, format, args...)
	step.Phase, step.Final = v1alpha1.PhaseNeedsHuman, true
	return step
}

// overdue tells a person once the pool's deadline has passed. The step itself goes on.
func (s *NodeState) overdue(step task.Step, since time.Time) task.Step {
	return s.dueBy(step, since.Add(s.Pool.Spec.Verification.Deadline.Value()))
}

func (s *NodeState) dueBy(step task.Step, deadline time.Time) task.Step {
	if s.Now.Before(deadline) {
		step.Until = earliest(step.Until, deadline)
		return step
	}
	step.Phase, step.Final = v1alpha1.PhaseNeedsHuman, true
	step.Doing += "; this was due by " + deadline.Format(time.RFC3339)
	return step
}

// brake is something that forbids a step. The zero value forbids nothing.
type brake struct {
	awaited task.Awaited
	why     string
}

func (b brake) on() bool { return b.why != "" }

// poolPause is on if someone has paused the pool or everything. That stops repairs and tests, but no release.
func (s *NodeState) poolPause() brake {
	if pause := PauseOf(s.Pool.Annotations); pause != "" {
		return brake{task.PoolResume, fmt.Sprintf("pool %s is paused (%s)", s.Pool.Name, pause)}
	}
	if s.FleetPause != "" {
		return brake{task.FleetResume, fmt.Sprintf("all pools are paused (%s)", s.FleetPause)}
	}
	return brake{}
}
