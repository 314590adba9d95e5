package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestEveryProcedureCanBeStartedFromTheCommandLineUnderAnyID(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	for _, procedure := range []string{contract.WorkflowEnrollment, contract.WorkflowReboot, contract.WorkflowRepair, contract.WorkflowCertification} {
		output, err := f.cli("workflow", "execute", "--task-queue", "gpuward", "--type", procedure,
			"-w", f.id+" by hand: "+procedure, "--input", `{"node":"`+m.Name()+`"}`, "-o", "json")
		f.must(err)
		contains(t, procedure, output, `"result": "Ready"`)
	}
	f.awaitClosed(m.Name())
	equal(t, "under the node's own id", f.outcome(f.start(contract.NodeWorkflowID(m.Name()), contract.WorkflowReboot, m.Name())).Result, contract.Ready)
	equal(t, "verifications", len(notes(f.record(m.Name()), "Verified")), 4)
	equal(t, "commands that ran on the healthy host", len(m.Operations()), 0)
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	f := common(t)
	r := f.registration("unmanaged")
	f.register(r)
	for input, cause := range map[string]string{
		`{"nodes":"a"}`:             `unknown field`,
		`"gpu-3"`:                   "not a JSON object",
		`{}`:                        "names no node",
		`{"node":"a; reboot"}`:      "cannot be a Node's name",
		`{"node":"nowhere"}`:        "does not exist",
		`{"node":"` + r.Name + `"}`: "no pool in Enforce mode",
	} {
		output, err := f.cli("workflow", "execute", "--task-queue", "gpuward", "--type", "Repair", "--input", input)
		if err == nil || !strings.Contains(output, cause) {
			t.Errorf("%s: want a failure that says %q, got %v: %s", input, cause, err, output)
		}
	}
}

func TestRequestsWaitTheirTurnAndShareTheOutcome(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	finish := f.block(m, restart)
	f.must(m.Break(restart))
	f.awaitOperation(m, restart)
	var runs []client.WorkflowRun
	for _, procedure := range []string{contract.WorkflowRepair, contract.WorkflowRepair, contract.WorkflowCertification, contract.WorkflowReboot} {
		runs = append(runs, f.start("", procedure, m.Name()))
	}
	f.await("all are filed", func() bool { return len(f.record(m.Name()).Requests) == len(runs) }, m.Name())
	contains(t, "the status", f.settle(m.Name()).Doing, "running the restart")
	finish()
	for _, run := range runs {
		equal(t, "outcome", f.outcome(run).Result, contract.Ready)
	}
	f.awaitRecovery(m, restart)
}

