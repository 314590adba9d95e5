package profile

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/gpuward/gpuward/internal/host/health"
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
func (o GPUOperatorOptions) Judge(gpus health.GPUs, allocatable int64) health.Check {
	if gpus.Unknown != "" {
		return health.Check{Verdict: health.CannotTell, Reason: "NVML gave no answer"}
	}
	var whole int64
	for _, gpu := range gpus.Present {
		if !gpu.MIG {
			whole++
		}
	}
	if allocatable >= whole {
		return health.Check{Verdict: health.Good}
	}
	return health.Check{
		Verdict: health.Transitional,
		Reason:  fmt.Sprintf("the Node has %d %s allocatable, but NVML sees %d", allocatable, o.ResourceName, whole),
	}
}
