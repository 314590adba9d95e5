package sysfs

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const nvmeClass = "/sys/class/nvme"

func (r *Reader) readNVMe(devices *health.Devices) {
	controllers, err := r.list(nvmeClass)
	if failed(err) {
		devices.CannotTell(v1alpha1.FaultSourceDisks, err)
	}
	for _, name := range controllers {
		if state, err := r.text(nvmeClass, name, "state"); failed(err) {
			devices.CannotTell(v1alpha1.FaultSourceDisks, err)
		} else if state == "dead" {
			dead := kernlog.Event{Code: finding.NVMeDead, Disk: name, Text: []byte("the NVMe controller " + name + " is dead")}
			devices.Failed = append(devices.Failed, r.placeController(dead))
		}
	}
}

// cloudVolumes begin the models of network disks that a cloud shows as NVMe drives. Most are tenants' volumes, and for
// the host's own the file system tells.
var cloudVolumes = []string{"Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator"}

func (r *Reader) placeController(event kernlog.Event) kernlog.Event {
	name := path.Base(event.Disk)
	if address := r.optional(nvmeClass, name, "address"); pciAddress.MatchString(address) {
		event.Device = slot(address)
	}
	transport, model := cmp.Or(r.optional(nvmeClass, name, "transport"), "pcie"), r.optional(nvmeClass, name, "model")
	if transport != "pcie" || slices.ContainsFunc(cloudVolumes, func(volume string) bool { return strings.HasPrefix(model, volume) }) {
		event.Detail = finding.DetailElsewhere
	}
	return event
}

// tenantFolders are where the kubelet and the container runtimes mount what belongs to pods, wherever their roots are.
var tenantFolders = []string{
	"/kubelet/pods/", "/kubelet/plugins/", "/volumes/kubernetes.io~", "/volume-subpaths/", "/plugins/kubernetes.io/",
	"/io.containerd.", "/containers/storage/overlay", "/kata-containers/",
}

const kubeletFolder = "/var/lib/kubelet/"

// ownMounts returns the first mount of each file system that is the host's own, and the one that has the kubelet's files.
func (r *Reader) ownMounts() (own []*mountinfo.Info, kubelet *mountinfo.Info, err error) {
	content, err := r.ofInit("mountinfo")
	if err != nil {
		return nil, nil, err
	}
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(content), nil)
	for _, m := range mounts {
		if strings.HasPrefix(kubeletFolder, strings.TrimSuffix(m.Mountpoint, "/")+"/") && (kubelet == nil || len(m.Mountpoint) >= len(kubelet.Mountpoint)) {
			kubelet = m
		}
		onDisk := slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs"}, m.FSType) && !kernlog.Attached(path.Base(m.Source))
		if onDisk && !slices.ContainsFunc(tenantFolders, func(folder string) bool { return strings.Contains(m.Mountpoint, folder) }) &&
			(m == kubelet || !slices.ContainsFunc(own, func(first *mountinfo.Info) bool { return first.Major == m.Major && first.Minor == m.Minor })) {
			own = append(own, m)
		}
	}
	return own, kubelet, err
}

// readMounts tells a failure from a mount that is meant to be read-only: the kernel changes the file system, and leaves
// the mount as it was asked for. In Linux 6.12 ext4 changes neither, and only the log tells.
func (r *Reader) readMounts(devices *health.Devices) {
	own, kubelet, err := r.ownMounts()
	if failed(err) {
		devices.CannotTell(v1alpha1.FaultSourceDisks, err)
	}
	for _, m := range own {
		has := func(options, option string) bool { return slices.Contains(strings.Split(options, ","), option) }
		readOnly := has(m.VFSOptions, "ro") && (has(m.Options, "rw") || m == kubelet)
		if readOnly || has(m.VFSOptions, "emergency_ro") || has(m.VFSOptions, "shutdown") {
			text := fmt.Appendf(nil, "the file system on %s, at %s, takes no writes", m.Source, m.Mountpoint)
			devices.Failed = append(devices.Failed, kernlog.Event{Code: finding.FileSystemFailed, Text: text})
		}
	}
}

// placeFileSystem goes by the device's numbers too, since a mount's source may be another name for it.
func (r *Reader) placeFileSystem(event kernlog.Event) kernlog.Event {
	own, _, err := r.ownMounts()
	numbers := r.optional("/sys/class/block", path.Base(event.Disk), "dev")
	mapped := r.optional("/sys/class/block", path.Base(event.Disk), "dm/name")
	if err == nil && !slices.ContainsFunc(own, func(m *mountinfo.Info) bool {
		return path.Base(m.Source) == event.Disk || path.Base(m.Source) == mapped || fmt.Sprint(m.Major, ":", m.Minor) == numbers
	}) {
		event.Detail = finding.DetailElsewhere
	}
	return event
}
