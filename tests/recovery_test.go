package tests

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/nvcre"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (w *world) judge(node string, verdict func(variant string) dev.Verdict) {
	w.judges.Store(node, verdict)
}

// trials are the Certifications that gpuward has made for a node.
func (w *world) trials(node string) []unstructured.Unstructured {
	w.t.Helper()
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(nvcre.Kind)
	w.must(w.Kube.List(w.ctx, &list, client.MatchingLabels{v1alpha1.LabelNode: node}))
	return list.Items
}

func (w *world) parse(document string) (fields map[string]any) {
	w.t.Helper()
	w.must(yaml.Unmarshal([]byte(document), &fields))
	return fields
}

func TestAHeldNodeIsRepairedAndRerunWithTheFailedRunsOptions(t *testing.T) {
	w := common(t)
	w.createPool(`{certification: {recovery: {enabled: true}}}`)
	r := w.registration("a")
	r.Taints = []corev1.Taint{{Key: "nvidia.com/gpu", Value: "present", Effect: corev1.TaintEffectNoSchedule}}
	m := w.boot(r, dev.Hardware{})
	w.awaitServing(m.Name())
	w.judge(m.Name(), func(string) dev.Verdict {
		if slices.Contains(m.Operations(), reinstall) {
			return dev.Verdict{}
		}
		return dev.Fail("ThresholdViolation", "still slow")
	})
	const category = `{domain: communication, variant: nccl-loopback, options: {thresholds: {bandwidth: "value >= 400"}}}`
	run := w.failed("burn-in", 10, m.Name())
	run.Spec = w.parse(`{target: {nodeSelector: {rack: r1}}, imagePullPolicy: Never, categories: [{domain: training, variant: nemotron5-8b}, ` + category + `]}`)
	w.publish(run)
	w.awaitRecovery(m, restart, reinstall)

	trials := w.trials(m.Name())
	equal(t, "reruns", len(trials), 2)
	for _, trial := range trials {
		equal[any](t, "the rerun's spec", trial.Object["spec"], w.parse(`{imagePullPolicy: Never, categories: [`+category+`], target: {nodeNames: [`+m.Name()+`],
			taintSelectors: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}, {key: `+quarantine+`, effect: NoSchedule}]}}`))
		w.unpublish(trial.GetName())
	}
	w.stillHeld(m.Name())
}

func TestRerunsEndAtTheirCapAndDeletingThemReleasesNothing(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, certification: {recovery: {enabled: true, maxReruns: 2}}}`)
	failing, skipped := w.bare("failing").Name(), w.bare("skipped").Name()
	w.judge(failing, func(string) dev.Verdict { return dev.Fail("ThresholdViolation", "still slow") })
	w.judge(skipped, func(string) dev.Verdict { return dev.Skip() })
	w.publish(w.failed("burn-in", 10, failing, skipped))
	w.awaitStatus(skipped, "NeedsHuman", "has had its 2 reruns", "without listing the node as passed")
	w.awaitStatus(failing, "NeedsHuman", "has had its 2 reruns", "still slow")
	equal(t, "reruns", len(w.trials(failing))+len(w.trials(skipped)), 4)

	w.judge(skipped, func(string) dev.Verdict { return dev.Verdict{} })
	equal(t, "a rerun that a person asks for", w.request(contract.WorkflowCertification, skipped).Result, contract.Ready)
	for _, trial := range w.trials(failing) {
		w.unpublish(trial.GetName())
	}
	w.unpublish("burn-in")
	w.stillHeld(failing, loopback)
}

func TestARerunThatHangsIsStoppedAtItsDeadline(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, certification: {recovery: {enabled: true, maxReruns: 1, deadline: 3s}}}`)
	name := w.bare("a").Name()
	w.judge(name, func(string) dev.Verdict { return dev.Hang() })
	w.publish(w.failed("burn-in", 10, name))
	w.awaitStatus(name, "NeedsHuman", "passed its deadline")
	equal(t, "tests that still run", len(w.trials(name)), 0)
}

