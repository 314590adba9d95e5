package tests

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

type actions = []v1alpha1.Action

// hookServer stands in for whatever power-cycles a node.
type hookServer struct {
	url   string
	mu    sync.Mutex
	calls []contract.HookCall
}

func (f *fixture) serveHook(handle func(contract.HookCall) error) *hookServer {
	h := &hookServer{}
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		var call contract.HookCall
		body, _ := io.ReadAll(request.Body)
		if json.Unmarshal(body, &call) != nil {
			return // the controller was killed while it sent this
		}
		h.mu.Lock()
		h.calls = append(h.calls, call)
		h.mu.Unlock()
		if err := handle(call); err != nil {
			http.Error(response, err.Error(), http.StatusInternalServerError)
		}
	}))
	f.t.Cleanup(server.Close)
	h.url = server.URL
	return h
}

func (h *hookServer) seen() []contract.HookCall {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.calls)
}

func TestASpentLadderNeedsAPersonWhoCanGrantAnotherRound(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart, attempts: 2}, {action: reinstall}, {action: rollback}]}}`)
	m := f.machine("a")
	f.must(m.Break(dev.Incurable))
	f.awaitStatus(m.Name(), "NeedsHuman", "tried: restart x2, reinstall x1", "rollback (the version last seen healthy is the one installed)")
	equal(t, "commands", m.Operations(), actions{restart, restart, reinstall})
	equal(t, "the agent is asked to poll", f.node(m.Name()).Annotations[v1alpha1.AnnotationAgentWanted], "")
	f.awaitEvent(m.Name(), "NeedsHuman", "the ladder is spent")

	f.changePool(`{repair: {ladder: [{action: restart}]}}`)
	equal(t, "outcome", f.request(contract.WorkflowRepair, m.Name()).Result, contract.NeedsHuman)
	f.must(m.Heal())
	f.awaitRecovery(m, restart, restart, reinstall, restart)
}

func TestTheSymptomPicksTheFirstRungAndARelapseGoesOn(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	missing, relapsing := f.machine("missing"), f.machine("relapsing")
	f.must(missing.RemoveBinary())
	f.must(relapsing.Break(restart))
	f.awaitRecovery(missing, reinstall)
	f.awaitRecovery(relapsing, restart)
	incident := f.record(relapsing.Name()).Incident.ID

	f.must(relapsing.Break(restart))
	f.awaitNote(relapsing.Name(), "Relapsed", incident)
	f.awaitRecovery(relapsing, restart, reinstall)
}

func TestASpentLadderTriesAPublishedVersionAndRemembersABadOne(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	f.must(m.PublishBad("3.0.0"))
	f.must(m.Break(update))
	f.await("the bad update is rolled back", func() bool { return slices.Contains(m.Operations(), rollback) }, m.Name())
	f.awaitStatus(m.Name(), "NeedsHuman")
	tried := actions{restart, reinstall, update, restart, reinstall, rollback}
	equal(t, "commands", m.Operations(), tried)
	equal(t, "bad versions", f.record(m.Name()).BadVersions, []string{"3.0.0"})
	equal(t, "the version", m.Version(), "1.0.0")

	f.must(m.Publish("4.0.0"))
	f.awaitRecovery(m, append(tried, update)...)
	equal(t, "the last good version", f.record(m.Name()).LastGood, "4.0.0")
}

func TestABrokenCheckSpendsNoRungAndRebootsNothing(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart}, {action: reboot, approval: false}]}}`)
	healthy, broken := f.machine("healthy"), f.machine("broken")
	finish := f.block(broken, restart)
	f.must(broken.Break(reboot))
	f.awaitOperation(broken, restart)
	f.must(broken.BreakCheck())
	f.must(healthy.BreakCheck())
	finish()
	f.await("the agent cannot tell", func() bool { return f.health(healthy.Name()).Service.State == v1alpha1.ServiceUnknown })
	f.changePool(`{verification: {deadline: 3s}, repair: {ladder: [{action: restart, timeout: 1s}, {action: reboot, approval: false}]}}`)
	equal(t, "outcome", f.request(contract.WorkflowRepair, healthy.Name()).Result, contract.CannotTell)
	equal(t, "the healthy node serves", serving(f.node(healthy.Name())), true)
	equal(t, "its quarantines", len(notes(f.record(healthy.Name()), "Quarantined")), 0)
	contains(t, "doing", f.settle(broken.Name()).Doing, "checking whether the restart helped")
	equal(t, "commands", slices.Concat(healthy.Operations(), broken.Operations()), actions{restart})
}

