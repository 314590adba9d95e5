package health

import "slices"

// Readings are what NVML, or sysfs for AMD, told of one GPU. What is nil is unknown: the GPU or the driver lacks the
// feature, or the call failed.
type Readings struct {
	VBIOS      string  `json:"vbios,omitempty"`
	InfoROM    string  `json:"infoROM,omitempty"`
	PartNumber string  `json:"partNumber,omitempty"`
	Celsius    *uint32 `json:"celsius,omitempty"`

	RecoveryAction *uint64 `json:"recoveryAction,omitempty"`
	ECC            *ECC    `json:"ecc,omitempty"`
	SRAMExceeded   *bool   `json:"sramThresholdExceeded,omitempty"`
	Rows           *Rows   `json:"remappedRows,omitempty"`
	Unrepairable   *bool   `json:"unrepairableMemory,omitempty"`
	RepairPending  *bool   `json:"repairPending,omitempty"`
	Pages          *Pages  `json:"retiredPages,omitempty"`
	ClockEvents    *uint64 `json:"clockEvents,omitempty"`
	// NVLinks counts the links that are up, or asleep to save power.
	NVLinks    *int    `json:"nvLinksUp,omitempty"`
	Fabric     *Fabric `json:"fabric,omitempty"`
	PCIe       *PCIe   `json:"pcie,omitempty"`
	MIGPending *bool   `json:"migChangePending,omitempty"`

	// RAS and BadPages are of AMD's GPUs.
	RAS      *RAS      `json:"ras,omitempty"`
	BadPages *BadPages `json:"badPages,omitempty"`

	// Failed are the calls that should have worked, with NVML's error.
	Failed []string `json:"failed,omitempty"`
}

// ECC counts memory errors. Only Lifetime outlives the driver, and it is never judged.
type ECC struct {
	Corrected   uint64 `json:"volatileCorrected"`
	Uncorrected uint64 `json:"volatileUncorrected"`
	Lifetime    uint64 `json:"lifetimeUncorrected"`
}

// Rows is the state of row remapping, on Ampere and later.
type Rows struct {
	Correctable   int  `json:"correctable"`
	Uncorrectable int  `json:"uncorrectable"`
	Pending       bool `json:"pending"`
	Failed        bool `json:"failed"`
}

// Pages is the state of page retirement, before Ampere.
type Pages struct {
	Retired int  `json:"retired"`
	Pending bool `json:"pending"`
}

// Fabric is a GPU's place in an NVSwitch fabric.
type Fabric struct {
	Joined bool `json:"joined"`
	// NotProbed is true for a card that has no fabric, and for a GPU that the driver has left out of one.
	NotProbed bool `json:"notProbed,omitempty"`
	// Error says why joining failed.
	Error      string `json:"error,omitempty"`
	HealthMask uint32 `json:"healthMask"`
}

// PCIe is the width of the link. A GPU that is not busy may narrow it to save power.
type PCIe struct {
	Width    int  `json:"width"`
	MaxWidth int  `json:"maxWidth"`
	Busy     bool `json:"busy"`
}

// RAS counts the errors of all of an AMD GPU's blocks since the driver started.
type RAS struct {
	Correctable   uint64 `json:"correctable"`
	Uncorrectable uint64 `json:"uncorrectable"`
}

// BadPages counts an AMD GPU's. Limit is 0 if there is none.
type BadPages struct {
	All    int `json:"all"`
	Failed int `json:"failed"`
	Limit  int `json:"limit"`
}

func vbiosOf(devices []Device) (versions []string) {
	for _, d := range devices[:min(len(devices), MaxGPUs)] {
		if d.Readings.VBIOS != "" {
			versions = append(versions, Clip(d.Readings.VBIOS, 64))
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}
