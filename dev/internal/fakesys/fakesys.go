// Package fakesys stands in for the kernel's files about a host's hardware. The layouts are those of Linux 6.12: see its
// Documentation/ABI for PCI, InfiniBand, EDAC and NVMe, and Documentation/gpu/amdgpu.
package fakesys

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gpuward/gpuward/internal/host/hostfs"
)

// Tree is a host's root. It keeps its first error, so that a test can build a machine in a few lines.
type Tree struct {
	Root string
	mu   sync.Mutex
	err  error
}

// Err is the first error so far.
func (t *Tree) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

func (t *Tree) note(errs ...error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = cmp.Or(t.err, errors.Join(errs...))
}

// Write sets a file in one step, since the kernel never shows half a value.
func (t *Tree) Write(name string, value any) {
	file := filepath.Join(t.Root, name)
	t.note(os.MkdirAll(filepath.Dir(file), 0o755), hostfs.WriteFile(file, fmt.Appendln(nil, value)))
}

// Remove takes a file, a link or a folder away.
func (t *Tree) Remove(name string) { t.note(os.RemoveAll(filepath.Join(t.Root, name))) }

// Link makes a relative link that ends in the target's name, as sysfs does. Name's own path must have no link in it.
func (t *Tree) Link(name, target string) {
	up, err := filepath.Rel(path.Dir(name), path.Dir(target))
	relative := path.Join(up, path.Base(target))
	file := filepath.Join(t.Root, name)
	t.note(err, os.MkdirAll(filepath.Join(t.Root, target), 0o755), os.MkdirAll(filepath.Dir(file), 0o755))
	t.note(os.RemoveAll(file), os.Symlink(relative, file))
}

// Function is one PCI function.
type Function struct {
	Address, Vendor, Class, Driver string
	NUMANode                       int
	// Behind are the bridges that lead to it, from the root port on.
	Behind []string
}

// Folder is the function's place under /sys/devices.
func (f Function) Folder() string {
	return path.Join("/sys/devices/pci0000:00", path.Join(f.Behind...), f.Address)
}

// Add puts a function on the bus, with its bridges.
func (t *Tree) Add(f Function) {
	if last := len(f.Behind) - 1; last >= 0 {
		t.Add(Function{Address: f.Behind[last], Vendor: "0x1000", Class: "0x060400", Driver: "pcieport", NUMANode: f.NUMANode, Behind: f.Behind[:last]})
	}
	t.Write(f.Folder()+"/vendor", f.Vendor)
	t.Write(f.Folder()+"/class", f.Class)
	t.Write(f.Folder()+"/numa_node", f.NUMANode)
	t.Link(f.Folder()+"/driver", "/sys/bus/pci/drivers/"+f.Driver)
	t.Link("/sys/bus/pci/devices/"+f.Address, f.Folder())
	t.SetAER(f.Address, 0, 0)
}

// SetAER sets a function's counts of PCIe errors.
func (t *Tree) SetAER(address string, corrected, fatal int) {
	t.Write("/sys/bus/pci/devices/"+address+"/aer_dev_correctable", fmt.Sprintf("RxErr %d\nBadTLP 0\nTOTAL_ERR_COR %[1]d", corrected))
	t.Write("/sys/bus/pci/devices/"+address+"/aer_dev_fatal", fmt.Sprintf("Undefined 0\nDLP %d\nTOTAL_ERR_FATAL %[1]d", fatal))
}

// Slot is the i-th of some functions that sit in pairs of a GPU and a card behind PCIe switches. Card is 0 or 1.
func Slot(i, card int) Function {
	bus := 0x10 + 8*i
	at := func(offset, device int) string { return fmt.Sprintf("0000:%02x:%02x.0", bus+offset, device) }
	return Function{Address: at(3+card, 0), Behind: []string{at(0, 1), at(1, 0), at(2, card)}}
}

// NIC is the i-th ConnectX card.
func NIC(i int) Function {
	f := Slot(i, 1)
	f.Vendor, f.Class, f.Driver = "0x15b3", "0x020700", "mlx5_core"
	return f
}

