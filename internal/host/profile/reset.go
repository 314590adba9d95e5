package profile

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// DriverContainer is where the GPU Operator's driver pod has its root.
const DriverContainer = "/run/nvidia/driver"

// gpuDaemons are the units that keep NVIDIA's GPUs open on a usual host.
var gpuDaemons = []string{
	"nvidia-dcgm-exporter.service", "dcgm-exporter.service", "nvidia-dcgm.service", "nvsm.service", "nvidia-imex.service",
	"nvidia-persistenced.service",
}

// resetsAlone matches the models from Hopper on, which nvidia-smi resets one by one whatever they are linked to.
var resetsAlone = regexp.MustCompile(`\bG?(H(100|200|800|20)|B(100|200|300))\b`)

// ResetTarget is what decides how a host's GPUs are reset.
type ResetTarget struct {
	// Tool is nvidia-smi or amd-smi, with its folder if that is unusual. It is empty where there is no built-in reset.
	Tool string
	AMD  bool
	// InContainer is true if Tool is in the DriverContainer, and Systemd if the host has systemctl.
	InContainer, Systemd bool
	// Together is true if all GPUs must be reset in one command.
	Together bool
}

// ResetsItself reports whether the configuration wants the built-in reset.
func (c *Config) ResetsItself() bool {
	usual := c.Service.Profile == Systemd || c.Service.Profile == GPUOperator || c.ResetGPU.StopUnits != nil
	return c.ResetGPU.Command == nil && ptr.Deref(c.ResetGPU.BuiltIn, usual)
}

// ResetTogether follows nvidia-smi's manual: before Hopper, a GPU's NVLink peers must be reset with it, unless a fabric
// manager is running to help.
func ResetTogether(gpus health.GPUs) bool {
	linked := slices.ContainsFunc(gpus.Best, func(best health.Best) bool { return best.NVLinks > 0 })
	return gpus.AMD || slices.ContainsFunc(gpus.Seen, func(gpu v1alpha1.GPU) bool {
		return !resetsAlone.MatchString(gpu.Model) && (linked || strings.Contains(gpu.Model, "SXM"))
	})
}

func (t ResetTarget) tool(arguments ...string) Argv {
	if t.InContainer {
		return append(Argv{"chroot", DriverContainer, t.Tool}, arguments...)
	}
	return append(Argv{t.Tool}, arguments...)
}

func (t ResetTarget) steps(devices []string) []step {
	switch {
	case t.Tool == "":
		return nil
	case t.AMD:
		return []step{{argv: t.tool("reset", "--gpureset", "--gpu", "all")}}
	case t.Together || len(devices) == 0:
		return []step{{argv: t.tool("--gpu-reset")}}
	}
	return []step{{argv: t.tool("--gpu-reset", "--id="+strings.Join(devices, ","))}}
}

// UnitsToStop are the configuration's or, for the built-in reset on a host with systemd, the usual ones.
func (c *Config) UnitsToStop(t ResetTarget) []string {
	switch {
	case c.ResetGPU.StopUnits != nil || t.Tool == "" || t.AMD || !t.Systemd:
		return c.ResetGPU.StopUnits
	case t.Together:
		return append(slices.Clone(gpuDaemons), "nvidia-fabricmanager.service")
	}
	return gpuDaemons
}

// AroundReset stops what has the GPUs open. In the driver's container no systemd can stop nvidia-persistenced, which
// lets go when persistence mode is off.
func (c *Config) AroundReset(t ResetTarget) (all []Restoration) {
	for _, unit := range c.UnitsToStop(t) {
		all = append(all, Restoration{Argv{"systemctl", "is-active", unit}, Argv{"systemctl", "stop", unit}, Argv{"systemctl", "start", unit}})
	}
	if t.InContainer {
		persistent := append(Argv{"sh", "-c", `"$@" --query-gpu=persistence_mode --format=csv,noheader | grep -q Enabled`, "sh"}, t.tool()...)
		all = append(all, Restoration{persistent, t.tool("--persistence-mode=0"), t.tool("--persistence-mode=1")})
	}
	return all
}
