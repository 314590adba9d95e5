package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// host joins the planner to the agent's own judgement of eight GPUs. No rung needs approval but the hook.
type host struct {
	*model
	nvml    health.Probe
	repairs []v1alpha1.Action
	// after is what each repair makes of the hardware.
	after func(v1alpha1.Action)
	// training counts the probes that will find no link up on the first GPU.
	training int
	ports    []health.Port
}

func address(i int) string { return fmt.Sprintf("0000:%02x:00", i) }

func gpus(count int64) corev1.ResourceList {
	return corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(count, resource.DecimalSI)}
}

func newHost(t *testing.T) *host {
	h := &host{model: modelOf(t, false, false), nvml: health.Probe{DriverVersion: "570"}, after: func(v1alpha1.Action) {}}
	spec := &h.pool.Spec
	spec.Faults.UnallocatableAfter, spec.Repair.UpgradeDeadline, spec.Repair.Drain.JobDeadline = "10m", "2h", "24h"
	for i := range spec.Repair.Ladder {
		spec.Repair.Ladder[i].Approval = new(spec.Repair.Ladder[i].Action == v1alpha1.ActionHook)
	}
	for i := range 8 {
		h.nvml.Devices = append(h.nvml.Devices, health.Device{
			GPU:      v1alpha1.GPU{UUID: fmt.Sprint("GPU-", i), Address: address(i)},
			Readings: health.Readings{NVLinks: new(18), PCIe: &health.PCIe{Width: 16, MaxWidth: 16, Busy: true}},
		})
	}
	h.agent, h.node.Status.Allocatable, h.node.Status.Capacity = &health.Memory{BootID: "boot"}, gpus(8), gpus(8)
	h.pass(time.Minute)
	return h
}

func (h *host) gpu() *health.Readings { return &h.nvml.Devices[0].Readings }

func (h *host) log(code, device string) {
	h.now = h.now.Add(time.Second)
	h.agent.Log.Observe(kernlog.Event{Code: code, Device: device, At: time.Duration(h.now.UnixNano())}, h.now)
}

func (h *host) probe() {
	h.now = h.now.Add(30 * time.Second)
	probe := h.nvml
	if h.training--; h.training >= 0 {
		probe.Devices = slices.Clone(probe.Devices)
		probe.Devices[0].Readings.NVLinks = new(0)
	}
	h.agent.GPUs.Observe(probe, 2*time.Minute, h.now)
	h.agent.Hardware.Ports.Observe(health.Network{Ports: h.ports}, health.Patience{Sustained: 2 * time.Minute, Training: 10 * time.Minute}, h.now)
	h.agent.Hardware.Observe(health.Devices{})
}

func (h *host) reboot() {
	h.boot(fmt.Sprint(h.now))
	*h.agent = h.agent.For(h.node.Status.NodeInfo.BootID, "")
}

// pass lets the agent look and the controller work for some time.
func (h *host) pass(span time.Duration) {
	for end := h.now.Add(span); h.now.Before(end); {
		h.probe()
		for h.edit(nil); h.step.Do != task.Wait && h.step.Do != task.Done; h.edit(nil) {
			h.takeStep(h.step)
		}
		if r, err := record.Decode(h.stored); err == nil {
			h.agent.Log.Follow(r)
			h.agent.GPUs.Follow(r)
			h.agent.Hardware.Ports.Follow(r)
		}
	}
}

func (h *host) takeStep(step task.Step) {
	if step.Do == task.DoInspect {
		for h.probe(); h.agent.GPUs.Suspects(); {
			h.probe()
		}
	}
	if step.Do != task.DoRunRung {
		h.edit(func(s *NodeState) { h.take(s, step) })
		return
	}
	h.edit(func(s *NodeState) { s.RecordResult(task.RunResult{State: task.Finished}) })
	action := step.Attempt.Action
	h.repairs, h.agent.GPUs.Reset = append(h.repairs, action), action == v1alpha1.ActionResetGPU
	h.agent.Log.AfterAttempt(int64(len(h.repairs)))
	if h.after(action); action == v1alpha1.ActionReboot && Ready(h.node) {
		h.reboot()
	}
}

