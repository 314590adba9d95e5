package finding

import "github.com/gpuward/gpuward/k8s/api/v1alpha1"

var (
	harmless    = Verdict{Action: None, Urgency: JobEnd}
	resetLater  = Verdict{Action: Reset, Urgency: JobEnd}
	resetNow    = Verdict{Action: Reset, Urgency: Now}
	resetSurely = Verdict{Action: Reset, Urgency: Now, BypassesBreaker: true}
	rebootLater = Verdict{Action: Reboot, Urgency: JobEnd}
	rebootNow   = Verdict{Action: Reboot, Urgency: Now}
	gone        = Verdict{Action: Reboot, Urgency: Now, BypassesBreaker: true}
	askLater    = Verdict{Action: Human, Urgency: JobEnd}
	askNow      = Verdict{Action: Human, Urgency: Now}
	wornOut     = Verdict{Action: Human, Urgency: Now, BypassesBreaker: true}
)

// What findings are about.
var (
	nvidiaGPU = Subject{Symptom: v1alpha1.SymptomGPU, InInventory: true}
	nvSwitch  = Subject{Symptom: v1alpha1.SymptomGPU}
	amdGPU    = Subject{Symptom: v1alpha1.SymptomGPU}
)

// Each kind of finding is declared once, here, in the order of the manual's table. The names hold the codes.
var (
	GPULost          = nvidiaGPU.declare(v1alpha1.FindingGPULost, always(gone, "NVML cannot reach the GPU, or no longer lists it"))
	GPUResetRequired = nvidiaGPU.declare(v1alpha1.FindingGPUResetRequired, always(resetSurely, "NVML answers that the GPU needs a reset"))
	NVMLHangs        = nvidiaGPU.declare("nvml-hangs", always(rebootNow, "several probes in a row hung in the driver"))

	ECCUncorrectable = nvidiaGPU.declare("ecc-uncorrectable", always(resetLater, "uncorrectable memory errors since the driver started"))
	SRAMThreshold    = nvidiaGPU.declare("ecc-sram-threshold", always(wornOut, "the SRAM's error threshold is exceeded: replace the GPU"))
	RowRemapPending  = nvidiaGPU.declare("row-remap-pending", always(resetLater, "a bad memory row is replaced at the next reset"))
	RowRemapFailed   = nvidiaGPU.declare("row-remap-failed", always(wornOut, "a bad memory row could not be replaced: replace the GPU"))

	PageRetirementPending = nvidiaGPU.declare("page-retirement-pending", always(resetLater, "a bad memory page is retired at the next reset"))
	RetiredPagesLimit     = nvidiaGPU.declare("retired-pages-limit", always(askLater, "60 or more memory pages are retired"))

	Slowdown = nvidiaGPU.declare("gpu-slowdown",
		always(askLater, "the hardware keeps the clocks down; the detail is hardware, thermal or power-brake"))
	NVLinkDown = nvidiaGPU.declare("nvlink-down",
		always(resetLater, "fewer NVLinks are up than the GPU has had"),
		with(DetailUneven, harmless, "fewer NVLinks are up than on the host's other GPUs, and it never had more"))
	FabricUnhealthy = nvidiaGPU.declare("fabric-unhealthy",
		always(resetNow, "the GPU failed to join the NVLink fabric, or lost its routes"),
		with(DetailDegraded, harmless, "the fabric works with less bandwidth"),
		with(DetailPending, harmless, "the GPU has not joined the fabric yet: see whether the fabric manager runs"))
	PCIeNarrow = nvidiaGPU.declare("pcie-narrow",
		with(DetailShrunk, rebootLater, "a busy GPU's PCIe link stays narrower than it has been in this slot"),
		always(harmless, "a busy GPU's PCIe link was never seen at its full width, as behind a narrow riser"))
	MIGPending = nvidiaGPU.declare("mig-pending", always(harmless, "a change of MIG mode waits for a reset"))

	RecoveryAction = nvidiaGPU.declare("xid-154 gpu-recovery-action",
		with(DetailReset, resetSurely, "the driver asks for a reset"),
		with(DetailReboot, gone, "the driver asks for a reboot"),
		with(DetailBusReset, gone, "the driver asks for a reset of the PCIe bus, which a reboot includes"),
		with(DetailDrainP2P, resetNow, "the driver asks that peer-to-peer traffic stop"),
		with(DetailDrainAndReset, resetLater, "the driver asks for a reset once the work has drained"),
		always(harmless, "the driver asks for nothing on this node: none, not-local or unknown"))
	FallenOffBus = nvidiaGPU.declare("xid-79 fallen-off-bus", always(gone, "the GPU fell off the bus"))

	_ = nvidiaGPU.declare(xids(151), always(rebootNow, "NVIDIA's catalog asks for a restart of the machine"))
	_ = nvidiaGPU.declare(xids(48), always(resetNow, "a double-bit memory error; the remap state after the reset tells the rest"))
	_ = nvidiaGPU.declare(xids(46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158),
		always(resetNow, "NVIDIA's catalog asks for a reset"))
	_ = nvidiaGPU.declare(xids(159), always(resetLater, "NVIDIA's catalog asks for a check of unified memory, which CUDA jobs use"))
	_ = nvidiaGPU.declare(xids(74), always(askNow, "an NVLink error, of which only some kinds are harmless"))
	_ = nvidiaGPU.declare(xids(54, 78, 142), always(askLater, "NVIDIA's catalog asks for a check of the cables, an update, or its support"))
	_ = nvidiaGPU.declare(xids(144, 145, 146, 147, 148, 149, 150),
		with(DetailFatal, resetNow, "a fatal NVLink error"),
		always(harmless, "an NVLink error that is not marked as fatal"))
	_ = nvidiaGPU.declare(xids(13, 31, 32, 43, 63, 68, 69, 92, 94, 121), always(harmless, "the application's fault, or harmless"))
	_ = nvidiaGPU.declare(xids(45), always(harmless, "the cleanup after another Xid or an aborted application"))
	_ = nvidiaGPU.declare("xid-*", always(harmless, "any other Xid: the application's fault, harmless, unused or unknown"))
	_ = nvSwitch.declare("sxid-*",
		with(DetailFatal, resetNow, "a fatal NVSwitch error; the device is the switch"),
		always(harmless, "an NVSwitch error that is not marked as fatal"))

	InitFailed   = nvidiaGPU.declare("gpu-init-failed", always(rebootNow, "the GPU did not start (RmInitAdapter failed)"))
	GSPErrors    = nvidiaGPU.declare("gsp-errors", always(resetNow, "the GPU's firmware fails so often that the driver limits its messages"))
	PeerMemError = nvidiaGPU.declare("peermem-error", always(harmless, "nvidia-peermem met an invalid context"))

	AMDTimeout       = amdGPU.declare("amdgpu-timeout", always(harmless, "an AMD GPU's job timed out"))
	AMDReset         = amdGPU.declare("amdgpu-reset", always(harmless, "the amdgpu driver resets a GPU by itself"))
	AMDResetFailed   = amdGPU.declare("amdgpu-reset-failed", always(rebootNow, "the amdgpu driver's own reset failed"))
	AMDUncorrectable = amdGPU.declare("amdgpu-uncorrectable", always(rebootNow, "an AMD GPU has an uncorrectable hardware error"))
)
