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
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const loopback = "nccl-loopback/ThresholdViolation"

// epoch is some time in the past, from which results are dated.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func (f *fixture) result(name string, second int, categories ...dev.Category) dev.Result {
	return dev.Result{Namespace: f.id, Name: name, Completed: epoch.Add(time.Duration(second) * time.Second), Categories: categories}
}

func failing(variant, reason, message string, nodes ...string) dev.Category {
	category := dev.Category{Domain: "communication", Variant: variant}
	for _, node := range nodes {
		category.Failed = append(category.Failed, dev.Failure{Name: node, Reason: reason, Message: message})
	}
	return category
}

func (f *fixture) failed(name string, second int, nodes ...string) dev.Result {
	return f.result(name, second, failing("nccl-loopback", "ThresholdViolation", "too slow in "+name, nodes...))
}

func (f *fixture) passed(name string, second int, nodes ...string) dev.Result {
	return f.result(name, second, dev.Category{Domain: "communication", Variant: "nccl-loopback", Passed: nodes})
}

// targeting is the spec of a run of nccl-loopback on these nodes.
func targeting(nodes ...any) map[string]any {
	return map[string]any{
		"target": map[string]any{"nodeNames": nodes}, "categories": []any{map[string]any{"domain": "communication", "variant": "nccl-loopback"}},
	}
}

func (f *fixture) publish(result dev.Result) {
	f.t.Helper()
	f.must(f.Results.Publish(f.ctx, result))
}

func (f *fixture) unpublish(name string) {
	f.t.Helper()
	f.must(f.Results.Delete(f.ctx, f.id, name))
}

func (f *fixture) certification(name string) *unstructured.Unstructured {
	f.t.Helper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(nvcre.Kind)
	f.must(f.Kube.Get(f.ctx, client.ObjectKey{Namespace: f.id, Name: name}, object))
	return object
}

// witness returns once the controller has seen every Certification written so far. It fails a node
// of its own and passes it again: a release reads all Certifications afresh.
func (f *fixture) witness() {
	f.t.Helper()
	f = newFixture(f.t, f.cluster)
	f.createPool(`{agent: None}`)
	name := f.bare("witness").Name()
	f.publish(f.result(name, 1, failing("witness", "ThresholdViolation", "", name)))
	f.awaitTaint(name, quarantine)
	f.publish(f.result(name+"-passed", 2, dev.Category{Variant: "witness", Passed: []string{name}}))
	f.awaitServing(name)
}

// stillHeld checks the holds once all that has been published has had its effect.
func (f *fixture) stillHeld(name string, ids ...string) {
	f.t.Helper()
	f.witness()
	if len(ids) > 0 {
		equal(f.t, "the procedure that "+name+" needs", f.settle(name).Procedure, "")
	}
	equal(f.t, "the holds of "+name, slices.Sorted(slices.Values(f.record(name).HoldIDs())), ids)
	equal(f.t, "quarantined", f.tainted(name, quarantine), len(ids) > 0)
}

func (f *fixture) awaitCondition(name string, status corev1.ConditionStatus) (message string) {
	f.t.Helper()
	f.await("NVCRECertFailed is "+string(status), func() bool {
		return slices.ContainsFunc(f.node(name).Status.Conditions, func(c corev1.NodeCondition) bool {
			message = c.Message
			return c.Type == v1alpha1.ConditionCertFailed && c.Status == status
		})
	}, name)
	return message
}

