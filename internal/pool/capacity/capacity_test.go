package capacity

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestOffers(t *testing.T) {
	key, zone := KeyOf("east", " H100 "), Key{Zone: "east"}
	hosts := func(gpus int, out bool) []Host { return []Host{{Key: key, GPUs: gpus, Out: out}} }
	for _, c := range []struct {
		name  string
		stock Stock
		want  string
	}{
		{"plain", Stock{Hosts: hosts(8, false)}, "[{east h100 8 8}]"},
		{"nothing on offer is no entry", Stock{Hosts: hosts(8, true), InUse: map[Key]int{key: 0}}, "[]"},
		{"use is the floor", Stock{Hosts: hosts(8, true), InUse: map[Key]int{key: 3}}, "[{east h100 0 3}]"},
		{"use is not added", Stock{Hosts: hosts(8, false), InUse: map[Key]int{key: 3}}, "[{east h100 8 8}]"},
		{"the type's target, rounded down", Stock{Hosts: hosts(3, false), Targets: map[Key]float64{key: 1.5, zone: 4}}, "[{east h100 3 4}]"},
		{"else the zone's", Stock{Hosts: hosts(3, false), Targets: map[Key]float64{key: -1, zone: 4}}, "[{east h100 3 12}]"},
		{"a product that is whole on paper", Stock{Hosts: hosts(100, false), Targets: map[Key]float64{key: 1.15}}, "[{east h100 100 115}]"},
		{"a wild target", Stock{Hosts: hosts(8, false), Targets: map[Key]float64{key: 1e308}}, "[{east h100 8 65536}]"},
		{"a negative count", Stock{Hosts: append(hosts(8, false), hosts(-8, false)...)}, "[{east h100 8 8}]"},
	} {
		if got := fmt.Sprint(c.stock.Offers()); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestLongTypesFitAnAttributeAndStayApart(t *testing.T) {
	a, b := KeyOf("", strings.Repeat("é", 60)+"a"), KeyOf("", strings.Repeat("é", 60)+"b")
	if a == b || len(a.Type) > 64 {
		t.Errorf("got %q and %q", a.Type, b.Type)
	}
}

func TestATypesRuleBeatsTheGeneralOne(t *testing.T) {
	rules := []v1alpha1.Oversubscription{{Percent: 200}, {Type: "H100", Percent: 150}}
	if got := fmt.Sprint(Target(rules, "h100"), Target(rules, "a100"), Target(nil, "a100")); got != "1.5 2 1" {
		t.Errorf("got %s", got)
	}
}

func TestAPodTakesTheMostThatItsContainersNeedAtOnce(t *testing.T) {
	with := func(gpus string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"a/gpu": resource.MustParse(gpus), "cpu": resource.MustParse("1")}}}
	}
	sidecar := with("1")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	for want, init := range map[int64][]corev1.Container{3: {with("2")}, 4: {sidecar}, 9: {sidecar, with("8")}} {
		devices := Devices(&corev1.Pod{Spec: corev1.PodSpec{InitContainers: init, Containers: []corev1.Container{with("1"), with("2")}}})
		if got := devices["a/gpu"]; got.Value() != want || len(devices) != 1 {
			t.Errorf("got %v, want %d", devices, want)
		}
	}
}
