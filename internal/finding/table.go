package finding

// Row gives some codes one verdict. A row with a Detail wins over the same code's row without one.
type Row struct {
	// Codes may end in -*, which stands for every number that no other row has.
	Codes  []string
	Detail string
	Verdict
	Meaning string
}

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

var (
	recovery = []string{Xid(154), RecoveryAction}
	nvlink5  = xids(144, 145, 146, 147, 148, 149, 150)
)

// Table is every built-in verdict. It must not be changed.
var Table = []Row{
	{codes(GPULost), "", gone, "NVML cannot reach the GPU, or no longer lists it"},
	{codes(GPUResetRequired), "", resetSurely, "NVML answers that the GPU needs a reset"},
	{codes(NVMLHangs), "", rebootNow, "several probes in a row hung in the driver"},
	{codes(ECCUncorrectable), "", resetLater, "uncorrectable memory errors since the driver started"},
	{codes(SRAMThreshold), "", wornOut, "the SRAM's error threshold is exceeded: replace the GPU"},
	{codes(RowRemapPending), "", resetLater, "a bad memory row is replaced at the next reset"},
	{codes(RowRemapFailed), "", wornOut, "a bad memory row could not be replaced: replace the GPU"},
	{codes(PageRetirementPending), "", resetLater, "a bad memory page is retired at the next reset"},
	{codes(RetiredPagesLimit), "", askLater, "60 or more memory pages are retired"},
	{codes(Slowdown), "", askLater, "the hardware keeps the clocks down; the detail is hardware, thermal or power-brake"},
	{codes(NVLinkDown), "", resetLater, "fewer NVLinks are up than the GPU has had"},
	{codes(NVLinkDown), DetailUneven, harmless, "fewer NVLinks are up than on the host's other GPUs, and it never had more"},
	{codes(FabricUnhealthy), "", resetNow, "the GPU failed to join the NVLink fabric, or lost its routes"},
	{codes(FabricUnhealthy), DetailDegraded, harmless, "the fabric works with less bandwidth"},
	{codes(FabricUnhealthy), DetailPending, harmless, "the GPU has not joined the fabric yet: see whether the fabric manager runs"},
	{codes(PCIeNarrow), DetailShrunk, rebootLater, "a busy GPU's PCIe link stays narrower than it has been in this slot"},
	{codes(PCIeNarrow), "", harmless, "a busy GPU's PCIe link was never seen at its full width, as behind a narrow riser"},
	{codes(MIGPending), "", harmless, "a change of MIG mode waits for a reset"},

	{recovery, DetailReset, resetSurely, "the driver asks for a reset"},
	{recovery, DetailReboot, gone, "the driver asks for a reboot"},
	{recovery, DetailBusReset, gone, "the driver asks for a reset of the PCIe bus, which a reboot includes"},
	{recovery, DetailDrainP2P, resetNow, "the driver asks that peer-to-peer traffic stop"},
	{recovery, DetailDrainAndReset, resetLater, "the driver asks for a reset once the work has drained"},
	{recovery, "", harmless, "the driver asks for nothing on this node: none, not-local or unknown"},

	{codes(Xid(79), FallenOffBus), "", gone, "the GPU fell off the bus"},
	{xids(151), "", rebootNow, "NVIDIA's catalog asks for a restart of the machine"},
	{xids(48), "", resetNow, "a double-bit memory error; the remap state after the reset tells the rest"},
	{xids(46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), "", resetNow, "NVIDIA's catalog asks for a reset"},
	{xids(159), "", resetLater, "NVIDIA's catalog asks for a check of unified memory, which CUDA jobs use"},
	{xids(74), "", askNow, "an NVLink error, of which only some kinds are harmless"},
	{xids(54, 78, 142), "", askLater, "NVIDIA's catalog asks for a check of the cables, an update, or its support"},
	{nvlink5, DetailFatal, resetNow, "a fatal NVLink error"},
	{nvlink5, "", harmless, "an NVLink error that is not marked as fatal"},
	{xids(13, 31, 32, 43, 63, 68, 69, 92, 94, 121), "", harmless, "the application's fault, or harmless"},
	{xids(45), "", harmless, "the cleanup after another Xid or an aborted application"},
	{codes("xid-*"), "", harmless, "any other Xid: the application's fault, harmless, unused or unknown"},
	{codes("sxid-*"), DetailFatal, resetNow, "a fatal NVSwitch error; the device is the switch"},
	{codes("sxid-*"), "", harmless, "an NVSwitch error that is not marked as fatal"},
	{codes(InitFailed), "", rebootNow, "the GPU did not start (RmInitAdapter failed)"},
	{codes(GSPErrors), "", resetNow, "the GPU's firmware fails so often that the driver limits its messages"},
	{codes(PeerMemError), "", harmless, "nvidia-peermem met an invalid context"},

	{codes(AMDTimeout), "", harmless, "an AMD GPU's job timed out"},
	{codes(AMDReset), "", harmless, "the amdgpu driver resets a GPU by itself"},
	{codes(AMDResetFailed), "", rebootNow, "the amdgpu driver's own reset failed"},
	{codes(AMDUncorrectable), "", rebootNow, "an AMD GPU has an uncorrectable hardware error"},
}

func codes(list ...string) []string { return list }

func xids(numbers ...int) (list []string) {
	for _, number := range numbers {
		list = append(list, Xid(number))
	}
	return list
}
