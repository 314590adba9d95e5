package tests

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// replace leaves the Node only its name and these labels, as kubectl replace does with a short manifest.
func (f *fixture) replace(name string, labels map[string]string) {
	f.t.Helper()
	f.must(f.editNode(name, func(node *corev1.Node) { node.Labels, node.Annotations, node.Spec.Taints = labels, nil, nil }))
}

func TestWhatAMachineHadOutlivesItsRecordItsLabelItsNodeAndTheController(t *testing.T) {
	f := own(t, dev.Servers{})
	m := f.boot(f.registration("a"), dev.Hardware{})
	name, labels := m.Name(), f.node(m.Name()).Labels
	f.await("the agent has reported", func() bool { return f.health(name).GPUCount == 8 })
	f.createPool(`{}`)
	f.awaitServing(name)

	f.must(m.Xid(0, 74))
	xid := "xid-74/" + m.Address(0)
	f.awaitHolds(name, xid)
	f.replace(name, labels)
	f.awaitHolds(name, xid)
	f.awaitTaint(name, quarantine)
	f.awaitStatus(name, "calls for a person")
	f.operate("clear", name)
	f.awaitServing(name)
	f.await("explain shows the line that holds nothing", func() bool { return strings.Contains(f.operate("explain", name), "cured or cleared") })

	f.operate("pause", name)
	f.awaitNote(name, "Paused", "")
	f.relabel(name, `{pool: null}`)
	f.await("the node is let go", func() bool { return f.node(name).Annotations[v1alpha1.AnnotationRecord] == "" }, name)
	f.patch(f.node(name), `{metadata: {annotations: {gpuward.io/paused: null}}}`)
	f.awaitUnmarked(name)
	f.must(errors.Join(m.RemoveGPU(7), m.Reboot()))
	f.await("the host is back", func() bool { return f.health(name).GPUCount == 7 && f.node(name).Status.NodeInfo.BootID == m.BootID() })
	f.relabel(name, `{pool: `+f.id+`}`)
	f.awaitStatus(name, "7 of 8 GPUs")

	f.await("the machine is stored", func() bool {
		stored := f.kubectl("get", "configmaps", "-n", home, "-l", "gpuward.io/kind=machines", "-o", "json")
		return strings.Contains(stored, m.Address(7)) && !strings.Contains(stored, `\"holds\"`)
	})
	f.controller.Kill()
	f.must(m.Rejoin(f.ctx))
	f.startController()
	f.awaitHolds(name, "unverified")
	f.awaitNote(name, "Gated", "has joined")
	f.await("the new Node lacks a GPU", func() bool { return strings.Contains(f.explained(name).Next, "7 of 8 GPUs") }, name)
	equal(t, "an Enrollment by hand", f.request(contract.WorkflowEnrollment, name).Result, contract.Ready)
	equal(t, "the inventory", len(f.record(name).Inventory), 7)
}

func TestASelectorThatIsRefusedLeavesTheLastGoodOneInForce(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	kubelet := f.bare("a")
	f.changePool(`{nodeSelector: {matchExpressions: [{key: pool, operator: in, values: [` + f.id + `]}]}, breaker: {window: 0s}}`)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionValid, "Refused", "the last good selector stays in force")
	f.awaitPoolCondition(f.id, v1alpha1.ConditionValid, "Refused", "breaker.window")
	f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.awaitNote(kubelet.Name(), "Verified", "boot-2")
	f.bare("b")
	equal(t, "times that the node was let go", len(notes(f.record(kubelet.Name()), "Recalled")), 0)
}

func TestAPoolThatLosesReadinessAsOneReturnsAtOnceAndIsOneNotification(t *testing.T) {
	f := own(t, dev.Servers{})
	webhook := &receiver{up: true}
	server := httptest.NewServer(webhook)
	t.Cleanup(server.Close)
	f.setSetting("notification-token", "token-secret")
	f.setSetting("notification-delay", "0s")
	f.setSetting("notification-url", server.URL+"/url-secret")
	const size = 12
	f.fleet(size)
	f.createPool(`{agent: None, verification: {stableFor: 1h}}`)
	f.awaitAll(size, "are adopted", serving)
	post := func(ready corev1.ConditionStatus) func(string) error {
		return func(name string) error { return f.Kubelets.Node(name).Post(f.ctx, dev.Status{Ready: ready}) }
	}
	for range 3 {
		f.each(size, post(corev1.ConditionUnknown))
		f.awaitAll(size, "are gated", func(node *corev1.Node) bool { return plan.HasTaint(node.Spec.Taints, gate) })
		f.each(size, post(corev1.ConditionTrue))
		f.awaitAll(size, "serve", serving)
	}
	contains(t, "the status", f.operate("status"), "lost readiness together")

	alone := f.id + "-0"
	for range 3 {
		f.awaitServing(alone)
		f.must(post(corev1.ConditionUnknown)(alone))
		f.awaitTaint(alone, gate)
		f.must(post(corev1.ConditionTrue)(alone))
	}
	f.awaitStatus(alone, "waiting for the node to stay Ready")
	contains(t, "the notification", night{fixture: f, receiver: webhook}.awaitMessage(1), "ReadinessLost")
}

