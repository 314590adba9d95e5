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

func (w *world) serveHook(handle func(contract.HookCall) error) *hookServer {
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
	w.t.Cleanup(server.Close)
	h.url = server.URL
	return h
}

func (h *hookServer) seen() []contract.HookCall {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.calls)
}

func TestASpentLadderNeedsAPersonWhoCanGrantAnotherRound(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: restart, attempts: 2}, {action: reinstall}, {action: rollback}]}}`)
	m := w.machine("a")
	w.must(m.Break(dev.Incurable))
	w.awaitStatus(m.Name(), "NeedsHuman", "tried: restart x2, reinstall x1", "rollback (the version last seen healthy is the one installed)")
	equal(t, "commands", m.Operations(), actions{restart, restart, reinstall})
	equal(t, "the agent is asked to poll", w.node(m.Name()).Annotations[v1alpha1.AnnotationAgentWanted], "")
	w.awaitEvent(m.Name(), "NeedsHuman", "the ladder is spent")

	w.changePool(`{repair: {ladder: [{action: restart}]}}`)
	equal(t, "outcome", w.request(contract.WorkflowRepair, m.Name()).Result, contract.NeedsHuman)
	w.must(m.Heal())
	w.awaitRecovery(m, restart, restart, reinstall, restart)
}

func TestTheSymptomPicksTheFirstRungAndARelapseGoesOn(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	missing, relapsing := w.machine("missing"), w.machine("relapsing")
	w.must(missing.RemoveBinary())
	w.must(relapsing.Break(restart))
	w.awaitRecovery(missing, reinstall)
	w.awaitRecovery(relapsing, restart)
	incident := w.record(relapsing.Name()).Incident.ID

	w.must(relapsing.Break(restart))
	w.awaitNote(relapsing.Name(), "Relapsed", incident)
	w.awaitRecovery(relapsing, restart, reinstall)
}

func TestASpentLadderTriesAPublishedVersionAndRemembersABadOne(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	w.must(m.PublishBad("3.0.0"))
	w.must(m.Break(update))
	w.await("the bad update is rolled back", func() bool { return slices.Contains(m.Operations(), rollback) }, m.Name())
	w.awaitStatus(m.Name(), "NeedsHuman")
	tried := actions{restart, reinstall, update, restart, reinstall, rollback}
	equal(t, "commands", m.Operations(), tried)
	equal(t, "bad versions", w.record(m.Name()).BadVersions, []string{"3.0.0"})
	equal(t, "the version", m.Version(), "1.0.0")

	w.must(m.Publish("4.0.0"))
	w.awaitRecovery(m, append(tried, update)...)
	equal(t, "the last good version", w.record(m.Name()).LastGood, "4.0.0")
}

func TestABrokenCheckSpendsNoRungAndRebootsNothing(t *testing.T) {
	w := common(t)
	w.createPool(`{repair: {ladder: [{action: restart}, {action: reboot, approval: false}]}}`)
	healthy, broken := w.machine("healthy"), w.machine("broken")
	finish := w.block(broken, restart)
	w.must(broken.Break(reboot))
	w.awaitOperation(broken, restart)
	w.must(broken.BreakCheck())
	w.must(healthy.BreakCheck())
	finish()
	w.await("the agent cannot tell", func() bool { return w.health(healthy.Name()).Service.State == v1alpha1.ServiceUnknown })
	w.changePool(`{verification: {deadline: 3s}, repair: {ladder: [{action: restart, timeout: 1s}, {action: reboot, approval: false}]}}`)
	equal(t, "outcome", w.request(contract.WorkflowRepair, healthy.Name()).Result, contract.CannotTell)
	equal(t, "the healthy node serves", serving(w.node(healthy.Name())), true)
	equal(t, "its quarantines", len(notes(w.record(healthy.Name()), "Quarantined")), 0)
	contains(t, "doing", w.settle(broken.Name()).Doing, "checking whether the restart helped")
	equal(t, "commands", slices.Concat(healthy.Operations(), broken.Operations()), actions{restart})
}

func TestARebootNeedsApprovalAndHappensOnceWhateverIsStruck(t *testing.T) {
	t.Parallel()
	for name, strike := range blows {
		t.Run(name, func(t *testing.T) {
			w := stageFor(t, name)
			w.createPool(`{}`)
			m := w.machine("a")
			first, finish := m.BootID(), w.block(m, reboot)
			w.must(m.LoseGPU(2))
			incident := w.awaitStatus(m.Name(), "the reboot of incident", "waits for approve").Incident
			equal(t, "commands before the approval", len(m.Operations()), 0)
			w.apply(m.Name(), contract.Approve, contract.Command{Incident: incident})
			strike(w, m)
			w.awaitOperation(m, reboot)
			strike(w, m)
			finish()
			w.await("the host is back", func() bool { return w.node(m.Name()).Status.NodeInfo.BootID != first })
			strike(w, m)
			w.awaitRecovery(m, reboot, dev.Start)
		})
	}
}

func TestARebootThatNeverComesBackEscalatesToTheHook(t *testing.T) {
	w := common(t)
	var m *dev.Machine
	hook := w.serveHook(func(contract.HookCall) error {
		m.StayDown(false)
		return m.Reboot()
	})
	w.createPool(`{repair: {ladder: [{action: reboot, approval: false, attempts: 3, timeout: 10s}, {action: hook, approval: false, hook: {url: "` + hook.url + `"}}]}}`)
	m = w.machine("a")
	m.StayDown(true)
	w.must(m.LoseGPU(0))
	w.awaitEvent(m.Name(), "AttemptFailed", "has not come back from the reboot")
	w.awaitRecovery(m, reboot, dev.Start)
	equal(t, "calls of the hook", len(hook.seen()), 1)
	equal(t, "the call's node", hook.seen()[0].Node, m.Name())
}

func TestANodeThatStaysNotReadyGoesStraightToAHookJob(t *testing.T) {
	w := common(t)
	w.createPool(`{agent: None, repair: {notReadyAfter: 1s, ladder: [{action: restart}, {action: hook, approval: false, hook: {job: {template: {spec: {
		nodeSelector: {pool: ` + w.id + `}, containers: [{name: cycle, image: example.com/power}]}}}}}]}}`)
	down, other := w.bare("down"), w.bare("other")
	other.OnJob(func(pod *corev1.Pod) dev.JobResult {
		if !slices.Contains(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "GPUWARD_NODE", Value: down.Name()}) ||
			down.Post(w.ctx, dev.Status{BootID: "boot-2", Ready: corev1.ConditionTrue}) != nil {
			return dev.JobFails
		}
		return dev.JobSucceeds
	})
	w.must(down.Post(w.ctx, dev.Status{Ready: corev1.ConditionUnknown}))
	w.awaitNote(down.Name(), "AttemptSucceeded", "hook")
	w.awaitServing(down.Name())
	equal(t, "attempts", w.record(down.Name()).Incident.Spent, map[v1alpha1.Action]int{v1alpha1.ActionHook: 1})
}

func TestAFaultThatArrivesDuringARepairIsKept(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m := w.machine("a")
	finish := w.block(m, restart)
	w.must(m.Break(restart))
	w.awaitOperation(m, restart)
	w.must(m.Xid(1, 119))
	w.await("both faults hold the node", func() bool { return len(w.record(m.Name()).Holds) == 2 }, m.Name())
	finish()
	equal(t, "holds", len(w.awaitStatus(m.Name(), "the reset-gpu of incident", "xid-119").Holds), 1)
	equal(t, "releases since the enrollment", len(notes(w.record(m.Name()), "Released")), 1)
}

func TestNoActionIsTakenDuringADriverUpgradeAndTheNewDriverIsVerified(t *testing.T) {
	w := common(t)
	w.createPool(`{}`)
	m, overdue := w.machine("a"), w.machine("overdue")
	upgrade := func(m *dev.Machine, state string) {
		w.patch(w.node(m.Name()), `{metadata: {labels: {nvidia.com/gpu-driver-upgrade-state: `+state+`}}}`)
	}
	for _, m := range []*dev.Machine{m, overdue} {
		upgrade(m, "pod-restart-required")
		w.must(m.Break(restart))
		w.await("the agent reports the fault", func() bool { return len(w.health(m.Name()).Findings) > 0 })
	}
	w.must(m.SetDriverVersion("580.65.06"))
	w.await("the agent reports the driver", func() bool { return w.health(m.Name()).DriverVersion == "580.65.06" })
	w.witness()
	equal(t, "both serve", serving(w.node(m.Name())) && serving(w.node(overdue.Name())), true)

	w.must(m.Heal())
	w.await("the agent reports no fault", func() bool { return len(w.health(m.Name()).Findings) == 0 })
	upgrade(m, "upgrade-done")
	w.awaitNote(m.Name(), "Verified", "driver 580.65.06")
	equal(t, "commands", len(m.Operations()), 0)

	w.changePool(`{repair: {upgradeDeadline: 1s}}`)
	w.awaitEvent(overdue.Name(), "UpgradeOverdue", "")
	w.awaitRecovery(overdue, restart)
}
