package kernlog

import (
	"bytes"

	"github.com/gpuward/gpuward/internal/finding"
)

// failedCall reads what one of the driver's functions logs under its own name. Such a line names no device.
func failedCall(message []byte) (code string) {
	function, rest := firstWord(message)
	if !bytes.HasSuffix(function, []byte(":")) {
		return ""
	}
	if starts(rest, "Failed to update Rx Detect Link mask") || starts(rest, "Getting peer") && has(rest, "postRxDetLinkMask failed") {
		return finding.TrainingFailed
	}
	const gpuIsLost, resetRequired = 0x0f, 0x62
	switch status, _, _ := hexadecimal(statusOf(rest)); status {
	case gpuIsLost:
		return finding.LostByDriver
	case resetRequired:
		return finding.ResetByDriver
	}
	return ""
}

// statusOf finds the status that the call has returned. A tenant chooses the handles on the same line.
func statusOf(message []byte) (status []byte) {
	switch _, reason := firstWord(message); {
	case starts(message, "Assertion failed: "), starts(message, "Check failed: "):
		if named, _, found := bytes.Cut(message, []byte(") returned from ")); found {
			_, status, _ = bytes.Cut(named, []byte("] (0x"))
		}
	case starts(message, "rpcSendMessage failed "), starts(message, "rpcRecvPoll failed "):
		_, status, _ = bytes.Cut(message, []byte("with status 0x"))
	case starts(message, "GspRm") && starts(reason, "failed: hClient=0x"): // longer than the name of a process
		_, status, _ = bytes.Cut(message, []byte("; status=0x"))
	}
	return status
}

// probeSummary reads the driver's own count of failed probes, and notes the devices that it leaves alone.
func (p *parser) probeSummary(message []byte) (code string) {
	for _, choice := range []string{"Ignoring probe for VF ", "Aborting probe for VF ", "ignoring the legacy GPU "} {
		if rest, found := cut(message, choice); found {
			p.ignored, _ = address(rest)
		}
	}
	if p.ignored == "" && starts(message, "The NVIDIA probe routine failed for ") {
		return finding.ProbeFailed
	}
	return ""
}

// failedProbe reads the kernel's line for a device that a GPU driver could not take, in its forms before and after Linux 6.9.
func (p *parser) failedProbe(message []byte) Event {
	driver, rest := firstWord(message)
	rest, old := cut(rest, "probe of ")
	device, rest := address(rest)
	failed := old && starts(rest, " failed with error") || starts(rest, ": probe with driver ") && has(rest, " failed with error")
	switch driver = bytes.TrimSuffix(driver, []byte(":")); {
	case device == "" || !failed:
	case string(driver) == "nvidia" && device != p.ignored:
		return Event{Code: finding.ProbeFailed, Device: device}
	case string(driver) == "amdgpu":
		return Event{Code: finding.AMDInitFailed, Device: device}
	}
	return Event{}
}
