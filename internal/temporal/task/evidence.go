package task

import (
	"encoding/json"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// MaxEvidence is the most bytes that Evidence has as JSON.
const MaxEvidence = 64 << 10

// Evidence is what a vendor's ticket needs, and a reset or a reboot would destroy.
type Evidence struct {
	BootID      string    `json:"bootID"`
	CollectedAt time.Time `json:"collectedAt"`
	// Kernel is the kernel's release, if the host tells it.
	Kernel        string `json:"kernel,omitempty"`
	DriverVersion string `json:"driverVersion,omitempty"`
	// Machine has the maker, the model, the serials and the BIOS version, as the firmware gives them.
	Machine map[string]string `json:"machine,omitempty"`
	// GPUs are all that were seen during this boot, the lost ones included.
	GPUs     []v1alpha1.GPU     `json:"gpus,omitempty"`
	Findings []v1alpha1.Finding `json:"findings,omitempty"`
	// KernelLines are those of the GPU drivers and of other faults, oldest first. Tenants choose the process names in them.
	KernelLines []string `json:"kernelLines,omitempty"`
	// Readings are NVML's, with serials and firmware versions.
	Readings json.RawMessage `json:"readings,omitempty"`
	// Hardware has the readings of the ports, and the error counts of the memory and of PCIe.
	Hardware json.RawMessage `json:"hardware,omitempty"`
	// Gaps say what could not be collected, or was left out for its size.
	Gaps []string `json:"gaps,omitempty"`
}