// adopt starts the node's record afresh, as that of a node whose pool has just begun to enforce.
func (h *host) adopt() {
	h.now, h.stored, h.node.CreationTimestamp = h.now.Add(time.Second), "", metav1.NewTime(h.now.Add(-48*time.Hour))
	h.pool.Status.EnforcingSince = new(metav1.NewTime(h.now))
	h.pass(time.Second)
}

func (h *host) clear(hold string) {
	h.edit(nil)
	h.edit(func(s *NodeState) {
		s.ApplyCommand(task.OperatorCommand{Name: "clear", Seen: h.seen, Command: contract.Command{Hold: hold}})
	})
}

func (h *host) maintain(work func()) {
	h.node.Annotations[v1alpha1.AnnotationMaintenance] = "someone"
	if h.pass(time.Minute); !h.record().Hold("maintenance").Evicted {
		h.t.Fatalf("the node is not drained: %+v", h.step)
	}
	work()
	h.pass(time.Minute)
	delete(h.node.Annotations, v1alpha1.AnnotationMaintenance)
}

func (h *host) upgrade(work func()) {
	h.node.Labels[stack.NVIDIA.UpgradeLabel] = "pod-restart-required"
	h.pass(time.Minute)
	h.nvml.DriverVersion = "580"
	work()
	h.pass(time.Minute)
	h.node.Labels[stack.NVIDIA.UpgradeLabel] = "upgrade-done"
}

// serve gives the host a service of this profile, which has just been checked.
func (h *host) serve(profile, version string, verdict health.Verdict) {
	h.agent.Profile, h.agent.Service.Version = profile, version
	h.agent.Service.Observe(health.Check{Verdict: verdict}, health.Debounce{Failures: 1}, h.now)
}

func (h *host) loseAllLinks() {
	for i := range h.nvml.Devices {
		h.nvml.Devices[i].Readings.NVLinks = new(0)
	}
}

func (h *host) loseTheFabric() {
	h.gpu().Fabric, h.after = &health.Fabric{Error: "timeout"}, func(v1alpha1.Action) { h.gpu().Fabric = nil }
	h.pass(time.Hour)
}

func (h *host) setCondition(status corev1.ConditionStatus) {
	h.pool.Spec.Faults.Conditions = []v1alpha1.ConditionFault{{Type: "Bad", Status: "True", For: "0s"}}
	h.pool.Spec.Faults.Conditions[0].Action = "human"
	h.node.Status.Conditions = append(h.node.Status.Conditions[:1], corev1.NodeCondition{Type: "Bad", Status: status})
	h.pass(time.Minute)
}

type story struct {
	// want is the phase an hour later, and the repairs until then.
	want string
	play func(*host)
}

func playAll(t *testing.T, stories map[string]story) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			s.play(h)
			if h.pass(time.Hour); fmt.Sprint(h.step.Phase, " ", h.repairs) != s.want {
				t.Fatalf("got %s %v, want %s; the step is %+v, and the record %s", h.step.Phase, h.repairs, s.want, h.step, h.stored)
			}
		})
	}
}

