package sysfs

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// AMD reads the host's Instinct GPUs. It returns false for a host that has none, or has NVIDIA's too. With had, a
// host whose GPUs have all left the bus still counts.
func (r *Reader) AMD(had bool) (health.Probe, bool) {
	present, err := r.bus()
	probe := health.Probe{AMD: true}
	for _, f := range present {
		switch {
		case !f.isGPU():
		case f.isNVIDIAGPU():
			return health.Probe{}, false
		case r.passedThrough(f):
			probe.Bus.GPUs = append(probe.Bus.GPUs, v1alpha1.GPU{Address: slot(f.address), Passthrough: true})
		default:
			probe.Bus.GPUs = append(probe.Bus.GPUs, v1alpha1.GPU{Address: slot(f.address)})
			probe.Devices = append(probe.Devices, r.readAMD(f))
		}
	}
	if err != nil {
		probe.Unknown = err.Error()
	}
	// Only AMD's own build of the driver has a version. The kernel's goes with the kernel.
	probe.DriverVersion = cmp.Or(r.optional("/sys/module/amdgpu/version"), r.optional("/proc/sys/kernel/osrelease"))
	return probe, had || len(probe.Bus.GPUs) > 0
}

// readAMD leaves xgmi_error alone, since reading that clears it.
func (r *Reader) readAMD(f *function) health.Device {
	folder, d := path.Join(pciDevices, f.address), health.Device{GPU: v1alpha1.GPU{Address: slot(f.address)}}
	id, err := r.text(folder, "unique_id")
	switch {
	case failed(err): // as during a reset
		d.Silent = err.Error()
		return d
	case err != nil && r.target(folder, "driver") != "amdgpu":
		d.Silent = "the amdgpu driver has not taken the GPU at " + d.Address
		return d
	}
	d.UUID, d.Serial = "GPU-"+cmp.Or(id, d.Address), r.optional(folder, "serial_number")
	d.Model = cmp.Or(r.optional(folder, "product_name"), "AMD Instinct "+strings.TrimPrefix(r.optional(folder, "device"), "0x"))
	d.MIG = cmp.Or(r.optional(folder, "current_compute_partition"), "SPX") != "SPX"
	d.Readings.VBIOS = r.optional(folder, "vbios_version")
	var rasErr, pagesErr error
	d.Readings.RAS, rasErr = r.readRAS(folder)
	d.Readings.BadPages, pagesErr = r.readBadPages(folder)
	for _, err := range []error{rasErr, pagesErr} {
		if failed(err) {
			d.Readings.Failed = append(d.Readings.Failed, err.Error())
		}
	}
	return d
}

// readRAS returns nothing if a block cannot be read, unless another shows a fault: a part of the counts proves no cure.
func (r *Reader) readRAS(folder string) (*health.RAS, error) {
	files, failure := r.list(folder, "ras")
	var ras health.RAS
	for _, name := range files {
		if file := path.Join(folder, "ras", name); strings.HasSuffix(name, "_err_count") {
			content, err := r.text(file)
			uncorrectable, unparsed := field(file, content, "ue:")
			correctable, _ := field(file, content, "ce:") // it is only counted
			failure = cmp.Or(failure, err, unparsed)
			ras.Uncorrectable += uncorrectable
			ras.Correctable += correctable
		}
	}
	if failure != nil && ras.Uncorrectable == 0 {
		return nil, failure
	}
	return &ras, failure
}

// readBadPages reads lines such as `0x00000001 : 0x00001000 : R`.
func (r *Reader) readBadPages(folder string) (*health.BadPages, error) {
	content, err := r.text(folder, "ras/gpu_vram_bad_pages")
	if err != nil {
		return nil, err
	}
	pages := health.BadPages{All: strings.Count(content, " : ") / 2, Failed: strings.Count(content, " : F")}
	// Below zero, the driver allows one page for each 100 MiB.
	if pages.Limit, err = strconv.Atoi(r.optional("/sys/module/amdgpu/parameters/bad_page_threshold")); err != nil || pages.Limit < 0 {
		memory, _ := r.number(folder, "mem_info_vram_total") // without it there is no limit
		pages.Limit = int(memory / (100 << 20))
	}
	return &pages, nil
}