func TestARerunIsMadeOnceWhateverIsStruck(t *testing.T) {
	w := own(t, dev.Servers{})
	w.must(w.installNVCRE())
	w.createPool(`{agent: None, certification: {recovery: {enabled: true}}}`)
	name := w.bare("a").Name()
	var finish atomic.Bool
	w.judge(name, func(string) dev.Verdict {
		if finish.Load() {
			return dev.Verdict{}
		}
		return dev.Hang()
	})
	w.publish(w.failed("burn-in", 10, name))
	w.awaitStatus(name, "waiting for Certification")
	// As if the controller had died between creating the rerun and noting that it had.
	w.controller.Kill()
	w.must(w.editNode(name, func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationRecord] = strings.Replace(node.Annotations[v1alpha1.AnnotationRecord], `"state":"started"`, `"state":"intended"`, 1)
	}))
	w.must(w.Temporal.TerminateWorkflow(w.ctx, contract.NodeWorkflowID(name), "", "a test"))
	w.startController()
	w.await("the rerun is found again", func() bool { return len(notes(w.record(name), "TrialStarted")) == 2 }, name)
	finish.Store(true)
	w.awaitServing(name)
	equal(t, "reruns", len(w.trials(name)), 1)
}

func TestAMultiNodeHoldWaitsAndShowsABisectionThatCanBeApplied(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, certification: {recovery: {enabled: true}}}`)
	good, bad := w.bare("good").Name(), w.bare("bad").Name()
	w.judge(bad, func(string) dev.Verdict { return dev.Fail("WorkloadFailed", "this is the one") })
	w.publish(w.result("group", 10, failing("nccl-all-reduce", "WorkloadFailed", "a rank hung", good, bad)))
	w.awaitStatus(good, "waiting for a Certification that lists the node")
	w.awaitTaint(bad, quarantine)
	equal(t, "outcome", w.request(contract.WorkflowCertification, good).Result, contract.Held)
	equal(t, "reruns", len(w.trials(good)), 0)
	w.awaitMetric(fmt.Sprintf(`gpuward_waiting_for_person{pool=%q,reason="CertificationFailed"} 2`, w.id))

	_, manifest, _ := strings.Cut(w.details(contract.NodeWorkflowID(good)), "apply:\n\n")
	contains(t, "the advice", manifest, "testScale: diagnose", good, bad, quarantine)
	w.must(w.Create(w.ctx, manifest))
	w.awaitServing(good)
	w.stillHeld(bad, "nccl-all-reduce/WorkloadFailed")
}

func TestAPoolCanRequireACertificationAfterEnrollmentRebootAndRepair(t *testing.T) {
	w := common(t)
	w.createPool(`{proof: {namespace: ` + w.id + `, certification: {categories: [{domain: diagnostics, variant: dcgm-level4}]}}}`)
	name := w.id + "-a"
	var pass atomic.Bool
	w.judge(name, func(string) dev.Verdict {
		if pass.Load() {
			return dev.Verdict{}
		}
		return dev.Hang()
	})
	m := w.boot(w.registration("a"), dev.Hardware{})
	for i, occasion := range []struct {
		cause func() error
		taint string
	}{{func() error { return nil }, gate}, {m.Reboot, gate}, {func() error { return m.Break(restart) }, quarantine}} {
		pass.Store(false)
		w.must(occasion.cause())
		w.await("the proof runs", func() bool { return len(w.trials(name)) == i+1 }, name)
		w.awaitPhase(name, v1alpha1.PhaseCertifying)
		equal(t, "taints", w.node(name).Spec.Taints, []corev1.Taint{noSchedule(occasion.taint)})
		pass.Store(true)
		w.awaitServing(name)
	}
}

func TestAJobCanBeTheProofAndItsFailureNeedsAPerson(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, proof: {namespace: ` + w.id + `, job: {template: {spec: {containers: [
		{name: dcgm, image: example.com/dcgm, command: [dcgmi, diag, -r, "2"], resources: {limits: {nvidia.com/gpu: 8}}}]}}}}}`)
	w.bare("other")
	r := w.registration("a")
	r.NotReady = true
	kubelet := w.register(r)
	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobFails })
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitStatus(r.Name, "NeedsHuman", "proof has not passed", "BackoffLimitExceeded")
	var jobs batchv1.JobList
	w.must(w.Kube.List(w.ctx, &jobs, client.MatchingLabels{v1alpha1.LabelNode: r.Name}))
	equal(t, "Jobs", len(jobs.Items), 1)
	w.must(w.Kube.Delete(w.ctx, &jobs.Items[0]))
	equal(t, "phase and gate", fmt.Sprint(w.settle(r.Name).Phase, w.tainted(r.Name, gate)), "NeedsHumantrue")

	kubelet.OnJob(nil)
	equal(t, "outcome", w.request(contract.WorkflowCertification, r.Name).Result, contract.Ready)

	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobFails })
	w.must(kubelet.Post(w.ctx, dev.Status{BootID: "boot-2"}))
	w.awaitStatus(r.Name, "send clear for the hold unverified")
	w.operate("clear", "-l", "pool="+w.id, "--hold", "unverified", "--yes")
	w.awaitServing(r.Name)
}
