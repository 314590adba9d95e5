package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/fleet"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// typed runs gpuward with something typed on its standard input.
func (w *world) typed(input string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	var out, errs strings.Builder
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = w.Env(), strings.NewReader(input), &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

// operate returns the output of a command that must succeed.
func (w *world) operate(args ...string) string {
	w.t.Helper()
	stdout, stderr, err := w.typed("", args...)
	if err != nil {
		w.t.Fatalf("gpuward %q: %v\n%s%s", args, err, stdout, stderr)
	}
	return stdout
}

// refused checks that a command fails, and says why.
func (w *world) refused(cause string, args ...string) {
	w.t.Helper()
	if stdout, stderr, err := w.typed("", args...); err == nil || !strings.Contains(stderr, cause) {
		w.t.Fatalf("gpuward %q: want a failure that says %q, got %v\n%s%s", args, cause, err, stdout, stderr)
	}
}

func (w *world) explained(node string) (e fleet.Explanation) {
	w.t.Helper()
	w.must(json.Unmarshal([]byte(w.operate("explain", node, "-o", "json")), &e))
	return e
}

func (w *world) awaitWaitsFor(node string, awaited plan.Awaited) (e fleet.Explanation) {
	w.t.Helper()
	w.await(fmt.Sprintf("%s waits for %s", node, awaited), func() bool {
		e = w.explained(node)
		return e.WaitsFor == awaited && !e.Pending
	}, node)
	return e
}

func TestAnOperatorSeesAFaultApprovesItsRebootAndFetchesTheEvidence(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: reboot}]}}`)
	m := w.machine("a")
	name, mine := m.Name(), "pool="+w.id
	contains(t, "the status", w.operate("status", "-l", mine), "No node is out.")
	contains(t, "the evidence", w.operate("evidence", name), "has no evidence")
	contains(t, "the repair of a healthy node", w.operate("repair", name), "Ready")
	w.refused("nothing to approve", "approve", name)

	w.must(m.LoseGPU(0))
	w.awaitStatus(name, "waits for approve")
	contains(t, "the status", w.operate("status", "-l", mine), "Quarantined", "gpu-lost", "WAITING FOR YOU", "gpuward approve "+name)
	e, live := w.explained(name), w.settle(name)
	equal(t, "what the planner says here and in the controller", []string{e.Next, e.Incident, e.Holds[0].ID}, []string{live.Doing, live.Incident, live.Holds[0].ID})
	contains(t, "the explanation", w.operate("explain", name, "--temporal-ui", "https://ui.example/"), "Verified", "https://ui.example/namespaces/", "/workflows/node%2F"+name)
	w.refused("not the node's open incident", "approve", name, "--incident", "another")
	w.refused("stopped waiting", "repair", name, "--timeout", "100ms")

	contains(t, "the answer", w.operate("approve", name, "--by", "ana", "--reason", "checkpointed"), "approved the reboot")
	w.awaitRecovery(m, reboot, dev.Start)
	approval := notes(w.record(name), "Approved")[0]
	contains(t, "the audit", approval.By+" "+approval.Message, "ana checkpointed")

	gpu := w.record(name).Inventory[0].UUID
	w.must(w.Kubelets.Node(name).Delete(w.ctx))
	contains(t, "the evidence of a deleted node", w.operate("evidence", name), gpu, "gpu-lost")
	contains(t, "the same as YAML", w.operate("evidence", name, "-o", "yaml"), "- bootID: ", "configMap: gpuward/gpuward-evidence-")
}

func TestABulkActionAsksFirstAndOneFailureDoesNotStopTheRest(t *testing.T) {
	w := common(t)
	w.fleet(3)
	w.createPool(`{agent: None}`)
	w.awaitAll(3, "are adopted", serving)
	a, b, c, mine := w.id+"-0", w.id+"-1", w.id+"-2", "pool="+w.id
	w.refused("nothing was changed", "report", a, b, "--reason", "slow")
	equal(t, "reported without consent", w.node(a).Annotations[v1alpha1.AnnotationReport], "")
	_, asked, err := w.typed("y\n", "report", a, b, "--reason", "slow", "--by", "ana")
	w.must(err)
	contains(t, "the question", asked, a, b, "go on with these 2?")
	equal(t, "the hold", w.awaitWaitsFor(a, plan.AwaitsPerson).Holds[0].Message, "ana: slow")
	w.refused("NeedsHuman", "repair", b)

	stdout, _, err := w.typed("", "clear", a, c, "--yes", "-o", "json")
	contains(t, "the results", strings.Join(strings.Fields(stdout), " "), `"name": "`+a+`", "ok": true`, `"name": "`+c+`", "ok": false`)
	equal(t, "the exit status", err, errors.New("exit status 1"))
	contains(t, "a selector picks only what is held", w.operate("clear", "-l", mine, "--yes"), "node/"+b+": cleared reported")
	w.awaitAll(3, "serve", serving)

	w.publish(w.failed("run", 10, c))
	w.awaitHolds(c, loopback)
	equal(t, "the next step of a certification hold", w.awaitWaitsFor(c, plan.AwaitsPerson).Next, w.settle(c).Doing)
	w.refused("nothing to clear", "clear", c, "--hold", "another")
	contains(t, "the answer", w.operate("clear", c, "--hold", loopback), "cleared "+loopback)
}

func TestACommandThatIsMistypedSaysWhatWasMeant(t *testing.T) {
	w := common(t)
	w.createPool(`{mode: Observe}`)
	name := w.register(w.registration("seventeen")).Name()
	typo := w.id + "-sevetneen"
	for cause, commands := range map[string][]string{
		"did you mean " + name: {"explain " + typo, "evidence " + typo, "clear " + name + " " + typo, "status " + typo + " z1 z2 z3 z4 z5 z6 z7 z8 z9 z10"},
		"there is no pool":     {"pause --pool nowhere", "breaker reset nowhere"},
		"name a node":          {"clear", "pause", "maintenance begin"},
		"not both":             {"status " + name + " -l a=b"},
		"only one of them":     {"pause " + name + " --all"},
		"no label selector":    {"status -l a=(b"},
		"json, yaml or wide":   {"status -o xml"},
		"needs --reason":       {"report " + name},
		"--hold is empty":      {"clear " + name + " --hold="},
		"applies to none":      {"approve -l pool=" + w.id},
		"only observes":        {"maintenance begin " + name, "report " + name + " --reason x"},
		"not in maintenance":   {"maintenance end " + name},
		"unknown command":      {"maintenance stop"},
		`"elsewhere"`:          {"status --context elsewhere"},
		"has no Secret":        {"pause --all -n " + w.id},
	} {
		for _, command := range commands {
			w.refused(cause, strings.Fields(command)...)
		}
	}
	contains(t, "the completions", w.operate("__complete", "explain", w.id+"-s"), name+"\n")
}

func TestWordsFromANodeCannotSteerTheTerminal(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	name := w.bare("a").Name()
	const steering = "\x1b\u009b\u202e"
	w.must(w.editNode(name, func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationReport] = "red" + steering + "[31m"
	}))
	w.awaitHolds(name, "reported")
	evidence, _ := json.Marshal(map[string][]string{"kernelLines": {"red" + steering + "[31m"}})
	w.must(w.Create(w.ctx, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {evidence.json: %+q},
		metadata: {namespace: %s, name: e, labels: {gpuward.io/kind: evidence, gpuward.io/node: %s}}}`, evidence, w.id, name)))
	for _, command := range []string{"status", "explain", "evidence", "evidence -o json"} {
		output := w.operate(append(strings.Fields(command), name, "-n", w.id)...)
		if strings.ContainsAny(output, steering) || !strings.Contains(output, "[31m") {
			t.Errorf("%s printed %q", command, output)
		}
	}
}

