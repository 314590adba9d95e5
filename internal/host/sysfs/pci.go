package sysfs

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const pciDevices = "/sys/bus/pci/devices"

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// function is one PCI function. It does not change while it is on the bus.
type function struct {
	address, vendor, class, numaNode string
	virtual                          bool
	// path has the addresses of the bridges that lead to it, from the root port on.
	path []string
}

// slot is the address without the function, as findings have it.
func slot(address string) string { return address[:len(address)-len(".0")] }

// isAMDGPU takes accelerators and GPUs without a display, which leaves out the graphics in a processor.
func (f *function) isAMDGPU() bool {
	return f.vendor == "0x1002" && (strings.HasPrefix(f.class, "0x12") || strings.HasPrefix(f.class, "0x038"))
}

func (f *function) isNVIDIAGPU() bool {
	return f.vendor == "0x10de" && strings.HasPrefix(f.class, "0x03")
}

func (f *function) isGPU() bool { return !f.virtual && (f.isAMDGPU() || f.isNVIDIAGPU()) }

func (f *function) isNIC() bool {
	return !f.virtual && (strings.HasPrefix(f.class, "0x02") || strings.HasPrefix(f.class, "0x0c06"))
}

// servesJobs is true for GPUs, NVSwitches and network cards.
func (f *function) servesJobs() bool {
	return f.isGPU() || f.isNIC() || (f.vendor == "0x10de" && strings.HasPrefix(f.class, "0x0680"))
}

// bus returns the functions that are there now, by address.
func (r *Reader) bus() (present []*function, err error) {
	addresses, err := r.list(pciDevices)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, address := range addresses {
		f := r.functions[address]
		if f == nil || f.vendor == "" {
			if !pciAddress.MatchString(address) {
				continue
			}
			f = r.describe(address)
			r.functions[address] = f
		}
		present = append(present, f)
	}
	return present, err
}

func (r *Reader) describe(address string) *function {
	f := &function{
		address: address, vendor: r.optional(pciDevices, address, "vendor"), class: r.optional(pciDevices, address, "class"),
		numaNode: r.optional(pciDevices, address, "numa_node"), virtual: r.exists(pciDevices, address, "physfn"),
	}
	link, _ := os.Readlink(r.join(path.Join(pciDevices, address)))
	for element := range strings.SplitSeq(path.Dir(link), "/") {
		if pciAddress.MatchString(element) {
			f.path = append(f.path, element)
		}
	}
	return f
}

func (r *Reader) passedThrough(f *function) bool {
	return strings.Contains(r.target(pciDevices, f.address, "driver"), "vfio")
}

// served returns the slots of the GPUs and cards that are at a slot, or behind it. Known is false if the bus never had it.
func (r *Reader) served(at string) (slots []string, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	here := func(address string) bool { return slot(address) == at }
	for _, f := range r.functions {
		known = known || here(f.address)
		if f.servesJobs() && (here(f.address) || slices.ContainsFunc(f.path, here)) && !slices.Contains(slots, slot(f.address)) {
			slots = append(slots, slot(f.address))
		}
	}
	return slots, known
}

// placeOnBus names the one device behind a bridge, so that the lines about both make one finding.
func (r *Reader) placeOnBus(event kernlog.Event) kernlog.Event {
	slots, known := r.served(event.Device)
	if !known {
		_, _ = r.bus() // without it, the event stays as the log has it
		slots, known = r.served(event.Device)
	}
	switch {
	case !known:
	case len(slots) == 0:
		event.Detail = finding.DetailElsewhere
	case len(slots) == 1:
		event.Detail, event.Device = "", slots[0]
	default:
		event.Detail = ""
	}
	return event
}

// readPCIe reads the error counters of the GPUs and the network cards, and of the bridges that lead to them.
func (r *Reader) readPCIe(devices *health.Devices) {
	const source = v1alpha1.FaultSourcePCIe
	present, err := r.bus()
	if failed(err) {
		devices.CannotTell(source, err)
	}
	var watched []string
	for _, f := range present {
		if f.servesJobs() {
			watched = append(append(watched, f.path...), f.address)
		}
	}
	slices.Sort(watched)
	for _, address := range slices.Compact(watched) {
		file := path.Join(pciDevices, address, "aer_dev_fatal")
		fatal, err := r.total(file, "TOTAL_ERR_FATAL ")
		if failed(err) {
			devices.CannotTell(source, err)
		} else if err == nil {
			corrected, _ := r.total(path.Join(pciDevices, address, "aer_dev_correctable"), "TOTAL_ERR_COR ") // it is only counted
			devices.Corrected[source] += corrected
		}
		if fatal > 0 {
			devices.Counts = append(devices.Counts, health.Count{File: file, Errors: fatal, Event: r.placeOnBus(kernlog.Event{
				Code: finding.PCIeFatal, Device: slot(address), Text: fmt.Appendf(nil, "%s has counted %d fatal PCIe errors", address, fatal),
			})})
		}
	}
}

func (r *Reader) total(file, word string) (uint64, error) {
	content, err := r.text(file)
	if err != nil {
		return 0, err
	}
	return field(file, content, word)
}
