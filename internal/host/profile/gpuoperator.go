package profile

import (
	"cmp"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/stack"
)

// GPUOperatorOptions configure the gpu-operator profile.
type GPUOperatorOptions struct {
	ResourceName string `json:"resourceName"`
}

func (s *Service) completeGPUOperator() {
	s.GPUOperator.ResourceName = cmp.Or(s.GPUOperator.ResourceName, "nvidia.com/gpu")
}

func (s *Service) validateGPUOperator(p *problems) {
	p.unless(reflect.DeepEqual(*s, Service{Profile: s.Profile, GPUOperator: s.GPUOperator}),
		"service", "takes only gpuOperator with this profile: its service is pods, which the controller repairs")
}

// Judge compares the GPUs that the Node offers with those that NVML sees. Too few count as
// transitional, since the device plugin takes minutes to come up after a boot or a driver's install.
func (o GPUOperatorOptions) Judge(gpus health.GPUs, node *corev1.Node) health.Check {
	if gpus.Unknown != "" {
		return health.Check{Verdict: health.CannotTell, Reason: "NVML gave no answer"}
	}
	if short := stack.Short(node, o.ResourceName, stack.Expect(gpus.Present)); short.Wanted > 0 {
		return health.Check{Verdict: health.Transitional, Reason: short.String()}
	}
	return health.Check{Verdict: health.Good}
}