// Port is the folder of an RDMA device's first port.
func Port(name string) string { return "/sys/class/infiniband/" + name + "/ports/1/" }

// AddCard adds an InfiniBand device with one active port, and the network interface ib-<name>.
func (t *Tree) AddCard(name string, f Function) {
	t.Add(f)
	folder := f.Folder() + "/infiniband/" + name
	t.Link("/sys/class/infiniband/"+name, folder)
	t.Link(folder+"/device", f.Folder())
	t.Link("/sys/class/net/ib-"+name, f.Folder()+"/net/ib-"+name)
	t.Write(folder+"/hca_type", "MT4129")
	t.Write(Port(name)+"link_layer", "InfiniBand")
	t.Write(Port(name)+"rate", "400 Gb/sec (4X NDR)")
	for _, counter := range []string{
		"counters/link_downed", "counters/link_error_recovery", "counters/symbol_error", "counters/port_rcv_errors",
		"counters/port_xmit_discards", "counters/local_link_integrity_errors", "counters/excessive_buffer_overrun_errors",
		"hw_counters/local_ack_timeout_err", "hw_counters/rnr_nak_retry_err", "hw_counters/roce_slow_restart",
	} {
		t.Write(Port(name)+counter, 0)
	}
	t.SetLink(name, true)
}

// SetLink plugs a port's cable in, or pulls it.
func (t *Tree) SetLink(name string, up bool) {
	if up {
		t.SetState(name, "4: ACTIVE", "5: LinkUp")
	} else {
		t.SetState(name, "1: DOWN", "2: Polling")
	}
}

// SetState takes the kernel's words.
func (t *Tree) SetState(name, state, physical string) {
	t.Write(Port(name)+"phys_state", physical)
	t.Write(Port(name)+"state", state)
}

// AMDGPU is the folder of the i-th AMD GPU.
func AMDGPU(i int) string { return "/sys/bus/pci/devices/" + Slot(i, 0).Address + "/" }

// AddAMDGPU adds the i-th MI300X, with an id of 16 hexadecimal digits.
func (t *Tree) AddAMDGPU(i int, id string) {
	f := Slot(i, 0)
	f.Vendor, f.Class, f.Driver = "0x1002", "0x120000", "amdgpu"
	t.Add(f)
	for name, value := range map[string]any{
		"device": "0x74a1", "unique_id": id, "serial_number": id[:12], "product_name": "AMD Instinct MI300X OAM",
		"mem_info_vram_total": 192 << 30, "current_compute_partition": "SPX", "xgmi_error": 0,
		"ras/umc_err_count": "ue: 0\nce: 0\nde: 0", "ras/gfx_err_count": "ue: 0\nce: 0", "ras/gpu_vram_bad_pages": "",
	} {
		t.Write(AMDGPU(i)+name, value)
	}
	t.Write("/sys/module/amdgpu/version", "6.10.5")
	t.Write("/sys/module/amdgpu/parameters/bad_page_threshold", -1)
}

// AddNVMe adds a live drive.
func (t *Tree) AddNVMe(name, address, model string) {
	for file, value := range map[string]string{"state": "live", "transport": "pcie", "address": address, "model": model} {
		t.Write("/sys/class/nvme/"+name+"/"+file, value)
	}
}

// MemoryController is the folder of the one that AddBasics adds.
const MemoryController = "/sys/devices/system/edac/mc/mc0/"

// AddBasics adds what any server has: a memory controller, a drive, and a root file system on that.
func (t *Tree) AddBasics() {
	t.Write(MemoryController+"ce_count", 0)
	t.Write(MemoryController+"ue_count", 0)
	t.AddNVMe("nvme0", "0000:02:00.0", "Simulated")
	t.Mount()
}

// Mount sets the host's mounts to its root and these further lines of mountinfo.
func (t *Tree) Mount(lines ...string) {
	root := "25 1 259:2 / / rw,relatime shared:1 - ext4 /dev/nvme0n1p2 rw,errors=remount-ro"
	t.Write("/proc/1/mountinfo", strings.Join(append([]string{root}, lines...), "\n"))
}