func TestStatusFollowsPausesAndABreakerUntilEachIsLifted(t *testing.T) {
	w := common(t)
	hook := w.serveHook(func(call contract.HookCall) error { return w.setCondition(call.Node, "Broken", corev1.ConditionFalse) })
	w.fleet(2)
	w.createPool(hookedPool(hook, `timeout: 1m`, `breaker: {disabled: false, min: 2},`))
	w.awaitAll(2, "are adopted", serving)
	a, b := w.id+"-0", w.id+"-1"
	watch := exec.CommandContext(w.ctx, binary, "status", "--watch", "-l", "pool="+w.id, "-o", "json")
	watch.Env = w.Env()
	stream, err := watch.StdoutPipe()
	w.must(errors.Join(err, watch.Start()))
	defer time.AfterFunc(patience, func() { _ = watch.Process.Kill() }).Stop()
	statuses := json.NewDecoder(stream)
	awaitTask := func(command string) {
		t.Helper()
		for status := (fleet.Status{}); !slices.ContainsFunc(status.Nodes, func(n fleet.Node) bool { return n.Name == a && n.Command == command }); {
			status = fleet.Status{}
			w.must(statuses.Decode(&status))
		}
	}

	w.operate("pause", a, "--by", "ana", "--reason", "debugging")
	w.operate("pause", "--pool", w.id)
	w.must(w.setCondition(a, "Broken", corev1.ConditionTrue))
	w.awaitStatus(a, "paused (ana: debugging)", "condition:Broken")
	awaitTask("gpuward resume " + a)
	w.operate("resume", a)
	awaitTask("gpuward resume --pool " + w.id)
	contains(t, "a reset too early", w.operate("breaker", "reset", w.id), "left alone")
	w.must(w.setCondition(b, "Broken", corev1.ConditionTrue))
	w.awaitEvent(w.id, "BreakerOpened", "")
	w.operate("resume", "--pool", w.id)
	awaitTask("gpuward breaker reset " + w.id)
	equal(t, "calls of the hook", len(hook.seen()), 0)

	w.refused(b+"  Ready  a reset of the breaker quarantines the node for condition:Broken", "breaker", "reset", w.id)
	w.operate("breaker", "reset", w.id, "--yes", "--by", "ana", "--reason", "they are real")
	w.awaitEvent(w.id, "BreakerReset", "ana: they are real")
	w.await("both are repaired", func() bool { return len(hook.seen()) == 2 }, a, b)
	w.must(watch.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, stream) // other tests' pools can fill the pipe, and a blocked writer never ends
	w.must(errors.Join(err, watch.Wait()))
}

func TestResettingARecordReleasesNoNode(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None}`)
	idle := w.bare("idle").Name()
	r := w.registration("gated")
	r.NotReady = true
	kubelet := w.register(r)
	w.awaitTaint(r.Name, gate)
	w.patch(w.node(r.Name), `{metadata: {annotations: {gpuward.io/record: "{not JSON"}}}`)
	equal(t, "the way out", w.awaitWaitsFor(r.Name, fleet.AwaitsRecordReset).Command, "gpuward record reset "+r.Name)
	w.refused("nothing was changed", "record", "reset", r.Name)

	kept := w.node(idle).Annotations[v1alpha1.AnnotationRecord]
	contains(t, "the answer", w.operate("record", "reset", "-l", "pool="+w.id, "--yes", "--by", "ana", "--reason", "a bad edit"), "the node stays out")
	w.awaitEvent(r.Name, "RecordReset", "ana: a bad edit")
	equal(t, "a readable record", w.node(idle).Annotations[v1alpha1.AnnotationRecord], kept)
	w.must(kubelet.Post(w.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	w.awaitHolds(r.Name, "found-tainted")
	w.operate("clear", r.Name)
	w.awaitServing(r.Name)
}
