package fakesys_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuward/gpuward/dev/internal/fakesys"
	"github.com/gpuward/gpuward/internal/cli/scan"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/node/stack"
)

func TestMemoryAndPCIe(t *testing.T) {
	const fatal = ": PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer, (Requester ID)"
	gpu, drive := fakesys.Slot(0, 0), fakesys.Function{Address: "0000:02:00.0", Class: "0x010802", Vendor: "0x144d", Driver: "nvme", Behind: []string{"0000:00:03.0"}}
	playAll(t, true, map[string]story{
		"a machine without any of this": {"", func(m *machine) {
			m.Remove("/sys")
			m.Remove("/proc")
			m.Write("/sys/bus/pci/devices/.empty", "")
			m.memory = health.Memory{}
		}},
		"an uncorrected error": {"memory-uncorrected=human", func(m *machine) { m.Write(fakesys.MemoryController+"ue_count", 1) }},
		"corrected ones":       {"", func(m *machine) { m.Write(fakesys.MemoryController+"ce_count", 100000); m.SetAER(gpu.Address, 5000, 0) }},
		"a count that cannot be read": {"pcie-fatal/0000:13:00=reboot unknown:memory", func(m *machine) {
			m.Write(fakesys.MemoryController+"ue_count", "")
			m.SetAER(gpu.Address, 0, 1)
		}},
		"a fatal error on the bridge above a GPU": {"pcie-fatal/0000:13:00=reboot", func(m *machine) {
			m.SetAER(gpu.Behind[2], 0, 1)
			m.log("pcieport " + gpu.Behind[2] + fatal)
		}},
		"on the root port of a GPU and a card": {"pcie-fatal/0000:10:01=reboot", func(m *machine) { m.log("pcieport " + gpu.Behind[0] + fatal) }},
		"on a card that then leaves the bus": {"pcie-fatal/0000:14:00=reboot", func(m *machine) {
			m.Remove("/sys/bus/pci/devices/" + fakesys.NIC(0).Address)
			m.log("pcieport " + fakesys.NIC(0).Behind[2] + ": AER: device recovery failed")
		}},
		"on the way to a drive": {"pcie-fatal:elsewhere/0000:00:03=none", func(m *machine) {
			m.Add(drive)
			m.SetAER(drive.Behind[0], 0, 1)
			m.log("pcieport 0000:00:03.0: DPC: containment event, status:0x1f01 source:0x0000")
		}},
	})
}

func TestOnlyTheHostsOwnDisksCount(t *testing.T) {
	const failed, tenants = "filesystem-failed=human", "filesystem-failed:elsewhere=none"
	const volume = "/var/lib/kubelet/pods/0a/volumes/kubernetes.io~csi/pvc-1/mount"
	mounted := func(line string) func(*machine) { return func(m *machine) { m.Mount("40 25 " + line) } }
	playAll(t, true, map[string]story{
		"a dead controller": {"nvme-dead/0000:02:00=human", func(m *machine) {
			m.log("nvme nvme0: Disabling device after reset failure: -19")
			m.Write("/sys/class/nvme/nvme0/state", "dead")
		}},
		"one that resets": {"", func(m *machine) { m.Write("/sys/class/nvme/nvme0/state", "resetting") }},
		"one on the network": {"nvme-dead:elsewhere=none", func(m *machine) {
			m.AddNVMe("nvme1", "traddr=192.0.2.1,trsvcid=4420", "Array")
			m.Write("/sys/class/nvme/nvme1/transport", "tcp")
			m.Write("/sys/class/nvme/nvme1/state", "dead")
		}},
		"a cloud's volume": {"nvme-dead:elsewhere/0000:00:1f=none", func(m *machine) {
			m.AddNVMe("nvme1", "0000:00:1f.0", "Amazon Elastic Block Store")
			m.Write("/sys/class/nvme/nvme1/state", "dead")
		}},
		"a file system that the kernel made read-only": {failed, mounted("9:0 / /scratch rw,noatime - ext4 /dev/md0 ro,errors=remount-ro")},
		"or stopped": {failed, mounted("9:0 / /scratch rw,noatime - ext4 /dev/md0 rw,emergency_ro")},
		"the kubelet's, however it got read-only": {failed, mounted("9:0 / /var ro - xfs /dev/md0 ro")},
		"one that is meant to be":                 {"", mounted("259:1 / /usr ro,relatime - ext4 /dev/nvme0n1p1 ro")},
		"a read-only view of the root":            {"", mounted("259:2 /etc /mnt/etc ro,relatime - ext4 /dev/nvme0n1p2 rw")},
		"a snap":                                  {"", mounted("7:0 / /snap/core/1 ro,nodev - squashfs /dev/loop0 ro")},
		"a tenant's volume":                       {"", mounted("8:16 / " + volume + " rw - ext4 /dev/sdb ro")},
		"the line about that": {tenants, func(m *machine) {
			mounted("8:16 / " + volume + " rw - ext4 /dev/sdb rw")(m)
			m.log("EXT4-fs (sdb): Remounting filesystem read-only")
		}},
		"the line about the root, whose mount shows nothing": {failed, func(m *machine) { m.log("EXT4-fs (nvme0n1p2): Remounting filesystem read-only") }},
		"the line about a logical volume": {failed, func(m *machine) {
			mounted("253:3 / /data rw - xfs /dev/mapper/vg-data rw")(m)
			m.Write("/sys/class/block/dm-3/dev", "253:3")
			m.log("XFS (dm-3): Filesystem has been shut down due to log error (0x2).")
		}},
	})
}

