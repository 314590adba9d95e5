package tests

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/nvcre"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const loopback = "nccl-loopback/ThresholdViolation"

// epoch is some time in the past, from which results are dated.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func (w *world) result(name string, second int, categories ...dev.Category) dev.Result {
	return dev.Result{Namespace: w.id, Name: name, Completed: epoch.Add(time.Duration(second) * time.Second), Categories: categories}
}

func failing(variant, reason, message string, nodes ...string) dev.Category {
	category := dev.Category{Domain: "communication", Variant: variant}
	for _, node := range nodes {
		category.Failed = append(category.Failed, dev.Failure{Name: node, Reason: reason, Message: message})
	}
	return category
}

func (w *world) failed(name string, second int, nodes ...string) dev.Result {
	return w.result(name, second, failing("nccl-loopback", "ThresholdViolation", "too slow in "+name, nodes...))
}

func (w *world) passed(name string, second int, nodes ...string) dev.Result {
	return w.result(name, second, dev.Category{Domain: "communication", Variant: "nccl-loopback", Passed: nodes})
}

func (w *world) publish(result dev.Result) {
	w.t.Helper()
	w.must(w.Results.Publish(w.ctx, result))
}

func (w *world) unpublish(name string) {
	w.t.Helper()
	w.must(w.Results.Delete(w.ctx, w.id, name))
}

func (w *world) certification(name string) *unstructured.Unstructured {
	w.t.Helper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(nvcre.Kind)
	w.must(w.Kube.Get(w.ctx, client.ObjectKey{Namespace: w.id, Name: name}, object))
	return object
}

// witness returns once the controller has seen every Certification written so far. It fails a node
// of its own and passes it again: a release reads all Certifications afresh.
func (w *world) witness() {
	w.t.Helper()
	w = newWorld(w.t, w.site)
	w.createPool(`{agent: None}`)
	name := w.bare("witness").Name()
	w.publish(w.result(name, 1, failing("witness", "ThresholdViolation", "", name)))
	w.awaitTaint(name, quarantine)
	w.publish(w.result(name+"-passed", 2, dev.Category{Variant: "witness", Passed: []string{name}}))
	w.awaitServing(name)
}

// stillHeld checks the holds once all that has been published has had its effect.
func (w *world) stillHeld(name string, ids ...string) {
	w.t.Helper()
	w.witness()
	if len(ids) > 0 {
		equal(w.t, "the procedure that "+name+" needs", w.settle(name).Procedure, "")
	}
	equal(w.t, "the holds of "+name, slices.Sorted(slices.Values(w.record(name).HoldIDs())), ids)
	equal(w.t, "quarantined", w.tainted(name, quarantine), len(ids) > 0)
}

func (w *world) awaitCondition(name string, status corev1.ConditionStatus) (message string) {
	w.t.Helper()
	w.await("NVCRECertFailed is "+string(status), func() bool {
		return slices.ContainsFunc(w.node(name).Status.Conditions, func(c corev1.NodeCondition) bool {
			message = c.Message
			return c.Type == v1alpha1.ConditionCertFailed && c.Status == status
		})
	}, name)
	return message
}

func TestAFailureHoldsTheNodesThatItListsUntilEachPassesThatVariant(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	a, b, spared := w.bare("a").Name(), w.bare("b").Name(), w.bare("spared").Name()
	w.publish(w.result("first", 10,
		failing("nccl-loopback", "ThresholdViolation", strings.Repeat("é", 3000), a, b, w.id+"-late"),
		failing("dcgm-level4", "WorkloadFailed", "memory test", a),
		failing("nccl-all-reduce", "HardwareFailureDetected", "cordoned", spared)))
	w.awaitHolds(a, loopback, "dcgm-level4/WorkloadFailed")
	w.awaitHolds(b, loopback)
	message := w.awaitCondition(a, corev1.ConditionTrue)
	contains(t, "the condition", message, loopback, "dcgm-level4/WorkloadFailed: memory test")
	equal(t, "the condition fits", len(message) <= 1024, true)
	equal(t, "taints", w.node(a).Spec.Taints, []corev1.Taint{noSchedule(quarantine)})
	equal(t, "cordoned", w.node(a).Spec.Unschedulable, false)

	second := failing("nccl-loopback", "WorkloadFailed", "", b)
	second.Passed = []string{a}
	w.publish(w.result("second", 20, second))
	w.awaitHolds(a, "dcgm-level4/WorkloadFailed")
	w.awaitHolds(b, loopback, "nccl-loopback/WorkloadFailed")
	w.publish(w.passed("skips-b", 30, a))
	w.stillHeld(b, loopback, "nccl-loopback/WorkloadFailed")
	w.stillHeld(spared)

	w.publish(w.passed("third", 40, b))
	w.awaitServing(b)
	w.awaitCondition(b, corev1.ConditionFalse)
	w.unpublish("third")
	w.stillHeld(b)

	late := w.register(w.registration("late"))
	w.awaitHolds(late.Name(), loopback)
	w.must(late.Delete(w.ctx))
	w.register(w.registration("late"))
	w.awaitHolds(late.Name(), loopback)
	equal(t, "releases", len(notes(w.record(late.Name()), "Released")), 0)
}

