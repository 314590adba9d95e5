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
	untrained   = Verdict{Action: Reboot, Urgency: JobEnd, FollowsService: true}

	resetIfItStays = Verdict{Action: Reset, Urgency: JobEnd, Passes: true}
	askIfItStays   = Verdict{Action: Human, Urgency: JobEnd, Passes: true}
)

// What findings are about.
var (
	nvidiaGPU = Subject{Symptom: v1alpha1.SymptomGPU, InInventory: true}
	nvSwitch  = Subject{Symptom: v1alpha1.SymptomGPU}
	amdGPU    = Subject{Symptom: v1alpha1.SymptomGPU, Source: v1alpha1.FaultSourceAMDGPUs}
	network   = Subject{Symptom: v1alpha1.SymptomOutside, Source: v1alpha1.FaultSourceNetwork}
	memory    = Subject{Symptom: v1alpha1.SymptomOutside, Source: v1alpha1.FaultSourceMemory}
	pcie      = Subject{Symptom: v1alpha1.SymptomOutside, Source: v1alpha1.FaultSourcePCIe}
	disk      = Subject{Symptom: v1alpha1.SymptomOutside, Source: v1alpha1.FaultSourceDisks}
	extra     = Subject{Symptom: v1alpha1.SymptomOutside, Source: v1alpha1.FaultSourceExtraChecks}
)