func TestAFailureHoldsTheNodesThatItListsUntilEachPassesThatVariant(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	a, b, spared := f.bare("a").Name(), f.bare("b").Name(), f.bare("spared").Name()
	f.publish(f.result("first", 10,
		failing("nccl-loopback", "ThresholdViolation", strings.Repeat("é", 3000), a, b, f.id+"-late"),
		failing("dcgm-level4", "WorkloadFailed", "memory test", a),
		failing("nccl-all-reduce", "HardwareFailureDetected", "cordoned", spared)))
	f.awaitHolds(a, loopback, "dcgm-level4/WorkloadFailed")
	f.awaitHolds(b, loopback)
	message := f.awaitCondition(a, corev1.ConditionTrue)
	contains(t, "the condition", message, loopback, "dcgm-level4/WorkloadFailed: memory test")
	equal(t, "the condition fits", len(message) <= 1024, true)
	equal(t, "taints", f.node(a).Spec.Taints, []corev1.Taint{noSchedule(quarantine)})
	equal(t, "cordoned", f.node(a).Spec.Unschedulable, false)

	second := failing("nccl-loopback", "WorkloadFailed", "", b)
	second.Passed = []string{a}
	f.publish(f.result("second", 20, second))
	f.awaitHolds(a, "dcgm-level4/WorkloadFailed")
	f.awaitHolds(b, loopback, "nccl-loopback/WorkloadFailed")
	f.publish(f.passed("skips-b", 30, a))
	f.stillHeld(b, loopback, "nccl-loopback/WorkloadFailed")
	f.stillHeld(spared)

	f.publish(f.passed("third", 40, b))
	f.awaitServing(b)
	f.awaitCondition(b, corev1.ConditionFalse)
	f.unpublish("third")
	f.stillHeld(b)

	late := f.register(f.registration("late"))
	f.awaitHolds(late.Name(), loopback)
	f.must(late.Delete(f.ctx))
	f.register(f.registration("late"))
	f.awaitHolds(late.Name(), loopback)
	equal(t, "releases", len(notes(f.record(late.Name()), "Released")), 0)
}

func TestAHoldLastsAsLongAsOneOfItsCertificationsOrAsThePoolSays(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.publish(f.failed("later", 20, name))
	f.publish(f.failed("earlier", 10, name))
	f.awaitStatus(name, "too slow in earlier")
	f.unpublish("earlier")
	f.awaitStatus(name, "too slow in later")
	f.unpublish("later")
	f.awaitServing(name)

	f.changePool(`{certification: {keepHoldsOnDelete: true}}`)
	f.publish(f.failed("kept", 30, name))
	f.awaitHolds(name, loopback)
	f.unpublish("kept")
	f.stillHeld(name, loopback)
}

func TestAPassFromTheFutureReleasesWhenItsTimeComes(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.publish(f.failed("first", 10, name))
	f.awaitHolds(name, loopback)
	pass := f.passed("second", 0, name)
	pass.Completed = time.Now().Add(3 * time.Second).Truncate(time.Second)
	f.publish(pass)
	f.awaitServing(name)
	if at := notes(f.record(name), "HoldDropped")[0].At; at.Before(pass.Completed) {
		t.Fatalf("the hold went at %s, before the pass's %s", at, pass.Completed)
	}
}

func TestAClearIsAuditedAndCoversThatResultAlone(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	run := f.result("run", 0, failing("nccl-loopback", "ThresholdViolation", "slow", name), failing("dcgm-level4", "WorkloadFailed", "", name),
		dev.Category{Variant: "nemotron5-8b", State: "InProgress"})
	run.State = "InProgress"
	f.publish(run)
	f.awaitStatus(name, loopback, "dcgm-level4")
	f.signal(name, contract.Clear, `{"hold":"`+loopback+`","by":"on-call","reason":"the threshold was wrong"}`)
	f.awaitHolds(name, "dcgm-level4/WorkloadFailed")
	f.awaitEvent(name, "Cleared", "by on-call, the threshold was wrong: cleared "+loopback)
	equal(t, "the audit's who", notes(f.record(name), "Cleared")[0].By, "on-call")

	end := func(state dev.State, second int) {
		run.State, run.Completed, run.Categories[2].State = state, epoch.Add(time.Duration(second)*time.Second), "Succeeded"
		f.publish(run)
	}
	end("Failed", 10)
	f.stillHeld(name, "dcgm-level4/WorkloadFailed")
	end("InProgress", 20)
	f.stillHeld(name, "dcgm-level4/WorkloadFailed")
	end("Failed", 30)
	f.awaitStatus(name, `"id":"`+loopback)
	f.settle(name)
	f.signal(name, contract.Clear)
	f.awaitServing(name)
	f.stillHeld(name)
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return packed.Bytes()
}

