package tests

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	temporalclient "go.temporal.io/sdk/client"
)

// failGroup runs an all-reduce, with an option that each pair must have too.
func (f *fixture) failGroup(name string, nodes []string) {
	f.t.Helper()
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: nvcre.nvidia.com/v1alpha1, kind: Certification, metadata: {namespace: %s, name: %s}, spec: {
target: {nodeNames: [%s]}, categories: [{domain: communication, variant: nccl-all-reduce, options: {thresholds: {busBandwidthGBps: "value > 100"}}}]}}`,
		f.id, name, strings.Join(nodes, ", "))))
}

func (f *fixture) pairs() []unstructured.Unstructured {
	f.t.Helper()
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(nvcre.Kind)
	f.must(f.Kube.List(f.ctx, &list, client.InNamespace(f.id), client.HasLabels{v1alpha1.LabelRound}))
	return list.Items
}

func TestIsolationFindsTheBadNodeThroughACrashAndItIsRepairedAndTestedWithAPartner(t *testing.T) {
	f := own(t, dev.Servers{})
	f.must(f.installNVCRE())
	f.fleet(6)
	f.createPool(`{agent: None, certification: {recovery: {isolate: true, maxPairs: 2}}}`)
	f.awaitAll(6, "are adopted", serving)
	names := numbered(f.id, 6)
	bad := names[2]
	var calls atomic.Int32
	var goOn, mended atomic.Bool
	f.judge(bad, func(string) dev.Verdict {
		switch {
		case mended.Load():
			return dev.Verdict{}
		case calls.Load() == 2 && !goOn.Load():
			return dev.Hang()
		}
		calls.Add(1)
		return dev.Fail("WorkloadFailed", "a rank hung")
	})
	hook := f.serveHook(func(call contract.HookCall) error {
		mended.Store(true)
		return f.Kubelets.Node(call.Node).Reboot(f.ctx, "boot-2")
	})
	f.changePool(`{repair: {ladder: [{action: hook, approval: false, hook: {url: "` + hook.url + `"}}]}}`)
	f.failGroup("group", names)
	f.awaitStatus(bad, "isolation of Certification "+f.id+"/group, in round 2; its partners: "+names[3]+", "+names[0])
	f.awaitAll(5, "serve", serving)
	contains(t, "the explanation", f.operate("explain", bad), "Isolation:", "round 2", names[0])

	f.runPod(names[1], "training", 8, ``)
	writes := f.watchNodes(f.ctx)
	f.controller.Kill()
	f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.Isolation{Namespace: f.id, Name: "group", Variant: "nccl-all-reduce"}.ID(), "", "a test"))
	goOn.Store(true)
	f.startController()
	f.awaitNote(bad, "Blamed", "in round 3")
	for write := range writes {
		node := write.Object.(*corev1.Node)
		if node.Name == bad && serving(node) {
			break
		}
		equal(t, node.Name+" is held as a partner", node.Name != bad && !serving(node), false)
	}
	equal(t, "repairs", len(hook.seen()), 1)
	equal(t, "pairs", len(f.pairs()), 6)
	contains(t, "the tests", fmt.Sprint(f.pairs()), "value > 100", "nodesPerJob:2")
	equal(t, "tests of the node under a job", strings.Count(fmt.Sprint(f.pairs()), names[1]), 2) // both before the job began
	retested, _, _ := unstructured.NestedStringSlice(f.trials(bad)[0].Object, "spec", "target", "nodeNames")
	equal(t, fmt.Sprint("the test after the repair has an idle partner: ", retested),
		len(retested) == 2 && slices.Contains(retested, bad) && !slices.Contains(retested, names[1]), true)
}

func TestAFailureThatDoesNotRepeatIsToldOfAndAPoolCanKeepItsNodes(t *testing.T) {
	f := common(t)
	f.fleet(4)
	f.createPool(`{agent: None, certification: {recovery: {keepUnexplained: true}}}`)
	f.awaitAll(4, "are adopted", serving)
	names := numbered(f.id, 4)
	f.refused("has no test", "certify", names[0])
	f.refused("no node is held", "certify", "--isolate", f.id)
	f.publish(f.result(f.id, 10, failing("nccl-all-reduce", "WorkloadFailed", "a rank hung", names...)))
	for _, name := range names {
		f.awaitStatus(name, "gpuward certify --isolate "+f.id+"/"+f.id)
	}
	f.refused("the failure did not repeat", "certify", "--isolate", f.id)
	f.awaitEvent(f.id, "NoNodeBlamed", "did not repeat")
	contains(t, "a node that has passed", f.awaitWaitsFor(names[0], task.Person).Next, "did not repeat")
	f.stillHeld(names[3], "nccl-all-reduce/WorkloadFailed")
}

const gpuJob = `{template: {spec: {containers: [{name: c, image: example.com/c, resources: {limits: {nvidia.com/gpu: 8}}}]}}}`

func TestABurnInTestsIdleNodesGivesWayToWorkAndHoldsANodeThatFails(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	busy, idle := f.bare("a"), f.bare("b")
	f.runPod(busy.Name(), "training", 8, ``)
	var fate atomic.Int32
	fate.Store(int32(dev.JobRuns))
	idle.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobResult(fate.Load()) })
	f.changePool(`{burnIn: {namespace: ` + f.id + `, job: ` + gpuJob + `}}`)
	f.await("the idle node is tested", func() bool {
		return slices.ContainsFunc(f.pods(nil), func(p corev1.Pod) bool { return p.Spec.NodeName == idle.Name() && p.Status.Phase == corev1.PodRunning })
	}, idle.Name())
	equal(t, "it serves, and the busy one is not tested", []bool{serving(f.node(idle.Name())), f.record(busy.Name()).TestRun == nil}, []bool{true, true})
	schedule := f.Temporal.ScheduleClient().GetHandle(f.ctx, contract.BurnInID(f.id))

	f.must(f.Create(f.ctx, `{apiVersion: v1, kind: Pod, metadata: {namespace: `+f.id+`, name: urgent},
spec: {nodeSelector: {pool: `+f.id+`}, containers: [{name: c, image: c, resources: {limits: {nvidia.com/gpu: 8}}}]}}`))
	f.awaitNote(idle.Name(), "TrialNotPassed", "preempted")
	f.await("the real work runs", func() bool { return f.pod("urgent").Status.Phase == corev1.PodRunning })
	equal(t, "holds after a preemption", f.record(idle.Name()).HoldIDs(), nil)
	f.refused("uses the GPUs", "certify", idle.Name())

	f.must(f.Kube.Delete(f.ctx, f.pod("urgent"), client.GracePeriodSeconds(0)))
	fate.Store(int32(dev.JobFails))
	f.refused("Held", "certify", idle.Name())
	f.awaitHolds(idle.Name(), "burn-in/WorkloadFailed")
	fate.Store(int32(dev.JobSucceeds))
	f.operate("certify", idle.Name())
	equal(t, "it serves, and has passed", []bool{serving(f.node(idle.Name())), f.explained(idle.Name()).LastPassed.IsZero()}, []bool{true, false})

	f.changePool(`{burnIn: null}`)
	f.await("the Schedule has removed itself", func() bool { return schedule.Trigger(f.ctx, temporalclient.ScheduleTriggerOptions{}) != nil })
}

func TestANodeThatIsSlowTwiceIsAFinding(t *testing.T) {
	f := common(t)
	f.fleet(10)
	f.createPool(`{agent: None, proof: {after: [Repair], namespace: ` + f.id + `, job: ` + gpuJob + `}}`)
	f.awaitAll(10, "are adopted", serving)
	names := numbered(f.id, 10)
	for i, name := range names {
		f.Kubelets.Node(name).SetMessage(fmt.Sprint("busbw=", 400+i))
	}
	slow := names[9]
	f.Kubelets.Node(slow).SetMessage(`{"busbw": 250}`)
	f.operate(append([]string{"certify", "--yes"}, names[:9]...)...)
	f.refused("slow:busbw calls for a person", "certify", slow)
	equal(t, "its tests", len(notes(f.record(slow), "TrialPassed")), 2)
	contains(t, "the spread", strings.Join(strings.Fields(f.operate("scores")), " "), f.id+" - busbw 10 250 403.5 408 3.706 "+slow)
	f.operate("clear", slow)
	f.awaitAll(10, "serve", serving)

	f.changePool(`{proof: {job: ` + strings.Replace(gpuJob, "example.com/c", "example.com/slower", 1) + `}}`)
	f.operate("certify", slow)
	equal(t, "it serves, since no other node has run that test", serving(f.node(slow)), true)
}

func TestACordonDoesNotFailABurnInAndATestThatFailsEverywhereIsStopped(t *testing.T) {
	f := common(t)
	f.fleet(5)
	names := numbered(f.id, 5)
	for _, name := range names {
		f.judge(name, func(string) dev.Verdict {
			return dev.Fail(map[bool]string{true: "HardwareFailureDetected", false: "WorkloadFailed"}[name == names[0]], "a test")
		})
	}
	f.createPool(`{agent: None}`)
	f.awaitAll(5, "are adopted", serving)
	f.changePool(`{burnIn: {maxConcurrent: 1, namespace: ` + f.id + `, certification: {categories: [{domain: communication, variant: nccl-loopback}]}}}`)
	f.awaitEvent(f.id, "BurnInStopped", "the last 3 nodes have all failed it")
	equal(t, "the first and the last node serve", []bool{serving(f.node(names[0])), serving(f.node(names[4]))}, []bool{true, true})
}
