package stack

import (
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// SharedSuffix is what a device plugin may add to a resource that it offers in replicas.
const SharedSuffix = ".shared"

// OtherNames begin the further names under which the resource's GPUs, or parts of them, are offered.
func OtherNames(resource string) []string {
	s := For(resource)
	switch {
	case resource != s.Domain+"/gpu":
		return nil
	case s.WholePrefix == "":
		return s.PartitionPrefixes
	}
	return append([]string{s.WholePrefix}, s.PartitionPrefixes...)
}

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// IsGPU reports whether a resource is a GPU of the same vendor as the pool's, or a share of one. The vendors that have
// a stack offer network cards under their domains too.
func IsGPU(name, resource string) bool {
	vendor, _, _ := strings.Cut(resource, "/")
	if gpu := vendor + "/gpu"; vendor == For(resource).Domain {
		return name == resource || strings.HasPrefix(name, gpu) || hasAnyPrefix(name, OtherNames(gpu))
	}
	return strings.HasPrefix(name, vendor+"/")
}

func whole(resource, name string) bool {
	prefix := For(resource).WholePrefix
	return name == resource || name == resource+SharedSuffix || (prefix != "" && strings.HasPrefix(name, prefix))
}

// names are those under which the Node offers the resource's GPUs, in order.
func names(node *corev1.Node, resource string) (found []corev1.ResourceName) {
	others := OtherNames(resource)
	for _, list := range []corev1.ResourceList{node.Status.Capacity, node.Status.Allocatable} {
		for name := range list {
			if string(name) == resource || string(name) == resource+SharedSuffix || hasAnyPrefix(string(name), others) {
				found = append(found, name)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// Advertises reports whether a device plugin has ever offered the resource on the Node, under any of its names.
func Advertises(node *corev1.Node, resource string) bool { return len(names(node, resource)) > 0 }

// Expected is the least that a Node should have allocatable.
type Expected struct {
	// Whole counts GPUs and their replicas, and Any counts parts of GPUs too.
	Whole, Any int
	// Passthrough is the share of the GPUs that virtual machines have, and that the device plugin may withdraw.
	Passthrough float64
}

// Expect takes the GPUs that an agent reports.
func Expect(gpus []v1alpha1.GPU) (e Expected) {
	for _, gpu := range gpus {
		switch {
		case gpu.Passthrough:
			e.Passthrough += 1 / float64(len(gpus))
		case gpu.MIG:
			e.Any = 1 // how many parts it has is up to its owner
		default:
			e.Whole++
		}
	}
	return e
}

// Shortfall is a resource of which too little is allocatable. Its zero value is none.
type Shortfall struct {
	Resource            corev1.ResourceName
	Allocatable, Wanted int
}

func (s Shortfall) String() string {
	return fmt.Sprintf("%d of %d %s are allocatable", s.Allocatable, s.Wanted, s.Resource)
}

// Short compares what is allocatable with what is expected, and with the capacity, which counts replicas and parts.
func Short(node *corev1.Node, resource string, expected Expected) Shortfall {
	var gpus, all int
	var withdrawn []Shortfall
	for _, name := range names(node, resource) {
		allocatable, capacity := node.Status.Allocatable[name], node.Status.Capacity[name]
		offer := Shortfall{name, int(allocatable.Value()), int(capacity.Value())}
		all += offer.Allocatable
		if whole(resource, string(name)) {
			gpus += offer.Allocatable
		}
		if offer.Allocatable < int(math.Round(float64(offer.Wanted)*(1-expected.Passthrough))) {
			withdrawn = append(withdrawn, offer)
		}
	}
	// For five minutes after a resource is renamed, or GPUs are partitioned anew, the kubelet keeps the old name's capacity.
	withdrawn = slices.DeleteFunc(withdrawn, func(s Shortfall) bool { return s.Allocatable == 0 && all > 0 })
	switch {
	case resource == "":
	case len(withdrawn) > 0:
		return withdrawn[0]
	case gpus < expected.Whole:
		return Shortfall{corev1.ResourceName(resource), gpus, expected.Whole}
	case all < expected.Any:
		return Shortfall{corev1.ResourceName(resource), all, expected.Any}
	}
	return Shortfall{}
}
