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
	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// typed runs gpuward with something typed on its standard input.
func (f *fixture) typed(input string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	var out, errs strings.Builder
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = f.Env(), strings.NewReader(input), &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

// operate returns the output of a command that must succeed.
func (f *fixture) operate(args ...string) string {
	f.t.Helper()
	stdout, stderr, err := f.typed("", args...)
	if err != nil {
		f.t.Fatalf("gpuward %q: %v\n%s%s", args, err, stdout, stderr)
	}
	return stdout
}

// refused checks that a command fails, and says why.
func (f *fixture) refused(cause string, args ...string) {
	f.t.Helper()
	if stdout, stderr, err := f.typed("", args...); err == nil || !strings.Contains(stderr, cause) {
		f.t.Fatalf("gpuward %q: want a failure that says %q, got %v\n%s%s", args, cause, err, stdout, stderr)
	}
}

func (f *fixture) explained(node string) (e status.Explanation) {
	f.t.Helper()
	f.must(json.Unmarshal([]byte(f.operate("explain", node, "-o", "json")), &e))
	return e
}

func (f *fixture) awaitWaitsFor(node string, awaited task.Awaited) (e status.Explanation) {
	f.t.Helper()
	f.await(fmt.Sprintf("%s waits for %s", node, awaited), func() bool {
		e = f.explained(node)
		return e.WaitsFor == awaited && !e.Pending
	}, node)
	return e
}

func TestAnOperatorSeesAFaultApprovesItsRebootAndFetchesTheEvidence(t *testing.T) {
	f := common(t)
	f.createPool(`{admission: null, repair: {ladder: [{action: reboot}]}}`)
	m := f.machine("a")
	name, mine := m.Name(), "pool="+f.id
	contains(t, "the status", f.operate("status", "-l", mine), "No node is out.")
	contains(t, "the evidence", f.operate("evidence", name), "has no evidence")
	contains(t, "the repair of a healthy node", f.operate("repair", name), "Ready")
	f.refused("nothing to approve", "approve", name)

	f.must(m.LoseGPU(0))
	f.awaitStatus(name, "waits for approve")
	contains(t, "the status", f.operate("status", "-l", mine), "Quarantined", "gpu-lost", "WAITING FOR YOU", "gpuward approve "+name)
	e, live := f.explained(name), f.settle(name)
	equal(t, "what the planner says here and in the controller", []string{e.Next, e.Incident, e.Holds[0].ID}, []string{live.Doing, live.Incident, live.Holds[0].ID})
	contains(t, "the explanation", f.operate("explain", name, "--temporal-ui", "https://ui.example/"), "Verified", "https://ui.example/namespaces/", "/workflows/node%2F"+name)
	f.refused("not the node's open incident", "approve", name, "--incident", "another")
	f.refused("stopped waiting", "repair", name, "--timeout", "100ms")

	contains(t, "the answer", f.operate("approve", name, "--by", "ana", "--reason", "checkpointed"), "approved the reboot")
	f.awaitRecovery(m, reboot, dev.Start)
	approval := notes(f.record(name), "Approved")[0]
	contains(t, "the audit", approval.By+" "+approval.Message, "ana checkpointed")

	gpu := f.record(name).Inventory[0].UUID
	f.must(f.Kubelets.Node(name).Delete(f.ctx))
	contains(t, "the evidence of a deleted node", f.operate("evidence", name), gpu, "gpu-lost")
	contains(t, "the same as YAML", f.operate("evidence", name, "-o", "yaml"), "- bootID: ", "configMap: gpuward/gpuward-evidence-")
}

func TestABulkActionAsksFirstAndOneFailureDoesNotStopTheRest(t *testing.T) {
	f := common(t)
	f.fleet(3)
	f.createPool(`{agent: None}`)
	f.awaitAll(3, "are adopted", serving)
	a, b, c, mine := f.id+"-0", f.id+"-1", f.id+"-2", "pool="+f.id
	f.refused("nothing was changed", "report", a, b, "--reason", "slow")
	equal(t, "reported without consent", f.node(a).Annotations[v1alpha1.AnnotationReport], "")
	_, asked, err := f.typed("y\n", "report", a, b, "--reason", "slow", "--by", "ana")
	f.must(err)
	contains(t, "the question", asked, a, b, "go on with these 2?")
	equal(t, "the hold", f.awaitWaitsFor(a, task.Person).Holds[0].Message, "ana: slow")
	f.refused("NeedsHuman", "repair", b)

	stdout, _, err := f.typed("", "clear", a, c, "--yes", "-o", "json")
	contains(t, "the results", strings.Join(strings.Fields(stdout), " "), `"name": "`+a+`", "ok": true`, `"name": "`+c+`", "ok": false`)
	equal(t, "the exit status", err, errors.New("exit status 1"))
	contains(t, "a selector picks only what is held", f.operate("clear", "-l", mine, "--yes"), "node/"+b+": cleared reported")
	f.awaitAll(3, "serve", serving)

	f.publish(f.failed("run", 10, c))
	f.awaitHolds(c, loopback)
	equal(t, "the next step of a certification hold", f.awaitWaitsFor(c, task.Person).Next, f.settle(c).Doing)
	f.refused("nothing to clear", "clear", c, "--hold", "another")
	contains(t, "the answer", f.operate("clear", c, "--hold", loopback), "cleared "+loopback)
}

func TestACommandThatIsMistypedSaysWhatWasMeant(t *testing.T) {
	f := common(t)
	f.createPool(`{mode: Observe}`)
	name := f.register(f.registration("seventeen")).Name()
	typo := f.id + "-sevetneen"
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
		"applies to none":      {"approve -l pool=" + f.id},
		"only observes":        {"maintenance begin " + name, "report " + name + " --reason x"},
		"not in maintenance":   {"maintenance end " + name},
		"unknown command":      {"maintenance stop"},
		`"elsewhere"`:          {"status --context elsewhere"},
		"has no Secret":        {"pause --all -n " + f.id},
	} {
		for _, command := range commands {
			f.refused(cause, strings.Fields(command)...)
		}
	}
	contains(t, "the completions", f.operate("__complete", "explain", f.id+"-s"), name+"\n")
}

