package host

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestTheGPUOperatorProfileComparesAllocatableWithWholeGPUs(t *testing.T) {
	r := newRig(t)
	r.open("service: {profile: gpu-operator}")
	r.update(func(m *health.Memory) {
		m.GPUs = health.GPUs{DriverVersion: "570.1", Present: []v1alpha1.GPU{{}, {}, {MIG: true}}}
	})
	for _, c := range []struct {
		allocatable string
		checks      int
		want        v1alpha1.ServiceState
	}{{"0", 4, "Unknown"}, {"2", 1, "Healthy"}, {"1", 4, "Healthy"}, {"1", 1, "Unhealthy"}, {"8", 1, "Healthy"}} {
		r.live.Load().Status.Allocatable = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(c.allocatable)}
		for range c.checks {
			r.lookAtService(t.Context())
		}
		if report, _ := r.Report(); report.Service.State != c.want || report.Service.Version != "570.1" || len(report.Service.Actions) > 0 {
			t.Fatalf("%+v gave %+v", c, report.Service)
		}
	}
}

func TestTheGPUOperatorProfileTakesEachWayOfOfferingGPUs(t *testing.T) {
	list := func(name corev1.ResourceName, count string) corev1.ResourceList {
		return corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("0"), name: resource.MustParse(count)}
	}
	const shared, part, verified = "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb", v1alpha1.AnnotationVerifiedBoot
	for name, c := range map[string]struct {
		mig                   bool
		allocatable, capacity corev1.ResourceList
		annotations           map[string]string
		want                  health.Verdict
	}{
		"renamed replicas":    {allocatable: list(shared, "32"), capacity: list(shared, "32"), want: health.Good},
		"just renamed":        {allocatable: list(shared, "32"), capacity: list("nvidia.com/gpu", "8"), want: health.Good},
		"withdrawn replicas":  {allocatable: list(shared, "8"), capacity: list(shared, "32"), want: health.Transitional},
		"parts":               {mig: true, allocatable: list(part, "7"), capacity: list(part, "7"), want: health.Good},
		"just partitioned":    {mig: true, allocatable: list(part, "7"), capacity: list("nvidia.com/mig-3g.40gb", "2"), want: health.Good},
		"no parts":            {mig: true, allocatable: list(part, "0"), want: health.Transitional},
		"no plugin yet":       {want: health.Transitional},
		"serving without one": {annotations: map[string]string{verified: "boot"}, want: health.Good},
		"a pool with DRA":     {annotations: map[string]string{v1alpha1.AnnotationRecord: `{"version":1,"uid":"uid","pool":"p","dra":true}`}, want: health.Good},
	} {
		r := newRig(t)
		r.open("service: {profile: gpu-operator}")
		r.update(func(m *health.Memory) { m.GPUs = health.GPUs{Present: []v1alpha1.GPU{{MIG: c.mig}}} })
		node := r.live.Load()
		node.UID, node.Annotations, node.Status.Allocatable, node.Status.Capacity = "uid", c.annotations, c.allocatable, c.capacity
		if got := r.checkAllocatable(); got.Verdict != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestNoProbeComesWhileTheDriverOrMIGIsChangedUnlessThatGetsStuck(t *testing.T) {
	for key, value := range map[string]string{"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required", "nvidia.com/mig.config.state": "pending"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.open("")
			r.config.Checks.Interval.Duration = time.Minute
			r.live.Load().Labels[key] = value
			probedWithin := func(limit time.Duration) bool {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				r.followGPUs(ctx)
				return strings.Contains(r.remembered().GPUs.Unknown, "install the driver")
			}
			if probedWithin(14*time.Minute) || !probedWithin(3*time.Minute) {
				t.Errorf("with %s, the last probe said: %s", key, r.remembered().GPUs.Unknown)
			}
		})
	}
}
