package nvml

import (
	"encoding/binary"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuward/gpuward/internal/host/health"
)

// reader asks one GPU for what is optional: an old driver lacks the function, and a small GPU the feature.
type reader struct {
	lib    nvml.Interface
	device nvml.Device
	// fault is an answer which says that the GPU is lost or needs a reset.
	fault  nvml.Return
	failed []string
	// answers counts the calls that have succeeded.
	answers, unknownErrors int
}

// ask returns nil unless the library has the function and the call succeeds. It asks a lost GPU
// nothing more, since that might hang.
func ask[T any](r *reader, function string, call func() (T, nvml.Return)) *T {
	if r.fault == nvml.ERROR_GPU_IS_LOST || !has(r.lib, function) {
		return nil
	}
	value, ret := call()
	switch ret {
	case nvml.SUCCESS:
		r.answers++
		return &value
	case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
		r.fault = ret
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_ARGUMENT_VERSION_MISMATCH:
	case nvml.ERROR_INVALID_ARGUMENT: // a field or a link that this driver or GPU does not have
	case nvml.ERROR_UNKNOWN:
		r.unknownErrors++
		fallthrough
	default:
		r.failed = append(r.failed, fmt.Sprintf("%s: %v", function, ret))
	}
	return nil
}

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}

func (r *reader) text(function string, call func() (string, nvml.Return)) string {
	return health.Clip(orZero(ask(r, function, call)), 96)
}

func (r *reader) readings() health.Readings {
	d := r.device
	return health.Readings{
		RecoveryAction: r.field(nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0),
		VBIOS:          r.text("nvmlDeviceGetVbiosVersion", d.GetVbiosVersion),
		InfoROM:        r.text("nvmlDeviceGetInforomImageVersion", d.GetInforomImageVersion),
		PartNumber:     r.text("nvmlDeviceGetBoardPartNumber", d.GetBoardPartNumber),
		Celsius:        ask(r, "nvmlDeviceGetTemperature", func() (uint32, nvml.Return) { return d.GetTemperature(nvml.TEMPERATURE_GPU) }),
		ECC:            r.ecc(),
		SRAMExceeded: ask(r, "nvmlDeviceGetSramEccErrorStatus", func() (bool, nvml.Return) {
			status, ret := d.GetSramEccErrorStatus()
			return status.BThresholdExceeded != 0, ret
		}),
		Rows: ask(r, "nvmlDeviceGetRemappedRows", func() (rows health.Rows, ret nvml.Return) {
			rows.Correctable, rows.Uncorrectable, rows.Pending, rows.Failed, ret = d.GetRemappedRows()
			return rows, ret
		}),
		Unrepairable: ask(r, "nvmlDeviceGetUnrepairableMemoryFlag_v1", func() (bool, nvml.Return) {
			status, ret := d.GetUnrepairableMemoryFlag_v1()
			return status.BUnrepairableMemory != 0, ret
		}),
		RepairPending: ask(r, "nvmlDeviceGetRepairStatus", func() (bool, nvml.Return) {
			status, ret := d.GetRepairStatus()
			return status.BChannelRepairPending != 0 || status.BTpcRepairPending != 0, ret
		}),
		Pages:       r.pages(),
		ClockEvents: r.clockEvents(),
		NVLinks:     r.links(),
		Fabric:      r.fabric(),
		PCIe:        r.pcie(),
	}
}

// field reads a value that is a small unsigned number. Each field has a result of its own.
func (r *reader) field(id uint32, scope int) *uint64 {
	return ask(r, "nvmlDeviceGetFieldValues", func() (uint64, nvml.Return) {
		values := []nvml.FieldValue{{FieldId: id, ScopeId: uint32(scope)}}
		if ret := r.device.GetFieldValues(values); ret != nvml.SUCCESS {
			return 0, ret
		}
		// Whatever the type, the low bytes of the union hold it, and the others are undefined.
		return uint64(binary.LittleEndian.Uint16(values[0].Value[:])), nvml.Return(values[0].NvmlReturn)
	})
}

