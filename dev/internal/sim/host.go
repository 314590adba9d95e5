package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	bootTime    = 2 * time.Minute
	commandTime = 20 * time.Second
	// notReadyAfter is the node controller's grace for a kubelet that is silent.
	notReadyAfter = 50 * time.Second
	// incurable stands in place of the action that cures a fault.
	incurable v1alpha1.Action = "incurable"
)

// host is the truth about a machine.
type host struct {
	*node
	agent
	boot int
	up   bool
	// staysDown keeps the host from booting.
	staysDown bool
	// hostSkew is how far its clock is ahead.
	hostSkew time.Duration

	started bool
	// broken is true while a detector on the host sets the Node condition Broken.
	broken bool
	// serviceCure and gpuCure are the gentlest actions that cure the present faults, or empty.
	serviceCure, gpuCure v1alpha1.Action
	binaryMissing        bool
	version, published   string
	badVersions          []string
	nvml                 health.Probe
	holders              []v1alpha1.GPUHolder

	// operations are the commands that have been run, served the boots in which the service has run, and
	// reboots those that gpuward has ended.
	operations      []v1alpha1.Action
	served, reboots []string
	// onCommand is told of each command as it starts.
	onCommand func(v1alpha1.Action)
}

func newHost(n *node) *host {
	h := &host{node: n, version: "1", nvml: health.Probe{DriverVersion: "570"}, onCommand: func(v1alpha1.Action) {}}
	h.journal = map[string]*task.RunResult{}
	for i := range gpusPerHost {
		h.nvml.Devices = append(h.nvml.Devices, health.Device{GPU: v1alpha1.GPU{Address: fmt.Sprintf("0000:%02x:00", i)}})
		h.swapGPU(i)
	}
	n.host = h
	h.powerOn()
	return h
}

func (h *host) Name() string            { return h.name() }
func (h *host) BootID() string          { return "boot-" + strconv.Itoa(h.boot) }
func (h *host) Runs(bootID string) bool { return h.up && bootID == h.BootID() }
func (h *host) Served() []string        { return h.served }
func (h *host) Reboots() []string       { return h.reboots }
func (h *host) Healthy() bool           { return h.serviceWorks() && h.gpuCure == "" }

func (h *host) serviceWorks() bool {
	return h.started && h.serviceCure == "" && !slices.Contains(h.badVersions, h.version)
}

func (h *host) swapGPU(i int) {
	gpu := &h.nvml.Devices[i]
	gpu.UUID = fmt.Sprintf("GPU-%s-%d-%d", h.name(), i, h.now.UnixMilli())
	gpu.Readings = health.Readings{ECC: &health.ECC{}, Rows: &health.Rows{}}
}

// breakService takes the action that cures it. For a rollback, a bad version is installed.
func (h *host) breakService(cure v1alpha1.Action) {
	if cure == v1alpha1.ActionRollback {
		h.version = fmt.Sprint("bad-", h.now.Unix())
		h.badVersions = append(h.badVersions, h.version)
	} else {
		h.serviceCure = cure
	}
	h.notice()
}

// logXid has the first GPU fail in a way that only the kernel's log shows.
func (h *host) logXid(xid int, cure v1alpha1.Action) {
	h.gpuCure = cure
	h.logged = append(h.logged, kernlog.Event{Code: fmt.Sprint("xid-", xid), Device: h.nvml.Devices[0].Address, At: time.Duration(h.now.UnixNano())})
	h.notice()
}

// breakGPU has NVML show a fault of the first GPU.
func (h *host) breakGPU(cure v1alpha1.Action, show func(*health.Readings)) {
	h.gpuCure = cure
	show(&h.nvml.Devices[0].Readings)
	h.notice()
}

// heal is a person's work on the host.
func (h *host) heal() {
	h.serviceCure, h.gpuCure, h.binaryMissing = "", "", false
	h.nvml.Devices[0].Readings = health.Readings{ECC: &health.ECC{}, Rows: &health.Rows{}}
	h.notice()
}

// cure applies what an action does to the faults.
func (h *host) cure(action v1alpha1.Action) {
	reboots := action == v1alpha1.ActionReboot
	installs := ladder.TraitsOf(action).Installs || action == v1alpha1.ActionUpdate
	if h.serviceCure == action || (h.serviceCure == v1alpha1.ActionRestart && action != v1alpha1.ActionResetGPU) ||
		(h.serviceCure == v1alpha1.ActionReinstall && installs) {
		h.serviceCure, h.binaryMissing = "", false
	}
	if h.gpuCure == action || (h.gpuCure == v1alpha1.ActionResetGPU && reboots) {
		h.gpuCure = ""
		h.nvml.Devices[0].Readings = health.Readings{ECC: &health.ECC{}, Rows: &health.Rows{}}
	}
}

// cutPower takes the host down for a time.
func (h *host) cutPower(downtime time.Duration) {
	boot := h.boot
	if h.up {
		h.up, h.started = false, false
		h.stopAgent()
		h.after(notReadyAfter, func() {
			if !h.up && h.boot == boot {
				h.setCondition(corev1.NodeReady, corev1.ConditionUnknown)
			}
		})
	}
	h.after(downtime, func() {
		if !h.up && h.boot == boot && !h.staysDown {
			h.powerOn()
		}
	})
}

func (h *host) powerOn() {
	h.boot++
	h.up = true
	h.logged = nil
	h.cure(v1alpha1.ActionReboot)
	h.reapPods()
	h.setCondition(corev1.NodeReady, corev1.ConditionTrue)
	h.startAgent()
}
