package tests

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// poolNamed has only its name once it is gone.
func (w *world) poolNamed(name string) *v1alpha1.GPUPool {
	w.t.Helper()
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	w.must(client.IgnoreNotFound(w.Kube.Get(w.ctx, client.ObjectKey{Name: name}, pool)))
	return pool
}

// awaitPoolCondition takes a type, and the reason and part of the message that it must have for the present spec.
func (w *world) awaitPoolCondition(name, kind, reason, text string) {
	w.t.Helper()
	var last *metav1.Condition
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last condition: %v", last)
		}
	}()
	w.await(fmt.Sprintf("pool %s has %s with %s and %q", name, kind, reason, text), func() bool {
		pool := w.poolNamed(name)
		last = meta.FindStatusCondition(pool.Status.Conditions, kind)
		return last != nil && last.Reason == reason && strings.Contains(last.Message, text) && last.ObservedGeneration == pool.Generation
	})
}

func (w *world) awaitOwner(node, pool string) {
	w.t.Helper()
	w.await(node+" belongs to "+pool, func() bool { return w.record(node).Pool == pool }, node)
}

func (w *world) awaitConflicts(pool string, conflicts ...v1alpha1.Conflict) {
	w.t.Helper()
	w.await(fmt.Sprintf("pool %s has the conflicts %v", pool, conflicts), func() bool {
		now := w.poolNamed(pool).Status.Conflicts
		return (now == nil && len(conflicts) == 0) || (now != nil && slices.Equal(now.Nodes, conflicts))
	})
}

func (w *world) relabel(node, labels string) {
	w.t.Helper()
	w.patch(w.node(node), `{metadata: {labels: `+labels+`}}`)
}

// marksOn lists all that gpuward has on a node.
func (w *world) marksOn(name string) (marks []string) {
	w.t.Helper()
	node := w.node(name)
	for _, set := range []map[string]string{node.Labels, node.Annotations} {
		for key := range set {
			if (strings.HasPrefix(key, "gpuward.io/") && key != v1alpha1.LabelManaged) || strings.Contains(key, "disrupt") || strings.Contains(key, "scale-down") {
				marks = append(marks, key)
			}
		}
	}
	for _, taint := range node.Spec.Taints {
		marks = append(marks, taint.Key)
	}
	for _, c := range node.Status.Conditions {
		if c.Type == v1alpha1.ConditionCertFailed {
			marks = append(marks, string(c.Type))
		}
	}
	slices.Sort(marks)
	return marks
}

func (w *world) awaitUnmarked(name string) {
	w.t.Helper()
	w.await(name+" has no marks", func() bool { return len(w.marksOn(name)) == 0 }, name)
}

func (w *world) jobsOf(pool string) []batchv1.Job {
	w.t.Helper()
	var jobs batchv1.JobList
	w.must(w.Kube.List(w.ctx, &jobs, client.MatchingLabels{v1alpha1.LabelPool: pool}))
	return jobs.Items
}

