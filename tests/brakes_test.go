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
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// setCondition does what node-problem-detector would.
func (f *fixture) setCondition(node, kind string, status corev1.ConditionStatus) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q,"reason":"Test","lastTransitionTime":%q}]}}`, kind, status, time.Now().Format(time.RFC3339))
	return f.Kube.Status().Patch(f.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, client.RawPatch(types.StrategicMergePatchType, patch))
}

// hookedPool repairs the condition Broken through a hook, so that its nodes need no agents.
func hookedPool(hook *hookServer, rung, more string) string {
	return `{agent: None, faults: {conditions: [{type: Broken, for: 0s, action: reboot}]}, ` + more + `
		repair: {ladder: [{action: hook, approval: false, drain: false, hook: {url: "` + hook.url + `"}, ` + rung + `}]}}`
}

func (f *fixture) each(count int, do func(name string) error) {
	f.t.Helper()
	names := numbered(f.id, count)
	f.loop(count, func(i int) error { return do(names[i]) })
}

// fleet registers nodes in two zones. Before the pool exists, they will be adopted.
func (f *fixture) fleet(count int) {
	f.t.Helper()
	f.each(count, func(name string) error {
		r := f.registration(strings.TrimPrefix(name, f.id+"-"))
		r.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", name[len(name)-1]%2)
		_, err := f.Kubelets.Register(f.ctx, r)
		return err
	})
}

func disrupted(node *corev1.Node) bool {
	return recordOf(node).AttemptIn(record.Started) != nil || phaseOf(node) == v1alpha1.PhaseDraining
}

// peakDisruption follows every write to the Nodes, and returns the most that were disrupted at once, in all and in one zone.
func (f *fixture) peakDisruption() func() (all, inOneZone int) {
	ctx, cancel := context.WithCancel(f.ctx)
	events := f.watchNodes(ctx)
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
			f.t.Error("the watch on the Nodes ended early")
		}
	})
	f.t.Cleanup(func() { cancel(); group.Wait() })
	return func() (int, int) {
		cancel()
		group.Wait()
		return all, inOneZone
	}
}

func TestTheBudgetHoldsWhile200NodesFailAndTheControllerIsKilled(t *testing.T) {
	const count, budget, perZone = 200, 25, 13
	f := alone(t, dev.Servers{})
	f.fleet(count)
	var healing atomic.Bool
	heal := func(call contract.HookCall) error {
		if !healing.Load() {
			return nil
		}
		return errors.Join(f.setCondition(call.Node, "Broken", corev1.ConditionFalse), f.Kubelets.Node(call.Node).Post(f.ctx, dev.Status{BootID: "boot-2"}))
	}
	hook := f.serveHook(heal)
	awaitCalls := func(calls int) {
		f.await(fmt.Sprint(calls, " calls are made"), func() bool { return len(hook.seen()) >= calls })
	}
	f.startController("--resync=20s")
	f.createPool(hookedPool(hook, `timeout: 1h`, fmt.Sprintf(`breaker: {disabled: true},
		budget: {max: %d, maxNeedsHuman: 100%%, per: {label: topology.kubernetes.io/zone, max: %d}},`, budget, perZone)))
	f.awaitAll(count, "are adopted", serving)
	peak := f.peakDisruption()
	f.each(count, func(name string) error { return f.setCondition(name, "Broken", corev1.ConditionTrue) })
	// No node comes back until all the others are queued, so that the budget is what holds them.
	awaitCalls(budget)
	f.await("the rest wait for a slot", func() bool { return f.pool().Status.Budget.Waiting == count-budget })

	// A call that a kill has swallowed is not made again: its attempt times out, and the next one makes its own.
	f.changePool(hookedPool(hook, `attempts: unlimited, timeout: 10s`, ``))
	healing.Store(true)
	for _, call := range hook.seen() {
		f.must(heal(call))
	}
	for _, progress := range []int{budget, 70, 130} {
		awaitCalls(progress)
		f.controller.Kill()
		f.startController("--resync=20s")
	}
	awaitCalls(count)
	f.awaitAll(count, "serve", serving)
	f.await("every slot is free", func() bool { return f.pool().Status.Budget.InUse == 0 })

	all, inOneZone := peak()
	t.Logf("at most %d nodes were disrupted at once, and %d in one zone", all, inOneZone)
	if all != budget || inOneZone > perZone {
		t.Errorf("the budget is %d, and %d in one zone", budget, perZone)
	}
	equal(t, "calls of the hook", len(hook.seen()), count)
}

func TestASlotIsFreedByDeletionOrByNeedingAPersonAndTooManyOfThoseHaltDisruption(t *testing.T) {
	f := common(t)
	hook := f.serveHook(func(contract.HookCall) error { return nil })
	f.fleet(4)
	f.createPool(hookedPool(hook, `timeout: 1h`, `breaker: {disabled: true}, budget: {max: 1, maxNeedsHuman: 100%},`))
	f.each(4, func(name string) error { return f.setCondition(name, "Broken", corev1.ConditionTrue) })
	awaitCalls := func(count, waiting int) string {
		f.await(fmt.Sprint(count, " calls are made"), func() bool { return len(hook.seen()) >= count && int(f.pool().Status.Budget.Waiting) == waiting })
		equal(t, "calls", len(hook.seen()), count)
		return hook.seen()[count-1].Node
	}
	first := awaitCalls(1, 3)
	f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.NodeWorkflowID(first), "", "a test"))
	f.settle(first)
	equal(t, "the slot's holder after its workflow was terminated", f.pool().Status.Budget.Slots[0].Node, first)

	f.changePool(hookedPool(hook, `timeout: 1s`, `budget: {maxNeedsHuman: 1},`))
	f.must(f.Kubelets.Node(first).Delete(f.ctx))
	f.awaitEvent(f.id, "DisruptionHalted", "more than 1 nodes need a person")
	second := hook.seen()[1].Node
	awaitCalls(3, 1)
	f.must(f.setCondition(second, "Broken", corev1.ConditionFalse))
	awaitCalls(4, 0)
}

func TestTheBreakerStopsSoftQuarantinesAndDisruptionUntilItIsReset(t *testing.T) {
	f := own(t, dev.Servers{})
	f.must(f.installNVCRE())
	f.createPool(`{budget: {maxNeedsHuman: 100%}, faults: {conditions: [{type: Broken, for: 0s, action: human}]},
		repair: {ladder: [{action: reboot, approval: false}]}}`)
	m := f.machine("host")
	var names []string
	for i := range 5 {
		r := f.registration(fmt.Sprint(i))
		f.register(r)
		f.awaitStatus(r.Name, `"id":"unverified"`)
		f.apply(r.Name, contract.Clear, contract.Command{Hold: contract.HoldUnverified}) // it has no agent
		names = append(names, r.Name)
	}
	for _, name := range names[:2] {
		f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
		f.awaitTaint(name, quarantine)
	}
	for _, name := range names[2:] {
		f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	}
	f.awaitEvent(f.id, "BreakerOpened", "3 nodes faulted within 10m")
	f.restartController()

	f.must(m.LoseGPU(0))
	f.awaitStatus(m.Name(), "the breaker of pool", "gpu-lost")
	f.publish(f.failed("run", 10, names[4]))
	f.awaitHolds(names[4], loopback)
	f.unpublish("run")
	f.awaitServing(names[4])
	f.must(f.Kubelets.Node(names[4]).Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.awaitHolds(names[4], "unverified")
	equal(t, "soft faults are held", f.tainted(names[2], quarantine) || f.tainted(names[3], quarantine), false)
	equal(t, "commands", len(m.Operations()), 0)

	f.must(f.setCondition(names[3], "Broken", corev1.ConditionFalse))
	f.patch(f.pool(), `{metadata: {annotations: {gpuward.io/breaker-reset: "on-call: the faults are real"}}}`)
	f.awaitTaint(names[2], quarantine)
	f.awaitRecovery(m, reboot, dev.Start)
	equal(t, "the breaker", f.pool().Status.Breaker.State, v1alpha1.BreakerClosed)
	equal(t, "quarantines for a fault that had gone", len(notes(f.record(names[3]), "Quarantined")), 0)
}

func (f *fixture) setSetting(key, value string) {
	f.t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "gpuward", Name: "gpuward-settings"}}
	f.must(client.IgnoreAlreadyExists(f.Kube.Create(f.ctx, secret.DeepCopy())))
	f.patch(secret, fmt.Sprintf(`{stringData: {%s: %q}}`, key, value))
}