func TestAHoldLastsAsLongAsOneOfItsCertificationsOrAsThePoolSays(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.publish(w.failed("later", 20, name))
	w.publish(w.failed("earlier", 10, name))
	w.awaitStatus(name, "too slow in earlier")
	w.unpublish("earlier")
	w.awaitStatus(name, "too slow in later")
	w.unpublish("later")
	w.awaitServing(name)

	w.changePool(`{certification: {keepHoldsOnDelete: true}}`)
	w.publish(w.failed("kept", 30, name))
	w.awaitHolds(name, loopback)
	w.unpublish("kept")
	w.stillHeld(name, loopback)
}

func TestAPassFromTheFutureReleasesWhenItsTimeComes(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.publish(w.failed("first", 10, name))
	w.awaitHolds(name, loopback)
	pass := w.passed("second", 0, name)
	pass.Completed = time.Now().Add(3 * time.Second).Truncate(time.Second)
	w.publish(pass)
	w.awaitServing(name)
	if at := notes(w.record(name), "HoldDropped")[0].At; at.Before(pass.Completed) {
		t.Fatalf("the hold went at %s, before the pass's %s", at, pass.Completed)
	}
}

func TestAClearIsAuditedAndCoversThatResultAlone(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	run := w.result("run", 0, failing("nccl-loopback", "ThresholdViolation", "slow", name), failing("dcgm-level4", "WorkloadFailed", "", name),
		dev.Category{Variant: "nemotron5-8b", State: "InProgress"})
	run.State = "InProgress"
	w.publish(run)
	w.awaitStatus(name, loopback, "dcgm-level4")
	w.signal(name, contract.Clear, `{"hold":"`+loopback+`","by":"on-call","reason":"the threshold was wrong"}`)
	w.awaitHolds(name, "dcgm-level4/WorkloadFailed")
	w.awaitEvent(name, "Cleared", "by on-call, the threshold was wrong: cleared "+loopback)
	equal(t, "the audit's who", notes(w.record(name), "Cleared")[0].By, "on-call")

	end := func(state dev.State, second int) {
		run.State, run.Completed, run.Categories[2].State = state, epoch.Add(time.Duration(second)*time.Second), "Succeeded"
		w.publish(run)
	}
	end("Failed", 10)
	w.stillHeld(name, "dcgm-level4/WorkloadFailed")
	end("InProgress", 20)
	w.stillHeld(name, "dcgm-level4/WorkloadFailed")
	end("Failed", 30)
	w.awaitStatus(name, `"id":"`+loopback)
	w.settle(name)
	w.signal(name, contract.Clear)
	w.awaitServing(name)
	w.stillHeld(name)
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return packed.Bytes()
}

