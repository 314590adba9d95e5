package simhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// faults are the readings that give each finding.
var faults = map[string]map[string]int{
	finding.RecoveryAction:        {"recovery": 1},
	finding.ECCUncorrectable:      {"ecc": 2},
	finding.SRAMThreshold:         {"sram_exceeded": 1},
	finding.RowRemapPending:       {"remap_pending": 1},
	finding.RowRemapFailed:        {"remap_failed": 1},
	finding.PageRetirementPending: {"pages": 1, "pages_pending": 1},
	finding.RetiredPagesLimit:     {"pages": 60},
	finding.Slowdown:              {"clock_events": 0x48},
	finding.NVLinkDown:            {"links_down": 1},
	finding.FabricUnhealthy:       {"fabric_status": 999},
	finding.PCIeNarrow:            {"width": 8},
	finding.MIGPending:            {"mig_pending": 1},
}

// BreakGPU makes NVML show the fault with the given code until its cure: reset-gpu, reboot or
// Nothing. A reboot cures what a reset does. A dead link or a narrow one is a fault only if the
// agent has seen the GPU whole before. For the other codes see Break, LoseGPU and HangNVML.
func (h *Host) BreakGPU(index int, code string, cure v1alpha1.Action) error {
	if faults[code] == nil {
		return fmt.Errorf("no reading gives the finding %s", code)
	}
	return h.SetReadings(index, faults[code], cure)
}

// SetReadings is BreakGPU with any of the stand-in's keys.
func (h *Host) SetReadings(index int, readings map[string]int, cure v1alpha1.Action) error {
	var lines []byte
	for key, value := range readings {
		lines = fmt.Appendln(lines, fakenvml.Setting{GPU: index, Key: key, Value: value}, "until", cure)
		if key == "pages" { // the GPU must still count pages after the cure, or nothing would prove it
			lines = fmt.Appendln(lines, "retires", index)
		}
	}
	return appendTo(filepath.Join(h.Root(), fakenvml.StatePath), lines)
}

// SwapGPU puts a healthy GPU with a new UUID and serial in a slot.
func (h *Host) SwapGPU(index int) error { return h.run("swap-gpu", strconv.Itoa(index)) }

// Address is the PCI address of a slot.
func (h *Host) Address(index int) string { return fakenvml.GPUs(h.Name(), index+1)[index].Address }

// ResetDevices are the UUIDs that the last reset-gpu was asked to reset.
func (h *Host) ResetDevices() []string {
	devices, _ := os.ReadFile(h.path("sim.d", "reset-devices"))
	return strings.Fields(strings.ReplaceAll(string(devices), ",", " "))
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
