package sysfs

import (
	"fmt"
	"path"
	"strings"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const edac = "/sys/devices/system/edac/mc"

// readMemory finds nothing where the firmware handles memory errors, and only the kernel's log tells of them.
func (r *Reader) readMemory(devices *health.Devices) {
	const source = v1alpha1.FaultSourceMemory
	controllers, err := r.list(edac)
	if failed(err) {
		devices.CannotTell(source, err)
	}
	for _, name := range controllers {
		if !strings.HasPrefix(name, "mc") {
			continue
		}
		corrected, _ := r.number(edac, name, "ce_count") // it is only counted
		devices.Corrected[source] += corrected
		if count, err := r.number(edac, name, "ue_count"); failed(err) {
			devices.CannotTell(source, err)
		} else if count > 0 {
			devices.Counts = append(devices.Counts, health.Count{File: path.Join(edac, name, "ue_count"), Errors: count, Event: kernlog.Event{
				Code: finding.MemoryUncorrected, Text: fmt.Appendf(nil, "memory controller %s has counted %d uncorrected errors", name, count),
			}})
		}
	}
}
