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
func (f *fixture) poolNamed(name string) *v1alpha1.GPUPool {
	f.t.Helper()
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	f.must(client.IgnoreNotFound(f.Kube.Get(f.ctx, client.ObjectKey{Name: name}, pool)))
	return pool
}

// awaitPoolCondition takes a type, and the reason and part of the message that it must have for the present spec.
func (f *fixture) awaitPoolCondition(name, kind, reason, text string) {
	f.t.Helper()
	var last *metav1.Condition
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the last condition: %v", last)
		}
	}()
	f.await(fmt.Sprintf("pool %s has %s with %s and %q", name, kind, reason, text), func() bool {
		pool := f.poolNamed(name)
		last = meta.FindStatusCondition(pool.Status.Conditions, kind)
		return last != nil && last.Reason == reason && strings.Contains(last.Message, text) && last.ObservedGeneration == pool.Generation
	})
}

func (f *fixture) awaitOwner(node, pool string) {
	f.t.Helper()
	f.await(node+" belongs to "+pool, func() bool { return f.record(node).Pool == pool }, node)
}

func (f *fixture) awaitConflicts(pool string, conflicts ...v1alpha1.Conflict) {
	f.t.Helper()
	f.await(fmt.Sprintf("pool %s has the conflicts %v", pool, conflicts), func() bool {
		now := f.poolNamed(pool).Status.Conflicts
		return (now == nil && len(conflicts) == 0) || (now != nil && slices.Equal(now.Nodes, conflicts))
	})
}

func (f *fixture) relabel(node, labels string) {
	f.t.Helper()
	f.patch(f.node(node), `{metadata: {labels: `+labels+`}}`)
}

// marksOn lists all that gpuward has on a node.
func (f *fixture) marksOn(name string) (marks []string) {
	f.t.Helper()
	node := f.node(name)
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

func (f *fixture) awaitUnmarked(name string) {
	f.t.Helper()
	f.await(name+" has no marks", func() bool { return len(f.marksOn(name)) == 0 }, name)
}

func (f *fixture) jobsOf(pool string) []batchv1.Job {
	f.t.Helper()
	var jobs batchv1.JobList
	f.must(f.Kube.List(f.ctx, &jobs, client.MatchingLabels{v1alpha1.LabelPool: pool}))
	return jobs.Items
}

func TestThePresentOwnerKeepsANodeAndTheOtherPoolServesTheRest(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, nodeSelector: {matchLabels: {pool: null, rack: ` + f.id + `}}}`)
	younger := f.id + "-younger"
	f.must(f.Create(f.ctx, f.manifest(younger, `{agent: None}`)))
	first := f.bare("first").Name()
	f.relabel(first, `{rack: `+f.id+`}`)
	f.awaitConflicts(f.id, v1alpha1.Conflict{Node: first, Owner: younger})
	f.awaitPoolCondition(f.id, v1alpha1.ConditionConflict, "NodesOwnedElsewhere", first+" belongs to pool "+younger)
	f.awaitEvent(f.id, "NodeConflict", first)

	r := f.registration("second")
	r.Labels["rack"] = f.id
	f.awaitServing(f.register(r).Name())
	equal(t, "the owners", []string{f.record(first).Pool, f.record(r.Name).Pool}, []string{younger, f.id})
	f.awaitConflicts(younger, v1alpha1.Conflict{Node: r.Name, Owner: f.id})

	f.relabel(first, `{pool: null}`)
	f.awaitOwner(first, f.id)
	f.awaitPoolCondition(f.id, v1alpha1.ConditionConflict, "NoOverlap", "")
	f.await("both nodes are counted", func() bool { return f.pool().Status.Phases[v1alpha1.PhaseReady] == 2 })
	kubectl := exec.CommandContext(f.ctx, f.Tools["kubectl"], "get", "gpupools", f.id)
	kubectl.Env = f.Env()
	table, err := kubectl.CombinedOutput()
	f.must(err)
	contains(t, "kubectl's table", strings.Join(strings.Fields(string(table)), " "),
		"MODE NODES READY VERIFYING QUARANTINED DRAINING REPAIRING CERTIFYING NEEDSHUMAN DISRUPTED BUDGET BREAKER", "Enforce 2 2 0 1 Closed True")
}

func TestANodeIsLetGoUnlessItIsHeldAndMerelyLostALabel(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	moved, lost, optedOut, last := f.bare("moved").Name(), f.bare("lost").Name(), f.bare("out").Name(), f.bare("last").Name()
	f.publish(f.failed("run", 10, lost, optedOut, last))
	for _, name := range []string{lost, optedOut, last} {
		f.awaitCondition(name, corev1.ConditionTrue)
	}
	f.relabel(lost, `{pool: null}`)
	f.relabel(moved, `{pool: null}`)
	f.relabel(optedOut, `{gpuward.io/managed: "false"}`)
	f.awaitUnmarked(moved)
	f.awaitUnmarked(optedOut)
	f.awaitEvent(optedOut, "LetGo", loopback)
	equal(t, "the pool of the node that lost its label", f.settle(lost).Pool, f.id)
	equal(t, "it is quarantined", f.tainted(lost, quarantine), true)

	f.changePool(`{mode: Observe}`)
	f.awaitUnmarked(lost)
	f.awaitUnmarked(last)
	f.awaitClosed(last)
}

func TestANodeThatOptsOutFinishesItsRunningStepAndStartsNoOther(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	finish := f.block(m, restart)
	f.must(m.Break(dev.Incurable))
	f.awaitOperation(m, restart)
	f.relabel(m.Name(), `{gpuward.io/managed: "false"}`)
	equal(t, "the phase while the restart runs", f.settle(m.Name()).Phase, string(v1alpha1.PhaseRepairing))
	equal(t, "quarantined", f.tainted(m.Name(), quarantine), true)
	finish()
	f.awaitUnmarked(m.Name())
	f.awaitClosed(m.Name())
	equal(t, "the commands that ran on the host", m.Operations(), []v1alpha1.Action{restart})
}

func TestANodeThatOptsOutHasItsRunningTestCancelled(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, proof: {namespace: ` + f.id + `, job: {template: {spec: {containers: [{name: c, image: example.com/c}]}}}}}`)
	r := f.registration("a")
	r.NotReady = true
	kubelet := f.register(r)
	kubelet.OnJob(func(*corev1.Pod) dev.JobResult { return dev.JobRuns })
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitNote(r.Name, "TrialStarted", "")
	equal(t, "Jobs", len(f.jobsOf(f.id)), 1)
	f.relabel(r.Name, `{gpuward.io/managed: "false"}`)
	f.awaitUnmarked(r.Name)
	equal(t, "Jobs", len(f.jobsOf(f.id)), 0)
}