func TestWordsFromANodeCannotSteerTheTerminal(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	const steering = "\x1b\u009b\u202e"
	f.must(f.editNode(name, func(node *corev1.Node) {
		node.Annotations[v1alpha1.AnnotationReport] = "red" + steering + "[31m"
	}))
	f.awaitHolds(name, "reported")
	evidence, _ := json.Marshal(map[string][]string{"kernelLines": {"red" + steering + "[31m"}})
	f.must(f.Create(f.ctx, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {evidence.json: %+q},
		metadata: {namespace: %s, name: e, labels: {gpuward.io/kind: evidence, gpuward.io/node: %s}}}`, evidence, f.id, name)))
	for _, command := range []string{"status", "explain", "evidence", "evidence -o json"} {
		output := f.operate(append(strings.Fields(command), name, "-n", f.id)...)
		if strings.ContainsAny(output, steering) || !strings.Contains(output, "[31m") {
			t.Errorf("%s printed %q", command, output)
		}
	}
}

func TestStatusFollowsPausesAndABreakerUntilEachIsLifted(t *testing.T) {
	f := common(t)
	hook := f.serveHook(func(call contract.HookCall) error { return f.setCondition(call.Node, "Broken", corev1.ConditionFalse) })
	f.fleet(2)
	f.createPool(hookedPool(hook, `timeout: 1m`, `breaker: {min: 2}, budget: {max: 2},`))
	f.awaitAll(2, "are adopted", serving)
	a, b := f.id+"-0", f.id+"-1"
	watch := exec.CommandContext(f.ctx, binary, "status", "--watch", "-l", "pool="+f.id, "-o", "json")
	watch.Env = f.Env()
	stream, err := watch.StdoutPipe()
	f.must(errors.Join(err, watch.Start()))
	defer time.AfterFunc(patience, func() { _ = watch.Process.Kill() }).Stop()
	statuses := json.NewDecoder(stream)
	awaitTask := func(command string) {
		t.Helper()
		for fleet := (status.Status{}); !slices.ContainsFunc(fleet.Nodes, func(n status.Node) bool { return n.Name == a && n.Command == command }); {
			fleet = status.Status{}
			f.must(statuses.Decode(&fleet))
		}
	}

	f.operate("pause", a, "--by", "ana", "--reason", "debugging")
	f.operate("pause", "--pool", f.id)
	f.must(f.setCondition(a, "Broken", corev1.ConditionTrue))
	f.awaitStatus(a, "paused (ana: debugging)", "condition:Broken")
	awaitTask("gpuward resume " + a)
	f.operate("resume", a)
	awaitTask("gpuward resume --pool " + f.id)
	contains(t, "a reset too early", f.operate("breaker", "reset", f.id), "left alone")
	f.must(f.setCondition(b, "Broken", corev1.ConditionTrue))
	f.awaitEvent(f.id, "BreakerOpened", "")
	f.operate("resume", "--pool", f.id)
	awaitTask("gpuward breaker reset " + f.id)
	equal(t, "calls of the hook", len(hook.seen()), 0)

	f.refused(b+"  Ready  a reset of the breaker quarantines the node for condition:Broken", "breaker", "reset", f.id)
	f.operate("breaker", "reset", f.id, "--yes", "--by", "ana", "--reason", "they are real")
	f.awaitEvent(f.id, "BreakerReset", "ana: they are real")
	f.await("both are repaired", func() bool { return len(hook.seen()) == 2 }, a, b)
	f.must(watch.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, stream) // other tests' pools can fill the pipe, and a blocked writer never ends
	f.must(errors.Join(err, watch.Wait()))
}

func TestResettingARecordReleasesNoNode(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	idle := f.bare("idle").Name()
	r := f.registration("gated")
	r.NotReady = true
	kubelet := f.register(r)
	f.awaitTaint(r.Name, gate)
	f.patch(f.node(r.Name), `{metadata: {annotations: {gpuward.io/record: "{not JSON"}}}`)
	equal(t, "the way out", f.awaitWaitsFor(r.Name, status.AwaitsRecordReset).Command, "gpuward record reset "+r.Name)
	f.refused("nothing was changed", "record", "reset", r.Name)

	kept := f.node(idle).Annotations[v1alpha1.AnnotationRecord]
	contains(t, "the answer", f.operate("record", "reset", "-l", "pool="+f.id, "--yes", "--by", "ana", "--reason", "a bad edit"), "the node stays out")
	f.awaitEvent(r.Name, "RecordReset", "ana: a bad edit")
	equal(t, "a readable record", f.node(idle).Annotations[v1alpha1.AnnotationRecord], kept)
	f.must(kubelet.Post(f.ctx, dev.Status{Ready: corev1.ConditionTrue}))
	f.awaitHolds(r.Name, "found-tainted")
	f.operate("clear", r.Name)
	f.awaitServing(r.Name)
}
