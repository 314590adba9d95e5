package tests

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (f *fixture) judge(node string, verdict func(variant string) dev.Verdict) {
	f.judges.Store(node, verdict)
}

// trials are the Certifications that gpuward has made for a node.
func (f *fixture) trials(node string) []unstructured.Unstructured {
	f.t.Helper()
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(nvcre.Kind)
	f.must(f.Kube.List(f.ctx, &list, client.MatchingLabels{v1alpha1.LabelNode: node}))
	return list.Items
}

func (f *fixture) parse(document string) (fields map[string]any) {
	f.t.Helper()
	f.must(yaml.Unmarshal([]byte(document), &fields))
	return fields
}

func TestAHeldNodeIsRepairedAndRerunWithTheFailedRunsOptions(t *testing.T) {
	f := common(t)
	f.createPool(`{certification: {recovery: {enabled: true}}}`)
	r := f.registration("a")
	r.Taints = []corev1.Taint{{Key: "nvidia.com/gpu", Value: "present", Effect: corev1.TaintEffectNoSchedule}}
	m := f.boot(r, dev.Hardware{})
	f.awaitServing(m.Name())
	f.judge(m.Name(), func(string) dev.Verdict {
		if slices.Contains(m.Operations(), reinstall) {
			return dev.Verdict{}
		}
		return dev.Fail("ThresholdViolation", "still slow")
	})
	const category = `{domain: communication, variant: nccl-loopback, options: {thresholds: {bandwidth: "value >= 400"}}}`
	run := f.failed("burn-in", 10, m.Name())
	run.Spec = f.parse(`{target: {nodeSelector: {rack: r1}}, imagePullPolicy: Never, categories: [{domain: training, variant: nemotron5-8b}, ` + category + `]}`)
	f.publish(run)
	f.awaitRecovery(m, restart, reinstall)

	trials := f.trials(m.Name())
	equal(t, "reruns", len(trials), 2)
	for _, trial := range trials {
		equal[any](t, "the rerun's spec", trial.Object["spec"], f.parse(`{imagePullPolicy: Never, categories: [`+category+`], target: {nodeNames: [`+m.Name()+`],
			taintSelectors: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}, {key: `+quarantine+`, effect: NoSchedule}]}}`))
		f.unpublish(trial.GetName())
	}
	f.stillHeld(m.Name())
}

func TestRerunsEndAtTheirCapAndDeletingThemReleasesNothing(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, certification: {recovery: {enabled: true, maxReruns: 2}}}`)
	failing, skipped := f.bare("failing").Name(), f.bare("skipped").Name()
	f.judge(failing, func(string) dev.Verdict { return dev.Fail("ThresholdViolation", "still slow") })
	f.judge(skipped, func(string) dev.Verdict { return dev.Skip() })
	f.publish(f.failed("burn-in", 10, failing, skipped))
	f.awaitStatus(skipped, "NeedsHuman", "has had its 2 reruns", "without listing the node as passed")
	f.awaitStatus(failing, "NeedsHuman", "has had its 2 reruns", "still slow")
	equal(t, "reruns", len(f.trials(failing))+len(f.trials(skipped)), 4)

	f.judge(skipped, func(string) dev.Verdict { return dev.Verdict{} })
	equal(t, "a rerun that a person asks for", f.request(contract.WorkflowCertification, skipped).Result, contract.Ready)
	for _, trial := range f.trials(failing) {
		f.unpublish(trial.GetName())
	}
	f.unpublish("burn-in")
	f.stillHeld(failing, loopback)
}

func TestARerunThatHangsIsStoppedAtItsDeadline(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, certification: {recovery: {enabled: true, maxReruns: 1, deadline: 3s}}}`)
	name := f.bare("a").Name()
	f.judge(name, func(string) dev.Verdict { return dev.Hang() })
	f.publish(f.failed("burn-in", 10, name))
	f.awaitStatus(name, "NeedsHuman", "passed its deadline")
	equal(t, "tests that still run", len(f.trials(name)), 0)
}

func TestARerunIsMadeOnceWhateverIsStruck(t *testing.T) {
	f := own(t, dev.Servers{})
	f.must(f.installNVCRE())
	f.createPool(`{agent: None, certification: {recovery: {enabled: true}}}`)
	name := f.bare("a").Name()
	var finish atomic.Bool
	f.judge(name, func(string) dev.Verdict {
		if finish.Load() {
			return dev.Verdict{}
		}
		return dev.Hang()
	})
	f.publish(f.failed("burn-in", 10, name))
	f.awaitStatus(name, "waiting for Certification")
	// As if the controller had died between creating the rerun and noting that it had.
	f.controller.Kill()
	f.must(f.editNode(name, func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationRecord] = strings.Replace(node.Annotations[v1alpha1.AnnotationRecord], `"state":"started"`, `"state":"intended"`, 1)
	}))
	f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.NodeWorkflowID(name), "", "a test"))
	f.startController()
	f.await("the rerun is found again", func() bool { return len(notes(f.record(name), "TrialStarted")) == 2 }, name)
	finish.Store(true)
	f.awaitServing(name)
	equal(t, "reruns", len(f.trials(name)), 1)
}

