package plan

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (h *host) order(order record.Order) {
	h.edit(func(s *NodeState) {
		if order.Rollout != "" {
			s.TakeOrder(order, time.Time{})
		} else if err := s.AssignWork(order); err != nil {
			h.t.Fatal(err)
		}
	})
}

func (h *host) expectWork(state record.WorkState) {
	if h.pass(time.Hour); !h.record().Work.Is(state) {
		h.t.Errorf("want work that is %s: %s", state, h.stored)
	}
}

func TestPlannedWork(t *testing.T) {
	reboot := record.Order{Action: "reboot", Rollout: "r"}
	newDriver := record.Order{Action: "reboot", Expect: contract.Expect{Driver: "580"}}
	playAll(t, map[string]story{
		"a rollout has a node once, whatever comes between": {"Ready [reboot reset-gpu]", func(h *host) {
			for _, order := range []record.Order{reboot, {Action: "reset-gpu"}, reboot} {
				h.order(order)
				h.expectWork(record.WorkDone)
			}
		}},
		"it spends no rung": {"Ready [reset-gpu reset-gpu]", func(h *host) {
			h.order(record.Order{Action: "reset-gpu"})
			h.pass(5 * time.Minute)
			h.log("xid-48", address(0))
		}},
		"a node that has the version is skipped": {"Ready []", func(h *host) {
			h.order(record.Order{Action: "reboot", Expect: contract.Expect{Driver: "570"}})
			h.expectWork(record.WorkSkipped)
		}},
		"one that gets it is released": {"Ready [reboot]", func(h *host) {
			h.after = func(v1alpha1.Action) { h.nvml.DriverVersion = "580.65" }
			h.order(newDriver)
		}},
		"one that gets a longer number is not": {"NeedsHuman [reboot]", func(h *host) {
			h.after = func(v1alpha1.Action) { h.nvml.DriverVersion = "5801" }
			h.order(newDriver)
		}},
		"a fault that follows is not repaired, or counted by the breaker": {"NeedsHuman [reboot]", func(h *host) {
			h.pool.Spec.Breaker = v1alpha1.Breaker{Min: 3, Max: 3}
			h.after = func(v1alpha1.Action) { h.gpu().ECC = &health.ECC{Uncorrected: 1} }
			h.order(reboot)
			if h.expectWork(record.WorkFailed); len(h.record().HoldsOf(record.Fault)) != 1 || h.record().Turn.Ticket != "" {
				h.t.Errorf("want the fault held, and the slot free: %s", h.stored)
			}
		}},
		"until a person clears the work": {"Ready [reboot reset-gpu]", func(h *host) {
			h.after = func(v1alpha1.Action) { h.gpu().ECC = &health.ECC{Uncorrected: uint64(2 - len(h.repairs))} }
			h.order(reboot)
			h.expectWork(record.WorkFailed)
			h.clear(string(record.Planned))
		}},
		"a reboot that never comes back": {"NeedsHuman [reboot]", func(h *host) {
			h.after = func(v1alpha1.Action) { h.node.Status.Conditions[0].Status = corev1.ConditionUnknown }
			h.order(reboot)
			h.expectWork(record.WorkFailed)
		}},
		"a rollout gives way to a fault": {"Ready [reset-gpu]", func(h *host) {
			h.order(reboot)
			h.log("xid-48", address(0))
			h.expectWork(record.WorkWithdrawn)
		}},
		"a person's reboot cures one": {"Ready [reboot]", func(h *host) {
			h.pool.Spec.Repair.Ladder[2].Approval = new(true)
			h.log("xid-48", address(0))
			h.pass(time.Minute)
			h.order(record.Order{Action: "reboot"})
		}},
		"an open breaker holds it back, with no taint": {"Ready []", func(h *host) {
			h.pool.Spec.Breaker.Disabled, h.pool.Status.Breaker.State = false, v1alpha1.BreakerOpen
			h.order(reboot)
			h.expectWork(record.WorkQueued)
		}},
		"an action that nobody knows": {"Ready []", func(h *host) {
			h.order(record.Order{Action: "firmware", Rollout: "r"})
			h.expectWork(record.WorkRefused)
		}},
		"a canary's fault is remembered after its cure": {"Ready [reboot reset-gpu]", func(h *host) {
			h.order(record.Order{Action: "reboot", Rollout: "r", Canary: true, Soak: 2 * time.Hour})
			h.expectWork(record.WorkDone)
			h.log("xid-48", address(0))
			if h.pass(time.Hour); h.record().Work.Faulted.IsZero() {
				h.t.Error(h.stored)
			}
		}},
	})
}

func TestACloudsNoticeIsFollowed(t *testing.T) {
	const label = "cloud.google.com/scheduled-maintenance-time"
	h := newHost(t)
	for _, preset := range []string{"GKE", "AKS", "AWS"} {
		h.pool.Spec.Maintenance.Notices = append(h.pool.Spec.Maintenance.Notices, v1alpha1.Notice{Preset: preset, HoldAhead: "1h", DrainAhead: "10m"})
	}
	gke := func(ahead time.Duration) func() {
		return func() { h.node.Labels[label] = fmt.Sprint(h.now.Add(ahead).Unix()) }
	}
	aks := func(kind string, ahead time.Duration) func() {
		return func() {
			message := kind + " Scheduled: " + h.now.Add(ahead).Format("Mon, 02 Jan 2006 15:04:05") + " GMT"
			h.node.Status.Conditions = append(h.node.Status.Conditions[:1], corev1.NodeCondition{Type: "VMEventScheduled", Status: "True", Message: message})
		}
	}
	for i, step := range []struct {
		do   func()
		held bool
	}{
		{gke(70 * time.Minute), false}, {func() { h.pass(10 * time.Minute) }, true}, {gke(24 * time.Hour), false},
		{gke(time.Minute), true}, {func() { delete(h.node.Labels, label) }, false},
		{aks("Redeploy", 2*time.Hour), false}, {aks("Reboot", 30*time.Minute), true}, {aks("Freeze", 0), false},
		{func() { h.node.Spec.Taints = WithTaint(nil, "aws-node-termination-handler/scheduled-maintenance") }, true},
	} {
		step.do()
		if h.pass(2 * time.Minute); (len(h.record().Holds) > 0) != step.held || h.step.Phase == v1alpha1.PhaseNeedsHuman {
			t.Fatalf("step %d: %+v, %s", i, h.step, h.stored)
		}
	}
}
