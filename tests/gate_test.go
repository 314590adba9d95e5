package tests

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	enumspb "go.temporal.io/api/enums/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func noSchedule(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

func TestANewNodeStaysGatedUntilItIsReadyWithItsGPUsAllocatable(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	r := w.registration("a")
	r.NotReady, r.GPUs = true, 7
	m := w.boot(r, dev.Hardware{})
	w.awaitStatus(m.Name(), "waiting for the node to be Ready")
	w.must(m.Kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitNote(m.Name(), "Gated", "joined")
	w.await("the run says what it waits for", func() bool {
		return strings.Contains(w.details(contract.WorkID(m.Name())), "7 of 8 nvidia.com/gpu are allocatable")
	}, m.Name())
	equal(t, "gated", w.tainted(m.Name(), gate), true)

	w.must(m.Kubelet.Post(w.ctx, dev.Status{GPUs: new(8)}))
	w.awaitServing(m.Name())
	equal(t, "GPUs in the inventory", len(w.record(m.Name()).Inventory), 8)
	w.awaitClosed(m.Name())
	equal(t, "the agent is asked to poll", w.node(m.Name()).Annotations[v1alpha1.AnnotationAgentWanted], "")
}

func TestNodesThatWereThereAreAdoptedWithNoTaintAndNoWorkflow(t *testing.T) {
	w := common(t)
	m := w.boot(w.registration("up"), dev.Hardware{})
	down := w.registration("down")
	down.NotReady = true
	w.register(down)
	w.createPool(`{}`)
	w.await("the first report is in the record", func() bool { return w.record(m.Name()).LastGood != "" }, m.Name())
	w.awaitServing(down.Name)
	for _, name := range []string{m.Name(), down.Name} {
		equal(t, name+": history", len(w.record(name).History), 1)
		equal(t, name+": workflow", w.state(contract.NodeWorkflowID(name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)
	}
	equal(t, "GPUs in the inventory", len(w.record(m.Name()).Inventory), 8)
}

func TestANodeIsTakenInWhenItsLabelArrives(t *testing.T) {
	w := common(t)
	older, newer := w.registration("older"), w.registration("newer")
	older.Labels, newer.Labels = nil, nil
	w.register(older)
	w.createPool(`{agent: None}`)
	w.register(newer)
	for name, reason := range map[string]string{older.Name: "Adopted", newer.Name: "Gated"} {
		w.patch(w.node(name), `{metadata: {labels: {pool: `+w.id+`}}}`)
		w.awaitServing(name)
		equal(t, name+" began with", w.record(name).History[0].Reason, reason)
	}
}

func TestANodeThatCameTaintedIsEnrolledAndNotMarkedAsTaintedByUs(t *testing.T) {
	w := common(t)
	r := w.registration("a")
	r.Taints, r.NotReady = []corev1.Taint{noSchedule(gate)}, true
	kubelet := w.register(r)
	w.createPool(`{agent: None}`)
	w.awaitHolds(r.Name, "unverified")
	equal(t, "the gate is marked as ours", w.record(r.Name).Gate.Ours, false)
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitServing(r.Name)

	w.must(kubelet.Post(w.ctx, dev.Status{BootID: "boot-2", GPUs: new(0)}))
	w.awaitTaint(r.Name, gate)
	equal(t, "the next gate is marked as ours", w.record(r.Name).Gate.Ours, true)
}

func TestTheTaintKeysCanBeOfFullLengthAndCanChangeWhileANodeIsHeld(t *testing.T) {
	w := common(t)
	label := strings.Repeat("d", 61)
	long := label + "." + label + "." + label + "." + label + ".test1/" + strings.Repeat("k", 63)
	equal(t, "the key's length", len(long), 317)
	w.createPool(`{agent: None, taints: {unverified: ` + long + `}}`)
	r := w.registration("a")
	r.GPUs = 0
	kubelet := w.register(r)
	w.awaitTaint(r.Name, long)
	w.changePool(`{taints: {unverified: example.com/gate}}`)
	w.awaitTaint(r.Name, "example.com/gate")
	equal(t, "taints", w.node(r.Name).Spec.Taints, []corev1.Taint{noSchedule("example.com/gate")})
	w.must(kubelet.Post(w.ctx, dev.Status{GPUs: new(8)}))
	w.awaitServing(r.Name)
	equal(t, "taints", len(w.node(r.Name).Spec.Taints), 0)
}

func TestLostReadinessGatesAndNeedsNoWorkflowUnlessTheNodeFlaps(t *testing.T) {
	w := common(t)
	kubelet := w.register(w.registration("a"))
	name := kubelet.Name()
	w.createPool(`{agent: None, verification: {flapLimit: 3, stableFor: 1h}}`)
	w.awaitServing(name)
	blip := func() {
		w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
		w.awaitTaint(name, gate)
		w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	}
	for range 2 {
		blip()
		w.awaitServing(name)
	}
	equal(t, "workflow", w.state(contract.NodeWorkflowID(name)), enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED)

	blip()
	w.awaitHolds(name, "unverified")
	equal(t, "doing", w.settle(name).Doing, "waiting for the node to stay Ready")
	w.changePool(`{verification: {stableFor: 1s}}`)
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	w.awaitHolds(name, "unverified", "not-ready")
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitServing(name)
}

func TestASecondRebootDuringVerificationRefusesTheRelease(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	first := m.BootID()
	finishStart := w.block(m, dev.Start)
	w.must(m.Reboot())
	w.awaitOperation(m, dev.Start)
	// The agent goes on to find the second boot healthy, but the kubelet has already posted a third.
	w.must(m.Kubelet.Post(w.ctx, dev.Status{BootID: "a-later-boot"}))
	w.awaitNote(m.Name(), "Gated", "rebooted during its verification")
	finishStart()
	w.await("the reading is back", func() bool { return m.Healthy() && w.record(m.Name()).Look.Tries > 0 }, m.Name())
	equal(t, "gated", w.tainted(m.Name(), gate), true)
	equal(t, "the verified boot", w.record(m.Name()).VerifiedBoot, first)

	w.must(m.Reboot())
	w.await("the last boot is verified", func() bool { return w.record(m.Name()).VerifiedBoot == m.BootID() }, m.Name())
}

func TestANodeThatComesBackWithFewerGPUsNeedsAPerson(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	w.changePool(`{verification: {deadline: 2s}}`)
	w.must(m.RemoveGPU(3))
	w.must(m.Reboot())
	w.awaitStatus(m.Name(), "7 of 8 GPUs are there; missing", "NeedsHuman")
	if answer := w.command(m.Name(), contract.Clear, contract.Command{}); answer.Applied {
		t.Fatalf("a plain clear lifted the gate: %s", answer.Message)
	}
	w.signal(m.Name(), contract.Clear, `{"hold":"unverified","by":"on-call"}`)
	w.awaitServing(m.Name())
}

func TestARefusedRecordLeavesTheNodeGatedAndTheRebootPending(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	kubelet := w.bare("a")
	name := kubelet.Name()
	// The API server allows 256 KiB of annotations, so there is now no room for a longer record.
	w.must(w.editNode(name, func(node *corev1.Node) {
		used := len("ballast")
		for key, value := range node.Annotations {
			used += len(key) + len(value)
		}
		node.Annotations["ballast"] = strings.Repeat("x", 256<<10-used)
	}))
	w.must(kubelet.Post(w.ctx, dev.Status{BootID: "boot-2"}))
	w.awaitEvent(name, "RecordRefused", "")
	equal(t, "gated", w.tainted(name, gate), true)
	equal(t, "the verified boot", w.record(name).VerifiedBoot, "boot-1")

	w.patch(w.node(name), `{metadata: {annotations: {ballast: null}}}`)
	w.awaitServing(name)
}

func TestATaintThatIsStrippedComesBackWithTheWayToClearIt(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	r := w.registration("a")
	r.GPUs = 0
	w.register(r)
	w.awaitTaint(r.Name, gate)
	w.patch(w.node(r.Name), `{spec: {taints: null}}`)
	w.awaitEvent(r.Name, "TaintRestored", "gpuward clear "+r.Name+" --hold unverified")
	equal(t, "gated", w.tainted(r.Name, gate), true)
}

func TestANameOfFullLengthWorks(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	r := w.registration(strings.Repeat("long-name.", 30))
	r.Name = r.Name[:252] + "z"
	m := w.boot(r, dev.Hardware{})
	w.awaitServing(r.Name)
	w.must(m.Break(restart))
	w.awaitRecovery(m, restart)
	equal(t, "outcome", w.request(contract.WorkflowReboot, r.Name).Result, contract.Ready)
	for _, id := range []string{contract.NodeWorkflowID(r.Name), contract.WorkID(r.Name)} {
		if len(id) > 255 || w.state(id) == enumspb.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED {
			t.Errorf("id %q has %d characters, and its workflow is %s", id, len(id), w.state(id))
		}
	}
}

func TestAnotherControllersTaintsAreNeitherLostNorRestored(t *testing.T) {
	const count = 200
	w := alone(t, dev.Servers{})
	w.startController("--resync=20s")
	w.createPool(`{agent: None}`)
	var group errgroup.Group
	group.SetLimit(20)
	for i := range count {
		group.Go(func() error { return churn(w, w.registration(fmt.Sprint(i))) })
	}
	w.must(group.Wait())
	w.awaitAll(count, "serve", serving)
	for _, node := range w.nodes() {
		equal(t, node.Name+": taints", node.Spec.Taints, []corev1.Taint{noSchedule("example.com/other-5")})
		equal(t, node.Name+": verified boot", recordOf(&node).VerifiedBoot, "boot-2")
	}
}

// churn joins and reboots a node, and meanwhile replaces a taint of its own again and again, checking the last each time.
func churn(w *world, r dev.Registration) error {
	kubelet, err := w.Kubelets.Register(w.ctx, r)
	foreign := func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "example.com/") }
	for round := 0; round <= 5 && err == nil; round++ {
		if round == 3 {
			err = kubelet.Post(w.ctx, dev.Status{BootID: "boot-2"})
		}
		var wrong error
		err = errors.Join(err, w.editNode(r.Name, func(node *corev1.Node) {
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
	w := alone(t, dev.Servers{})
	w.startController("--max-verifying=1")
	w.createPool(`{}`)
	first, second, faulty := w.machine("first"), w.machine("second"), w.machine("faulty")
	finish := w.block(first, dev.Start)
	w.must(first.Reboot())
	w.awaitOperation(first, dev.Start)
	w.must(second.Reboot())
	w.awaitMetric("gpuward_verifications_queued 1")
	equal(t, "the second is gated", w.tainted(second.Name(), gate), true)
	w.must(faulty.Break(restart))
	w.awaitRecovery(faulty, restart)
	// The first never ends by itself, so its turn runs out.
	w.awaitServing(second.Name())
	finish()
	w.awaitServing(first.Name())
	w.awaitMetric("gpuward_verifications_queued 0")
}
