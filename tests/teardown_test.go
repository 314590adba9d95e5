package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.temporal.io/sdk/client"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	activities "github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

var keptMarks = []string{quarantine, v1alpha1.AnnotationRecord}

// forbid has the API server refuse the updates for which an expression is true, from when it refuses the probe.
func (f *fixture) forbid(group, resource, expression string, probe func() error) (allow func()) {
	f.t.Helper()
	name := f.id + "-" + resource
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {
		matchConstraints: {resourceRules: [{apiGroups: [%q], apiVersions: ["*"], operations: [UPDATE], resources: [%s]}]},
		validations: [{expression: %q, message: not yet}]}}`, name, group, resource, "!("+expression+")")))
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
		metadata: {name: %s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, name)))
	f.await("the policy is in force", func() bool { return strings.Contains(fmt.Sprint(probe()), "not yet") })
	return func() {
		f.must(f.Kube.Delete(f.ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
}

func (f *fixture) pinObject(object kube.Object) (unpin func()) {
	f.t.Helper()
	f.patch(object, `{metadata: {finalizers: [example.com/pin]}}`)
	return func() { f.patch(object, `{metadata: {finalizers: null}}`) }
}

func (f *fixture) deletePool(name string) {
	f.t.Helper()
	f.must(f.Kube.Delete(f.ctx, f.poolNamed(name)))
}

func (f *fixture) awaitPoolGone(name string) {
	f.t.Helper()
	f.await("pool "+name+" is gone", func() bool { return f.poolNamed(name).UID == "" })
}

func (f *fixture) pluginSets() []appsv1.DaemonSet {
	f.t.Helper()
	var sets appsv1.DaemonSetList
	f.must(f.Kube.List(f.ctx, &sets, kube.MatchingLabels{v1alpha1.LabelPool: f.id}))
	return sets.Items
}

func (f *fixture) pluginPods() []corev1.Pod {
	f.t.Helper()
	var pods corev1.PodList
	f.must(f.Kube.List(f.ctx, &pods, kube.MatchingLabels{v1alpha1.LabelPool: f.id, v1alpha1.LabelComponent: "dra-plugin"}))
	return pods.Items
}

func (f *fixture) awaitPluginPods(count int) {
	f.t.Helper()
	f.await(fmt.Sprintf("%d pods of the plugin are there, and run", count), func() bool {
		pods := f.pluginPods()
		return len(pods) == count && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })
	})
}

// publishing is the capacity of a pool that publishes, and runs a plugin on its own nodes.
func (f *fixture) publishing() string {
	return fmt.Sprintf(`capacity: {interval: 1s, publish: {driver: %s, plugin: {spec: {nodeSelector: {pool: %s},
		containers: [{name: plugin, image: example.com/plugin}]}}}}`, f.driverName(), f.id)
}

// The parts share a cluster, since starting one takes longer than any of them.
func TestPoolsAcrossRestarts(t *testing.T) {
	t.Parallel()
	f := alone(t, dev.Servers{Scheduler: true, ControllerManager: true})
	f.must(f.installNVCRE())
	t.Run("a conflict at start goes to the older pool, and stays there", func(t *testing.T) { conflictAtStart(newFixture(t, f.cluster)) })
	t.Run("a teardown goes on after a kill at each step", func(t *testing.T) { killAtEachStep(newFixture(t, f.cluster)) })
	t.Run("a teardown needs neither the controller nor Temporal", func(t *testing.T) { tearDownUnattended(newFixture(t, f.cluster)) })
}

func conflictAtStart(f *fixture) {
	younger := f.id + "-younger"
	shared, rest := f.register(f.registration("shared")).Name(), f.register(f.registration("rest")).Name()
	f.relabel(shared, `{both: "yes"}`)
	f.must(f.Create(f.ctx, f.manifest(f.id, `{agent: None, nodeSelector: {matchLabels: {both: "yes"}}}`)))
	f.must(f.Create(f.ctx, f.manifest(younger, `{agent: None, capacity: {interval: 1s, publish: {driver: `+f.driverName()+`}}}`)))
	f.startController()
	f.awaitOwner(shared, f.id)
	f.awaitOwner(rest, younger)
	f.awaitConflicts(younger, v1alpha1.Conflict{Node: shared, Owner: f.id})
	f.awaitDevices(8)

	f.controller.Kill()
	f.relabel(rest, `{both: "yes"}`)
	before := f.publishedVersions()
	f.startController()
	f.awaitConflicts(f.id, v1alpha1.Conflict{Node: rest, Owner: younger})
	f.patch(f.poolNamed(younger), `{spec: {capacity: {interval: 2s}}}`)
	f.awaitPoolCondition(younger, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(f.t, "the owners", []string{f.record(shared).Pool, f.record(rest).Pool}, []string{f.id, younger})
	equal(f.t, "what is published after a restart", f.publishedVersions(), before)
}

func killAtEachStep(f *fixture) {
	f.createPool(`{` + noBrakes + f.publishing() + `}`)
	m := f.machine("broken")
	sound, stray := f.machine("sound"), f.machine("stray")
	f.awaitPluginPods(3)
	f.publish(f.failed("run", 10, stray.Name()))
	f.awaitCondition(stray.Name(), corev1.ConditionTrue)
	f.relabel(stray.Name(), `{pool: null, heir: `+f.id+`}`)
	heir := f.id + "-heir"
	f.relabel(sound.Name(), `{heir: `+f.id+`}`)
	f.must(f.Create(f.ctx, f.manifest(heir, `{nodeSelector: {matchLabels: {pool: null, heir: `+f.id+`}}}`)))
	finishRestart := f.block(m, restart)
	f.must(m.Break(dev.Incurable))
	f.awaitOperation(m, restart)
	f.awaitDevices(8)
	obstacles := f.obstructTeardown(sound)
	obstacles[task.StopWork] = finishRestart

	f.deletePool(f.id)
	for _, step := range task.TeardownSteps() {
		f.awaitPoolCondition(f.id, v1alpha1.ConditionTerminating, string(step), "")
		if step == task.DropFinalizer {
			f.awaitConflicts(heir, v1alpha1.Conflict{Node: sound.Name(), Owner: f.id}, v1alpha1.Conflict{Node: stray.Name(), Owner: f.id})
			equal(f.t, "the marks of the node that the heir waits for", f.marksOn(sound.Name()), nil)
			equal(f.t, "the marks of the held nodes", [][]string{f.marksOn(m.Name()), f.marksOn(stray.Name())}, [][]string{keptMarks, keptMarks})
			equal(f.t, "what is left", fmt.Sprint(len(f.jobsOf(f.id)), len(f.trials("some")), f.publishedVersions(), len(f.pluginSets()), len(f.pluginPods())), "0 0 [] 0 0")
		}
		f.controller.Kill()
		if step == task.WithdrawCapacity {
			f.must(f.Temporal.TerminateWorkflow(f.ctx, contract.PoolWorkflowID(f.id), "", "by a test"))
		}
		obstacles[step]()
		f.startController()
	}
	f.awaitPoolGone(f.id)
	f.awaitEvent(m.Name(), "HoldKept", "keeps its taints and its record")
	equal(f.t, "the commands that ran on the host", m.Operations(), []v1alpha1.Action{restart})
	f.awaitOwner(sound.Name(), heir)
	f.awaitOwner(stray.Name(), heir)
	f.awaitHolds(stray.Name(), loopback)
	f.must(f.Kube.Get(f.ctx, kube.ObjectKey{Namespace: "gpuward", Name: f.id}, &corev1.ConfigMap{}))
	f.must(f.Kube.Get(f.ctx, kube.ObjectKey{Namespace: f.id, Name: "foreign"}, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}}))
}

// obstructTeardown makes each step but the first wait, and returns how to let it go on.
func (f *fixture) obstructTeardown(sound *dev.Machine) map[task.TeardownStep]func() {
	pool := f.pool()
	ours := fmt.Sprintf(`namespace: %s, labels: {gpuward.io/pool: %[1]s, gpuward.io/node: some},
		ownerReferences: [{apiVersion: gpuward.io/v1alpha1, kind: GPUPool, name: %[1]s, uid: %s}]`, f.id, pool.UID)
	const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: %s, %s}, spec: {suspend: true,
		template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/c}]}}}}`
	f.must(f.Create(f.ctx, fmt.Sprintf(job, "proof", ours)))
	f.must(f.Create(f.ctx, fmt.Sprintf(job, "foreign", "namespace: "+f.id)))
	f.publish(f.passed("rerun", 1, "some"))
	f.patch(f.certification("rerun"), `{metadata: {`+ours+`}}`)
	f.must(f.Create(f.ctx, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: gpuward, name: `+f.id+`, labels: {gpuward.io/pool: `+f.id+`, gpuward.io/kind: evidence}}}`))
	sound.Kubelet.SetStuck(true)
	return map[task.TeardownStep]func(){
		task.DeleteTests: f.pinObject(&f.jobsOf(f.id)[0]),
		task.UnmarkNodes: f.forbid("", "nodes", `object.metadata.name == "`+sound.Name()+`" && !("gpuward.io/phase" in object.metadata.labels)`, func() error {
			node := f.node(sound.Name())
			delete(node.Labels, v1alpha1.LabelPhase)
			return f.Kube.Update(f.ctx, node, kube.DryRunAll)
		}),
		task.WithdrawCapacity: f.pinObject(&f.deviceClasses()[0]),
		task.RemovePlugin:     func() { sound.Kubelet.SetStuck(false) },
		task.DropFinalizer: f.forbid("gpuward.io", "gpupools", `!has(object.metadata.finalizers) || size(object.metadata.finalizers) == 0`, func() error {
			pool := f.pool()
			pool.Finalizers = nil
			return f.Kube.Update(f.ctx, pool, kube.DryRunAll)
		}),
	}
}

func tearDownUnattended(f *fixture) {
	f.createPool(`{agent: None, ` + f.publishing() + `}`)
	sound, held := f.bare("sound").Name(), f.bare("held").Name()
	f.publish(f.failed("run", 10, held))
	f.awaitCondition(held, corev1.ConditionTrue)
	f.awaitDevices(8)
	f.awaitPluginPods(2)
	f.controller.Kill()
	f.StopTemporal()

	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	var report strings.Builder
	options := activities.TeardownOptions{Namespace: "gpuward", Report: func(line string) { report.WriteString(line) }}
	f.must(activities.Teardown(ctx, f.Kube, f.id, options))
	equal(f.t, "what is left", fmt.Sprint(f.poolNamed(f.id).UID == "", f.marksOn(sound), f.publishedVersions(), len(f.pluginPods())), "true [] [] 0")
	equal(f.t, "the marks of the held node", f.marksOn(held), keptMarks)
	contains(f.t, "the report", report.String(), "node "+held, loopback)

	options.ReleaseHeld = true
	f.must(activities.Teardown(ctx, f.Kube, f.id, options))
	equal(f.t, "the marks of the held node", f.marksOn(held), nil)
}

func TestAPoolCanReleaseItsHeldNodesAndOnlyItsDeletionTearsItDown(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, teardown: {heldNodes: Release}}`)
	held := f.bare("held").Name()
	f.publish(f.failed("run", 10, held))
	f.awaitCondition(held, corev1.ConditionTrue)
	for input, refusal := range map[any]string{
		contract.PoolInput{Pool: f.id}: "has not been deleted", contract.Input{Node: held}: `must look like {"pool":"h100"}`, contract.PoolInput{}: "no pool's name",
	} {
		run, err := f.Temporal.ExecuteWorkflow(f.ctx, client.StartWorkflowOptions{TaskQueue: contract.TaskQueue}, contract.WorkflowPoolTeardown, input)
		f.must(err)
		contains(t, "the refusal", fmt.Sprint(run.Get(f.ctx, nil)), refusal)
	}
	equal(t, "quarantined", f.tainted(held, quarantine), true)

	f.deletePool(f.id)
	f.awaitPoolGone(f.id)
	equal(t, "the marks", f.marksOn(held), nil)
	f.awaitEvent(held, "LetGo", loopback)
	f.awaitClosed(held)
	var outcome contract.PoolOutcome
	f.must(f.Temporal.GetWorkflow(f.ctx, contract.PoolWorkflowID(f.id), "").Get(f.ctx, &outcome))
	equal(t, "the outcome", outcome, contract.PoolOutcome{Pool: f.id, Result: contract.Gone})
}

func TestATeardownThatIsStuckSaysOnWhat(t *testing.T) {
	f := common(t)
	f.createPool(`{verification: {deadline: 1ms}}`)
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: %s, name: stuck, labels: {gpuward.io/pool: %[1]s},
		finalizers: [example.com/pin], ownerReferences: [{apiVersion: gpuward.io/v1alpha1, kind: GPUPool, name: %[1]s, uid: %s}]},
		spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/c}]}}}}`, f.id, f.pool().UID)))
	f.deletePool(f.id)
	f.awaitEvent(f.id, "TeardownOverdue", "Job "+f.id+"/stuck")
	f.await("the query says the same", func() bool {
		var status contract.PoolStatus
		err := f.query(contract.PoolWorkflowID(f.id), contract.QueryStatus, &status)
		return err == nil && status.Step == string(task.DeleteTests) && strings.Contains(status.Waiting, "stuck")
	})
	f.patch(&f.jobsOf(f.id)[0], `{metadata: {finalizers: null}}`)
	f.awaitPoolGone(f.id)
}