func TestAMultiNodeHoldWaitsAndShowsABisectionThatCanBeApplied(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, certification: {recovery: {enabled: true}}}`)
	good, bad := f.bare("good").Name(), f.bare("bad").Name()
	f.judge(bad, func(string) dev.Verdict { return dev.Fail("WorkloadFailed", "this is the one") })
	f.publish(f.result("group", 10, failing("nccl-all-reduce", "WorkloadFailed", "a rank hung", good, bad)))
	f.awaitStatus(good, "waiting for a Certification that lists the node")
	f.awaitTaint(bad, quarantine)
	equal(t, "outcome", f.request(contract.WorkflowCertification, good).Result, contract.Held)
	equal(t, "reruns", len(f.trials(good)), 0)
	f.awaitMetric(fmt.Sprintf(`gpuward_waiting_for_person{pool=%q,reason="CertificationFailed"} 2`, f.id))

	_, manifest, _ := strings.Cut(f.details(contract.NodeWorkflowID(good)), "apply:\n\n")
	contains(t, "the advice", manifest, "testScale: diagnose", good, bad, quarantine)
	f.must(f.Create(f.ctx, manifest))
	f.awaitServing(good)
	f.stillHeld(bad, "nccl-all-reduce/WorkloadFailed")
}

func TestAPoolCanRequireACertificationAfterEnrollmentRebootAndRepair(t *testing.T) {
	f := common(t)
	f.createPool(`{proof: {namespace: ` + f.id + `, certification: {categories: [{domain: diagnostics, variant: dcgm-level4}]}}}`)
	name := f.id + "-a"
	var pass atomic.Bool
	f.judge(name, func(string) dev.Verdict {
		if pass.Load() {
			return dev.Verdict{}
		}
		return dev.Hang()
	})
	m := f.boot(f.registration("a"), dev.Hardware{})
	for i, occasion := range []struct {
		cause func() error
		taint string
	}{{func() error { return nil }, gate}, {m.Reboot, gate}, {func() error { return m.Break(restart) }, quarantine}} {
		pass.Store(false)
		f.must(occasion.cause())
		f.await("the proof runs", func() bool { return len(f.trials(name)) == i+1 }, name)
		f.awaitPhase(name, v1alpha1.PhaseCertifying)
		equal(t, "taints", f.node(name).Spec.Taints, []corev1.Taint{noSchedule(occasion.taint)})
		pass.Store(true)
		f.awaitServing(name)
	}
}

func TestAJobCanBeTheProofAndItsFailureNeedsAPerson(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, proof: {namespace: ` + f.id + `, job: {template: {spec: {containers: [
		{name: dcgm, image: example.com/dcgm, command: [dcgmi, diag, -r, "2"], resources: {limits: {nvidia.com/gpu: 8}}}]}}}}}`)
	f.bare("other")
	r := f.registration("a")
	r.NotReady = true
	kubelet := f.register(r)
	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobFails })
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitStatus(r.Name, "NeedsHuman", "proof has not passed", "BackoffLimitExceeded")
	var jobs batchv1.JobList
	f.must(f.Kube.List(f.ctx, &jobs, client.MatchingLabels{v1alpha1.LabelNode: r.Name}))
	equal(t, "Jobs", len(jobs.Items), 1)
	f.must(f.Kube.Delete(f.ctx, &jobs.Items[0]))
	equal(t, "phase and gate", fmt.Sprint(f.settle(r.Name).Phase, f.tainted(r.Name, gate)), "NeedsHumantrue")

	kubelet.OnJob(nil)
	equal(t, "outcome", f.request(contract.WorkflowCertification, r.Name).Result, contract.Ready)

	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobFails })
	f.must(kubelet.Post(f.ctx, dev.Status{BootID: "boot-2"}))
	f.awaitStatus(r.Name, "send clear for the hold unverified")
	f.operate("clear", "-l", "pool="+f.id, "--hold", "unverified", "--yes")
	f.awaitServing(r.Name)
}

func TestAProofWhosePodIsEvictedRunsAgain(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, proof: {maxRuns: 1, namespace: ` + f.id + `, job: {template: {spec: {containers: [{name: dcgm, image: example.com/dcgm}]}}}}}`)
	r := f.registration("a")
	r.NotReady = true
	kubelet := f.register(r)
	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobRuns })
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.await("the proof runs", func() bool {
		pods := f.pods(nil)
		return len(pods) == 1 && pods[0].Status.Phase == corev1.PodRunning
	})
	kubelet.OnJob(nil)
	f.must(f.Kube.SubResource("eviction").Create(f.ctx, &f.pods(nil)[0], &policyv1.Eviction{}))
	f.awaitServing(r.Name)
}
