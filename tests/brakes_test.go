package tests

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// setCondition does what node-problem-detector would.
func (w *world) setCondition(node, kind string, status corev1.ConditionStatus) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q,"reason":"Test","lastTransitionTime":%q}]}}`, kind, status, time.Now().Format(time.RFC3339))
	return w.Kube.Status().Patch(w.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, client.RawPatch(types.StrategicMergePatchType, patch))
}

// hookedPool repairs the condition Broken through a hook, so that its nodes need no agents.
func hookedPool(hook *hookServer, rung, more string) string {
	return `{agent: None, faults: {conditions: [{type: Broken, for: 0s, action: reboot}]}, ` + more + `
		repair: {ladder: [{action: hook, approval: false, drain: false, hook: {url: "` + hook.url + `"}, ` + rung + `}]}}`
}

func (w *world) each(count int, do func(name string) error) {
	w.t.Helper()
	names := numbered(w.id, count)
	w.loop(count, func(i int) error { return do(names[i]) })
}

// fleet registers nodes in two zones. Before the pool exists, they will be adopted.
func (w *world) fleet(count int) {
	w.t.Helper()
	w.each(count, func(name string) error {
		r := w.registration(strings.TrimPrefix(name, w.id+"-"))
		r.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", name[len(name)-1]%2)
		_, err := w.Kubelets.Register(w.ctx, r)
		return err
	})
}

func disrupted(node *corev1.Node) bool {
	return recordOf(node).AttemptIn(record.Started) != nil || phaseOf(node) == v1alpha1.PhaseDraining
}

// peakDisruption follows every write to the Nodes, and returns the most that were disrupted at once, in all and in one zone.
func (w *world) peakDisruption() func() (all, inOneZone int) {
	ctx, cancel := context.WithCancel(w.ctx)
	events := w.watchNodes(ctx)
	var all, inOneZone int
	var group sync.WaitGroup
	group.Go(func() {
		zones := map[string]string{}
		for event := range events {
			node, ok := event.Object.(*corev1.Node)
			if !ok {
				continue
			}
			if delete(zones, node.Name); disrupted(node) {
				zones[node.Name] = node.Labels[corev1.LabelTopologyZone]
			}
			count := map[string]int{}
			for _, zone := range zones {
				count[zone]++
				all, inOneZone = max(all, len(zones)), max(inOneZone, count[zone])
			}
		}
		if ctx.Err() == nil {
			w.t.Error("the watch on the Nodes ended early")
		}
	})
	w.t.Cleanup(func() { cancel(); group.Wait() })
	return func() (int, int) {
		cancel()
		group.Wait()
		return all, inOneZone
	}
}

func TestTheBudgetHoldsWhile200NodesFailAndTheControllerIsKilled(t *testing.T) {
	const count, budget, perZone = 200, 25, 13
	w := alone(t, dev.Servers{})
	w.fleet(count)
	var healing atomic.Bool
	heal := func(call contract.HookCall) error {
		if !healing.Load() {
			return nil
		}
		return errors.Join(w.setCondition(call.Node, "Broken", corev1.ConditionFalse), w.Kubelets.Node(call.Node).Post(w.ctx, dev.Status{BootID: "boot-2"}))
	}
	hook := w.serveHook(heal)
	awaitCalls := func(calls int) {
		w.await(fmt.Sprint(calls, " calls are made"), func() bool { return len(hook.seen()) >= calls })
	}
	w.startController("--resync=20s")
	w.createPool(hookedPool(hook, `timeout: 1h`, fmt.Sprintf(`budget: {max: %d, per: {label: topology.kubernetes.io/zone, max: %d}},`, budget, perZone)))
	w.awaitAll(count, "are adopted", serving)
	peak := w.peakDisruption()
	w.each(count, func(name string) error { return w.setCondition(name, "Broken", corev1.ConditionTrue) })
	// No node comes back until all the others are queued, so that the budget is what holds them.
	awaitCalls(budget)
	w.await("the rest wait for a slot", func() bool { return w.pool().Status.Budget.Waiting == count-budget })

	// A call that a kill has swallowed is not made again: its attempt times out, and the next one makes its own.
	w.changePool(hookedPool(hook, `attempts: unlimited, timeout: 10s`, ``))
	healing.Store(true)
	for _, call := range hook.seen() {
		w.must(heal(call))
	}
	for _, progress := range []int{budget, 70, 130} {
		awaitCalls(progress)
		w.controller.Kill()
		w.startController("--resync=20s")
	}
	awaitCalls(count)
	w.awaitAll(count, "serve", serving)
	w.await("every slot is free", func() bool { return w.pool().Status.Budget.InUse == 0 })

	all, inOneZone := peak()
	t.Logf("at most %d nodes were disrupted at once, and %d in one zone", all, inOneZone)
	if all != budget || inOneZone > perZone {
		t.Errorf("the budget is %d, and %d in one zone", budget, perZone)
	}
	equal(t, "calls of the hook", len(hook.seen()), count)
}

func TestASlotIsFreedByDeletionOrByNeedingAPersonAndTooManyOfThoseHaltDisruption(t *testing.T) {
	w := common(t)
	hook := w.serveHook(func(contract.HookCall) error { return nil })
	w.fleet(4)
	w.createPool(hookedPool(hook, `timeout: 1h`, `budget: {max: 1},`))
	w.each(4, func(name string) error { return w.setCondition(name, "Broken", corev1.ConditionTrue) })
	awaitCalls := func(count, waiting int) string {
		w.await(fmt.Sprint(count, " calls are made"), func() bool { return len(hook.seen()) >= count && int(w.pool().Status.Budget.Waiting) == waiting })
		equal(t, "calls", len(hook.seen()), count)
		return hook.seen()[count-1].Node
	}
	first := awaitCalls(1, 3)
	w.must(w.Temporal.TerminateWorkflow(w.ctx, contract.NodeWorkflowID(first), "", "a test"))
	w.settle(first)
	equal(t, "the slot's holder after its workflow was terminated", w.pool().Status.Budget.Slots[0].Node, first)

	w.changePool(hookedPool(hook, `timeout: 1s`, `budget: {maxNeedsHuman: 1},`))
	w.must(w.Kubelets.Node(first).Delete(w.ctx))
	w.awaitEvent(w.id, "DisruptionHalted", "more than 1 nodes need a person")
	second := hook.seen()[1].Node
	awaitCalls(3, 1)
	w.must(w.setCondition(second, "Broken", corev1.ConditionFalse))
	awaitCalls(4, 0)
}

func TestTheBreakerStopsSoftQuarantinesAndDisruptionUntilItIsReset(t *testing.T) {
	w := own(t, dev.Servers{})
	w.must(w.installNVCRE())
	w.createPool(`{breaker: {disabled: false}, faults: {conditions: [{type: Broken, for: 0s, action: human}]},
		repair: {ladder: [{action: reboot, approval: false}]}}`)
	m := w.machine("host")
	var names []string
	for i := range 5 {
		r := w.registration(fmt.Sprint(i))
		w.register(r)
		w.awaitStatus(r.Name, `"id":"unverified"`)
		w.apply(r.Name, contract.Clear, contract.Command{Hold: contract.HoldUnverified}) // it has no agent
		names = append(names, r.Name)
	}
	for _, name := range names[:2] {
		w.must(w.setCondition(name, "Broken", corev1.ConditionTrue))
		w.awaitTaint(name, quarantine)
	}
	for _, name := range names[2:] {
		w.must(w.setCondition(name, "Broken", corev1.ConditionTrue))
	}
	w.awaitEvent(w.id, "BreakerOpened", "3 nodes faulted within 10m")
	w.restartController()

	w.must(m.LoseGPU(0))
	w.awaitStatus(m.Name(), "the breaker of pool", "gpu-lost")
	w.publish(w.failed("run", 10, names[4]))
	w.awaitHolds(names[4], loopback)
	w.unpublish("run")
	w.awaitServing(names[4])
	w.must(w.Kubelets.Node(names[4]).Post(w.ctx, dev.Status{BootID: "boot-2"}))
	w.awaitHolds(names[4], "unverified")
	equal(t, "soft faults are held", w.tainted(names[2], quarantine) || w.tainted(names[3], quarantine), false)
	equal(t, "commands", len(m.Operations()), 0)

	w.must(w.setCondition(names[3], "Broken", corev1.ConditionFalse))
	w.patch(w.pool(), `{metadata: {annotations: {gpuward.io/breaker-reset: "on-call: the faults are real"}}}`)
	w.awaitTaint(names[2], quarantine)
	w.awaitRecovery(m, reboot, dev.Start)
	equal(t, "the breaker", w.pool().Status.Breaker.State, v1alpha1.BreakerClosed)
	equal(t, "quarantines for a fault that had gone", len(notes(w.record(names[3]), "Quarantined")), 0)
}

func TestRepairsWaitForAPausedPoolAPausedFleetAndAWindow(t *testing.T) {
	w := own(t, dev.Servers{})
	window := func(opensIn time.Duration) string {
		return `{repair: {windows: [{start: "` + time.Now().UTC().Add(opensIn).Format("15:04") + `", duration: 1h}]}}`
	}
	w.createPool(window(3 * time.Hour))
	m := w.machine("a")
	w.patch(w.pool(), `{metadata: {annotations: {gpuward.io/paused: "on-call: a rollout"}}}`)
	w.setSetting("paused", "the change board: a freeze")
	w.must(m.Break(reinstall))
	w.awaitStatus(m.Name(), "the restart waits", "is paused (on-call: a rollout)")
	w.patch(w.pool(), `{metadata: {annotations: {gpuward.io/paused: null}}}`)
	w.awaitStatus(m.Name(), "all pools are paused (the change board: a freeze)")
	equal(t, "commands", len(m.Operations()), 0)

	w.setSetting("paused", "false")
	w.awaitStatus(m.Name(), "the reinstall waits for a maintenance window")
	equal(t, "commands", m.Operations(), actions{restart})
	w.changePool(window(-5 * time.Minute))
	w.awaitRecovery(m, restart, reinstall)
}

func (w *world) setSetting(key, value string) {
	w.t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "gpuward", Name: "gpuward-settings"}}
	w.must(client.IgnoreAlreadyExists(w.Kube.Create(w.ctx, secret.DeepCopy())))
	w.patch(secret, fmt.Sprintf(`{stringData: {%s: %q}}`, key, value))
}
