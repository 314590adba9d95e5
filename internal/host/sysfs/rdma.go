package sysfs

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpuward/gpuward/internal/host/health"
)

const rdmaClass = "/sys/class/infiniband"

// Network looks at the InfiniBand, RoCE and EFA ports.
func (r *Reader) Network() (network health.Network) {
	names, err := r.list(rdmaClass)
	if failed(err) {
		return health.Network{Unreadable: true, Unknown: []string{err.Error()}}
	}
	network.Unloaded = err != nil
	present, _ := r.bus() // PCIe's check reports that
	roles := r.roles(present)
	var listed []string
	for _, name := range names {
		if folder := path.Join(rdmaClass, name); !r.exists(folder, "device/physfn") {
			listed = append(listed, r.readCard(folder, roles, &network))
		}
	}
	// Only in this mode does a device that a pod has leave the host's list.
	exclusive := r.optional("/sys/module/ib_core/parameters/netns_mode") == "N"
	for _, f := range present {
		if key := deviceKey(f.address); f.isNIC() && !slices.Contains(listed, key) &&
			(r.passedThrough(f) || (exclusive && r.exists(pciDevices, f.address, "driver"))) {
			network.Lent = append(network.Lent, key)
		}
	}
	return network
}

func deviceKey(address string) string { return strings.TrimSuffix(address, ".0") }

// card is one RDMA device.
type card struct {
	folder string
	// address is empty for a device in software.
	address    string
	interfaces []string
}

func (r *Reader) readCard(folder string, roles roles, network *health.Network) (device string) {
	c, device := card{folder: folder}, health.Clip(path.Base(folder), 24)
	parent, _ := filepath.EvalSymlinks(r.join(folder + "/device")) // a device in software has none
	if address := filepath.Base(parent); pciAddress.MatchString(address) {
		c.address, device = address, deviceKey(address)
	}
	c.interfaces, _ = r.list(folder, "device/net") // EFA has none
	if parent := r.optional(folder, "parent"); parent != "" {
		c.interfaces = []string{parent}
	}
	numbers, err := r.list(folder, "ports")
	if failed(err) {
		network.Unknown, numbers = append(network.Unknown, err.Error()), []string{"1"}
	}
	for _, number := range numbers[:min(len(numbers), health.MaxPorts-len(network.Ports))] {
		port := health.Port{Key: strings.TrimSuffix(device+"/"+number, "/1"), Device: device, Name: path.Base(folder) + "/" + number}
		err := r.readState(c, number, &port)
		if port.Up && roles.manages(r, c) {
			r.management.Store(port.Key, true)
		}
		_, port.Management = r.management.Load(port.Key)
		if err == nil && port.Up && !port.Management {
			err = r.readCounters(c, number, &port)
		}
		if err != nil && !port.Management {
			network.Unknown = append(network.Unknown, err.Error())
		}
		network.Ports = append(network.Ports, port)
	}
	return device
}

// readState reads values such as `4: ACTIVE` and `5: LinkUp`.
func (r *Reader) readState(c card, number string, port *health.Port) error {
	folder := path.Join(c.folder, "ports", number)
	value, err := r.text(folder, "state")
	_, state, _ := strings.Cut(value, ": ")
	switch state {
	case "ACTIVE", "ACTIVE_DEFER":
		port.State, port.Up = state, true
		// EFA's driver calls every port active.
		if len(c.interfaces) == 1 && r.optional(folder, "link_layer") == "Unknown" && r.optional(netClass, c.interfaces[0], "carrier") == "0" {
			port.State, port.Up = "without a carrier", false
		}
	case "DOWN", "INIT", "ARMED":
		_, physical, _ := strings.Cut(r.optional(folder, "phys_state"), ": ")
		port.State = strings.TrimSuffix(state+", "+health.Clip(physical, 32), ", ")
		port.Training = state != "DOWN" || physical == "Polling" || physical == "PortConfigurationTraining"
	default:
		return cmp.Or(err, fmt.Errorf("%s/state has %.40q, which is no state", folder, value))
	}
	return nil
}

// readCounters also reads the rate, as in `400 Gb/sec (4X NDR)`. A file that fails costs only its own check, unless the
// device has stopped answering.
func (r *Reader) readCounters(c card, number string, port *health.Port) (first error) {
	folder := path.Join(c.folder, "ports", number)
	rate, err := r.text(folder, "rate")
	if failed(err) {
		first = err
	}
	gigabits, _, _ := strings.Cut(rate, " ")
	whole, _ := strconv.ParseUint(strings.TrimSuffix(gigabits, ".5"), 10, 32) // 0 stands for unknown
	port.Rate, port.Counters = float64(whole), map[string]uint64{}
	files := []string{path.Join(folder, "counters", health.LinkDowned)}
	if len(c.interfaces) == 1 && r.optional(folder, "link_layer") == "Ethernet" {
		files = append(files, path.Join(netClass, c.interfaces[0], health.CarrierChanges))
	}
	vendors, _ := r.list(folder, "hw_counters") // most of these are another vendor's
	for _, limit := range health.Limits {
		if limit.Folder == "counters" || slices.Contains(vendors, limit.Counter) {
			files = append(files, path.Join(folder, limit.Folder, limit.Counter))
		}
	}
	for _, file := range files {
		if errors.Is(err, errHung) {
			break
		}
		if err = r.readCounter(file, port); failed(err) {
			first = cmp.Or(first, err)
		}
	}
	return first
}

func (r *Reader) readCounter(file string, port *health.Port) error {
	if _, refused := r.refused.Load(file); refused {
		return nil
	}
	value, err := r.text(file)
	switch {
	case errors.Is(err, syscall.EINVAL), strings.HasPrefix(value, "N/A"):
		r.refused.Store(file, true)
		return nil
	case err != nil:
		return err
	}
	count, err := parseNumber(file, value)
	if err == nil {
		port.Counters[path.Base(file)] = count
	}
	return err
}

// WentDown reports whether a port has counted a loss of its link, which shows that it has been up.
func (r *Reader) WentDown(port health.Port) bool {
	name, number, _ := strings.Cut(port.Name, "/")
	count, _ := r.number(rdmaClass, name, "ports", number, "counters", health.LinkDowned)
	return count > 0
}
