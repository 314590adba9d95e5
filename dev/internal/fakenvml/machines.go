package fakenvml

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Machine is a kind of server as NVML and sysfs show it when it is healthy. The readings follow nvml.h, NVIDIA's open
// kernel modules and DCGM's health checks.
type Machine struct {
	Name, Model string
	GPUs        int
	// Switches counts the NVSwitches on the PCI bus.
	Switches int
	MIG      bool
	// Readings are those of each GPU that differ from an HGX H100's.
	Readings map[string]int
}

// blackwellMask adds a correct configuration and an assigned partition to the four fields that Hopper has.
const blackwellMask = 0x11aa

// The named machines.
var (
	// HGXA100 has no fabric state, so only its links tell of its fabric manager.
	HGXA100 = Machine{"HGX A100", "NVIDIA A100-SXM4-80GB", 8, 6, false, map[string]int{"links": 12, "fabric_state": 0, "unrepairable": -1}}
	HGXH100 = Machine{"HGX H100", "NVIDIA H100 80GB HBM3", 8, 4, false, nil}
	// HGXB200 manages its switches through a network card, and lets idle links sleep.
	HGXB200 = Machine{"HGX B200", "NVIDIA B200", 8, 0, false, map[string]int{"fabric_mask": blackwellMask, "links_asleep": 16}}
	// GB200 is one tray of a rack, whose switches are in other trays.
	GB200 = Machine{"GB200", "NVIDIA GB200", 4, 0, false, map[string]int{"fabric_mask": blackwellMask | 0x4000}}

	Bridged = Machine{"PCIe with a bridge", "NVIDIA A100 80GB PCIe", 2, 0, false, map[string]int{"links": 12, "fabric_state": 0, "unrepairable": -1}}
	// Unbridged cards have links that are never up, and a probe of the fabric that never starts.
	Unbridged = Machine{"PCIe without a bridge", "NVIDIA H100 PCIe", 2, 0, false, map[string]int{"links_down": 18, "fabric_status": 3}}
	// Partitioned GPUs have their links shut down, and their probe of the fabric suspended.
	Partitioned = Machine{"MIG", "NVIDIA H100 80GB HBM3", 8, 4, true, map[string]int{"fabric_state": 2}}
	OneGPUVM    = Machine{"one-GPU VM", "NVIDIA H100 80GB HBM3", 1, 0, false, map[string]int{"links_down": 18, "fabric_state": 0}}

	Machines = []Machine{HGXA100, HGXH100, HGXB200, GB200, Bridged, Unbridged, Partitioned, OneGPUVM}
)

// State is the healthy machine.
func (m Machine) State() State {
	state := State{DriverVersion: "580.95.05", GPUs: GPUs(m.Name, m.GPUs), Bus: &Bus{Switches: m.Switches}}
	for i := range state.GPUs {
		state.GPUs[i].Model, state.GPUs[i].MIG = m.Model, m.MIG
	}
	return state.With(m.Readings)
}

// With changes readings of the GPUs with these indexes, or of all.
func (s State) With(readings map[string]int, indexes ...int) State {
	s.Settings = slices.Clone(s.Settings)
	for i := range s.GPUs {
		for key, value := range readings {
			if len(indexes) == 0 || slices.Contains(indexes, i) {
				s.Settings = append(s.Settings, Setting{GPU: i, Key: key, Value: value})
			}
		}
	}
	return s
}

// Bus is what sysfs shows beside the GPUs.
type Bus struct {
	Switches int
	// Drivers has, by index, the GPUs that are not bound to nvidia. One that is bound to none has "".
	Drivers map[int]string
}

func (s State) writeBus(root string) error {
	devices := filepath.Join(root, "sys/bus/pci/devices")
	err := os.RemoveAll(devices)
	add := func(address, class, driver string) {
		folder := filepath.Join(devices, address+".0")
		err = errors.Join(err, os.MkdirAll(folder, 0o755),
			os.WriteFile(filepath.Join(folder, "vendor"), []byte("0x10de\n"), 0o644), os.WriteFile(filepath.Join(folder, "class"), []byte(class+"\n"), 0o644))
		if driver != "" {
			err = errors.Join(err, os.Symlink("../../../../bus/pci/drivers/"+driver, filepath.Join(folder, "driver")))
		}
	}
	for i, gpu := range s.GPUs {
		driver, other := s.Bus.Drivers[i]
		if !other {
			driver = "nvidia"
		}
		add(gpu.Address, "0x030200", driver)
	}
	for i := range s.Bus.Switches {
		add(fmt.Sprintf("0000:%02x:00", 0xc0+i), "0x068000", "nvidia-nvswitch")
	}
	return err
}
