package sysfs

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

const netClass = "/sys/class/net"

// blueFields are the values of hca_type for NVIDIA's DPUs.
var blueFields = []string{"MT41682", "MT41686", "MT41692"}

// roles tells the cards that manage a host from those that carry its jobs' traffic.
type roles struct {
	// routed are the network interfaces that carry the default route.
	routed     []string
	gpus, nics []*function
}

func (r *Reader) roles(present []*function) (all roles) {
	for _, f := range present {
		if f.isGPU() {
			all.gpus = append(all.gpus, f)
		} else if f.isNIC() {
			all.nics = append(all.nics, f)
		}
	}
	if name := r.defaultInterface(); name != "" {
		all.routed = []string{name}
	}
	// A bond, a bridge or a VLAN has a link to each interface below it.
	for i := 0; i < len(all.routed) && i < 32; i++ {
		entries, _ := r.list(netClass, all.routed[i])
		for _, entry := range entries {
			if lower, found := strings.CutPrefix(entry, "lower_"); found {
				all.routed = append(all.routed, lower)
			}
		}
	}
	return all
}

// defaultInterface goes by the lowest metric: RoCE ports often have default routes of their own behind it.
func (r *Reader) defaultInterface() (name string) {
	const iface, destination, metric, mask = 0, 1, 6, 7
	table, _ := r.ofInit("net/route") // without it, no port is left out for its route
	lowest := uint64(math.MaxUint64)
	for line := range strings.Lines(table) {
		if route := strings.Fields(line); len(route) > mask && route[destination] == "00000000" && route[mask] == "00000000" {
			if cost, _ := strconv.ParseUint(route[metric], 10, 32); cost < lowest {
				name, lowest = route[iface], cost
			}
		}
	}
	return name
}

// manages goes by a card's place only where the host tells that of its GPUs, which many virtual machines do not.
func (all roles) manages(r *Reader, c card) bool {
	i := slices.IndexFunc(all.nics, func(f *function) bool { return f.address == c.address })
	switch {
	case slices.ContainsFunc(c.interfaces, func(name string) bool { return slices.Contains(all.routed, name) }):
		return true
	case i < 0 || len(all.gpus) == 0 || all.besideGPU(all.nics[i]):
		return false
	case !slices.ContainsFunc(all.gpus, func(gpu *function) bool {
		return gpu.numaNode == all.nics[i].numaNode || gpu.numaNode == "-1" || gpu.numaNode == ""
	}):
		return all.nics[i].numaNode != ""
	}
	return slices.ContainsFunc(all.nics, all.besideGPU) && slices.Contains(blueFields, r.optional(c.folder, "hca_type"))
}

// besideGPU reports whether a card is on the same PCIe switch as a GPU: behind the same root port and upstream port.
func (all roles) besideGPU(nic *function) bool {
	return len(nic.path) >= 2 && slices.ContainsFunc(all.gpus, func(gpu *function) bool {
		return len(gpu.path) >= 2 && slices.Equal(gpu.path[:2], nic.path[:2])
	})
}
