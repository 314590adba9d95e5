package tests

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// blow is something that strikes a node's work.
type blow func(w *world, m *dev.Machine)

func killController(w *world, _ *dev.Machine) { w.restartController() }

func killAgent(w *world, m *dev.Machine) {
	m.KillAgent()
	w.must(m.StartAgent())
}

// A run that has just closed cannot be struck, so these three ignore errors.
func terminateNode(w *world, m *dev.Machine) {
	_ = w.Temporal.TerminateWorkflow(w.ctx, contract.NodeWorkflowID(m.Name()), "", "a test")
}

func terminateChild(w *world, m *dev.Machine) {
	_ = w.Temporal.TerminateWorkflow(w.ctx, contract.WorkID(m.Name()), "", "a test")
}

func cancelNode(w *world, m *dev.Machine) {
	_ = w.Temporal.CancelWorkflow(w.ctx, contract.NodeWorkflowID(m.Name()), "")
}

func resetBoth(w *world, m *dev.Machine) {
	for _, id := range []string{contract.WorkID(m.Name()), contract.NodeWorkflowID(m.Name())} {
		if w.state(id) != enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED {
			_ = w.reset(id, "", func(int64) bool { return true })
		}
	}
}

// reset goes back to the last workflow task whose event id is wanted.
func (w *world) reset(id, run string, wanted func(eventID int64) bool) error {
	return w.resetRun(w.ctx, &commonpb.WorkflowExecution{WorkflowId: id, RunId: run}, wanted)
}

func (w *world) resetRun(ctx context.Context, run *commonpb.WorkflowExecution, wanted func(eventID int64) bool) error {
	var point int64
	events, err := w.readHistory(ctx, run.WorkflowId, run.RunId)
	if err != nil {
		return err
	}
	for _, event := range events {
		if event.EventType == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED && wanted(event.EventId) {
			point = event.EventId
		}
	}
	_, err = w.Temporal.ResetWorkflowExecution(ctx, &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: "default", WorkflowExecution: run, Reason: "a test", WorkflowTaskFinishEventId: point,
	})
	return err
}

var blows = map[string]blow{
	"the controller is killed": killController, "the agent is killed": killAgent,
	"the workflow is terminated": terminateNode, "its child is terminated": terminateChild,
	"the workflow is cancelled": cancelNode, "both are reset": resetBoth,
}

// stageFor gives a blow to the controller a site of its own.
func stageFor(t *testing.T, name string) *world {
	if strings.Contains(name, "controller") {
		return own(t, dev.Servers{})
	}
	return common(t)
}

