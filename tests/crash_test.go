package tests

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// disruption strikes a node's work, and reports whether there was any to strike.
type disruption func(f *fixture, m *dev.Machine) (hit bool)

// land strikes until it hits. After an earlier hit, the next run may have yet to start.
func (d disruption) land(f *fixture, m *dev.Machine) {
	f.t.Helper()
	f.await("the disruption has hit", func() bool { return d(f, m) })
}

func killController(f *fixture, _ *dev.Machine) bool {
	f.restartController()
	return true
}

func killAgent(f *fixture, m *dev.Machine) bool {
	m.KillAgent()
	f.must(m.StartAgent())
	return true
}

// hit passes over the one error that says that the run has closed.
func (f *fixture) hit(err error) bool {
	f.t.Helper()
	if _, closed := errors.AsType[*serviceerror.NotFound](err); !closed {
		f.must(err)
	}
	return err == nil
}

func terminateNode(f *fixture, m *dev.Machine) bool {
	return f.hit(f.Temporal.TerminateWorkflow(f.ctx, contract.NodeWorkflowID(m.Name()), "", "a test"))
}

func terminateChild(f *fixture, m *dev.Machine) bool {
	return f.hit(f.Temporal.TerminateWorkflow(f.ctx, contract.WorkID(m.Name()), "", "a test"))
}

// cancelNode asks first, since Temporal accepts the cancellation of a closed run.
func cancelNode(f *fixture, m *dev.Machine) bool {
	id := contract.NodeWorkflowID(m.Name())
	return f.open(id) && f.hit(f.Temporal.CancelWorkflow(f.ctx, id, ""))
}

// resetBoth misses a run that has completed no task, or that another has just followed.
func resetBoth(f *fixture, m *dev.Machine) bool {
	toTheEnd := func(int64) bool { return true }
	child := f.reset(contract.WorkID(m.Name()), "", toTheEnd)
	return errors.Join(child, f.reset(contract.NodeWorkflowID(m.Name()), "", toTheEnd)) == nil
}

// reset goes back to the last workflow task whose event id is wanted.
func (f *fixture) reset(id, run string, wanted func(eventID int64) bool) error {
	return f.resetRun(f.ctx, &commonpb.WorkflowExecution{WorkflowId: id, RunId: run}, wanted)
}

func (f *fixture) resetRun(ctx context.Context, run *commonpb.WorkflowExecution, wanted func(eventID int64) bool) error {
	var point int64
	events, err := f.readHistory(ctx, run.WorkflowId, run.RunId)
	if err != nil {
		return err
	}
	for _, event := range events {
		if event.EventType == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED && wanted(event.EventId) {
			point = event.EventId
		}
	}
	_, err = f.Temporal.ResetWorkflowExecution(ctx, &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: "default", WorkflowExecution: run, Reason: "a test", WorkflowTaskFinishEventId: point,
	})
	return err
}

var disruptions = map[string]disruption{
	"the controller is killed": killController, "the agent is killed": killAgent,
	"the workflow is terminated": terminateNode, "its child is terminated": terminateChild,
	"the workflow is cancelled": cancelNode, "both are reset": resetBoth,
}

// stageFor gives a disruption of the controller a cluster of its own.
func stageFor(t *testing.T, name string) *fixture {
	if strings.Contains(name, "controller") {
		return own(t, dev.Servers{})
	}
	return common(t)
}

