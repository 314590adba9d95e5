package kernlog

import (
	"bytes"

	"github.com/gpuward/gpuward/internal/finding"
)

func amdgpu(message []byte) Event {
	device, rest, ok := amdgpuWords(message)
	if !ok {
		return Event{}
	}
	event := Event{Device: device}
	switch {
	case starts(rest, "Fatal error during GPU init"):
		event.Code = finding.AMDInitFailed
	case starts(rest, "device lost from bus"):
		event.Code = finding.AMDLost
	case starts(rest, "RAS records:") && has(rest, " exceed threshold"), starts(rest, "Saved bad pages ") && has(rest, " reaches threshold"):
		event.Code = finding.AMDPagesLimit
	case uncorrectable(rest):
		event.Code = finding.AMDUncorrectable
	case starts(rest, "GPU reset(") && has(rest, ") failed"), starts(rest, "GPU Recovery Failed"), starts(rest, "ASIC reset failed"):
		event.Code, event.Follows = finding.AMDResetFailed, true
	case starts(rest, "GPU reset begin"), starts(rest, "GPU reset succeeded"), starts(rest, "GPU reset("),
		starts(rest, "Ring ") && has(rest, " reset "): // if a ring's reset fails, the whole GPU's comes next
		event.Code, event.Follows = finding.AMDReset, true
	case starts(rest, "ring ") && has(rest, " timeout"):
		event.Code = finding.AMDTimeout
	}
	return event
}

// amdgpuWords strips the prefixes, which differ between kernels.
func amdgpuWords(message []byte) (device string, rest []byte, ok bool) {
	rest, ok = cut(message, "amdgpu ")
	if ok {
		device, rest = address(rest)
		if device == "" {
			return "", nil, false
		}
		message = skip(rest, ": ")
	}
	if starts(message, "[drm:amdgpu_") {
		_, message, ok = bytes.Cut(message, []byte("*ERROR* "))
	}
	rest, named := cut(message, "amdgpu: ")
	if id, found := cut(rest, "{"); found { // the number of a RAS event
		_, id, _ = decimal(id)
		rest = skip(skip(id, "}"), " ")
	}
	return device, rest, ok || named
}

// uncorrectable leaves out counts of zero, and the totals that the driver repeats at every query.
func uncorrectable(message []byte) bool {
	for _, place := range []string{"socket: ", "die: "} {
		if rest, found := cut(message, place); found {
			_, rest, _ = decimal(rest)
			message = bytes.TrimLeft(rest, ", ")
		}
	}
	count, rest, digits := decimal(message)
	if digits > 0 && count == 0 {
		return false
	}
	return starts(skip(skip(rest, " "), "new "), "uncorrectable hardware error") && !has(rest, " in total")
}
