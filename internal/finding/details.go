package finding

// The details that tell apart the meanings of one code.
const (
	DetailFatal    = "fatal"
	DetailNonfatal = "nonfatal"
	// DetailIgnorable marks a fatal NVLink error that NVIDIA's catalog says to ignore.
	DetailIgnorable = "ignorable"
	// DetailShutdown marks a switch that has turned itself off.
	DetailShutdown = "shutdown"

	DetailNone          = "none"
	DetailReset         = "reset"
	DetailReboot        = "reboot"
	DetailDrainP2P      = "drain-p2p"
	DetailDrainAndReset = "drain-and-reset"
	DetailNotLocal      = "not-local"
	DetailBusReset      = "bus-reset"
	DetailUnknown       = "unknown"

	DetailHardware   = "hardware"
	DetailThermal    = "thermal"
	DetailPowerBrake = "power-brake"

	// DetailShrunk marks a link that was wider earlier.
	DetailShrunk = "shrunk"
	// DetailDegraded marks a fabric that works with less bandwidth.
	DetailDegraded = "degraded"
	// DetailPending marks a GPU that is still joining its fabric, or whose links have yet to be trained.
	DetailPending = "pending"

	DetailMisconfigured = "misconfigured"
	DetailRecovering    = "recovering"
	DetailDisconnected  = "disconnected"

	// DetailUneven marks a GPU with fewer links than its neighbours.
	DetailUneven = "uneven"

	// DetailElsewhere marks a device that the node's jobs do not depend on, or that is a tenant's.
	DetailElsewhere = "elsewhere"
	DetailLastBoot  = "last-boot"
)

// Recovery names one of the driver's recovery actions, which Xid 154 and NVML number alike.
func Recovery(action uint64) string {
	names := []string{
		DetailNone, DetailReset, DetailReboot, DetailDrainP2P, DetailDrainAndReset, DetailNotLocal, DetailBusReset,
		DetailReboot, // NVML tells a reboot of the system from one of the node
	}
	if action >= uint64(len(names)) {
		return DetailUnknown
	}
	return names[action]
}