func TestARebootNeedsApprovalAndHappensOnceWhateverIsStruck(t *testing.T) {
	t.Parallel()
	for name, strike := range disruptions {
		t.Run(name, func(t *testing.T) {
			f := stageFor(t, name)
			f.createPool(`{}`)
			m := f.machine("a")
			first, finish := m.BootID(), f.block(m, reboot)
			f.must(m.LoseGPU(2))
			incident := f.awaitStatus(m.Name(), "the reboot of incident", "waits for approve").Incident
			equal(t, "commands before the approval", len(m.Operations()), 0)
			f.apply(m.Name(), contract.Approve, contract.Command{Incident: incident})
			strike(f, m)
			f.awaitOperation(m, reboot)
			strike(f, m)
			finish()
			f.await("the host is back", func() bool { return f.node(m.Name()).Status.NodeInfo.BootID != first })
			strike(f, m)
			f.awaitRecovery(m, reboot, dev.Start)
		})
	}
}

func TestARebootThatNeverComesBackEscalatesToTheHook(t *testing.T) {
	f := common(t)
	var m *dev.Machine
	hook := f.serveHook(func(contract.HookCall) error {
		m.StayDown(false)
		return m.Reboot()
	})
	f.createPool(`{repair: {ladder: [{action: reboot, approval: false, attempts: 3, timeout: 10s}, {action: hook, approval: false, hook: {url: "` + hook.url + `"}}]}}`)
	m = f.machine("a")
	m.StayDown(true)
	f.must(m.LoseGPU(0))
	f.awaitEvent(m.Name(), "AttemptFailed", "has not come back from the reboot")
	f.awaitRecovery(m, reboot, dev.Start)
	equal(t, "calls of the hook", len(hook.seen()), 1)
	equal(t, "the call's node", hook.seen()[0].Node, m.Name())
}

func TestANodeThatStaysNotReadyGoesStraightToAHookJob(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, repair: {notReadyAfter: 1s, ladder: [{action: restart}, {action: hook, approval: false, hook: {job: {template: {spec: {
		nodeSelector: {pool: ` + f.id + `}, containers: [{name: cycle, image: example.com/power}]}}}}}]}}`)
	down, other := f.bare("down"), f.bare("other")
	other.OnJob(func(pod *corev1.Pod) dev.JobResult {
		if !slices.Contains(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "GPUWARD_NODE", Value: down.Name()}) ||
			down.Post(f.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue}) != nil {
			return dev.JobFails
		}
		return dev.JobSucceeds
	})
	f.must(down.Post(f.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	f.awaitNote(down.Name(), "AttemptSucceeded", "hook")
	f.awaitServing(down.Name())
	equal(t, "attempts", f.record(down.Name()).Incident.Spent, map[v1alpha1.Action]int{v1alpha1.ActionHook: 1})
}

func TestAFaultThatArrivesDuringARepairIsKept(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m := f.machine("a")
	finish := f.block(m, restart)
	f.must(m.Break(restart))
	f.awaitOperation(m, restart)
	f.must(m.Xid(1, 119))
	f.await("both faults hold the node", func() bool { return len(f.record(m.Name()).Holds) == 2 }, m.Name())
	finish()
	equal(t, "holds", len(f.awaitStatus(m.Name(), "the reset-gpu of incident", "xid-119").Holds), 1)
	equal(t, "releases since the enrollment", len(notes(f.record(m.Name()), "Released")), 1)
}

func TestNoActionIsTakenDuringADriverUpgradeAndTheNewDriverIsVerified(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	m, overdue := f.machine("a"), f.machine("overdue")
	upgrade := func(m *dev.Machine, state string) {
		f.patch(f.node(m.Name()), `{metadata: {labels: {nvidia.com/gpu-driver-upgrade-state: `+state+`}}}`)
	}
	for _, m := range []*dev.Machine{m, overdue} {
		upgrade(m, "pod-restart-required")
		f.must(m.Break(restart))
		f.await("the agent reports the fault", func() bool { return len(f.health(m.Name()).Findings) > 0 })
	}
	f.must(m.SetDriverVersion("580.65.06"))
	f.await("the agent reports the driver", func() bool { return f.health(m.Name()).DriverVersion == "580.65.06" })
	f.witness()
	equal(t, "both serve", serving(f.node(m.Name())) && serving(f.node(overdue.Name())), true)

	f.must(m.Heal())
	f.await("the agent reports no fault", func() bool { return len(f.health(m.Name()).Findings) == 0 })
	upgrade(m, "upgrade-done")
	f.awaitNote(m.Name(), "Verified", "driver 580.65.06")
	equal(t, "commands", len(m.Operations()), 0)

	f.changePool(`{repair: {upgradeDeadline: 1s}}`)
	f.awaitEvent(overdue.Name(), "UpgradeOverdue", "")
	f.awaitRecovery(overdue, restart)
}