func TestOnlyAGoodReadingProvesACure(t *testing.T) {
	playAll(t, map[string]story{
		"a reset that works": {"Ready [reset-gpu]", func(h *host) {
			h.gpu().ECC, h.after = &health.ECC{Uncorrected: 1}, func(v1alpha1.Action) { h.gpu().ECC = &health.ECC{} }
		}},
		"a fault that outlasts both repairs": {"Quarantined [reset-gpu reboot]", func(h *host) { h.gpu().ECC = &health.ECC{Uncorrected: 1} }},
		"a GPU that never joins the fabric again": {"Quarantined [reset-gpu reboot]", func(h *host) {
			h.gpu().Fabric, h.after = &health.Fabric{Error: "timeout"}, func(v1alpha1.Action) { h.gpu().Fabric = &health.Fabric{} }
		}},
		"a GPU that tells no more of its fabric": {"NeedsHuman [reset-gpu]", (*host).loseTheFabric},
		"and whose Node is registered anew": {"NeedsHuman [reset-gpu]", func(h *host) {
			h.loseTheFabric()
			h.stored, h.node.Spec.Taints = "", nil
		}},
		"until a person vouches for it, which outlasts a reboot": {"Ready [reset-gpu]", func(h *host) {
			h.loseTheFabric()
			h.stored, h.node.Spec.Taints = "", nil
			h.clear(contract.HoldUnverified)
			h.pass(time.Minute)
			h.reboot()
		}},
		"or mends it in a maintenance": {"Ready [reset-gpu]", func(h *host) {
			h.loseTheFabric()
			h.maintain(func() { h.gpu().Fabric = &health.Fabric{Joined: true} })
		}},
		"what only a rule makes a fault": {"NeedsHuman [reboot]", func(h *host) {
			rule := v1alpha1.FaultRule{Policy: v1alpha1.Policy{Name: "strict", Match: `finding.detail == "degraded"`}}
			rule.Action = "reboot"
			h.rules, _ = policy.CompileRules([]v1alpha1.FaultRule{rule})
			h.gpu().Fabric, h.after = &health.Fabric{Joined: true, HealthMask: 1}, func(v1alpha1.Action) { h.gpu().Fabric = nil }
		}},
		"the same card, after a boot without it": {"NeedsHuman [reboot]", func(h *host) {
			all := h.nvml.Devices
			h.gpu().PCIe.Width, h.after = 4, func(v1alpha1.Action) { all[0].Readings.PCIe.Busy, h.nvml.Devices = false, all[1:] }
			h.pass(20 * time.Minute)
			h.nvml.Devices = all
			h.reboot()
		}},
		"a new board with other addresses": {"Ready []", func(h *host) {
			h.gpu().Rows = &health.Rows{Failed: true}
			h.pass(time.Minute)
			for i := range h.nvml.Devices {
				h.nvml.Devices[i] = health.Device{GPU: v1alpha1.GPU{UUID: fmt.Sprint("GPU-new-", i), Address: address(16 + i)}}
			}
			h.reboot()
		}},
		"a GPU that the new driver cannot start": {"NeedsHuman []", func(h *host) {
			h.upgrade(func() {
				h.log(finding.InitFailed, address(7))
				h.nvml.Unknown, h.nvml.Devices[7] = "cannot read GPU 7", health.Device{}
			})
		}},
		"links that are never trained again": {"Quarantined [reset-gpu reboot]", (*host).loseAllLinks},
		"bridges that a person has taken out, which outlasts a reboot": {"Ready [reset-gpu reboot]", func(h *host) {
			h.loseAllLinks()
			h.pass(time.Hour)
			h.clear("")
			h.pass(time.Minute)
			h.reboot()
		}},
		"one GPU that stays cut off from the others": {"Quarantined [reset-gpu reboot]", func(h *host) { h.gpu().NVLinks = new(0) }},
		"one that is cut off by someone's reboot": {"Quarantined [reset-gpu reboot]", func(h *host) {
			h.gpu().NVLinks = new(0)
			h.reboot()
		}},
		"one that is only trained last": {"Ready []", func(h *host) {
			h.training = 3
			h.reboot()
		}},
		"a narrow link on a GPU that has no work": {"NeedsHuman [reboot]", func(h *host) {
			h.gpu().PCIe.Width, h.after = 4, func(v1alpha1.Action) { h.gpu().PCIe.Busy = false }
		}},
		"a link that is as wide as it ever was": {"Ready [reboot]", func(h *host) {
			h.gpu().PCIe, h.after = &health.PCIe{Width: 4, MaxWidth: 32, Busy: true}, func(v1alpha1.Action) { h.gpu().PCIe = &health.PCIe{Width: 16, MaxWidth: 32} }
		}},
		"a call that fails after someone's reboot": {"NeedsHuman []", func(h *host) {
			h.gpu().Rows = &health.Rows{Failed: true}
			h.pass(time.Minute)
			h.gpu().Rows = nil
			h.reboot()
		}},
		"another GPU in that slot": {"Ready []", func(h *host) {
			h.gpu().Rows = &health.Rows{Failed: true}
			h.pass(time.Minute)
			h.gpu().Rows, h.nvml.Devices[0].UUID, h.nvml.Unknown = nil, "GPU-new", "another GPU is slow to answer"
			h.reboot()
			h.probe()
			h.nvml.Unknown = ""
		}},
		"a plugin that comes back with fewer GPUs": {"Quarantined [restart]", func(h *host) {
			h.pool.Spec.Agent, h.node.Status.Allocatable = v1alpha1.AgentNone, gpus(7)
			h.after = func(v1alpha1.Action) { h.node.Status.Capacity = gpus(7) }
		}},
	})
}

