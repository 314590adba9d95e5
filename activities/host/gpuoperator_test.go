package host

import (
	"testing"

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
