package kernlog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/finding"
)

// hardware reads the lines about all but the GPUs.
func (p *parser) hardware(message []byte) Event {
	if aboutProcess(message) {
		return Event{}
	}
	if driver, device, rest := deviceWords(message); device != "" {
		return Event{Device: device}.with(pciDevice(string(driver), rest))
	}
	if event := storage(message); event.Code != "" {
		return event
	}
	return Event{}.with(p.memory(message))
}

func (e Event) with(code, detail string) Event {
	e.Code, e.Detail = code, detail
	return e
}

// aboutProcess tells the lines that begin `name[pid]`. The name has room for the short prefixes below, and the name of
// the program's file, later in such a line, for any words.
func aboutProcess(message []byte) bool {
	for i := 1; i < min(len(message), maxProcessName+2); i++ {
		if message[i-1] == '[' && isDigit(message[i]) {
			return true
		}
	}
	return false
}

// deviceWords reads the `driver address: ` with which the kernel begins a line about a PCI device.
func deviceWords(message []byte) (driver []byte, device string, rest []byte) {
	driver, rest = firstWord(message)
	device, rest = address(rest)
	rest, found := cut(rest, ": ")
	if !found {
		return nil, "", nil
	}
	return driver, device, rest
}

var mlx5Fatal = []string{
	"timeout. Will cause a leak of a command resource", "device's health compromised - reached miss count",
	"unrecoverable hardware error", "health recovery failed", "): Fatal error ",
}

// pciDevice knows the words of PCIe's errors from before and after Linux 6.8.
func pciDevice(driver string, message []byte) (code, detail string) {
	severity, isError := cut(skip(message, "AER: "), "PCIe Bus Error: severity=")
	switch {
	case isError && starts(severity, "Correct"):
		return finding.PCIeCorrected, ""
	case isError && (starts(severity, "Uncorrectable (Fatal)") || starts(severity, "Uncorrected (Fatal)")),
		starts(message, "AER: can't recover"), starts(message, "AER: device recovery failed"),
		starts(message, "AER: Device recovery failed"), starts(message, "DPC: containment event"):
		return finding.PCIeFatal, byDriver(driver)
	case driver == "mlx5_core" && slices.ContainsFunc(mlx5Fatal, func(words string) bool { return has(message, words) }):
		return finding.NICFatal, ""
	}
	return "", ""
}

// byDriver tells what a device is from its driver alone. On a live host, sysfs corrects that.
func byDriver(driver string) (detail string) {
	switch driver {
	case "nvidia", "nvidia-nvswitch", "amdgpu", "mlx5_core", "efa", "bnxt_en", "ice", "ionic":
		return ""
	case "pcieport", "pci", "vfio-pci":
		return finding.DetailUnknown
	}
	return finding.DetailElsewhere
}

// fileSystems has what each says as it stops taking writes, after its prefix and the device's name.
var fileSystems = map[string][]string{
	"EXT4-fs (":           {"Remounting filesystem read-only", "shut down requested"},
	"XFS (":               {"Shutting down filesystem", "has been shut down due to log error"},
	"BTRFS info (device ": {"forced readonly"},
}

func storage(message []byte) Event {
	if rest, found := cut(message, "nvme "); found {
		name, rest, _ := bytes.Cut(rest, []byte(": "))
		if starts(rest, "Disabling device after reset failure") || starts(rest, "Removing after probe failure") {
			return Event{Code: finding.NVMeDead, Disk: string(name)}
		}
	}
	for prefix, failures := range fileSystems {
		rest, found := cut(message, prefix)
		if !found {
			continue
		}
		inside, rest, _ := bytes.Cut(rest, []byte("): "))
		name, _ := firstWord(inside) // btrfs adds its state
		// Other lines quote the names of files, and a tenant chooses those.
		if !bytes.ContainsAny(rest, `"'#`) && slices.ContainsFunc(failures, func(words string) bool { return has(rest, words) }) {
			return fileSystemFailed(string(bytes.TrimSuffix(name, []byte(":"))))
		}
	}
	return Event{}
}

func fileSystemFailed(disk string) Event {
	event := Event{Code: finding.FileSystemFailed, Disk: disk}
	if Attached(disk) {
		event.Detail = finding.DetailElsewhere
	}
	return event
}

// Attached reports whether a block device's name is that of a file or of a volume on the network.
func Attached(disk string) bool {
	return slices.ContainsFunc([]string{"loop", "rbd", "nbd", "drbd"}, func(kind string) bool { return strings.HasPrefix(disk, kind) })
}

func (p *parser) memory(message []byte) (code, detail string) {
	switch {
	case starts(message, "EDAC MC") && has(message, "page:0x"):
		_, rest, _ := bytes.Cut(message, []byte(": "))
		if _, rest, _ = decimal(rest); starts(rest, " UE ") {
			return finding.MemoryUncorrected, ""
		} else if starts(rest, " CE ") {
			return finding.MemoryCorrected, ""
		}
	case starts(message, "mce: Uncorrected hardware memory error in user-access"),
		starts(message, "Memory failure: 0x") && has(message, ": recovery action for "):
		return finding.MemoryUncorrected, ""
	case starts(message, "mce: [Hardware Error]: CPU ") && has(message, ": Machine Check Exception: "):
		return finding.MachineCheck, ""
	case starts(message, "[Hardware Error]: event severity: fatal"): // only the table of the last boot's errors has no number
		return finding.MachineCheck, finding.DetailLastBoot
	case starts(message, "{"):
		_, rest, _ := decimal(message[1:])
		if rest, found := cut(rest, "}[Hardware Error]:"); found {
			return p.firmwareRecord(unindented(rest)), ""
		}
	}
	return "", ""
}

// firmwareRecord reads a record in which each section has its severity on one line, and its kind on a later one.
// A PCIe section is left to the lines that follow it, which name the device.
func (p *parser) firmwareRecord(line []byte) (code string) {
	if _, severity, found := bytes.Cut(line, []byte(", type: ")); found && starts(line, "Error ") {
		p.severity = string(severity)
	}
	section, found := cut(line, "section_type: ")
	uncorrected := p.severity == "recoverable" || p.severity == "fatal"
	switch {
	case !found:
	case starts(section, "memory error") && uncorrected:
		return finding.MemoryUncorrected
	case starts(section, "memory error") && p.severity == "corrected":
		return finding.MemoryCorrected
	case has(section, "processor error") && uncorrected:
		return finding.MachineCheck
	}
	return ""
}