func TestAMDGPUs(t *testing.T) {
	gpu := fakesys.AMDGPU(0)
	pages := func(count int, flag string) func(*machine) {
		return func(m *machine) {
			m.Write(gpu+"ras/gpu_vram_bad_pages", strings.Repeat("0x00000001 : 0x00001000 : "+flag+"\n", count))
		}
	}
	playAll(t, true, map[string]story{
		"one leaves the bus":               {"gpu-lost/0000:13:00=reboot", func(m *machine) { m.Remove(gpu) }},
		"all do":                           {"gpu-lost/0000:13:00=reboot gpu-lost/0000:1b:00=reboot", func(m *machine) { m.Remove(gpu); m.Remove(fakesys.AMDGPU(1)) }},
		"one loses its driver":             {"gpu-lost/0000:13:00=reboot", func(m *machine) { m.Remove(gpu + "unique_id"); m.Remove(gpu + "driver") }},
		"one has no id":                    {"", func(m *machine) { m.Write(gpu+"unique_id", "") }},
		"uncorrectable errors":             {"amdgpu-errors/0000:13:00=reboot", func(m *machine) { m.Write(gpu+"ras/gfx_err_count", "ue: 1\nce: 0") }},
		"correctable and deferred ones":    {"", func(m *machine) { m.Write(gpu+"ras/umc_err_count", "ue: 0\nce: 900\nde: 1") }},
		"a block that gives no answer":     {"unknown:gpus", func(m *machine) { m.Write(gpu+"ras/umc_err_count", "Query currently inaccessible") }},
		"a page that could not be retired": {"amdgpu-retirement-failed/0000:13:00=human", pages(1, "F")},
		"pages below one for each 100 MiB": {"", pages(1965, "R")},
		"pages at that limit":              {"amdgpu-bad-pages/0000:13:00=human", pages(1966, "R")},
		"pages at the module's own limit": {"amdgpu-bad-pages/0000:13:00=human", func(m *machine) {
			m.Write("/sys/module/amdgpu/parameters/bad_page_threshold", 10)
			pages(10, "P")(m)
		}},
	})
}

func TestPartitionsChangeOnlyWhatMustBeAllocatable(t *testing.T) {
	m := newMachine(t)
	m.Write(fakesys.AMDGPU(0)+"current_compute_partition", "CPX")
	m.pass(5 * time.Minute)
	gpus := m.memory.Report(nil).GPUs
	for offer, short := range map[[2]string]bool{
		{"amd.com/spx_nps1", "amd.com/cpx_nps4"}: false, {"amd.com/gpu", "amd.com/nic"}: false, {"amd.com/nic", "amd.com/cpx_nps4"}: true,
	} {
		node := &corev1.Node{}
		node.Status.Allocatable = corev1.ResourceList{corev1.ResourceName(offer[0]): resource.MustParse("1"), corev1.ResourceName(offer[1]): resource.MustParse("8")}
		if got := stack.Short(node, "amd.com/gpu", stack.Expect(gpus)); (got.Wanted > 0) != short || len(gpus) != 2 || m.summary() != "" {
			t.Errorf("with %v: %v; the GPUs are %v, and the findings %q", offer, got, gpus, m.summary())
		}
	}
}

func TestAScanNeedsNoMemoryAndNoNVML(t *testing.T) {
	m := newMachine(t)
	m.Write("/dev/kmsg", "")
	m.SetLink("mlx5_0", false)
	scanner := scan.Machine{Root: hostfs.Root(m.Root), Timeout: time.Minute}
	if report := scanner.Scan(t.Context()); len(report.Findings)+len(report.Unknown) > 0 || len(report.GPUs) != 2 || report.RDMAPorts != 1 {
		t.Fatalf("with a port that was never up: %+v", report)
	}
	m.Write(port+"counters/link_downed", 1)
	m.Write(fakesys.MemoryController+"ue_count", 1)
	m.Write("/dev/kmsg", "4,1,5000000,-;EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0 page:0x12 offset:0x0 grain:32)")
	var codes []string
	for _, f := range scanner.Scan(t.Context()).Findings {
		codes = append(codes, fmt.Sprint(f.Code, f.Incidents))
	}
	if !slices.Equal(codes, []string{"memory-uncorrected1", "port-down0"}) {
		t.Errorf("the findings and their incidents: %v", codes)
	}
}