// Each kind of finding is declared once, here, in the order of the manual's table. The names hold the codes.
var (
	GPULost          = nvidiaGPU.declare(v1alpha1.FindingGPULost, always(gone, "NVML cannot reach the GPU, no longer lists it, or fails for it alone"))
	GPUResetRequired = nvidiaGPU.declare(v1alpha1.FindingGPUResetRequired, always(resetSurely, "NVML answers that the GPU needs a reset"))
	NVMLHangs        = nvidiaGPU.declare("nvml-hangs", always(rebootNow, "several probes in a row hung in the driver"))
	DriverMismatch   = nvidiaGPU.declare("driver-mismatch", always(rebootLater, "the NVML library is of another version than the loaded driver"))

	ECCUncorrectable = nvidiaGPU.declare("ecc-uncorrectable", always(resetLater, "uncorrectable memory errors since the driver started"))
	SRAMThreshold    = nvidiaGPU.declare("ecc-sram-threshold", always(wornOut, "the SRAM's error threshold is exceeded: replace the GPU"))
	RowRemapPending  = nvidiaGPU.declare("row-remap-pending", always(resetLater, "a bad memory row is replaced at the next reset"))
	RowRemapFailed   = nvidiaGPU.declare("row-remap-failed", always(wornOut, "a bad memory row could not be replaced: replace the GPU"))
	Unrepairable     = nvidiaGPU.declare("memory-unrepairable", always(wornOut, "the memory cannot be repaired any more: replace the GPU"))
	RepairPending    = nvidiaGPU.declare("repair-pending", always(resetLater, "a bad memory channel or processor cluster is replaced at the next reset"))

	PageRetirementPending = nvidiaGPU.declare("page-retirement-pending", always(resetLater, "a bad memory page is retired at the next reset"))
	RetiredPagesLimit     = nvidiaGPU.declare("retired-pages-limit", always(askLater, "60 or more memory pages are retired"))

	Slowdown = nvidiaGPU.declare("gpu-slowdown",
		always(askLater, "the hardware keeps the clocks down; the detail is hardware, thermal or power-brake"))
	NVLinkDown = nvidiaGPU.declare("nvlink-down",
		always(resetLater, "fewer NVLinks are up than the GPU has had, or than on the other GPUs behind the same switches"),
		with(DetailPending, untrained, "no GPU has a link up, though the host has NVSwitches or has had links: see whether the fabric manager runs"),
		with(DetailUneven, harmless, "a card with a bridge has fewer NVLinks up than the host's others, and never had more"))
	FabricUnhealthy = nvidiaGPU.declare("fabric-unhealthy",
		always(resetNow, "the GPU failed to join the NVLink fabric, or lost its routes"),
		with(DetailDegraded, harmless, "the fabric works with less bandwidth"),
		with(DetailPending, untrained, "the GPU has not joined the fabric: see whether the fabric manager runs"),
		with(DetailMisconfigured, askLater, "the GPU has no partition, too few links, the wrong firmware or the wrong place in its rack"),
		with(DetailRecovering, resetLater, "the fabric keeps recovering from a lost route or a timeout"),
		with(DetailDisconnected, harmless, "the rack's fabric manager is out of reach, which is no fault of this node"))
	PCIeNarrow = nvidiaGPU.declare("pcie-narrow",
		with(DetailShrunk, rebootLater, "a busy GPU's PCIe link stays narrower than it has been in this slot"),
		always(harmless, "a busy GPU's PCIe link was never seen at its full width, as behind a narrow riser"))
	MIGPending = nvidiaGPU.declare("mig-pending", always(harmless, "a change of MIG mode waits for a reset"))

	RecoveryAction = nvidiaGPU.declare("xid-154 gpu-recovery-action",
		with(DetailReset, resetSurely, "the driver asks for a reset"),
		with(DetailReboot, gone, "the driver asks for a reboot"),
		with(DetailBusReset, gone, "the driver asks for a reset of the PCIe bus, which a reboot includes"),
		with(DetailDrainP2P, resetIfItStays, "the driver asks that peer-to-peer traffic stop, and takes that back once it has"),
		with(DetailNotLocal, askIfItStays, "no fabric memory can be allocated until the IMEX domain is recovered"),
		with(DetailDrainAndReset, resetLater, "the driver asks for a reset once the work has drained"),
		always(harmless, "the driver asks for nothing: the detail is none, or unknown"))
	FallenOffBus = nvidiaGPU.declare("xid-79 fallen-off-bus", always(gone, "the GPU fell off the bus"))

	_ = nvidiaGPU.declare(xids(151), always(rebootNow, "NVIDIA's catalog asks for a restart of the machine"))
	_ = nvidiaGPU.declare(xids(48), always(resetNow, "a double-bit memory error; the remap state after the reset tells the rest"))
	_ = nvidiaGPU.declare(xids(171, 172), always(resetNow, "an uncorrectable error in DRAM or SRAM, which comes with Xid 48"))
	_ = nvidiaGPU.declare(xids(167, 173), always(rebootNow, "a fatal error of the link to the processor, over PCIe or C2C"))
	_ = nvidiaGPU.declare(xids(169, 175), always(resetNow, "a microcontroller has halted, or the memory subsystem does not answer"))

	RemapFailure = nvidiaGPU.declare(xids(64),
		always(resetNow, "a bad row or page could not be recorded; the remap state after the reset tells the rest"))

	_ = nvidiaGPU.declare(xids(46, 62, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158),
		always(resetNow, "NVIDIA's catalog asks for a reset"))
	_ = nvidiaGPU.declare(xids(159), always(resetLater, "NVIDIA's catalog asks for a check of unified memory, which CUDA jobs use"))
	_ = nvidiaGPU.declare(xids(74), always(askNow, "an NVLink error, of which only some kinds are harmless"))
	_ = nvidiaGPU.declare(xids(54, 78, 142), always(askLater, "NVIDIA's catalog asks for a check of the cables, an update, or its support"))
	_ = nvidiaGPU.declare(xids(144, 145, 146, 147, 148, 149, 150),
		with(DetailFatal, resetNow, "a fatal NVLink error"),
		always(harmless, "an NVLink error that is not marked as fatal, or that NVIDIA's catalog says to ignore"))
	_ = nvidiaGPU.declare(xids(8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 94,
		96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139),
		always(harmless, "the application's fault: NVIDIA's catalog asks only for its restart"))
	_ = nvidiaGPU.declare(xids(37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161),
		always(harmless, "NVIDIA's catalog says to ignore it"))
	_ = nvidiaGPU.declare(xids(162, 163, 164, 165, 174, 176), always(harmless, "power smoothing, a killed process, or a corrected PCIe error"))
	_ = nvidiaGPU.declare(xids(45), always(harmless, "the cleanup after another Xid or an aborted application"))
	_ = nvidiaGPU.declare("xid-*", always(harmless, "an Xid that gpuward does not know; its detail is unknown"))

	_ = nvSwitch.declare(sxids(10006, 10007, 26006, 28005), always(askNow, "an NVSwitch has overheated, halted or stopped answering"))
	_ = nvSwitch.declare(sxids(12020, 22003, 22011, 23001, 23002, 23003, 23004, 23005, 23006, 23007, 23008, 23009, 23010, 23011, 23012,
		23013, 23014, 23015, 23016, 23017), with(DetailFatal, rebootNow, "an NVSwitch error that is fatal to the whole fabric"))
	_ = nvSwitch.declare("sxid-*",
		with(DetailFatal, resetNow, "a fatal NVSwitch error; the device is the switch"),
		with(DetailShutdown, askNow, "an NVSwitch says that it shuts down"),
		always(harmless, "an NVSwitch error that is not marked as fatal, or that gpuward does not know"))

	LostByDriver   = nvidiaGPU.declare("driver-lost-gpu", always(rebootNow, "a call in the driver failed because a GPU is lost"))
	ResetByDriver  = nvidiaGPU.declare("driver-needs-reset", always(resetNow, "a call in the driver failed because a GPU needs a reset"))
	TrainingFailed = nvidiaGPU.declare("nvlink-training-failed", always(rebootNow, "the driver cannot tell which NVLinks have a peer"))
	ProbeFailed    = nvidiaGPU.declare("gpu-probe-failed",
		always(askNow, "the driver could not take the GPU, as when the firmware gave it no addresses"))

	InitFailed   = nvidiaGPU.declare("gpu-init-failed", always(rebootNow, "the GPU did not start (RmInitAdapter failed)"))
	GSPErrors    = nvidiaGPU.declare("gsp-errors", always(resetNow, "the GPU's firmware fails so often that the driver limits its messages"))
	PeerMemError = nvidiaGPU.declare("peermem-error", always(harmless, "nvidia-peermem met an invalid context"))

	AMDInitFailed    = amdGPU.declare("amdgpu-init-failed", always(rebootNow, "an AMD GPU did not start"))
	AMDLost          = amdGPU.declare("amdgpu-lost", always(gone, "an AMD GPU fell off the bus"))
	AMDTimeout       = amdGPU.declare("amdgpu-timeout", always(harmless, "an AMD GPU's job timed out"))
	AMDReset         = amdGPU.declare("amdgpu-reset", always(harmless, "the amdgpu driver resets a GPU by itself"))
	AMDResetFailed   = amdGPU.declare("amdgpu-reset-failed", always(rebootNow, "the amdgpu driver's own reset failed"))
	AMDUncorrectable = amdGPU.declare("amdgpu-uncorrectable", always(rebootNow, "an AMD GPU has an uncorrectable hardware error"))
	AMDErrors        = amdGPU.declare("amdgpu-errors", always(rebootLater, "an AMD GPU has counted uncorrectable errors since the driver started"))
	AMDPageStuck     = amdGPU.declare("amdgpu-retirement-failed", always(askNow, "a bad memory page could not be retired"))
	AMDPagesLimit    = amdGPU.declare("amdgpu-bad-pages", always(askLater, "the bad memory pages have reached the driver's limit"))

	PortDown     = network.declare("port-down", always(askLater, "a port that was up stays down"))
	PortSlow     = network.declare("port-slow", always(askLater, "a port stays at a lower rate than it has had"))
	PortFlapping = network.declare("port-flapping", always(askLater, "a port has gone down three times within an hour"))
	PortErrors   = network.declare("port-errors", always(askLater, "a port's errors have passed their limit; the detail is the counter"))
	PortWarning  = network.declare("port-warning", always(harmless, "a counter rises that a job or a peer may be the cause of; the detail names it"))
	NICLost      = network.declare("nic-lost", always(askLater, "a network card whose port was up has vanished"))
	NICFatal     = network.declare("nic-fatal", always(rebootNow, "the firmware of an mlx5 card has failed, or does not answer"))

	MemoryUncorrected = memory.declare("memory-uncorrected", always(askLater, "the host's memory has had an uncorrected error"))
	MemoryCorrected   = memory.declare("memory-corrected", always(harmless, "the host's memory has had a corrected error"))
	MachineCheck      = memory.declare("machine-check",
		always(askLater, "a processor or the firmware reports an uncorrected error"),
		with(DetailLastBoot, harmless, "the firmware reports a fatal error of the boot before"))

	PCIeFatal = pcie.declare("pcie-fatal",
		always(rebootNow, "a fatal error or a failed recovery on a GPU, a network card or the path to one"),
		with(DetailElsewhere, harmless, "the same on another device"),
		with(DetailUnknown, harmless, "the same on a bridge, where nothing tells what lies behind it"))
	PCIeCorrected = pcie.declare("pcie-corrected", always(harmless, "a corrected PCIe error"))

	NVMeDead = disk.declare("nvme-dead",
		always(askNow, "the controller of an NVMe drive is dead"),
		with(DetailElsewhere, harmless, "the same for a volume that is attached over the network, or by a cloud"))
	FileSystemFailed = disk.declare("filesystem-failed",
		always(askNow, "one of the host's own file systems has shut down, or has turned read-only"),
		with(DetailElsewhere, harmless, "the same for a tenant's volume"))

	ExtraCheck = extra.declare("extra-check",
		always(askLater, "a command in the agent's extraChecks keeps failing; the device is its name"),
		with(string(Reboot), rebootLater, "the same for a check with the action reboot"),
		with(string(Reset), resetLater, "the same for a check with the action reset"),
		with(string(None), harmless, "the same for a check with the action none"))
)
