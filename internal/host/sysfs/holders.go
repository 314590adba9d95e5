package sysfs

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxHolders is the most that a report can list.
const maxHolders = 32

var (
	gpuDevice = regexp.MustCompile(`/dev/(nvidia[0-9]+|kfd)$`)
	// podGroup matches a pod's control group under either of the kubelet's drivers.
	podGroup = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})`)
)

// driverDaemons let go of the GPUs for a reset, or take part in it.
var driverDaemons = []string{"nvidia-persiste", "nv-fabricmanage"}

// GPUHolders returns a process for each pod that has a GPU open, and each such process of the host, but those of the given units.
func (r *Reader) GPUHolders(stopped []string) (holders []v1alpha1.GPUHolder) {
	processes, _ := r.list("/proc") // without it, the reset's own error tells
	for _, pid := range processes {
		if pid[0] < '0' || pid[0] > '9' || !r.hasGPUOpen(pid) {
			continue
		}
		name, groups := r.optional("/proc", pid, "comm"), r.optional("/proc", pid, "cgroup")
		holder := v1alpha1.GPUHolder{Process: text.Line(name, 32) + " (pid " + pid + ")"}
		if match := podGroup.FindStringSubmatch(groups); match != nil {
			holder.Pod = strings.ReplaceAll(match[1], "_", "-")
		}
		spared := slices.Contains(driverDaemons, name) || slices.ContainsFunc(stopped, func(unit string) bool { return strings.Contains(groups, "/"+unit) })
		known := holder.Pod != "" && slices.ContainsFunc(holders, func(other v1alpha1.GPUHolder) bool { return other.Pod == holder.Pod })
		if !spared && !known && len(holders) < maxHolders {
			holders = append(holders, holder)
		}
	}
	return holders
}

func (r *Reader) hasGPUOpen(pid string) bool {
	descriptors, _ := r.list("/proc", pid, "fd") // the process may have ended
	return slices.ContainsFunc(descriptors, func(fd string) bool {
		file, _ := os.Readlink(r.join(path.Join("/proc", pid, "fd", fd)))
		return strings.Contains(file, "/dev/") && gpuDevice.MatchString(file)
	})
}

// LoadedDriver is the version of NVIDIA's kernel module, which NVML may be unable to tell. It is empty if there is none.
func (r *Reader) LoadedDriver() string { return r.optional("/sys/module/nvidia/version") }