func TestWorkGoesOnAfterTemporalIsWipedAndAfterEtcdIsRestored(t *testing.T) {
	f := own(t, dev.Servers{})
	m := f.poolWithMachine(`{faults: {conditions: [{type: Broken, for: 0s, action: human}]}}`)
	name := m.Name()
	f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	f.awaitStatus(name, "calls for a person")
	f.must(errors.Join(f.WipeTemporal(), f.StartTemporal(f.ctx)))
	f.must(f.setCondition(name, "Broken", corev1.ConditionFalse))
	f.awaitServing(name)
	f.awaitFound("GpuwardNode = '"+name+"' AND WorkflowType = 'Node'", contract.NodeWorkflowID(name))

	f.must(f.BackUpEtcd(f.ctx))
	f.loop(600, func(i int) error {
		return f.Kube.Create(f.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: fmt.Sprint("write-", i)}})
	})
	f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	f.awaitTaint(name, quarantine)
	f.must(f.RestoreEtcd(f.ctx))
	equal(t, "the restored node serves", serving(f.node(name)), true)
	f.must(m.Reboot())
	f.awaitNote(name, "Verified", m.BootID())
}

func TestAResultThatIsDatedAheadCountsFromWhenItWasWritten(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	a, b := f.bare("a").Name(), f.bare("b").Name()
	dated := func(result dev.Result, ahead time.Duration) dev.Result {
		result.Completed = time.Now().Add(ahead)
		return result
	}
	pass := dated(f.passed("early-pass", 0, a), 5*time.Second)
	f.publish(pass)
	f.publish(dated(f.failed("real-failure", 0, a), 0))
	f.awaitHolds(a, loopback)

	for i := range 5 {
		f.publish(dated(f.failed(fmt.Sprint("ahead-", i), 0, b), 8*time.Hour+time.Duration(i)*time.Minute))
	}
	f.witness()
	f.settle(b)
	f.operate("clear", b)
	f.awaitServing(b)
	f.publish(dated(f.failed("second-failure", 0, b), 0))
	f.awaitHolds(b, loopback)
	f.awaitEvent("ahead-0", "DatedAhead", "")

	f.await("the pass's date has come", func() bool { return time.Now().After(pass.Completed.Add(time.Second)) })
	f.stillHeld(a, loopback)
}

func TestAWebhookThatRefusesOrDropsAWriteIsNamedAndCausesNoLoop(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{agent: None, faults: {conditions: [{type: Broken, for: 0s, action: human}]}}`)
	name := f.bare("a").Name()
	allow := f.forbid("", "nodes", `object.metadata.name == "`+name+`"`, func() error {
		return f.Kube.Update(f.ctx, f.node(name), client.DryRunAll)
	})
	f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	f.awaitEvent(name, "RecordRefused", "the node is still in service")
	contains(t, "the explanation", f.operate("explain", name), "still in service")
	contains(t, "the diagnosis", f.diagnosis()["stored-holds"], "failed", name, "condition:Broken")
	allow()
	f.awaitTaint(name, quarantine)

	f.must(f.Create(f.ctx, `{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicy, metadata: {name: drop}, spec: {
		reinvocationPolicy: Never, matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]},
		matchConditions: [{name: has-record, expression: 'object.metadata.?annotations[?"gpuward.io/record"].hasValue()'}],
		mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/metadata/annotations/gpuward.io~1record"}]'}}]}}`))
	f.must(f.Create(f.ctx, `{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: drop}, spec: {policyName: drop}}`))
	f.await("the record is dropped", func() bool {
		node := f.node(name)
		return f.Kube.Update(f.ctx, node, client.DryRunAll) == nil && node.Annotations[v1alpha1.AnnotationRecord] == ""
	})
	joined := f.register(f.registration("b")).Name()
	f.awaitEvent(joined, "RecordRefused", "dropped")
	equal(t, "the node is gated", f.tainted(joined, gate), true)
	equal(t, "Events of a gate that was never stored", f.kubectl("get", "events", "-o", "name", "--field-selector=reason=Gated,involvedObject.name="+joined), "")
}

func TestAWorkflowTypeInAnotherCaseDoesWhatItSaysAndAMisspeltOneListsTheTypes(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	for kind, says := range map[string]string{
		"certification": "nothing was tested", "repair": "nothing needed doing", "REBOOT": "nothing was rebooted", "Reboot": "nothing was rebooted",
	} {
		outcome := f.request(kind, name)
		contains(t, "the outcome of "+kind, fmt.Sprint(outcome.Result, outcome.Message), "Ready", says)
	}
	_, err := f.cli("workflow", "execute", "--task-queue", "gpuward", "--type", "Repiar", "--input", `{"node":"`+name+`"}`)
	contains(t, "the failure", fmt.Sprint(err), "Repiar", "Enrollment, Reboot, Repair, Certification")
}

func TestSignalWithStartReachesANodeWithNoRunAndDropsNoLaterFault(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{agent: None, faults: {conditions: [{type: Broken, for: 0s, action: human}]}}`)
	name := f.bare("a").Name()
	f.awaitClosed(name)
	readme := codeBlocks(readFile(t, "../README.md"), "sh")
	example := readme[slices.IndexFunc(readme, func(block string) bool { return strings.Contains(block, "signal-with-start") })]
	_, arguments, _ := strings.Cut(example, "temporal workflow signal-with-start")
	sendClear := func() {
		night{fixture: f, home: t.TempDir()}.paste("temporal workflow signal-with-start"+strings.ReplaceAll(arguments, "gpu-3", name), name)
	}
	f.controller.Kill()
	sendClear()
	f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
	f.startController()
	f.awaitStatus(name, "clear refused", "got new evidence", "calls for a person")
	sendClear()
	f.awaitServing(name)
}
