package health

import (
	"slices"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Bus is what the PCI bus shows of the GPU vendor's devices. It is empty where sysfs cannot be read.
type Bus struct {
	// GPUs are ordered by address, and have only that and whether they are passed through.
	GPUs []v1alpha1.GPU
	// Switches is true if the host has NVSwitches that it has not handed to a virtual machine.
	Switches bool
}

func (b Bus) passedThrough(address string) bool {
	return slices.ContainsFunc(b.GPUs, func(gpu v1alpha1.GPU) bool { return gpu.Address == address && gpu.Passthrough })
}

// allPassedThrough is true for a host of virtual machines, which needs no NVIDIA driver.
func (b Bus) allPassedThrough() bool {
	return len(b.GPUs) > 0 && !slices.ContainsFunc(b.GPUs, func(gpu v1alpha1.GPU) bool { return !gpu.Passthrough })
}

// addUnlisted adds the GPUs that are on the bus and not in NVML's list: those that a virtual machine has, and those
// of this boot that may be changing drivers, or being reset by someone else.
func (g *GPUs) addUnlisted(devices []Device, bus Bus) []Device {
	unnamed := slices.ContainsFunc(devices, func(d Device) bool { return d.Address == "" })
	for _, gpu := range bus.GPUs {
		here := func(other v1alpha1.GPU) bool { return other.Address == gpu.Address }
		if slices.ContainsFunc(devices, func(d Device) bool { return here(d.GPU) }) {
			continue
		}
		known := slices.Concat(g.Seen, g.Earlier)
		if i := slices.IndexFunc(known, here); i >= 0 {
			gpu.UUID, gpu.Serial, gpu.Model = known[i].UUID, known[i].Serial, known[i].Model
		}
		if gpu.Passthrough {
			devices = append(devices, Device{GPU: gpu})
		} else if !unnamed && slices.ContainsFunc(g.Seen, here) {
			devices = append(devices, Device{GPU: gpu, Silent: "the GPU at " + gpu.Address + " has left NVML's list", unlisted: true})
		}
	}
	return devices
}
