package simhost

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Nothing is the cure of a fault that only Heal ends.
const Nothing v1alpha1.Action = "nothing"

// Operations that are no repairs. SaveToken is only a place to Block: the installer has redeemed
// its token there, and has not stored the auth token yet.
const (
	Start     v1alpha1.Action = "start"
	Enroll    v1alpha1.Action = "enroll"
	SaveToken v1alpha1.Action = "save-token"
)

// Script is the path of the program that injects faults from a shell, as in "<script> break restart".
// Without arguments it lists its commands.
func (h *Host) Script() string { return h.path("sim") }

func (h *Host) run(args ...string) error {
	if output, err := exec.Command(h.Script(), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("host %s: %s: %w: %s", h.Name(), strings.Join(args, " "), err, output)
	}
	return nil
}

// Break injects the fault that the given action cures:
//   - restart: the service dies.
//   - reinstall: its files are damaged, which any install mends.
//   - rollback: BadVersion is installed.
//   - update: it needs an update to a version that is not bad.
//   - reset-gpu: GPU 0 needs a reset, or a reboot.
//   - reboot: the service cannot start again in this boot.
//   - Nothing: it never starts again.
func (h *Host) Break(cure v1alpha1.Action) error { return h.run("break", string(cure)) }

// RemoveBinary removes the service's binary, which any install brings back.
func (h *Host) RemoveBinary() error { return h.run("break", "binary") }

// BreakCheck makes the check command fail in a way that says nothing about the service.
func (h *Host) BreakCheck() error { return h.run("break", "check") }

// LoseGPU makes a GPU fall off the bus until the next boot.
func (h *Host) LoseGPU(index int) error { return h.run("lose-gpu", strconv.Itoa(index)) }

// RemoveGPU takes a GPU out of NVML's list. A reboot does not bring it back.
func (h *Host) RemoveGPU(index int) error { return h.run("remove-gpu", strconv.Itoa(index)) }

// HangNVML makes NVML block until the next boot.
func (h *Host) HangNVML() error { return h.run("nvml", "hang") }

// UnloadDriver makes NVML answer that no driver is loaded.
func (h *Host) UnloadDriver() error { return h.run("nvml", "unloaded") }

// SetDriverVersion changes what NVML reports.
func (h *Host) SetDriverVersion(version string) error { return h.run("driver", version) }

// Publish offers a working version for an update.
func (h *Host) Publish(version string) error { return h.run("publish", version) }

// PublishBad offers a version that does not start.
func (h *Host) PublishBad(version string) error { return h.run("publish", version, "bad") }

// Heal ends every fault and starts the service, as a person might. It is not among the Operations.
func (h *Host) Heal() error { return h.run("heal") }

// Healthy is the truth, whatever the agent thinks: the service runs and every GPU works.
func (h *Host) Healthy() bool { return h.run("healthy") == nil }

// Version is the version of the service that is installed.
func (h *Host) Version() string {
	version, _ := os.ReadFile(h.path("sim.d", "version"))
	return strings.TrimSpace(string(version))
}

// Operations are the commands that agents have begun on this host, in order.
func (h *Host) Operations() []v1alpha1.Action {
	var operations []v1alpha1.Action
	for _, name := range h.listed("operations") {
		operations = append(operations, v1alpha1.Action(name))
	}
	return operations
}

// Reboots has, for each reboot that an agent has asked for, the boot that it was to end.
func (h *Host) Reboots() []string { return h.listed("reboots") }

// Served lists the boots in which the service has been started.
func (h *Host) Served() []string { return h.listed("served") }

func (h *Host) listed(file string) []string {
	log, _ := os.ReadFile(h.path("sim.d", file))
	return strings.Fields(string(log))
}

// Block makes an operation wait until release is called. It waits once it is among the Operations,
// and before it has any effect.
func (h *Host) Block(operation v1alpha1.Action) (release func(), err error) {
	pipe, err := h.openPipe("hold." + string(operation))
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		_ = os.Remove(pipe.Name())
		_ = pipe.Close()
	}), nil
}
