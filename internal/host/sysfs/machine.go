package sysfs

import "github.com/gpuward/gpuward/internal/text"

// Machine returns what the firmware tells of the server, by the names of the kernel's DMI files.
func (r *Reader) Machine() map[string]string {
	machine := map[string]string{}
	for _, name := range []string{"sys_vendor", "product_name", "product_serial", "chassis_serial", "board_serial", "bios_version"} {
		if value := text.Line(r.optional("/sys/class/dmi/id", name), 96); value != "" {
			machine[name] = value
		}
	}
	return machine
}
