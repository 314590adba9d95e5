package dra

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	attributeType = "gpu_type"
	attributeZone = "zone"
	devicePrefix  = "gpu-"
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// slug makes a DNS label. The digest keeps US_West apart from us-west.
func slug(s string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(s), "-"), "-")
	if name == s && s != "" && len(s) <= 63 {
		return s
	}
	return cmp.Or(strings.TrimRight(name[:min(len(name), 50)], "-"), "none") + "-" + text.Digest(s)
}

// groupName is what DRA calls a pool: the devices of one type in one zone.
func groupName(pool string, key capacity.Key) string {
	return pool + "/" + slug(key.Zone) + "/" + slug(key.Type)
}

func className(driver, gpuType string) string { return slug(gpuType) + "." + driver }

// numbers picks an offer's devices: those that are allocated, and then the lowest.
func numbers(count int, allocated map[int]bool) []int {
	picked := slices.Collect(maps.Keys(allocated))
	for n := 0; len(picked) < count; n++ {
		if !allocated[n] {
			picked = append(picked, n)
		}
	}
	slices.Sort(picked)
	return picked
}

func numberOf(device string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(device, devicePrefix))
	return n, err == nil && n >= 0 && device == devicePrefix+strconv.Itoa(n)
}

func group(offer v1alpha1.Offer, allocated map[int]bool) resourceslice.Pool {
	inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{offer.Zone}}
	if offer.Zone == "" {
		inZone.Operator, inZone.Values = corev1.NodeSelectorOpDoesNotExist, nil
	}
	g := resourceslice.Pool{NodeSelector: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
	}}
	attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
		attributeType: {StringValue: &offer.Type}, attributeZone: {StringValue: &offer.Zone},
	}
	for chunk := range slices.Chunk(numbers(int(offer.GPUs), allocated), resourcev1.ResourceSliceMaxDevices) {
		var slice resourceslice.Slice
		for _, n := range chunk {
			slice.Devices = append(slice.Devices, resourcev1.Device{Name: devicePrefix + strconv.Itoa(n), Attributes: attributes})
		}
		g.Slices = append(g.Slices, slice)
	}
	return g
}

// keyOf reads the zone and the type back from a slice, since its name has lost their spelling.
func keyOf(slice *resourcev1.ResourceSlice) (capacity.Key, bool) {
	if len(slice.Spec.Devices) == 0 {
		return capacity.Key{}, false
	}
	attributes := slice.Spec.Devices[0].Attributes
	zone, gpuType := attributes[attributeZone].StringValue, attributes[attributeType].StringValue
	if zone == nil || gpuType == nil {
		return capacity.Key{}, false
	}
	return capacity.Key{Zone: *zone, Type: *gpuType}, true
}

func classSelectors(driver, gpuType string) []resourcev1.DeviceSelector {
	expression := fmt.Sprintf("device.driver == %q && device.attributes[%[1]q].%s == %q", driver, attributeType, gpuType)
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}