func TestAnObservingPoolListsWhatItsCanaryThenDoes(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	m := f.boot(f.registration("broken"), dev.Hardware{})
	fine := f.register(f.registration("fine"))
	f.must(m.Break(restart))
	f.awaitEvent(m.Name(), "WouldHold", "try a restart")
	f.await("the pool lists the node", func() bool {
		observed := f.pool().Status.Observed
		return observed != nil && observed.Nodes == 2 && observed.WouldHold == 1
	})
	would := f.pool().Status.Observed.Actions[0]
	equal(t, "the node and its repair", fmt.Sprint(would.Node, " ", would.Repair, " ", would.Approval), m.Name()+" restart false")
	equal(t, "the findings that explain shows", len(f.explained(m.Name()).Findings), 1)
	contains(t, "the status", f.operate("status", m.Name(), "-o", "wide"), "it would hold it for service", "would hold 1 of its nodes")
	contains(t, "the doctor", f.diagnosis()["agents"], "the agent of node "+fine.Name())
	equal(t, "the marks and commands", fmt.Sprint(f.marksOn(m.Name()), m.Operations()), "[] []")

	f.relabel(m.Name(), `{canary: `+f.id+`}`)
	f.must(f.Create(f.ctx, f.manifest(f.id+"-canary", `{nodeSelector: {matchLabels: {canary: `+f.id+`}}}`)))
	f.awaitEvent(m.Name(), "Quarantined", would.Holds[0])
	f.awaitRecovery(m, would.Repair)
	f.await("the observing pool has only the other node", func() bool {
		observed := f.pool().Status.Observed
		return observed.Nodes == 1 && observed.WouldHold == 0
	})
	equal(t, "the marks of the other node", f.marksOn(fine.Name()), nil)
}

func TestAnObservingPoolSaysWhichFaultsTheSwitchWillIgnore(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	m := f.boot(f.registration("a"), dev.Hardware{})
	f.must(m.Xid(0, 48))
	f.awaitEvent(m.Name(), "WouldHold", "a switch to Enforce ignores what was logged before it: xid-48")
	f.await("the pool lists the fault as logged", func() bool {
		observed := f.pool().Status.Observed
		return observed != nil && len(observed.Actions) == 1 && slices.Equal(observed.Actions[0].Logged, observed.Actions[0].Holds)
	})
	f.changePool(`{mode: Enforce}`)
	f.awaitServing(m.Name())
	equal(t, "quarantines", notes(f.record(m.Name()), "Quarantined"), nil)
}
