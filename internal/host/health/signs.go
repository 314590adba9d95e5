package health

import (
	"fmt"

	"github.com/gpuward/gpuward/internal/finding"
)

// sign is what one check makes of one GPU's readings.
type sign struct {
	code string
	// known is false if the readings say nothing either way.
	known bool
	// problem is empty if all is well. A finding keeps its first, so counts in it cause no writes.
	problem, detail string
	// passing problems also occur on a healthy GPU, so they count only once they have lasted.
	passing bool
	// early readings come from a GPU that has not finished starting. They neither show a fault nor prove its cure.
	early bool
	// restored is for a reading that is not known to be good, but as good as before a fault.
	restored bool
}

const (
	// maxRetiredPages is where the table of retired pages, which has 64 places, is nearly full.
	maxRetiredPages = 60

	hardwareSlowdown, thermalSlowdown, powerBrake = 0x8, 0x40, 0x80

	// Each field of the fabric's health mask has two bits, in which 1 means true.
	degradedShift, routeUnhealthyShift = 0, 4
)

// signs has one entry for each code, whatever the readings hold.
func signs(d Device, best Best, neighbourLinks int) []sign {
	r := d.Readings
	return []sign{
		check(finding.RecoveryAction, r.RecoveryAction, func(action uint64) sign {
			name := finding.Recovery(action)
			return when(name != finding.DetailNone, name, "has the recovery action %s (%d)", name, action)
		}),
		check(finding.ECCUncorrectable, r.ECC, func(ecc ECC) sign {
			return when(ecc.Uncorrected > 0, "", "has had uncorrectable memory errors since the driver started")
		}),
		check(finding.SRAMThreshold, r.SRAMExceeded, func(is bool) sign { return when(is, "", "has exceeded its SRAM's error threshold") }),
		check(finding.RowRemapPending, r.Rows, func(rows Rows) sign { return when(rows.Pending, "", "remaps a memory row at its next reset") }),
		check(finding.RowRemapFailed, r.Rows, func(rows Rows) sign { return when(rows.Failed, "", "failed to remap a memory row") }),
		check(finding.PageRetirementPending, r.Pages, func(p Pages) sign { return when(p.Pending, "", "retires a memory page at its next reset") }),
		check(finding.RetiredPagesLimit, r.Pages, func(p Pages) sign {
			return when(p.Retired >= maxRetiredPages, "", "has retired %d memory pages", p.Retired)
		}),
		check(finding.MIGPending, r.MIGPending, func(is bool) sign { return when(is, "", "changes its MIG mode at its next reset") }),
		passing(check(finding.Slowdown, r.ClockEvents, slowdown)),
		passing(check(finding.FabricUnhealthy, r.Fabric, fabric)),
		passing(check(finding.NVLinkDown, r.NVLinks, func(up int) sign { return links(up, d.MIG, best, neighbourLinks) })),
		passing(check(finding.PCIeNarrow, r.PCIe, func(link PCIe) sign { return width(link, best) })),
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

func fabric(f Fabric) sign {
	is := func(shift int) bool { return f.HealthMask>>shift&3 == 1 }
	switch {
	case f.Error != "":
		return when(true, "", "failed to join the NVLink fabric: %s", f.Error)
	case !f.Joined:
		return sign{known: true, early: true, detail: finding.DetailPending, problem: "has not joined the NVLink fabric"}
	case is(routeUnhealthyShift):
		return when(true, "", "has an unhealthy route in the NVLink fabric")
	}
	return when(is(degradedShift), finding.DetailDegraded, "has less bandwidth in the NVLink fabric than it should")
}

// links judges a GPU by its own past, since a card without a bridge has links that are never up.
func links(up int, mig bool, best Best, neighbours int) sign {
	switch {
	case mig: // which switches them off
		return sign{known: true}
	case up == 0 && !best.Linked && (best.NVLinks == 0 || neighbours == 0):
		// The fabric manager has yet to train any GPU's links, or the card has no bridge now.
		return sign{known: true, early: true}
	case up < best.NVLinks:
		return when(true, "", "has %d of its %d NVLinks up", up, best.NVLinks)
	}
	return when(up < neighbours, finding.DetailUneven, "has %d NVLinks up, where others have %d", up, neighbours)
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