func TestEveryStoryEndsTheSameWhenEachStepIsStruck(t *testing.T) {
	t.Parallel()
	for name, strike := range disruptions {
		t.Run(name, func(t *testing.T) {
			f := stageFor(t, name)
			f.createPool(`{}`)
			r := f.registration("a")
			r.GPUs = 7
			m := f.boot(r, dev.Hardware{})
			during := func(operation v1alpha1.Action, finish func()) {
				f.awaitOperation(m, operation)
				strike.land(f, m)
				finish()
			}
			// These strike while the work moves on, and so may come too late.
			after := func(reason, text string) {
				f.awaitNote(m.Name(), reason, text)
				strike(f, m)
			}

			after("Gated", "joined")
			f.await("the host is inspected", func() bool { return f.record(m.Name()).LastInspection.Tries > 0 }, m.Name())
			strike.land(f, m)
			f.must(m.Kubelet.Post(f.ctx, dev.Status{GPUs: new(8)}))
			f.awaitServing(m.Name())

			finishRestart, finishRollback := f.block(m, restart), f.block(m, rollback)
			f.must(m.Break(rollback))
			after("Quarantined", "service")
			during(restart, finishRestart)
			after("AttemptFailed", "restart")
			after("AttemptStarted", "reinstall")
			during(rollback, finishRollback)
			f.await("the host is healthy", m.Healthy)
			strike(f, m)
			f.awaitRecovery(m, restart, reinstall, rollback)

			finishStart := f.block(m, dev.Start)
			f.must(m.Reboot())
			during(dev.Start, finishStart)
			f.await("the boot is verified", func() bool { return f.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
			f.awaitRecovery(m, restart, reinstall, rollback, dev.Start)
			equal(t, "attempts that were counted", f.record(m.Name()).Incident.Spent, map[v1alpha1.Action]int{restart: 1, reinstall: 1, rollback: 1})
			f.awaitClosed(m.Name())
		})
	}
}

func TestNodesAreGatedWhileTemporalIsDownAndFinishWhenItReturns(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{}`)
	rebooted, installing, paused := f.machine("rebooted"), f.machine("installing"), f.machine("paused")
	finishInstall := f.block(installing, reinstall)
	f.must(installing.Break(reinstall))
	f.awaitOperation(installing, reinstall)

	f.StopTemporal()
	f.restartController()
	joining := f.boot(f.registration("joining"), dev.Hardware{})
	f.must(rebooted.Reboot())
	f.patch(f.node(paused.Name()), `{metadata: {annotations: {gpuward.io/paused: "on-call: Temporal is down"}}}`)
	f.must(paused.Break(restart))
	f.awaitHolds(joining.Name(), "unverified")
	f.awaitHolds(rebooted.Name(), "unverified")
	f.awaitTaint(paused.Name(), quarantine)
	equal(t, "both are gated", f.tainted(joining.Name(), gate) && f.tainted(rebooted.Name(), gate), true)
	finishInstall()
	f.await("the install has ended", installing.Healthy)

	f.must(f.StartTemporal(f.ctx))
	f.awaitServing(joining.Name())
	f.awaitServing(rebooted.Name())
	f.awaitRecovery(installing, restart, reinstall)
	contains(t, "doing", f.settle(paused.Name()).Doing, "paused (on-call: Temporal is down)")
	f.awaitEvent(paused.Name(), "Paused", "on-call: Temporal is down")
	equal(t, "commands on the paused host", len(paused.Operations()), 0)

	f.awaitMetric(`gpuward_nodes{phase="Ready",pool="` + f.id + `"} 3`)
	_, err := f.controller.Get(f.ctx, "/healthz")
	f.must(err)
	f.must(f.controller.Stop(patience))
}

// Seed 2 of the soak strands a node if a watch comes back with the past.
func TestTheWatchesCatchUpWhenTheAPIServerRestarts(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{agent: None}`)
	kubelet := f.bare("a")
	f.setSetting("log-level", "info") // so that the server comes back at a later version than the watches have
	f.controller.Pause()
	f.StopAPIServer()
	f.must(f.StartAPIServer(f.ctx))
	f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.controller.Resume()
	f.changePool(`{budget: {max: 1}}`)
	f.awaitServing(kubelet.Name())
}

func TestADeletedNodeEndsItsWorkAndARecreatedOneKeepsOnlyItsHolds(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	finish := f.block(m, restart)
	f.must(m.Break(restart))
	f.awaitOperation(m, restart)
	request := f.start("", contract.WorkflowRepair, m.Name())
	f.awaitNote(m.Name(), "Requested", "Repair")
	old := f.node(m.Name())
	f.must(m.Kubelet.Delete(f.ctx))
	equal(t, "outcome", f.outcome(request).Result, contract.Gone)
	f.awaitClosed(m.Name())
	finish()
	f.await("the host is healthy", m.Healthy)

	r := f.registration("a")
	r.BootID, r.Labels["pool"] = m.BootID(), "none-yet"
	f.register(r)
	// As if it were restored from a backup.
	f.must(f.editNode(r.Name, func(node *corev1.Node) { node.Annotations, node.Labels = old.Annotations, old.Labels }))
	f.awaitServing(r.Name)
	fresh := f.record(r.Name)
	equal(t, "it began with", []string{fresh.History[0].Message, fresh.History[1].Message},
		[]string{"the node has lost its record, and is held again for service", "the node has joined pool " + f.id})
	equal(t, "attempts", len(notes(fresh, "AttemptStarted")), 0)
}

func TestAnUnreadableRecordKeepsItsTaintsAndStopsNoOtherNode(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	for i, bad := range []struct{ record, cause string }{
		{`{"version":1,"holds":[`, "not a valid record"},
		{`{"version":2,"holds":"in another form"}`, "version 2"},
		{`null`, "lacks its version"},
	} {
		kubelet := f.bare(fmt.Sprint(i))
		name := kubelet.Name()
		f.publish(f.failed(name, 10, name))
		f.awaitStatus(name, loopback)
		f.must(f.editNode(name, func(node *corev1.Node) { node.Annotations[v1alpha1.AnnotationRecord] = bad.record }))
		f.publish(f.passed(name+"-again", 20, name))
		f.awaitEvent(name, "RecordUnreadable", bad.cause)
		f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"}))
		f.awaitTaint(name, gate)
		f.awaitClosed(name)
		f.bare(fmt.Sprint("other-", i))
		equal(t, "quarantined", f.tainted(name, quarantine), true)
		equal(t, "the record", f.node(name).Annotations[v1alpha1.AnnotationRecord], bad.record)
	}
}

func TestAResetToBeforeAnOldClearReleasesNothing(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	id := contract.NodeWorkflowID(name)
	f.awaitClosed(name)
	f.publish(f.failed("first", 10, name))
	f.awaitStatus(name, loopback)
	f.signal(name, contract.Clear)
	f.awaitServing(name)
	f.awaitClosed(name)
	old := f.Temporal.GetWorkflow(f.ctx, id, "").GetRunID()

	f.publish(f.failed("second", 20, name))
	f.awaitStatus(name, loopback)
	// Back to the first task, the run looks at the node afresh, and then gets the old clear again.
	for _, last := range []int64{5, 1 << 30} {
		var clearAt int64
		for _, event := range f.history(id, old) {
			if event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName() == contract.Clear {
				clearAt = event.EventId
			}
		}
		f.must(f.reset(id, old, func(eventID int64) bool { return eventID <= min(last, clearAt+3) }))
		f.await("the reset run has handed over", func() bool {
			return f.history(id, "")[0].GetWorkflowExecutionStartedEventAttributes().GetContinuedExecutionRunId() != ""
		})
		equal(t, "holds", len(f.settle(name).Holds), 1)
		equal(t, "quarantined", f.tainted(name, quarantine), true)
		equal(t, "clears", len(notes(f.record(name), "Cleared")), 1)
	}
}

func TestAClearSentBeforeAFailureDoesNotDropIt(t *testing.T) {
	f := own(t, dev.Servers{})
	f.must(f.installNVCRE())
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.publish(f.failed("first", 10, name))
	f.awaitStatus(name, loopback)
	f.settle(name)
	f.must(f.controller.Stop(patience))
	f.signal(name, contract.Recheck) // so that the run learns of the failure before it reads the clear
	f.signal(name, contract.Clear)
	f.publish(f.failed("second", 20, name))
	f.startController()
	f.awaitStatus(name, "clear refused")
	equal(t, "quarantined", f.tainted(name, quarantine), true)
}

func TestObserveModeChangesNoNodeAndNoHost(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	m, failed := f.boot(f.registration("broken"), dev.Hardware{}), f.register(f.registration("failed"))
	f.must(failed.Post(f.ctx, dev.Status{BootID: "boot-2"}))
	before := f.nodes()
	f.must(m.Break(restart))
	result := f.failed("run", 10, failed.Name())
	f.publish(result)
	version := f.certification("run").GetResourceVersion()
	f.awaitEvent(m.Name(), "WouldHold", "service")
	f.awaitEvent(failed.Name(), "WouldHold", loopback)
	for i, node := range f.nodes() {
		equal(t, node.Name+": resourceVersion", node.ResourceVersion, before[i].ResourceVersion)
		equal(t, node.Name+": workflow", f.state(contract.NodeWorkflowID(node.Name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)
	}
	equal(t, "the Certification's resourceVersion", f.certification("run").GetResourceVersion(), version)
	equal(t, "commands", len(m.Operations()), 0)

	f.changePool(`{mode: Enforce}`)
	f.awaitRecovery(m, restart)
	f.awaitHolds(failed.Name(), loopback)
	equal(t, "it began with", f.record(failed.Name()).History[0].Reason, "Adopted")
}

// Temporal ends the open child for the reset run, and does not tell the parent.
func TestARepairGoesOnAfterAnEarlierRunOfItsChildIsReset(t *testing.T) {
	f := common(t)
	hook := f.serveHook(func(contract.HookCall) error { return nil })
	f.createPool(hookedPool(hook, `timeout: 1h`, ``))
	name := f.bare("a").Name()
	f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	f.await("the hook has answered", func() bool {
		a := f.record(name).AttemptIn(record.Started)
		return a != nil && a.CommandEnded
	}, name)
	id := contract.WorkID(name)
	child := func() string { return f.Temporal.GetWorkflow(f.ctx, id, "").GetRunID() }
	earlier := child()
	f.must(f.Temporal.TerminateWorkflow(f.ctx, id, earlier, "a test"))
	idle := func(id string) bool {
		run, err := f.Temporal.WorkflowService().DescribeWorkflowExecution(f.ctx, &workflowservice.DescribeWorkflowExecutionRequest{
			Namespace: "default", Execution: &commonpb.WorkflowExecution{WorkflowId: id},
		})
		return err == nil && run.GetPendingWorkflowTask() == nil
	}
	// A task that is under way would go on with the repair after the reset.
	f.await("another child waits", func() bool { return child() != earlier && idle(contract.NodeWorkflowID(name)) && idle(id) }, name)
	f.must(f.reset(id, earlier, func(eventID int64) bool { return eventID <= 5 }))
	f.await("the reset run has ended", func() bool { return f.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED }, name)

	f.must(f.setCondition(name, "Broken", corev1.ConditionFalse))
	f.must(f.Kubelets.Node(name).Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.awaitServing(name)
	f.awaitClosed(name)
	equal(t, "calls of the hook", len(hook.seen()), 1)
}
