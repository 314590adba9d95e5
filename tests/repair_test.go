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
			strike.land(f, m)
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
