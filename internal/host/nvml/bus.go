package nvml

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// readBus goes by sysfs, which also has the devices that NVIDIA's driver does not.
func readBus(root hostfs.Root) (bus health.Bus) {
	const vendor, display, otherBridge = "0x10de", "0x03", "0x0680"
	devices, err := root.Resolve("/sys/bus/pci/devices")
	if err != nil {
		return bus
	}
	entries, _ := os.ReadDir(devices)
	for _, entry := range entries {
		is := func(file, prefix string) bool {
			value, _ := hostfs.ReadFile(filepath.Join(devices, entry.Name(), file), 64)
			return strings.HasPrefix(string(value), prefix)
		}
		// The other functions are a GPU's sound and USB, and its virtual ones.
		address, first := strings.CutSuffix(entry.Name(), ".0")
		if !first || !is("vendor", vendor) || is("physfn/vendor", vendor) {
			continue
		}
		driver, _ := os.Readlink(filepath.Join(devices, entry.Name(), "driver"))
		handedOver := strings.Contains(filepath.Base(driver), "vfio") // Grace has a variant of vfio-pci
		if is("class", display) {
			bus.GPUs = append(bus.GPUs, v1alpha1.GPU{Address: address, Passthrough: handedOver})
		}
		bus.Switches = bus.Switches || (is("class", otherBridge) && !handedOver)
	}
	return bus
}
