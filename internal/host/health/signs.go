package health

import (
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
)

// sign is what one check makes of one device's readings.
type sign struct {
	code string
	// known is false if the readings say nothing either way.
	known bool
	// problem is empty if all is well. A finding keeps its first, so counts in it cause no writes.
	problem, detail string
	// passing problems also occur on a healthy GPU, so they count only once they have lasted.
	passing bool
	// patience, if longer than usual, is how long such a problem must last.
	patience time.Duration
	// early readings come from a GPU that has not finished starting. They neither show a fault nor prove its cure.
	early bool
	// restored is for a reading that is not known to be good, but as good as before a fault.
	restored bool
}

const (
	// maxRetiredPages is where the table of retired pages, which has 64 places, is nearly full.
	maxRetiredPages = 60

	hardwareSlowdown, thermalSlowdown, powerBrake = 0x8, 0x40, 0x80
)

// signs has one entry for each code, whatever the readings hold.
func signs(d Device, best Best, others peers) []sign {
	r := d.Readings
	return []sign{
		check(finding.RecoveryAction, r.RecoveryAction, recovery),
		check(finding.ECCUncorrectable, r.ECC, func(ecc ECC) sign {
			return when(ecc.Uncorrected > 0, "", "has had uncorrectable memory errors since the driver started")
		}),
		check(finding.SRAMThreshold, r.SRAMExceeded, func(is bool) sign { return when(is, "", "has exceeded its SRAM's error threshold") }),
		check(finding.RowRemapPending, r.Rows, func(rows Rows) sign { return when(rows.Pending, "", "remaps a memory row at its next reset") }),
		check(finding.RowRemapFailed, r.Rows, func(rows Rows) sign { return when(rows.Failed, "", "failed to remap a memory row") }),
		check(finding.Unrepairable, r.Unrepairable, func(is bool) sign { return when(is, "", "has memory that cannot be repaired") }),
		check(finding.RepairPending, r.RepairPending, func(is bool) sign { return when(is, "", "replaces a channel or a TPC at its next reset") }),
		check(finding.PageRetirementPending, r.Pages, func(p Pages) sign { return when(p.Pending, "", "retires a memory page at its next reset") }),
		check(finding.RetiredPagesLimit, r.Pages, func(p Pages) sign {
			return when(p.Retired >= maxRetiredPages, "", "has retired %d memory pages", p.Retired)
		}),
		check(finding.MIGPending, r.MIGPending, func(is bool) sign { return when(is, "", "changes its MIG mode at its next reset") }),
		passing(check(finding.Slowdown, r.ClockEvents, slowdown)),
		passing(check(finding.FabricUnhealthy, r.Fabric, func(f Fabric) sign { return fabric(f, d.MIG, others) })),
		passing(check(finding.NVLinkDown, r.NVLinks, func(up int) sign { return links(up, d, best, others) })),
		passing(check(finding.PCIeNarrow, r.PCIe, func(link PCIe) sign { return width(link, best) })),
		check(finding.AMDErrors, r.RAS, func(ras RAS) sign {
			return when(ras.Uncorrectable > 0, "", "has had uncorrectable errors since the driver started")
		}),
		check(finding.AMDPageStuck, r.BadPages, func(p BadPages) sign { return when(p.Failed > 0, "", "failed to retire a bad memory page") }),
		check(finding.AMDPagesLimit, r.BadPages, func(p BadPages) sign {
			return when(p.Limit > 0 && p.All >= p.Limit, "", "has %d bad memory pages, and the limit is %d", p.All, p.Limit)
		}),
	}
}

func check[T any](code string, reading *T, judge func(T) sign) sign {
	var s sign
	if reading != nil {
		s = judge(*reading)
	}
	s.code = code
	return s
}

func when(faulty bool, detail, format string, args ...any) sign {
	if !faulty {
		return sign{known: true}
	}
	return sign{known: true, detail: detail, problem: fmt.Sprintf(format, args...)}
}

func passing(s sign) sign {
	s.passing = true
	return s
}

func recovery(action uint64) sign {
	name := finding.Recovery(action)
	s := when(name != finding.DetailNone, name, "has the recovery action %s (%d)", name, action)
	row, _ := finding.Of(finding.RecoveryAction, name)
	s.passing = row.Passes
	return s
}

func slowdown(events uint64) sign {
	detail := finding.DetailHardware
	switch {
	case events&thermalSlowdown != 0:
		detail = finding.DetailThermal
	case events&powerBrake != 0:
		detail = finding.DetailPowerBrake
	}
	return when(events&(hardwareSlowdown|thermalSlowdown|powerBrake) != 0, detail, "is slowed down by its hardware (clock events %#x)", events)
}

func width(link PCIe, best Best) sign {
	switch {
	case link.Width >= link.MaxWidth:
		return sign{known: true}
	case !link.Busy:
		return sign{restored: link.Width >= best.Width}
	case link.Width < best.Width:
		return when(true, finding.DetailShrunk, "has a PCIe link of x%d that was x%d", link.Width, best.Width)
	}
	return when(true, "", "has a PCIe link of x%d where x%d is possible", link.Width, link.MaxWidth)
}
