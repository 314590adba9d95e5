// Package capacity works out how many GPUs a pool can offer.
package capacity

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// MaxGPUs bounds one offer, so that a wrong number in a registry cannot fill the cluster with slices.
	MaxGPUs = 1 << 16
	// MaxOffers bounds the zones times types of one pool.
	MaxOffers = 256
)

// Key is a zone and a type of GPU.
type Key struct{ Zone, Type string }

// KeyOf spells a type the one way, and keeps both parts within what a device's attribute can hold.
func KeyOf(zone, gpuType string) Key {
	fit := func(s string) string { return strings.ToValidUTF8(contract.Shorten(text.Line(s, 1024), 63), "") }
	return Key{fit(zone), fit(cmp.Or(strings.ToLower(strings.TrimSpace(gpuType)), "unknown"))}
}

// Host has GPUs.
type Host struct {
	Key
	Name string
	GPUs int
	// Out is true for one that is cordoned, held or down.
	Out bool
}

// Stock is all that goes into a count.
type Stock struct {
	Hosts []Host
	InUse map[Key]int
	// Targets has the oversubscription. A key without a type covers its zone.
	Targets map[Key]float64
}

// Offers returns what is schedulable, ordered by zone and type. Nothing on offer means no entry.
func (s Stock) Offers() []v1alpha1.Offer {
	hostGPUs := map[Key]int{}
	for key := range s.InUse {
		hostGPUs[key] = 0
	}
	for _, h := range s.Hosts {
		if !h.Out && h.GPUs > 0 {
			hostGPUs[h.Key] += h.GPUs
		}
	}
	var offers []v1alpha1.Offer
	for _, key := range slices.SortedFunc(maps.Keys(hostGPUs), compare) {
		// Without the nudge, 100 x 1.15 would round down to 114.
		offered := math.Floor(float64(hostGPUs[key])*s.target(key) + 1e-6)
		if gpus := min(max(offered, float64(s.InUse[key])), MaxGPUs); gpus > 0 {
			offers = append(offers, v1alpha1.Offer{Zone: key.Zone, Type: key.Type, HostGPUs: int32(min(hostGPUs[key], math.MaxInt32)), GPUs: int32(gpus)})
		}
	}
	return offers
}

func (s Stock) target(key Key) float64 {
	return cmp.Or(max(s.Targets[key], 0), max(s.Targets[Key{Zone: key.Zone}], 0), 1)
}

func compare(a, b Key) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Type, b.Type)) }

// Target returns a type's oversubscription by a pool's rules.
func Target(rules []v1alpha1.Oversubscription, gpuType string) float64 {
	target := 1.0
	for _, rule := range rules {
		if rule.Type == "" {
			target = float64(rule.Percent) / 100
		} else if KeyOf("", rule.Type).Type == gpuType {
			return float64(rule.Percent) / 100
		}
	}
	return target
}

// Resource is the one under which a pool's GPUs are allocatable. It is empty where they come through DRA.
func Resource(pool *v1alpha1.GPUPool) corev1.ResourceName {
	return corev1.ResourceName(ptr.Deref(pool.Spec.ResourceName, ""))
}

// Devices returns the extended resources that the scheduler sets aside for a pod.
func Devices(pod *corev1.Pod) corev1.ResourceList {
	running, peak := corev1.ResourceList{}, corev1.ResourceList{}
	for i, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		stays := i >= len(pod.Spec.InitContainers) || (c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways)
		for name, request := range c.Resources.Requests {
			if !strings.Contains(string(name), "/") {
				continue
			}
			total := running[name].DeepCopy()
			if total.Add(request); stays {
				running[name] = total
			}
			if total.Cmp(peak[name]) > 0 {
				peak[name] = total
			}
		}
	}
	return peak
}