func TestAnUnreadableListKeepsTheHoldsNamesItsCauseAndIsReadAgain(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name, next := f.bare("a").Name(), f.bare("next").Name()
	run := f.failed(f.id, 10, name)
	run.Spec = targeting(name, next)
	f.publish(run)
	f.awaitHolds(name, loopback)
	list := func(data []byte) *corev1.ConfigMap {
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.id, Name: run.FailedList(0)}, BinaryData: map[string][]byte{"failed-nodes.json.gz": data},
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
			f.must(f.Kube.Delete(f.ctx, list(nil)))
		} else {
			f.must(f.Kube.Update(f.ctx, list(bad.data)))
		}
		f.awaitEvent(run.Name, "ResultUnreadable", bad.says)
		f.awaitMetric(`gpuward_certification_errors_total{cause="` + bad.cause + `"}`)
		f.stillHeld(name, loopback)
	}
	f.must(f.Kube.Create(f.ctx, list(gzipped(fmt.Appendf(nil, `[{"name":%q,"reason":"WorkloadFailed"}]`, next)))))
	f.awaitHolds(next, "nccl-loopback/WorkloadFailed")
}

func TestAResultWithoutATimeOrWithoutListsIsNoVerdict(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	held, free := f.bare("held").Name(), f.bare("free").Name()
	f.publish(f.failed("first", 10, held))
	f.awaitHolds(held, loopback)
	category := failing("nccl-loopback", "ThresholdViolation", "", free)
	category.Passed = []string{held}
	undated, setUp := f.result("undated", 20, category), f.result("set-up", 30, dev.Category{Variant: "nccl-loopback", State: "Failed"})
	undated.NoTime, setUp.Reason = true, "CategoryNotFound"
	f.publish(undated)
	f.publish(setUp)
	f.stillHeld(held, loopback)
	f.stillHeld(free)
}

func TestPoliciesCanBeWidenedAndABadOneLeavesTheLastGoodInForce(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	const hardware = "nccl-loopback/HardwareFailureDetected"
	f.publish(f.result("run", 10, failing("nccl-loopback", "HardwareFailureDetected", "cordoned", name)))
	f.stillHeld(name)
	f.changePool(`{certification: {policies: [{name: all, match: "true"}]}}`)
	f.awaitHolds(name, hardware)

	f.changePool(`{certification: {policies: [{name: none, match: "false"}, {name: typo, match: "failedNode.raeson == ''"}]}}`)
	valid := f.pool().Status.Conditions[0]
	equal(t, "Valid", valid.Status, metav1.ConditionFalse)
	contains(t, "the pool's status", valid.Message, `policy "typo" (policies[1]): line 1, column 11: undefined field 'raeson'`)
	f.stillHeld(name, hardware)

	f.changePool(`{certification: {policies: [{name: fragile, match: "int(failedNode.message) > 0"}]}}`)
	f.awaitEvent(name, "PolicyFailed", `policy "fragile"`)
	f.stillHeld(name, hardware)
}

func TestWhatOperatorsToldNVSentinelIsHonoured(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	recovered, stale := f.bare("recovered").Name(), f.bare("stale").Name()
	var optedOut []string
	for i, label := range []string{"nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel", v1alpha1.LabelManaged} {
		r := f.registration(fmt.Sprint(i))
		r.Labels[label] = "false"
		optedOut = append(optedOut, f.register(r).Name())
	}
	for node, processed := range map[string]time.Time{recovered: epoch.Add(10 * time.Second), stale: epoch} {
		run := f.failed(node, 10, append(optedOut, node)...)
		run.Annotations = map[string]string{
			"nvsentinel.dgxc.nvidia.com/error-recovered": `["` + node + `#` + loopback + `"]`,
			"nvsentinel.dgxc.nvidia.com/cert-processed":  processed.Format(time.RFC3339),
		}
		f.publish(run)
	}
	f.awaitHolds(stale, loopback)
	f.stillHeld(recovered)
	for _, name := range optedOut {
		equal(t, name+": marks", len(f.node(name).Spec.Taints)+len(f.record(name).History), 0)
	}
}

func TestTheCertificationCRDCanBeInstalledLater(t *testing.T) {
	f := own(t, dev.Servers{})
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.must(f.installNVCRE())
	f.publish(f.failed("run", 10, name))
	f.awaitHolds(name, loopback)

	f.controller.Kill()
	f.unpublish("run")
	f.startController()
	f.awaitServing(name)
}