func TestThePresentOwnerKeepsANodeAndTheOtherPoolServesTheRest(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, nodeSelector: {matchLabels: {pool: null, rack: ` + w.id + `}}}`)
	younger := w.id + "-younger"
	w.must(w.Create(w.ctx, w.manifest(younger, `{agent: None}`)))
	first := w.bare("first").Name()
	w.relabel(first, `{rack: `+w.id+`}`)
	w.awaitConflicts(w.id, v1alpha1.Conflict{Node: first, Owner: younger})
	w.awaitPoolCondition(w.id, v1alpha1.ConditionConflict, "NodesOwnedElsewhere", first+" belongs to pool "+younger)
	w.awaitEvent(w.id, "NodeConflict", first)

	r := w.registration("second")
	r.Labels["rack"] = w.id
	w.awaitServing(w.register(r).Name())
	equal(t, "the owners", []string{w.record(first).Pool, w.record(r.Name).Pool}, []string{younger, w.id})
	w.awaitConflicts(younger, v1alpha1.Conflict{Node: r.Name, Owner: w.id})

	w.relabel(first, `{pool: null}`)
	w.awaitOwner(first, w.id)
	w.awaitPoolCondition(w.id, v1alpha1.ConditionConflict, "NoOverlap", "")
	w.await("both nodes are counted", func() bool { return w.pool().Status.Phases[v1alpha1.PhaseReady] == 2 })
	kubectl := exec.CommandContext(w.ctx, w.Tools["kubectl"], "get", "gpupools", w.id)
	kubectl.Env = w.Env()
	table, err := kubectl.CombinedOutput()
	w.must(err)
	contains(t, "kubectl's table", strings.Join(strings.Fields(string(table)), " "),
		"MODE NODES READY VERIFYING QUARANTINED DRAINING REPAIRING CERTIFYING NEEDSHUMAN DISRUPTED BUDGET BREAKER", "Enforce 2 2 0 2 Closed True")
}

func TestANodeIsLetGoUnlessItIsHeldAndMerelyLostALabel(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	moved, lost, optedOut, last := w.bare("moved").Name(), w.bare("lost").Name(), w.bare("out").Name(), w.bare("last").Name()
	w.publish(w.failed("run", 10, lost, optedOut, last))
	for _, name := range []string{lost, optedOut, last} {
		w.awaitCondition(name, corev1.ConditionTrue)
	}
	w.relabel(lost, `{pool: null}`)
	w.relabel(moved, `{pool: null}`)
	w.relabel(optedOut, `{gpuward.io/managed: "false"}`)
	w.awaitUnmarked(moved)
	w.awaitUnmarked(optedOut)
	w.awaitEvent(optedOut, "LetGo", loopback)
	equal(t, "the pool of the node that lost its label", w.settle(lost).Pool, w.id)
	equal(t, "it is quarantined", w.tainted(lost, quarantine), true)

	w.changePool(`{mode: Observe}`)
	w.awaitUnmarked(lost)
	w.awaitUnmarked(last)
	w.awaitClosed(last)
}

func TestANodeThatOptsOutFinishesItsRunningStepAndStartsNoOther(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	finish := w.block(m, restart)
	w.must(m.Break(dev.Incurable))
	w.awaitOperation(m, restart)
	w.relabel(m.Name(), `{gpuward.io/managed: "false"}`)
	equal(t, "the phase while the restart runs", w.settle(m.Name()).Phase, string(v1alpha1.PhaseRepairing))
	equal(t, "quarantined", w.tainted(m.Name(), quarantine), true)
	finish()
	w.awaitUnmarked(m.Name())
	w.awaitClosed(m.Name())
	equal(t, "the commands that ran on the host", m.Operations(), []v1alpha1.Action{restart})
}

func TestANodeThatOptsOutHasItsRunningTestCancelled(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, proof: {namespace: ` + w.id + `, job: {template: {spec: {containers: [{name: c, image: example.com/c}]}}}}}`)
	r := w.registration("a")
	r.NotReady = true
	kubelet := w.register(r)
	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobRuns })
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitNote(r.Name, "TrialStarted", "")
	equal(t, "Jobs", len(w.jobsOf(w.id)), 1)
	w.relabel(r.Name, `{gpuward.io/managed: "false"}`)
	w.awaitUnmarked(r.Name)
	equal(t, "Jobs", len(w.jobsOf(w.id)), 0)
}

func TestAnObservingPoolListsWhatItsCanaryThenDoes(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	m := w.boot(w.registration("broken"), dev.Hardware{})
	fine := w.register(w.registration("fine"))
	w.must(m.Break(restart))
	w.awaitEvent(m.Name(), "WouldHold", "try a restart")
	w.await("the pool lists the node", func() bool {
		observed := w.pool().Status.Observed
		return observed != nil && observed.Nodes == 2 && observed.WouldHold == 1
	})
	would := w.pool().Status.Observed.Actions[0]
	equal(t, "the node and its repair", fmt.Sprint(would.Node, " ", would.Repair, " ", would.Approval), m.Name()+" restart false")
	equal(t, "the findings that explain shows", len(w.explained(m.Name()).Findings), 1)
	contains(t, "the status", w.operate("status", m.Name(), "-o", "wide"), "it would hold it for service", "would hold 1 of its nodes")
	contains(t, "the doctor", w.diagnosis()["agents"], "the agent of node "+fine.Name())
	equal(t, "the marks and commands", fmt.Sprint(w.marksOn(m.Name()), m.Operations()), "[] []")

	w.relabel(m.Name(), `{canary: `+w.id+`}`)
	w.must(w.Create(w.ctx, w.manifest(w.id+"-canary", `{nodeSelector: {matchLabels: {canary: `+w.id+`}}}`)))
	w.awaitEvent(m.Name(), "Quarantined", would.Holds[0])
	w.awaitRecovery(m, would.Repair)
	w.await("the observing pool has only the other node", func() bool {
		observed := w.pool().Status.Observed
		return observed.Nodes == 1 && observed.WouldHold == 0
	})
	equal(t, "the marks of the other node", w.marksOn(fine.Name()), nil)
}

func TestAnObservingPoolSaysWhichFaultsTheSwitchWillIgnore(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	m := w.boot(w.registration("a"), dev.Hardware{})
	w.must(m.Xid(0, 48))
	w.awaitEvent(m.Name(), "WouldHold", "a switch to Enforce ignores what was logged before it: xid-48")
	w.await("the pool lists the fault as logged", func() bool {
		observed := w.pool().Status.Observed
		return observed != nil && len(observed.Actions) == 1 && slices.Equal(observed.Actions[0].Logged, observed.Actions[0].Holds)
	})
	w.changePool(`{mode: Enforce}`)
	w.awaitServing(m.Name())
	equal(t, "quarantines", notes(w.record(m.Name()), "Quarantined"), nil)
}
