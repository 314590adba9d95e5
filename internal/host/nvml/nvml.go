package nvml

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// required are the functions without which there is no inventory. The bindings call whichever
// version of each the library has.
var required = []string{
	"nvmlInit", "nvmlErrorString", "nvmlSystemGetDriverVersion", "nvmlDeviceGetCount",
	"nvmlDeviceGetHandleByIndex", "nvmlDeviceGetUUID", "nvmlDeviceGetPciInfo",
}

// Serve is the main function of the probe's child process.
func Serve(library string, out io.Writer) error {
	// This tells a hang in NVML from a child that was too starved to get this far.
	if _, err := io.WriteString(out, "\n"); err != nil {
		return err
	}
	lib := nvml.New(nvml.WithLibraryPath(library))
	probe, initialised := read(lib, library)
	err := json.NewEncoder(out).Encode(probe)
	if initialised && has(lib, "nvmlShutdown") {
		_ = lib.Shutdown()
	}
	return err
}

func read(lib nvml.Interface, library string) (probe health.Probe, initialised bool) {
	if err := checkSymbols(library); err != nil {
		return health.Probe{Unknown: err.Error()}, false
	}
	if ret := lib.Init(); ret != nvml.SUCCESS {
		return failed("cannot initialise NVML", ret), false
	}
	version, ret := lib.SystemGetDriverVersion()
	if ret != nvml.SUCCESS {
		return failed("cannot read the driver's version", ret), true
	}
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return failed("cannot count the GPUs", ret), true
	}
	probe.DriverVersion = version
	for index := range min(count, health.MaxGPUs) {
		gpu, ret := readDevice(lib, index)
		gpu.Fault = fault(ret)
		switch why := fmt.Sprintf("cannot read GPU %d: %v", index, ret); {
		case ret == nvml.ERROR_UNKNOWN, ret == nvml.ERROR_INSUFFICIENT_POWER, ret == nvml.ERROR_IRQ_ISSUE:
			gpu.Silent = why
		case ret != nvml.SUCCESS && gpu.Fault == "":
			probe.Unknown = cmp.Or(probe.Unknown, why)
		}
		probe.Devices = append(probe.Devices, gpu)
	}
	return probe, true
}

// checkSymbols comes before any call, since calling a function that the library lacks ends the
// process. The bindings' own LookupSymbol works only after Init, which is such a call.
func checkSymbols(library string) error {
	handle := dl.New(library, dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if err := handle.Open(); err != nil {
		return fmt.Errorf("cannot load NVML: %w", err)
	}
	for _, name := range required {
		if !slices.ContainsFunc([]string{"", "_v2", "_v3"}, func(v string) bool { return handle.Lookup(name+v) == nil }) {
			return fmt.Errorf("the NVML library lacks %s", name)
		}
	}
	return nil
}

func has(lib nvml.Interface, symbol string) bool { return lib.Extensions().LookupSymbol(symbol) == nil }

func readDevice(lib nvml.Interface, index int) (gpu health.Device, ret nvml.Return) {
	device, ret := lib.DeviceGetHandleByIndex(index)
	if ret != nvml.SUCCESS {
		return gpu, ret
	}
	pci, ret := device.GetPciInfo()
	if ret != nvml.SUCCESS {
		return gpu, ret
	}
	gpu.Address = fmt.Sprintf("%04x:%02x:%02x", pci.Domain, pci.Bus, pci.Device)
	gpu.UUID, ret = device.GetUUID()
	if ret != nvml.SUCCESS {
		return gpu, ret
	}
	r := &reader{lib: lib, device: device}
	gpu.Model, gpu.Serial = r.text("nvmlDeviceGetName", device.GetName), r.text("nvmlDeviceGetSerial", device.GetSerial)
	migPending := ask(r, "nvmlDeviceGetMigMode", func() (bool, nvml.Return) {
		current, pending, ret := device.GetMigMode()
		gpu.MIG = ret == nvml.SUCCESS && current == nvml.DEVICE_MIG_ENABLE
		return current != pending, ret
	})
	gpu.Readings = r.readings()
	gpu.Readings.MIGPending, gpu.Readings.Failed = migPending, slices.Compact(r.failed)
	if r.answers == 0 && r.unknownErrors > 0 {
		return gpu, cmp.Or(r.fault, nvml.ERROR_UNKNOWN)
	}
	return gpu, r.fault
}

// failed is the answer when a call fails that concerns no one device.
func failed(what string, ret nvml.Return) health.Probe {
	probe := health.Probe{Unknown: fmt.Sprintf("%s: %v", what, ret), Mismatch: ret == nvml.ERROR_LIB_RM_VERSION_MISMATCH}
	if code := fault(ret); code != "" {
		probe.Devices = []health.Device{{Fault: code}}
	}
	return probe
}

func fault(ret nvml.Return) string {
	switch ret {
	case nvml.ERROR_GPU_IS_LOST:
		return v1alpha1.FindingGPULost
	case nvml.ERROR_RESET_REQUIRED:
		return v1alpha1.FindingGPUResetRequired
	default:
		return ""
	}
}