func TestARunShowsWhatItDoesAndWhyAndCanBeFiltered(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart, approval: true}]}}`)
	m := f.machine("a")
	f.must(m.Break(restart))
	f.awaitStatus(m.Name(), "waits for approve")
	contains(t, "the details", f.details(contract.NodeWorkflowID(m.Name())), "**Quarantined**", "waits for approve", "service: the check exited")
	nodeRun, repairRun := contract.NodeWorkflowID(m.Name()), contract.WorkID(m.Name())
	f.awaitFound(fmt.Sprintf("GpuwardNode='%s' AND GpuwardPool='%s' AND GpuwardPhase='Quarantined' AND ExecutionStatus='Running'", m.Name(), f.id), nodeRun, repairRun)
	incident := fmt.Sprintf("GpuwardIncident='%s' AND GpuwardFault='service-unhealthy'", f.record(m.Name()).Incident.ID)
	f.awaitFound(incident+" AND GpuwardWaitingFor='approval'", nodeRun, repairRun)
	f.signal(m.Name(), contract.Approve, `{"by":"ana"}`)
	f.awaitRecovery(m, restart)
	f.awaitClosed(m.Name())

	f.awaitFound(incident+" AND WorkflowType='Repair' AND GpuwardPhase='Ready' AND GpuwardWaitingFor IS NULL", repairRun)
	run := f.Temporal.GetWorkflow(f.ctx, repairRun, "")
	equal(t, "the result's attempts", f.outcome(run).Incident.Attempts, []contract.Attempt{{Rung: "restart", ApprovedBy: "ana", Result: "succeeded"}})
	contains(t, "the explanation", f.operate("explain", m.Name()), "/workflows/work%2F"+m.Name()+"/"+run.GetRunID())
}

// awaitFound waits until a query finds one run of each of these ids, which are in order, and no other.
func (f *fixture) awaitFound(query string, ids ...string) {
	f.t.Helper()
	f.await(fmt.Sprint(query, " finds ", ids), func() bool {
		listed, err := f.Temporal.ListWorkflow(f.ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: query})
		f.must(err)
		var found []string
		for _, run := range listed.Executions {
			found = append(found, run.Execution.WorkflowId)
		}
		return slices.Equal(slices.Sorted(slices.Values(found)), ids)
	})
}

func TestAMalformedOrMisspeltSignalChangesNothingAndIsShown(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	f.publish(f.failed("run", 10, name))
	f.awaitStatus(name, loopback)
	before := f.node(name).Annotations[v1alpha1.AnnotationRecord]
	for _, bad := range []struct {
		signal string
		input  []string
		shown  string
	}{
		{"claar", nil, "claar refused: there is no such signal"},
		{"clear", []string{`{"hodl":"x"}`}, `unknown field "hodl"`},
		{"clear", []string{`"everything"`}, "not a JSON object"},
		{"clear", []string{`{"by":7}`}, "by cannot be a JSON number"},
		{"clear", []string{`{"hold":""}`}, "hold is empty"},
		{"clear", []string{`{}`, `{}`}, "more than one"},
		{"clear", []string{`{"reason":"` + strings.Repeat("x", 5000) + `"}`}, "the limit is 4096"},
		{"clear", []string{`{"hold":"![x](http://example.com/x.png)"}`}, "nothing to clear"},
		{"clear", []string{`{"incident":"another"}`}, "not the node's open incident"},
		{"approve", nil, "no step waits for approval"},
	} {
		f.signal(name, bad.signal, bad.input...)
		f.await("the details show "+bad.shown, func() bool { return strings.Contains(f.details(contract.NodeWorkflowID(name)), bad.shown) })
	}
	if output, err := f.cli("workflow", "update", "execute", "-w", "node/"+name, "--name", "clear", "--input", `{"hodl":"x"}`); err == nil {
		t.Fatalf("a malformed update was accepted: %s", output)
	}
	equal(t, "the record", f.node(name).Annotations[v1alpha1.AnnotationRecord], before)

	f.signal(name, contract.Clear)
	f.awaitServing(name)
}

func TestAPausedNodeIsNeitherRepairedNorReleased(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart, approval: true}]}}`)
	m := f.machine("a")
	f.must(m.Break(restart))
	f.awaitStatus(m.Name(), "waits for approve")
	f.apply(m.Name(), contract.Pause, contract.Command{By: "on-call", Reason: "looking into it"})
	f.apply(m.Name(), contract.Approve, contract.Command{})
	contains(t, "doing", f.settle(m.Name()).Doing, "paused (on-call: looking into it)")
	f.must(m.Heal())
	f.await("the agent sees the service healthy", func() bool { return f.health(m.Name()).Service.State == v1alpha1.ServiceHealthy })
	equal(t, "what it waits for", f.settle(m.Name()).WaitingFor, "node-resume")
	equal(t, "quarantined", f.tainted(m.Name(), quarantine), true)

	output, err := f.cli("workflow", "update", "execute", "-w", "node/"+m.Name(), "--name", "resume")
	f.must(err)
	contains(t, "the answer", output, "resumed")
	f.awaitRecovery(m)
}

func TestClearDuringARunningCommandReleasesOnlyOnceItHasEnded(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	finish := f.block(m, restart)
	f.must(m.Break(dev.Incurable))
	f.awaitOperation(m, restart)
	f.awaitStatus(m.Name(), `"id":"service"`)
	contains(t, "the answer", f.command(m.Name(), contract.Clear, contract.Command{}).Message, "still reported", "still held by: repair-running")
	equal(t, "quarantined", f.tainted(m.Name(), quarantine), true)
	finish()
	f.awaitServing(m.Name())
	f.awaitClosed(m.Name())
	equal(t, "commands", m.Operations(), []v1alpha1.Action{restart})
}

func TestAnInvalidPoolIsRefusedByTheAPIServer(t *testing.T) {
	f := common(t)
	for spec, cause := range map[string]string{
		`{mode: enforce}`:                                      "Unsupported value",
		`{nodeSelector: {matchLabels: null}}`:                  "would select every node",
		`{taints: {unverified: "no spaces"}}`:                  "should match",
		`{taints: {unverified: gpuward.io/quarantined}}`:       "different keys",
		`{verification: {deadline: 5 minutes}}`:                "write a duration like 90s",
		`{repair: {ladder: [{action: hook}]}}`:                 "needs hook",
		`{repair: {ladder: [{action: restart, attempts: 0}]}}`: "or unlimited",
		`{budget: {max: 0}}`:                                   "from 1 to 1000",
		`{proof: {}}`:                                          "either certification or job",
	} {
		if err := f.Create(f.ctx, f.manifest(f.id, spec)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: want an error that says %q, got %v", spec, cause, err)
		}
	}
}