func TestAnUnreadableListKeepsTheHoldsNamesItsCauseAndIsReadAgain(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name, next := w.bare("a").Name(), w.bare("next").Name()
	run := w.failed(w.id, 10, name)
	w.publish(run)
	w.awaitHolds(name, loopback)
	list := func(data []byte) *corev1.ConfigMap {
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: w.id, Name: run.FailedList(0)}, BinaryData: map[string][]byte{"failed-nodes.json.gz": data},
		}
	}
	for _, bad := range []struct {
		data        []byte
		says, cause string
	}{
		{[]byte("[]"), "is not gzip", "not_gzip"},
		{gzipped([]byte("a,b")), "is not a JSON array", "not_json"},
		{gzipped(make([]byte, nvcre.MaxList+1)), "past the limit of 16 MiB", "too_large"},
		{nil, "does not exist", "missing"},
	} {
		if bad.data == nil {
			w.must(w.Kube.Delete(w.ctx, list(nil)))
		} else {
			w.must(w.Kube.Update(w.ctx, list(bad.data)))
		}
		w.awaitEvent(run.Name, "ResultUnreadable", bad.says)
		w.awaitMetric(`gpuward_certification_errors_total{cause="` + bad.cause + `"}`)
		w.stillHeld(name, loopback)
	}
	w.must(w.Kube.Create(w.ctx, list(gzipped(fmt.Appendf(nil, `[{"name":%q,"reason":"WorkloadFailed"}]`, next)))))
	w.awaitHolds(next, "nccl-loopback/WorkloadFailed")
}

func TestAResultWithoutATimeOrWithoutListsIsNoVerdict(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	held, free := w.bare("held").Name(), w.bare("free").Name()
	w.publish(w.failed("first", 10, held))
	w.awaitHolds(held, loopback)
	category := failing("nccl-loopback", "ThresholdViolation", "", free)
	category.Passed = []string{held}
	undated, setUp := w.result("undated", 20, category), w.result("set-up", 30, dev.Category{Variant: "nccl-loopback", State: "Failed"})
	undated.NoTime, setUp.Reason = true, "CategoryNotFound"
	w.publish(undated)
	w.publish(setUp)
	w.stillHeld(held, loopback)
	w.stillHeld(free)
}

func TestPoliciesCanBeWidenedAndABadOneLeavesTheLastGoodInForce(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	const hardware = "nccl-loopback/HardwareFailureDetected"
	w.publish(w.result("run", 10, failing("nccl-loopback", "HardwareFailureDetected", "cordoned", name)))
	w.stillHeld(name)
	w.changePool(`{certification: {policies: [{name: all, match: "true"}]}}`)
	w.awaitHolds(name, hardware)

	w.changePool(`{certification: {policies: [{name: none, match: "false"}, {name: typo, match: "failedNode.raeson == ''"}]}}`)
	valid := w.pool().Status.Conditions[0]
	equal(t, "Valid", valid.Status, metav1.ConditionFalse)
	contains(t, "the pool's status", valid.Message, `policy "typo" (policies[1]): line 1, column 11: undefined field 'raeson'`)
	w.stillHeld(name, hardware)

	w.changePool(`{certification: {policies: [{name: fragile, match: "int(failedNode.message) > 0"}]}}`)
	w.awaitEvent(name, "PolicyFailed", `policy "fragile"`)
	w.stillHeld(name, hardware)
}

func TestWhatOperatorsToldNVSentinelIsHonoured(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	recovered, stale := w.bare("recovered").Name(), w.bare("stale").Name()
	var optedOut []string
	for i, label := range []string{"nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel", v1alpha1.LabelManaged} {
		r := w.registration(fmt.Sprint(i))
		r.Labels[label] = "false"
		optedOut = append(optedOut, w.register(r).Name())
	}
	for node, processed := range map[string]time.Time{recovered: epoch.Add(10 * time.Second), stale: epoch} {
		run := w.failed(node, 10, append(optedOut, node)...)
		run.Annotations = map[string]string{
			"nvsentinel.dgxc.nvidia.com/error-recovered": `["` + node + `#` + loopback + `"]`,
			"nvsentinel.dgxc.nvidia.com/cert-processed":  processed.Format(time.RFC3339),
		}
		w.publish(run)
	}
	w.awaitHolds(stale, loopback)
	w.stillHeld(recovered)
	for _, name := range optedOut {
		equal(t, name+": marks", len(w.node(name).Spec.Taints)+len(w.record(name).History), 0)
	}
}

func TestTheCertificationCRDCanBeInstalledLater(t *testing.T) {
	w := own(t, dev.Servers{})
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	w.must(w.installNVCRE())
	w.publish(w.failed("run", 10, name))
	w.awaitHolds(name, loopback)

	w.controller.Kill()
	w.unpublish("run")
	w.startController()
	w.awaitServing(name)
}