func TestEveryStoryEndsTheSameWhenEachStepIsStruck(t *testing.T) {
	t.Parallel()
	for name, strike := range blows {
		t.Run(name, func(t *testing.T) {
			w := stageFor(t, name)
			w.createPool(`{}`)
			r := w.registration("a")
			r.GPUs = 7
			m := w.boot(r, dev.Hardware{})
			during := func(operation v1alpha1.Action, finish func()) {
				w.awaitOperation(m, operation)
				strike(w, m)
				finish()
			}
			after := func(reason, text string) {
				w.awaitNote(m.Name(), reason, text)
				strike(w, m)
			}

			after("Gated", "joined")
			w.await("the host is inspected", func() bool { return w.record(m.Name()).Look.Tries > 0 }, m.Name())
			strike(w, m)
			w.must(m.Kubelet.Post(w.ctx, dev.Status{GPUs: new(8)}))
			w.awaitServing(m.Name())

			finishRestart, finishRollback := w.block(m, restart), w.block(m, rollback)
			w.must(m.Break(rollback))
			after("Quarantined", "service")
			during(restart, finishRestart)
			after("AttemptFailed", "restart")
			after("AttemptStarted", "reinstall")
			during(rollback, finishRollback)
			w.await("the host is healthy", m.Healthy)
			strike(w, m)
			w.awaitRecovery(m, restart, reinstall, rollback)

			finishStart := w.block(m, dev.Start)
			w.must(m.Reboot())
			during(dev.Start, finishStart)
			w.await("the boot is verified", func() bool { return w.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
			w.awaitRecovery(m, restart, reinstall, rollback, dev.Start)
			equal(t, "attempts that were counted", w.record(m.Name()).Incident.Spent, map[v1alpha1.Action]int{restart: 1, reinstall: 1, rollback: 1})
			w.awaitClosed(m.Name())
		})
	}
}

func TestNodesAreGatedWhileTemporalIsDownAndFinishWhenItReturns(t *testing.T) {
	w := own(t, dev.Servers{})
	w.createPool(`{}`)
	rebooted, installing, paused := w.machine("rebooted"), w.machine("installing"), w.machine("paused")
	finishInstall := w.block(installing, reinstall)
	w.must(installing.Break(reinstall))
	w.awaitOperation(installing, reinstall)

	w.StopTemporal()
	w.restartController()
	joining := w.boot(w.registration("joining"), dev.Hardware{})
	w.must(rebooted.Reboot())
	w.patch(w.node(paused.Name()), `{metadata: {annotations: {gpuward.io/paused: "on-call: Temporal is down"}}}`)
	w.must(paused.Break(restart))
	w.awaitHolds(joining.Name(), "unverified")
	w.awaitHolds(rebooted.Name(), "unverified")
	w.awaitTaint(paused.Name(), quarantine)
	equal(t, "both are gated", w.tainted(joining.Name(), gate) && w.tainted(rebooted.Name(), gate), true)
	finishInstall()
	w.await("the install has ended", installing.Healthy)

	w.must(w.StartTemporal(w.ctx))
	w.awaitServing(joining.Name())
	w.awaitServing(rebooted.Name())
	w.awaitRecovery(installing, restart, reinstall)
	contains(t, "doing", w.settle(paused.Name()).Doing, "paused (on-call: Temporal is down)")
	w.awaitEvent(paused.Name(), "Paused", "on-call: Temporal is down")
	equal(t, "commands on the paused host", len(paused.Operations()), 0)

	w.awaitMetric(`gpuward_nodes{phase="Ready",pool="` + w.id + `"} 3`)
	_, err := w.controller.Get(w.ctx, "/healthz")
	w.must(err)
	w.must(w.controller.Stop(patience))
}

// Seed 2 of the soak strands a node if a watch comes back with the past.
func TestTheWatchesCatchUpWhenTheAPIServerRestarts(t *testing.T) {
	w := own(t, dev.Servers{})
	w.createPool(`{agent: None}`)
	kubelet := w.bare("a")
	w.setSetting("log-level", "info") // so that the server comes back at a later version than the watches have
	w.controller.Pause()
	w.StopAPIServer()
	w.must(w.StartAPIServer(w.ctx))
	w.must(kubelet.Post(w.ctx, dev.Status{BootID: "boot-2"}))
	w.controller.Resume()
	w.changePool(`{budget: {max: 1}}`)
	w.awaitServing(kubelet.Name())
}

func TestADeletedNodeEndsItsWorkAndARecreatedOneStartsAfresh(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	finish := w.block(m, restart)
	w.must(m.Break(restart))
	w.awaitOperation(m, restart)
	request := w.start("", contract.WorkflowRepair, m.Name())
	w.awaitNote(m.Name(), "Requested", "Repair")
	old := w.node(m.Name())
	w.must(m.Kubelet.Delete(w.ctx))
	equal(t, "outcome", w.outcome(request).Result, contract.Gone)
	w.awaitClosed(m.Name())
	finish()
	w.await("the host is healthy", m.Healthy)

	r := w.registration("a")
	r.BootID, r.Labels["pool"] = m.BootID(), "none-yet"
	w.register(r)
	// As if it were restored from a backup.
	w.must(w.editNode(r.Name, func(node *corev1.Node) { node.Annotations, node.Labels = old.Annotations, old.Labels }))
	w.awaitServing(r.Name)
	fresh := w.record(r.Name)
	equal(t, "it began with", fresh.History[0].Message, "the node has joined pool "+w.id)
	equal(t, "attempts", len(notes(fresh, "AttemptStarted")), 0)
}

func TestAnUnreadableRecordKeepsItsTaintsAndStopsNoOtherNode(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	for i, bad := range []struct{ record, cause string }{
		{`{"version":1,"holds":[`, "not a valid record"},
		{`{"version":2,"holds":"in another form"}`, "version 2"},
		{`null`, "lacks its version"},
	} {
		kubelet := w.bare(fmt.Sprint(i))
		name := kubelet.Name()
		w.publish(w.failed(name, 10, name))
		w.awaitStatus(name, loopback)
		w.must(w.editNode(name, func(node *corev1.Node) { node.Annotations[v1alpha1.AnnotationRecord] = bad.record }))
		w.publish(w.passed(name+"-again", 20, name))
		w.awaitEvent(name, "RecordUnreadable", bad.cause)
		w.must(kubelet.Post(w.ctx, dev.Status{BootID: "boot-2"}))
		w.awaitTaint(name, gate)
		w.awaitClosed(name)
		w.bare(fmt.Sprint("other-", i))
		equal(t, "quarantined", w.tainted(name, quarantine), true)
		equal(t, "the record", w.node(name).Annotations[v1alpha1.AnnotationRecord], bad.record)
	}
}

func TestAResetToBeforeAnOldClearReleasesNothing(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	id := contract.NodeWorkflowID(name)
	w.awaitClosed(name)
	w.publish(w.failed("first", 10, name))
	w.awaitStatus(name, loopback)
	w.signal(name, contract.Clear)
	w.awaitServing(name)
	w.awaitClosed(name)
	old := w.Temporal.GetWorkflow(w.ctx, id, "").GetRunID()

	w.publish(w.failed("second", 20, name))
	w.awaitStatus(name, loopback)
	// Back to the first task, the run looks at the node afresh, and then gets the old clear again.
	for _, last := range []int64{5, 1 << 30} {
		var clearAt int64
		for _, event := range w.history(id, old) {
			if event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName() == contract.Clear {
				clearAt = event.EventId
			}
		}
		w.must(w.reset(id, old, func(eventID int64) bool { return eventID <= min(last, clearAt+3) }))
		w.await("the reset run has handed over", func() bool {
			return w.history(id, "")[0].GetWorkflowExecutionStartedEventAttributes().GetContinuedExecutionRunId() != ""
		})
		equal(t, "holds", len(w.settle(name).Holds), 1)
		equal(t, "quarantined", w.tainted(name, quarantine), true)
		equal(t, "clears", len(notes(w.record(name), "Cleared")), 1)
	}
}

func TestAClearSentBeforeAFailureDoesNotDropIt(t *testing.T) {
	w := own(t, dev.Servers{})
	w.must(w.installNVCRE())
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.publish(w.failed("first", 10, name))
	w.awaitStatus(name, loopback)
	w.settle(name)
	w.must(w.controller.Stop(patience))
	w.signal(name, contract.Recheck) // so that the run learns of the failure before it reads the clear
	w.signal(name, contract.Clear)
	w.publish(w.failed("second", 20, name))
	w.startController()
	w.awaitStatus(name, "clear refused")
	equal(t, "quarantined", w.tainted(name, quarantine), true)
}

func TestObserveModeChangesNoNodeAndNoHost(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	m, failed := w.boot(w.registration("broken"), dev.Hardware{}), w.register(w.registration("failed"))
	w.must(failed.Post(w.ctx, dev.Status{BootID: "boot-2"}))
	before := w.nodes()
	w.must(m.Break(restart))
	result := w.failed("run", 10, failed.Name())
	w.publish(result)
	version := w.certification("run").GetResourceVersion()
	w.awaitEvent(m.Name(), "WouldHold", "service")
	w.awaitEvent(failed.Name(), "WouldHold", loopback)
	for i, node := range w.nodes() {
		equal(t, node.Name+": resourceVersion", node.ResourceVersion, before[i].ResourceVersion)
		equal(t, node.Name+": workflow", w.state(contract.NodeWorkflowID(node.Name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)
	}
	equal(t, "the Certification's resourceVersion", w.certification("run").GetResourceVersion(), version)
	equal(t, "commands", len(m.Operations()), 0)

	w.changePool(`{mode: Enforce}`)
	w.awaitRecovery(m, restart)
	w.awaitHolds(failed.Name(), loopback)
	equal(t, "it began with", w.record(failed.Name()).History[0].Reason, "Adopted")
}

func TestTheDemoPlaysItsStories(t *testing.T) {
	t.Parallel()
	demo := exec.CommandContext(t.Context(), binary, "demo", "--exit")
	demo.Dir = t.TempDir()
	demo.Env = append(os.Environ(), "TMPDIR="+demo.Dir, "KUBECONFIG=/nonexistent", "TEMPORAL_ADDRESS=127.0.0.1:1")
	output, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	contains(t, "the output", string(output), "killed with SIGKILL", "TrialPassed", "All four stories ended right")
	left, err := os.ReadDir(demo.Dir)
	equal(t, "files left behind", fmt.Sprint(left, err), "[] <nil>")
}

// Temporal ends the open child for the reset run, and does not tell the parent.
func TestARepairGoesOnAfterAnEarlierRunOfItsChildIsReset(t *testing.T) {
	w := common(t)
	hook := w.serveHook(func(contract.HookCall) error { return nil })
	w.createPool(hookedPool(hook, `timeout: 1h`, ``))
	name := w.bare("a").Name()
	w.must(w.setCondition(name, "Broken", corev1.ConditionTrue))
	w.await("the hook has answered", func() bool {
		a := w.record(name).AttemptIn(record.Started)
		return a != nil && a.Ran
	}, name)
	id := contract.WorkID(name)
	child := func() string { return w.Temporal.GetWorkflow(w.ctx, id, "").GetRunID() }
	earlier := child()
	w.must(w.Temporal.TerminateWorkflow(w.ctx, id, earlier, "a test"))
	w.await("another child runs", func() bool { return child() != earlier }, name)
	w.must(w.reset(id, earlier, func(eventID int64) bool { return eventID <= 5 }))
	w.await("the reset run has ended", func() bool { return w.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED }, name)

	w.must(w.setCondition(name, "Broken", corev1.ConditionFalse))
	w.must(w.Kubelets.Node(name).Post(w.ctx, dev.Status{BootID: "boot-2"}))
	w.awaitServing(name)
	w.awaitClosed(name)
	equal(t, "calls of the hook", len(hook.seen()), 1)
}
