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

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

var keptMarks = []string{quarantine, v1alpha1.AnnotationRecord}

// forbid has the API server refuse the updates for which an expression is true, from when it refuses the probe.
func (w *world) forbid(group, resource, expression string, probe func() error) (allow func()) {
	w.t.Helper()
	name := w.id + "-" + resource
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {
		matchConstraints: {resourceRules: [{apiGroups: [%q], apiVersions: ["*"], operations: [UPDATE], resources: [%s]}]},
		validations: [{expression: %q, message: not yet}]}}`, name, group, resource, "!("+expression+")")))
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
		metadata: {name: %s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, name)))
	w.await("the policy is in force", func() bool { return strings.Contains(fmt.Sprint(probe()), "not yet") })
	return func() {
		w.must(w.Kube.Delete(w.ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
}

func (w *world) pinObject(object kube.Object) (unpin func()) {
	w.t.Helper()
	w.patch(object, `{metadata: {finalizers: [example.com/pin]}}`)
	return func() { w.patch(object, `{metadata: {finalizers: null}}`) }
}

func (w *world) deletePool(name string) {
	w.t.Helper()
	w.must(w.Kube.Delete(w.ctx, w.poolNamed(name)))
}

func (w *world) awaitPoolGone(name string) {
	w.t.Helper()
	w.await("pool "+name+" is gone", func() bool { return w.poolNamed(name).UID == "" })
}

func (w *world) pluginSets() []appsv1.DaemonSet {
	w.t.Helper()
	var sets appsv1.DaemonSetList
	w.must(w.Kube.List(w.ctx, &sets, kube.MatchingLabels{v1alpha1.LabelPool: w.id}))
	return sets.Items
}

func (w *world) pluginPods() []corev1.Pod {
	w.t.Helper()
	var pods corev1.PodList
	w.must(w.Kube.List(w.ctx, &pods, kube.MatchingLabels{v1alpha1.LabelPool: w.id, v1alpha1.LabelComponent: "dra-plugin"}))
	return pods.Items
}

func (w *world) awaitPluginPods(count int) {
	w.t.Helper()
	w.await(fmt.Sprintf("%d pods of the plugin are there, and run", count), func() bool {
		pods := w.pluginPods()
		return len(pods) == count && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })
	})
}

// publishing is the capacity of a pool that publishes, and runs a plugin on its own nodes.
func (w *world) publishing() string {
	return fmt.Sprintf(`capacity: {interval: 1s, publish: {driver: %s, plugin: {spec: {nodeSelector: {pool: %s},
		containers: [{name: plugin, image: example.com/plugin}]}}}}`, w.driverName(), w.id)
}

// The parts share a site, since starting one takes longer than any of them.
func TestPoolsAcrossRestarts(t *testing.T) {
	t.Parallel()
	w := alone(t, dev.Servers{Scheduler: true, ControllerManager: true})
	w.must(w.installNVCRE())
	t.Run("a conflict at start goes to the older pool, and stays there", func(t *testing.T) { conflictAtStart(newWorld(t, w.site)) })
	t.Run("a teardown goes on after a kill at each step", func(t *testing.T) { killAtEachStep(newWorld(t, w.site)) })
	t.Run("a teardown needs neither the controller nor Temporal", func(t *testing.T) { tearDownUnattended(newWorld(t, w.site)) })
}

func conflictAtStart(w *world) {
	younger := w.id + "-younger"
	shared, rest := w.register(w.registration("shared")).Name(), w.register(w.registration("rest")).Name()
	w.relabel(shared, `{both: "yes"}`)
	w.must(w.Create(w.ctx, w.manifest(w.id, `{agent: None, nodeSelector: {matchLabels: {both: "yes"}}}`)))
	w.must(w.Create(w.ctx, w.manifest(younger, `{agent: None, capacity: {interval: 1s, publish: {driver: `+w.driverName()+`}}}`)))
	w.startController()
	w.awaitOwner(shared, w.id)
	w.awaitOwner(rest, younger)
	w.awaitConflicts(younger, v1alpha1.Conflict{Node: shared, Owner: w.id})
	w.awaitDevices(8)

	w.controller.Kill()
	w.relabel(rest, `{both: "yes"}`)
	before := w.publishedVersions()
	w.startController()
	w.awaitConflicts(w.id, v1alpha1.Conflict{Node: rest, Owner: younger})
	w.patch(w.poolNamed(younger), `{spec: {capacity: {interval: 2s}}}`)
	w.awaitPoolCondition(younger, v1alpha1.ConditionCapacityCurrent, "Counted", "")
	equal(w.t, "the owners", []string{w.record(shared).Pool, w.record(rest).Pool}, []string{w.id, younger})
	equal(w.t, "what is published after a restart", w.publishedVersions(), before)
}

func killAtEachStep(w *world) {
	w.createPool(`{` + w.publishing() + `}`)
	m := w.machine("broken")
	sound, stray := w.machine("sound"), w.machine("stray")
	w.awaitPluginPods(3)
	w.publish(w.failed("run", 10, stray.Name()))
	w.awaitCondition(stray.Name(), corev1.ConditionTrue)
	w.relabel(stray.Name(), `{pool: null, heir: `+w.id+`}`)
	heir := w.id + "-heir"
	w.relabel(sound.Name(), `{heir: `+w.id+`}`)
	w.must(w.Create(w.ctx, w.manifest(heir, `{nodeSelector: {matchLabels: {pool: null, heir: `+w.id+`}}}`)))
	finishRestart := w.block(m, restart)
	w.must(m.Break(dev.Incurable))
	w.awaitOperation(m, restart)
	w.awaitDevices(8)
	obstacles := w.obstructTeardown(sound)
	obstacles[task.StopWork] = finishRestart

	w.deletePool(w.id)
	for _, step := range task.TeardownSteps() {
		w.awaitPoolCondition(w.id, v1alpha1.ConditionTerminating, string(step), "")
		if step == task.DropFinalizer {
			w.awaitConflicts(heir, v1alpha1.Conflict{Node: sound.Name(), Owner: w.id}, v1alpha1.Conflict{Node: stray.Name(), Owner: w.id})
			equal(w.t, "the marks of the node that the heir waits for", w.marksOn(sound.Name()), nil)
			equal(w.t, "the marks of the held nodes", [][]string{w.marksOn(m.Name()), w.marksOn(stray.Name())}, [][]string{keptMarks, keptMarks})
			equal(w.t, "what is left", fmt.Sprint(len(w.jobsOf(w.id)), len(w.trials("some")), w.publishedVersions(), len(w.pluginSets()), len(w.pluginPods())), "0 0 [] 0 0")
		}
		w.controller.Kill()
		if step == task.WithdrawCapacity {
			w.must(w.Temporal.TerminateWorkflow(w.ctx, contract.PoolWorkflowID(w.id), "", "by a test"))
		}
		obstacles[step]()
		w.startController()
	}
	w.awaitPoolGone(w.id)
	w.awaitEvent(m.Name(), "HoldKept", "keeps its taints and its record")
	equal(w.t, "the commands that ran on the host", m.Operations(), []v1alpha1.Action{restart})
	w.awaitOwner(sound.Name(), heir)
	w.awaitOwner(stray.Name(), heir)
	w.awaitHolds(stray.Name(), loopback)
	w.must(w.Kube.Get(w.ctx, kube.ObjectKey{Namespace: "gpuward", Name: w.id}, &corev1.ConfigMap{}))
	w.must(w.Kube.Get(w.ctx, kube.ObjectKey{Namespace: w.id, Name: "foreign"}, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}}))
}

// obstructTeardown makes each step but the first wait, and returns how to let it go on.
func (w *world) obstructTeardown(sound *dev.Machine) map[task.TeardownStep]func() {
	pool := w.pool()
	ours := fmt.Sprintf(`namespace: %s, labels: {gpuward.io/pool: %[1]s, gpuward.io/node: some},
		ownerReferences: [{apiVersion: gpuward.io/v1alpha1, kind: GPUPool, name: %[1]s, uid: %s}]`, w.id, pool.UID)
	const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: %s, %s}, spec: {suspend: true,
		template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/c}]}}}}`
	w.must(w.Create(w.ctx, fmt.Sprintf(job, "proof", ours)))
	w.must(w.Create(w.ctx, fmt.Sprintf(job, "foreign", "namespace: "+w.id)))
	w.publish(w.passed("rerun", 1, "some"))
	w.patch(w.certification("rerun"), `{metadata: {`+ours+`}}`)
	w.must(w.Create(w.ctx, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: gpuward, name: `+w.id+`, labels: {gpuward.io/pool: `+w.id+`, gpuward.io/kind: evidence}}}`))
	sound.Kubelet.SetStuck(true)
	return map[task.TeardownStep]func(){
		task.DeleteTests: w.pinObject(&w.jobsOf(w.id)[0]),
		task.UnmarkNodes: w.forbid("", "nodes", `object.metadata.name == "`+sound.Name()+`" && !("gpuward.io/phase" in object.metadata.labels)`, func() error {
			node := w.node(sound.Name())
			delete(node.Labels, v1alpha1.LabelPhase)
			return w.Kube.Update(w.ctx, node, kube.DryRunAll)
		}),
		task.WithdrawCapacity: w.pinObject(&w.deviceClasses()[0]),
		task.RemovePlugin:     func() { sound.Kubelet.SetStuck(false) },
		task.DropFinalizer: w.forbid("gpuward.io", "gpupools", `!has(object.metadata.finalizers) || size(object.metadata.finalizers) == 0`, func() error {
			pool := w.pool()
			pool.Finalizers = nil
			return w.Kube.Update(w.ctx, pool, kube.DryRunAll)
		}),
	}
}

func tearDownUnattended(w *world) {
	w.createPool(`{agent: None, ` + w.publishing() + `}`)
	sound, held := w.bare("sound").Name(), w.bare("held").Name()
	w.publish(w.failed("run", 10, held))
	w.awaitCondition(held, corev1.ConditionTrue)
	w.awaitDevices(8)
	w.awaitPluginPods(2)
	w.controller.Kill()
	w.StopTemporal()

	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	var report strings.Builder
	options := cluster.TeardownOptions{Namespace: "gpuward", Report: func(line string) { report.WriteString(line) }}
	w.must(cluster.Teardown(ctx, w.Kube, w.id, options))
	equal(w.t, "what is left", fmt.Sprint(w.poolNamed(w.id).UID == "", w.marksOn(sound), w.publishedVersions(), len(w.pluginPods())), "true [] [] 0")
	equal(w.t, "the marks of the held node", w.marksOn(held), keptMarks)
	contains(w.t, "the report", report.String(), "node "+held, loopback)

	options.ReleaseHeld = true
	w.must(cluster.Teardown(ctx, w.Kube, w.id, options))
	equal(w.t, "the marks of the held node", w.marksOn(held), nil)
}

func TestAPoolCanReleaseItsHeldNodesAndOnlyItsDeletionTearsItDown(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, teardown: {heldNodes: Release}}`)
	held := w.bare("held").Name()
	w.publish(w.failed("run", 10, held))
	w.awaitCondition(held, corev1.ConditionTrue)
	for input, refusal := range map[any]string{
		contract.PoolInput{Pool: w.id}: "has not been deleted", contract.Input{Node: held}: `must look like {"pool":"h100"}`, contract.PoolInput{}: "no pool's name",
	} {
		run, err := w.Temporal.ExecuteWorkflow(w.ctx, client.StartWorkflowOptions{TaskQueue: contract.TaskQueue}, contract.WorkflowPoolTeardown, input)
		w.must(err)
		contains(t, "the refusal", fmt.Sprint(run.Get(w.ctx, nil)), refusal)
	}
	equal(t, "quarantined", w.tainted(held, quarantine), true)

	w.deletePool(w.id)
	w.awaitPoolGone(w.id)
	equal(t, "the marks", w.marksOn(held), nil)
	w.awaitEvent(held, "LetGo", loopback)
	w.awaitClosed(held)
	var outcome contract.PoolOutcome
	w.must(w.Temporal.GetWorkflow(w.ctx, contract.PoolWorkflowID(w.id), "").Get(w.ctx, &outcome))
	equal(t, "the outcome", outcome, contract.PoolOutcome{Pool: w.id, Result: contract.Gone})
}

func TestATeardownThatIsStuckSaysOnWhat(t *testing.T) {
	w := common(t)
	w.createPool(`{verification: {deadline: 1ms}}`)
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: %s, name: stuck, labels: {gpuward.io/pool: %[1]s},
		finalizers: [example.com/pin], ownerReferences: [{apiVersion: gpuward.io/v1alpha1, kind: GPUPool, name: %[1]s, uid: %s}]},
		spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.com/c}]}}}}`, w.id, w.pool().UID)))
	w.deletePool(w.id)
	w.awaitEvent(w.id, "TeardownOverdue", "Job "+w.id+"/stuck")
	w.await("the query says the same", func() bool {
		var status contract.PoolStatus
		err := w.query(contract.PoolWorkflowID(w.id), contract.QueryStatus, &status)
		return err == nil && status.Step == string(task.DeleteTests) && strings.Contains(status.Waiting, "stuck")
	})
	w.patch(&w.jobsOf(w.id)[0], `{metadata: {finalizers: null}}`)
	w.awaitPoolGone(w.id)
}