func TestNoRepairIsSpentOnWhatIsNoFault(t *testing.T) {
	afterReset := func(change func(*host)) func(*host) {
		return func(h *host) { h.gpu().ECC, h.after = &health.ECC{Uncorrected: 1}, func(v1alpha1.Action) { change(h) } }
	}
	loseRecord := func(h *host) {
		h.pass(5 * time.Minute)
		h.stored = ""
	}
	playAll(t, map[string]story{
		"NVML gives no answer after a reset": {"NeedsHuman [reset-gpu]", afterReset(func(h *host) { h.nvml = health.Probe{Unknown: "version mismatch"} })},
		"one call fails after a reset":       {"NeedsHuman [reset-gpu]", afterReset(func(h *host) { h.gpu().ECC = nil })},
		"links take some time to train after a reset": {"Ready [reset-gpu]", func(h *host) {
			h.gpu().NVLinks, h.after = new(17), func(v1alpha1.Action) {
				h.gpu().NVLinks, h.training = new(18), 4
			}
		}},
		"another maker's card is in the log": {"Ready [reset-gpu]", func(h *host) {
			h.log(finding.AMDReset, address(20))
			h.log("xid-48", address(0))
		}},
		"a person has accepted that a GPU is gone": {"Ready [reset-gpu]", func(h *host) {
			h.log(finding.InitFailed, address(8))
			h.clear("")
			h.log("xid-48", address(0))
		}},
		"a cured line outlives the record": {"Ready [reset-gpu]", func(h *host) {
			h.log("xid-48", address(0))
			loseRecord(h)
		}},
		"so does a cleared one": {"Ready []", func(h *host) {
			h.log(finding.InitFailed, address(0))
			h.clear("")
			loseRecord(h)
		}},
		"a start fails in an upgrade, behind an open breaker": {"Ready []", func(h *host) {
			h.pool.Spec.Breaker.Disabled, h.pool.Status.Breaker.State = false, v1alpha1.BreakerOpen
			h.upgrade(func() { h.log(finding.InitFailed, address(0)) })
		}},
		"or in a maintenance": {"Ready []", func(h *host) { h.maintain(func() { h.log(finding.InitFailed, address(0)) }) }},
		"or while its pod is replaced": {"Ready [restart reinstall]", func(h *host) {
			h.serve(ladder.ProfileGPUOperator, "v1", health.Bad)
			h.after = func(action v1alpha1.Action) {
				if action == v1alpha1.ActionReinstall {
					h.log(finding.InitFailed, address(0))
					h.serve(ladder.ProfileGPUOperator, "v1", health.Good)
				}
			}
		}},
		"a cleared link outlasts another GPU's reset": {"Ready [reset-gpu]", func(h *host) {
			h.gpu().NVLinks = new(17)
			for range 5 {
				h.probe()
			}
			h.clear("")
			h.pass(time.Minute)
			h.log("xid-48", address(5))
		}},
		"a version that dies after each start is rolled back": {"Ready [restart reinstall rollback]", func(h *host) {
			h.pool.Spec.Repair.Ladder = slices.Insert(h.pool.Spec.Repair.Ladder, 2, v1alpha1.Rung{Action: v1alpha1.ActionRollback, Timeout: "15m"})
			h.serve("systemd", "v1", health.Good)
			h.after = func(v1alpha1.Action) { h.serve("systemd", "v2", health.Good) }
			for range 3 {
				h.pass(5 * time.Minute)
				h.serve("systemd", "v2", health.Bad)
			}
		}},
		"another GPU fails soon after a reset": {"Ready [reset-gpu reset-gpu]", func(h *host) {
			h.log("xid-48", address(0))
			h.pass(10 * time.Minute)
			h.log("xid-109", address(5))
		}},
		"the service fails soon after a GPU has": {"Ready [reset-gpu restart]", func(h *host) {
			h.serve("systemd", "v1", health.Good)
			h.log("xid-48", address(0))
			h.pass(5 * time.Minute)
			first := h.record().Incident.ID
			h.after = func(v1alpha1.Action) { h.serve("systemd", "v1", health.Good) }
			h.serve("systemd", "v1", health.Bad)
			if h.pass(5 * time.Minute); h.record().Incident.ID == first {
				h.t.Errorf("another trouble goes on with the same incident: %s", h.stored)
			}
		}},
		"but the same one climbs on": {"Ready [reset-gpu reboot]", func(h *host) {
			h.log("xid-48", address(0))
			h.pass(10 * time.Minute)
			h.log("xid-109", address(0))
		}},
	})
}

