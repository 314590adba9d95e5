package tests

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	enumspb "go.temporal.io/api/enums/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func noSchedule(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

func TestANewNodeStaysGatedUntilItIsReadyWithItsGPUsAllocatable(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	r := f.registration("a")
	r.NotReady, r.GPUs = true, 7
	m := f.boot(r, dev.Hardware{})
	f.awaitStatus(m.Name(), "waiting for the node to be Ready")
	f.must(m.Kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitNote(m.Name(), "Gated", "joined")
	f.await("the run says what it waits for", func() bool {
		return strings.Contains(f.details(contract.WorkID(m.Name())), "7 of 8 nvidia.com/gpu are allocatable")
	}, m.Name())
	equal(t, "gated", f.tainted(m.Name(), gate), true)

	f.must(m.Kubelet.Post(f.ctx, dev.Status{GPUs: new(8)}))
	f.awaitServing(m.Name())
	equal(t, "GPUs in the inventory", len(f.record(m.Name()).Inventory), 8)
	f.awaitClosed(m.Name())
	equal(t, "the agent is asked to poll", f.node(m.Name()).Annotations[v1alpha1.AnnotationAgentWanted], "")
}

func TestNodesThatWereThereAreAdoptedWithNoTaintAndNoWorkflow(t *testing.T) {
	f := common(t)
	m := f.boot(f.registration("up"), dev.Hardware{})
	down := f.registration("down")
	down.NotReady = true
	f.register(down)
	f.createPool(`{}`)
	f.await("the first report is in the record", func() bool { return f.record(m.Name()).LastGood != "" }, m.Name())
	f.awaitServing(down.Name)
	for _, name := range []string{m.Name(), down.Name} {
		equal(t, name+": history", len(f.record(name).History), 1)
		equal(t, name+": workflow", f.state(contract.NodeWorkflowID(name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)
	}
	equal(t, "GPUs in the inventory", len(f.record(m.Name()).Inventory), 8)
}

func TestANodeIsTakenInWhenItsLabelArrives(t *testing.T) {
	f := common(t)
	older, newer := f.registration("older"), f.registration("newer")
	older.Labels, newer.Labels = nil, nil
	f.register(older)
	f.createPool(`{agent: None}`)
	f.register(newer)
	for name, reason := range map[string]string{older.Name: "Adopted", newer.Name: "Gated"} {
		f.patch(f.node(name), `{metadata: {labels: {pool: `+f.id+`}}}`)
		f.awaitServing(name)
		equal(t, name+" began with", f.record(name).History[0].Reason, reason)
	}
}

func TestANodeThatCameTaintedIsEnrolledAndNotMarkedAsTaintedByUs(t *testing.T) {
	f := common(t)
	r := f.registration("a")
	r.Taints, r.NotReady = []corev1.Taint{noSchedule(gate)}, true
	kubelet := f.register(r)
	f.createPool(`{agent: None}`)
	f.awaitHolds(r.Name, "unverified")
	equal(t, "the gate is marked as ours", f.record(r.Name).Gate.Ours, false)
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitServing(r.Name)

	f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2", GPUs: new(0)}))
	f.awaitTaint(r.Name, gate)
	equal(t, "the next gate is marked as ours", f.record(r.Name).Gate.Ours, true)
}

func TestTheTaintKeysCanBeOfFullLengthAndCanChangeWhileANodeIsHeld(t *testing.T) {
	f := common(t)
	label := strings.Repeat("d", 61)
	long := label + "." + label + "." + label + "." + label + ".test1/" + strings.Repeat("k", 63)
	equal(t, "the key's length", len(long), 317)
	f.createPool(`{agent: None, taints: {unverified: ` + long + `}}`)
	r := f.registration("a")
	r.GPUs = 0
	kubelet := f.register(r)
	f.awaitTaint(r.Name, long)
	f.changePool(`{taints: {unverified: example.com/gate}}`)
	f.awaitTaint(r.Name, "example.com/gate")
	equal(t, "taints", f.node(r.Name).Spec.Taints, []corev1.Taint{noSchedule("example.com/gate")})
	f.must(kubelet.Post(f.ctx, dev.Status{GPUs: new(8)}))
	f.awaitServing(r.Name)
	equal(t, "taints", len(f.node(r.Name).Spec.Taints), 0)
}

func TestLostReadinessGatesAndNeedsNoWorkflowUnlessTheNodeFlaps(t *testing.T) {
	f := common(t)
	kubelet := f.register(f.registration("a"))
	name := kubelet.Name()
	f.createPool(`{agent: None, verification: {flapLimit: 3, stableFor: 1h}}`)
	f.awaitServing(name)
	blip := func() {
		f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
		f.awaitTaint(name, gate)
		f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	}
	for range 2 {
		blip()
		f.awaitServing(name)
	}
	equal(t, "workflow", f.state(contract.NodeWorkflowID(name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)

	blip()
	f.awaitHolds(name, "unverified")
	equal(t, "doing", f.settle(name).Doing, "waiting for the node to stay Ready")
	f.changePool(`{verification: {stableFor: 1s}}`)
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	f.awaitHolds(name, "unverified", "not-ready")
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitServing(name)
}

func TestASecondRebootDuringVerificationRefusesTheRelease(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	first := m.BootID()
	finishStart := f.block(m, dev.Start)
	f.must(m.Reboot())
	f.awaitOperation(m, dev.Start)
	// The agent goes on to find the second boot healthy, but the kubelet has already posted a third.
	f.must(m.Kubelet.Post(f.ctx, dev.Status{BootID: "a-later-boot"}))
	f.awaitNote(m.Name(), "Gated", "rebooted during its verification")
	finishStart()
	f.await("the reading is back", func() bool { return m.Healthy() && f.record(m.Name()).LastInspection.Tries > 0 }, m.Name())
	equal(t, "gated", f.tainted(m.Name(), gate), true)
	equal(t, "the verified boot", f.record(m.Name()).VerifiedBoot, first)

	f.must(m.Reboot())
	f.await("the last boot is verified", func() bool { return f.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
}

func TestANodeThatComesBackWithFewerGPUsNeedsAPerson(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	f.changePool(`{verification: {deadline: 2s}}`)
	f.must(m.RemoveGPU(3))
	f.must(m.Reboot())
	f.awaitStatus(m.Name(), "7 of 8 GPUs are there; missing", "NeedsHuman")
	if answer := f.command(m.Name(), contract.Clear, contract.Command{}); answer.Applied {
		t.Fatalf("a plain clear lifted the gate: %s", answer.Message)
	}
	f.signal(m.Name(), contract.Clear, `{"hold":"unverified","by":"on-call"}`)
	f.awaitServing(m.Name())
}

func TestARefusedRecordLeavesTheNodeGatedAndTheRebootPending(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	kubelet := f.bare("a")
	name := kubelet.Name()
	// The API server allows 256 KiB of annotations, so there is now no room for a longer record.
	f.must(f.editNode(name, func(node *corev1.Node) {
		used := len("ballast")
		for key, value := range node.Annotations {
			used += len(key) + len(value)
		}
		node.Annotations["ballast"] = strings.Repeat("x", 256<<10-used)
	}))
	f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.awaitEvent(name, "RecordRefused", "")
	equal(t, "gated", f.tainted(name, gate), true)
	equal(t, "the verified boot", f.record(name).VerifiedBoot, "boot-1")

	f.patch(f.node(name), `{metadata: {annotations: {ballast: null}}}`)
	f.awaitServing(name)
}

func TestATaintThatIsStrippedComesBackWithTheWayToClearIt(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	r := f.registration("a")
	r.GPUs = 0
	f.register(r)
	f.awaitTaint(r.Name, gate)
	f.patch(f.node(r.Name), `{spec: {taints: null}}`)
	f.awaitEvent(r.Name, "TaintRestored", "gpuward clear "+r.Name+" --hold unverified")
	equal(t, "gated", f.tainted(r.Name, gate), true)
}

func TestANameOfFullLengthWorks(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	r := f.registration(strings.Repeat("long-name.", 30))
	r.Name = r.Name[:252] + "z"
	m := f.boot(r, dev.Hardware{})
	f.awaitServing(r.Name)
	f.must(m.Break(restart))
	f.awaitRecovery(m, restart)
	equal(t, "outcome", f.request(contract.WorkflowReboot, r.Name).Result, contract.Ready)
	for _, id := range []string{contract.NodeWorkflowID(r.Name), contract.WorkID(r.Name)} {
		if len(id) > 255 || f.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED {
			t.Errorf("id %q has %d characters, and its workflow is %s", id, len(id), f.state(id))
		}
	}
}

func TestAnotherControllersTaintsAreNeitherLostNorRestored(t *testing.T) {
	const count = 200
	f := alone(t, dev.Servers{})
	f.startController("--resync=20s")
	f.createPool(`{agent: None}`)
	var group errgroup.Group
	group.SetLimit(20)
	for i := range count {
		group.Go(func() error { return churn(f, f.registration(fmt.Sprint(i))) })
	}
	f.must(group.Wait())
	f.awaitAll(count, "serve", serving)
	for _, node := range f.nodes() {
		equal(t, node.Name+": taints", node.Spec.Taints, []corev1.Taint{noSchedule("example.com/other-5")})
		equal(t, node.Name+": verified boot", recordOf(&node).VerifiedBoot, "boot-2")
	}
}

// churn joins and reboots a node, and meanwhile replaces a taint of its own again and again, checking the last each time.
func churn(f *fixture, r dev.Registration) error {
	kubelet, err := f.Kubelets.Register(f.ctx, r)
	foreign := func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "example.com/") }
	for round := 0; round <= 5 && err == nil; round++ {
		if round == 3 {
			err = kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"})
		}
		var wrong error
		err = errors.Join(err, f.editNode(r.Name, func(node *corev1.Node) {
			others := slices.DeleteFunc(slices.Clone(node.Spec.Taints), foreign)
			if round > 0 && (len(node.Spec.Taints) != len(others)+1 || !plan.HasTaint(node.Spec.Taints, fmt.Sprint("example.com/other-", round-1))) {
				wrong = fmt.Errorf("%s has the taints %v in round %d", r.Name, node.Spec.Taints, round)
			}
			node.Spec.Taints = append(slices.Clone(others), noSchedule(fmt.Sprint("example.com/other-", round)))
		}))
		err = errors.Join(err, wrong)
	}
	return err
}

func TestVerificationsTakeTurnsAndAFaultDoesNotWait(t *testing.T) {
	t.Parallel()
	f := alone(t, dev.Servers{})
	f.startController("--max-verifying=1")
	f.createPool(`{}`)
	first, second, faulty := f.machine("first"), f.machine("second"), f.machine("faulty")
	finish := f.block(first, dev.Start)
	f.must(first.Reboot())
	f.awaitOperation(first, dev.Start)
	f.must(second.Reboot())
	f.awaitMetric("gpuward_verifications_queued 1")
	equal(t, "the second is gated", f.tainted(second.Name(), gate), true)
	f.must(faulty.Break(restart))
	f.awaitRecovery(faulty, restart)
	// The first never ends by itself, so its turn runs out.
	f.awaitServing(second.Name())
	finish()
	f.awaitServing(first.Name())
	f.awaitMetric("gpuward_verifications_queued 0")
}

func TestSignalWithStartClearsANodeThatWaitsItsTurn(t *testing.T) {
	t.Parallel()
	f := alone(t, dev.Servers{})
	f.startController("--max-verifying=1")
	f.createPool(`{}`)
	// No agent answers, so each keeps its turn for as long as it may.
	for i := range 8 {
		f.register(f.registration(fmt.Sprint(i)))
		f.awaitTaint(fmt.Sprint(f.id, "-", i), gate)
	}
	last := f.id + "-7"
	equal(t, "the node has a run", f.open(contract.NodeWorkflowID(last)), false)
	command := regexp.MustCompile(`(?s)temporal workflow signal-with-start.*?unverified"}'`).FindString(readFile(t, "../docs/gate.md"))
	night{fixture: f, home: t.TempDir()}.paste(command, last)
	f.awaitServing(last)
}
