package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// withUpperRungs adds rungs that need no approval. A power cycle brings the node back if its kubelet can start.
func (h *host) withUpperRungs(kubeletStarts bool) {
	h.pool.Spec.Repair.Ladder = append(h.pool.Spec.Repair.Ladder[:4],
		v1alpha1.Rung{Action: v1alpha1.ActionPowerCycle, Approval: new(false), Redfish: &v1alpha1.Redfish{SecretName: "a"}},
		v1alpha1.Rung{Action: v1alpha1.ActionPowerCycle, Name: "deeper", Approval: new(false), Redfish: &v1alpha1.Redfish{SecretName: "b"}})
	h.after = func(action v1alpha1.Action) {
		h.node.Status.Conditions[0].Status = corev1.ConditionUnknown
		if action == v1alpha1.ActionPowerCycle && kubeletStarts {
			h.node.Status.Conditions[0].Status = corev1.ConditionTrue
			h.reboot()
		}
	}
}

func (h *host) askFor(rung string) {
	h.edit(func(s *NodeState) {
		if err := s.SubmitRequest(task.ManualRequest{Procedure: contract.WorkflowRepair, Rung: rung}); err != nil {
			h.t.Fatal(err)
		}
	})
}

func TestTheUpperRungs(t *testing.T) {
	playAll(t, map[string]story{
		"a reboot that never comes back": {"Ready [reboot power-cycle]", func(h *host) {
			h.withUpperRungs(true)
			h.log("xid-79", address(0))
		}},
		"a node that stays NotReady has each rung of one action once": {"NeedsHuman [power-cycle power-cycle]", func(h *host) {
			h.withUpperRungs(false)
			h.node.Status.Conditions[0].Status = corev1.ConditionUnknown
		}},
		"a person asks for a rung, which approves it": {"Ready [power-cycle]", func(h *host) {
			h.withUpperRungs(true)
			h.pool.Spec.Repair.Ladder[3].Approval, h.pool.Spec.Repair.Ladder[5].Approval = new(true), nil
			h.log("xid-79", address(0))
			h.pass(time.Minute)
			h.askFor("deeper")
		}},
		"but not on a healthy node, or for its next fault": {"Ready [reset-gpu]", func(h *host) {
			h.askFor("reboot")
			h.pass(time.Minute)
			h.log("xid-48", address(0))
		}},
		"an approval is for the rung as it stood": {"Quarantined []", func(h *host) {
			h.withUpperRungs(true)
			h.pool.Spec.Repair.Ladder[4].Approval, h.node.Status.Conditions[0].Status = nil, corev1.ConditionUnknown
			h.pass(20 * time.Minute)
			h.edit(func(s *NodeState) { s.ApplyCommand(task.OperatorCommand{Name: contract.Approve, Seen: h.seen}) })
			h.pool.Spec.Repair.Ladder[4].Redfish.SecretName = "another"
		}},
		"a process that holds a GPU costs no approval": {"Ready [reboot]", func(h *host) {
			h.pool.Spec.Repair.Ladder[2].Approval, h.agent.GPUHolders = new(true), []v1alpha1.GPUHolder{{Process: "Xorg (pid 7)"}}
			h.log("xid-48", address(0))
		}},
		"no rollback crosses a change of driver": {"NeedsHuman [restart reinstall]", func(h *host) {
			h.pool.Spec.Repair.Ladder = append(h.pool.Spec.Repair.Ladder[:2], v1alpha1.Rung{Action: v1alpha1.ActionRollback})
			h.serve("systemd", "570", health.Good)
			h.pass(time.Minute)
			h.nvml.DriverVersion = "580"
			h.serve("systemd", "580", health.Bad)

		}},
	})
}
