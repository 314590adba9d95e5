package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const card = "0000:9c:00"

func (h *host) setPort(up bool) {
	h.ports = []health.Port{{Key: card, Device: card, Name: "mlx5_0/1", State: "some", Up: up, Training: !up}}
	h.pass(time.Minute)
}

func (h *host) losePort() {
	h.setPort(true)
	h.setPort(false)
	h.pass(5 * time.Minute)
}

func (h *host) rule(match, action string) {
	rule := v1alpha1.FaultRule{Policy: v1alpha1.Policy{Name: "rule", Match: match}}
	rule.Action = action
	h.rules, _ = policy.CompileRules([]v1alpha1.FaultRule{rule})
}

func (h *host) shareLoss(domains ...string) {
	h.pool.Spec.Budget.Per, h.node.Labels["rack"] = &v1alpha1.DomainBudget{Label: "rack"}, "r1"
	h.pool.Status.PortsLost = &v1alpha1.PortsLost{Since: metav1.NewTime(h.now), Domains: domains}
}

func (h *host) check(verdict health.Verdict, times int) {
	h.agent.Hardware.Expect([]string{"mine"})
	for range times {
		h.agent.Hardware.ObserveCheck("mine", health.Check{Verdict: verdict, Reason: "why"}, finding.Reboot, 3, h.now)
	}
}

func TestFaultsBeyondTheGPUs(t *testing.T) {
	playAll(t, map[string]story{
		"a port stays down":         {"NeedsHuman []", (*host).losePort},
		"and comes back":            {"Ready []", func(h *host) { h.losePort(); h.setPort(true) }},
		"a reboot does not cure it": {"NeedsHuman []", func(h *host) { h.losePort(); h.reboot() }},
		"a person accepts it":       {"Ready []", func(h *host) { h.losePort(); h.clear(""); h.pass(time.Minute); h.reboot() }},
		"a rule has it rebooted": {"Ready [reboot]", func(h *host) {
			h.rule(`finding.code == "port-down"`, "reboot")
			h.after = func(v1alpha1.Action) { h.ports[0].Up = true }
			h.losePort()
		}},
		"a card's firmware fails": {"Ready [reboot]", func(h *host) { h.log(finding.NICFatal, card) }},
		"and its port is slow to return": {"Ready [reboot]", func(h *host) {
			h.setPort(true)
			h.after = func(v1alpha1.Action) { h.ports[0].Up, h.ports[0].Training = false, true }
			h.log(finding.NICFatal, card)
			if h.pass(8 * time.Minute); h.record().Hold("nic-fatal/"+card) == nil {
				h.t.Errorf("the fault counts as cured while the port trains: %s", h.stored)
			}
			h.setPort(true)
		}},
		"a memory error outlasts a reboot":     {"NeedsHuman []", func(h *host) { h.log(finding.MemoryUncorrected, ""); h.pass(time.Minute); h.reboot() }},
		"a check fails twice":                  {"Ready []", func(h *host) { h.check(health.Bad, 2) }},
		"a check cannot run, even at the gate": {"Ready []", func(h *host) { h.reboot(); h.check(health.CannotTell, 9) }},
		"a check keeps failing until the reboot": {"Ready [reboot]", func(h *host) {
			h.check(health.Bad, 3)
			for len(h.repairs) == 0 {
				h.pass(time.Second)
			}
			h.check(health.Good, 1)
		}},
	})
}

func TestTheGateWaitsForThePoolsPorts(t *testing.T) {
	h := newHost(t)
	h.pool.Spec.Verification.RDMAPorts = 1
	h.reboot()
	if h.setPort(false); !strings.Contains(h.step.Doing, "0 of 1 RDMA ports are active") {
		t.Fatalf("with no port: %+v", h.step)
	}
	if h.setPort(true); h.step.Phase != v1alpha1.PhaseReady {
		t.Fatalf("with the port: %+v", h.step)
	}
}

func TestAPoolSwitchesEachSource(t *testing.T) {
	playAll(t, map[string]story{
		"Report wins over a rule": {"Ready []", func(h *host) {
			h.pool.Spec.Faults.Sources.Network = v1alpha1.SourceReport
			h.rule("true", "reboot")
			h.losePort()
		}},
		"Off keeps no gate shut": {"Ready []", func(h *host) {
			h.pool.Spec.Faults.Sources.Network = v1alpha1.SourceOff
			h.losePort()
			h.reboot()
			if h.pass(time.Minute); h.step.Phase != v1alpha1.PhaseReady {
				h.t.Errorf("the gate waits: %+v", h.step)
			}
		}},
		"Off ends a hold": {"Ready []", func(h *host) {
			h.log(finding.NVMeDead, "")
			h.pass(time.Minute)
			h.pool.Spec.Faults.Sources.Disks = v1alpha1.SourceOff
		}},
		"and leaves the other sources on": {"NeedsHuman []", func(h *host) {
			h.pool.Spec.Faults.Sources.Disks = v1alpha1.SourceOff
			h.log(finding.MemoryUncorrected, "")
		}},
	})
}

func TestACommonCauseIsNoNodesFault(t *testing.T) {
	playAll(t, map[string]story{
		"a switch is down":                 {"Quarantined []", func(h *host) { h.shareLoss("r1"); h.rule("true", "reboot"); h.losePort() }},
		"and back":                         {"Ready []", func(h *host) { h.shareLoss(); h.losePort(); h.setPort(true) }},
		"and back for all but this node":   {"NeedsHuman []", func(h *host) { h.shareLoss(); h.losePort(); h.pool.Status.PortsLost = nil }},
		"another rack's switch":            {"NeedsHuman []", func(h *host) { h.shareLoss("r2"); h.losePort() }},
		"a port that was down long before": {"NeedsHuman []", func(h *host) { h.losePort(); h.pass(time.Hour); h.shareLoss() }},
		"a switch flaps": {"Ready []", func(h *host) {
			h.log(finding.PortFlapping, card)
			h.pass(time.Second)
			h.shareLoss()
			h.pass(time.Minute)
			h.pool.Status.PortsLost = nil
		}},
		"a GPU fails meanwhile": {"Quarantined [reset-gpu]", func(h *host) { h.shareLoss(); h.losePort(); h.log("xid-48", address(0)) }},
	})
}

func TestARackThatLosesPowerGetsNoHook(t *testing.T) {
	for _, shared := range []bool{false, true} {
		h := newHost(t)
		h.node.Status.Conditions[0].Status = corev1.ConditionUnknown
		h.edit(func(s *NodeState) { s.LossShared = shared })
		if h.pass(20 * time.Minute); (h.record().Hold(codeStaysNotReady) == nil) != shared {
			t.Errorf("with a loss that is shared: %v, the record is %s", shared, h.stored)
		}
	}
}

func TestARepairCountsAgainstItsDevice(t *testing.T) {
	h := newHost(t)
	h.log(finding.NICFatal, card)
	h.edit(func(s *NodeState) {
		if got := s.Subjects(); len(got) != 1 || len(got[0]) != 1 || got[0][0].Address != card {
			t.Errorf("the subjects are %v", got)
		}
	})
}