func (r *reader) ecc() *health.ECC {
	count := func(kind nvml.MemoryErrorType, counter nvml.EccCounterType) *uint64 {
		return ask(r, "nvmlDeviceGetTotalEccErrors", func() (uint64, nvml.Return) { return r.device.GetTotalEccErrors(kind, counter) })
	}
	uncorrected := count(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	if uncorrected == nil {
		return nil
	}
	return &health.ECC{
		Uncorrected: *uncorrected,
		Corrected:   orZero(count(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC)),
		Lifetime:    orZero(count(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.AGGREGATE_ECC)),
	}
}

func (r *reader) pages() *health.Pages {
	pending := ask(r, "nvmlDeviceGetRetiredPagesPendingStatus", r.device.GetRetiredPagesPendingStatus)
	if pending == nil {
		return nil
	}
	pages := &health.Pages{Pending: *pending == nvml.FEATURE_ENABLED}
	for _, cause := range []nvml.PageRetirementCause{
		nvml.PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS, nvml.PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
	} {
		retired := ask(r, "nvmlDeviceGetRetiredPages", func() ([]uint64, nvml.Return) { return r.device.GetRetiredPages(cause) })
		if retired == nil {
			return nil
		}
		pages.Retired += len(*retired)
	}
	return pages
}

func (r *reader) clockEvents() *uint64 {
	if events := ask(r, "nvmlDeviceGetCurrentClocksEventReasons", r.device.GetCurrentClocksEventReasons); events != nil {
		return events
	}
	return ask(r, "nvmlDeviceGetCurrentClocksThrottleReasons", r.device.GetCurrentClocksThrottleReasons) // its older name
}

// links gives no count if a call failed, as that link would seem to be down.
func (r *reader) links() *int {
	up, answered, failures := 0, false, len(r.failed)
	for link := range nvml.NVLINK_MAX_LINKS {
		state := ask(r, "nvmlDeviceGetNvLinkState", func() (nvml.EnableState, nvml.Return) { return r.device.GetNvLinkState(link) })
		if state != nil {
			answered = true
			if *state == nvml.FEATURE_ENABLED || orZero(r.field(nvml.FI_DEV_NVLINK_GET_STATE, link)) == nvml.NVLINK_STATE_SLEEP {
				up++
			}
		}
		if len(r.failed) > failures || r.fault != nvml.SUCCESS {
			return nil
		}
	}
	if !answered {
		return nil
	}
	return &up
}

func (r *reader) fabric() *health.Fabric {
	failures := len(r.failed)
	info := ask(r, "nvmlDeviceGetGpuFabricInfoV", r.device.GetGpuFabricInfoV().V2)
	// The old call has no health mask, so it would pass a fault of the routes for cured.
	if info == nil && len(r.failed) == failures {
		info = ask(r, "nvmlDeviceGetGpuFabricInfo", func() (nvml.GpuFabricInfo_v2, nvml.Return) {
			old, ret := r.device.GetGpuFabricInfo()
			return nvml.GpuFabricInfo_v2{State: old.State, Status: old.Status}, ret
		})
	}
	if info == nil || info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED {
		return nil
	}
	fabric := &health.Fabric{HealthMask: info.HealthMask}
	// The status means something only once the state is complete.
	switch status := nvml.Return(info.Status); {
	case info.State != nvml.GPU_FABRIC_STATE_COMPLETED:
	case status == nvml.SUCCESS:
		fabric.Joined = true
	case status == nvml.ERROR_NOT_SUPPORTED:
		fabric.NotProbed = true
	default:
		fabric.Error = status.Error()
	}
	return fabric
}

// pcie reads the performance state on both sides of the width, so that a GPU that just woke or dozed off is not busy.
func (r *reader) pcie() *health.PCIe {
	busy := func() bool {
		state := ask(r, "nvmlDeviceGetPerformanceState", r.device.GetPerformanceState)
		return state != nil && *state <= nvml.PSTATE_2
	}
	before := busy()
	width := orZero(ask(r, "nvmlDeviceGetCurrPcieLinkWidth", r.device.GetCurrPcieLinkWidth))
	most := orZero(ask(r, "nvmlDeviceGetMaxPcieLinkWidth", r.device.GetMaxPcieLinkWidth))
	if width == 0 || most == 0 {
		return nil
	}
	return &health.PCIe{Width: width, MaxWidth: most, Busy: before && busy()}
}