func TestNoFaultIsLostSightOf(t *testing.T) {
	playAll(t, map[string]story{
		"a condition returns with the same time": {"NeedsHuman []", func(h *host) {
			for _, status := range []corev1.ConditionStatus{"True", "False", "True"} {
				h.setCondition(status)
			}
		}},
		"a doubt is cleared, and a job then proves it right": {"Quarantined [reboot]", func(h *host) {
			h.gpu().PCIe.Width, h.after = 4, func(v1alpha1.Action) { h.gpu().PCIe.Busy = false }
			h.pass(time.Hour)
			h.clear("")
			h.gpu().PCIe.Busy, h.pool.Spec.Repair.Ladder[3].Approval = true, new(true)
		}},
		"a Repair takes a clear back": {"Ready [reset-gpu]", func(h *host) {
			h.gpu().ECC, h.after = &health.ECC{Uncorrected: 1}, func(v1alpha1.Action) { h.gpu().ECC = &health.ECC{} }
			h.probe()
			h.clear("")
			h.pass(5 * time.Minute)
			h.edit(func(s *NodeState) {
				_ = s.SubmitRequest(task.ManualRequest{Procedure: contract.WorkflowRepair, Caller: record.Caller{Run: "by hand"}})
			})
		}},
		"a storm goes on across the adoption": {"Ready [reset-gpu]", func(h *host) {
			h.log("xid-119", address(0))
			h.adopt()
			h.log("xid-119", address(0))
		}},
		"the seventeenth fault is the gravest": {"NeedsHuman []", func(h *host) {
			for i := range maxFaults {
				h.log([]string{"xid-48", "xid-119"}[i/8], address(i%8))
			}
			h.edit(nil)
			h.log("xid-74", address(3))
		}},
		"a node that a reboot has lost waits for its hook": {"NeedsHuman [reboot]", func(h *host) {
			h.after = func(v1alpha1.Action) { h.node.Status.Conditions[0].Status = corev1.ConditionUnknown }
			h.log("xid-151", address(0))
		}},
	})
}
