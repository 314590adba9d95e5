package scan_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/cli/scan"
)

const (
	xid     = "NVRM: Xid (PCI:0000:3b:00): "
	sxid    = "nvidia-nvswitch1: SXid (PCI:0000:c1:00.0): "
	offBus  = xid + "79, pid=42, name=train, GPU has fallen off the bus."
	unclear = "cannot tell"
)

// verdict is the gravest finding if that needs action, or else whether anything is unknown.
func verdict(log string) string {
	switch r := scan.Log("the log", strings.NewReader(log)); {
	case r.NeedsAction():
		return strings.TrimSpace(fmt.Sprint(r.Findings[0].Action, " ", r.Findings[0].Urgency, " ", r.Findings[0].Device))
	case len(r.Unknown) > 0:
		return unclear
	}
	return ""
}

// The formats are those of NVIDIA's open kernel modules 595.45.04, and of Linux's driver core and amdgpu.
var records = map[string]string{
	"NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F) returned from status @ a.c:1":  "reboot now",
	"NVRM: nvAssertOkFailedNoLog: Assertion failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F) returned from s @ a.c:1":  "reboot now",
	"NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062) returned from status @ a.c:1": "reset now",

	"NVRM: _issueRpcAndWait: rpcSendMessage failed with status 0x0000000f for fn 10 sequence 7!":                "reboot now",
	"NVRM: _issueRpcLarge: rpcRecvPoll failed with status 0x00000062 for fn 76 sequence 9!":                     "reset now",
	"NVRM: rpcRmApiFree_GSP: GspRmFree failed: hClient=0xc1; hObject=0x1; paramsStatus=0x0; status=0x0000000f":  "reboot now",
	"NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClient=0x0000000f; hObject=0x00000062; status=0x00000056":     "",
	"NVRM: nvAssertFailedNoLog: Assertion failed: (status == NV_OK) || (status == NV_ERR_GPU_IS_LOST) @ a.c:1":  "",
	"NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051) returned from a()": "",

	"NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!":  "reboot now",
	"NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!": "reboot now",

	"nvidia: probe of 0000:3b:00.0 failed with error -1":                  "human now 0000:3b:00",
	"nvidia 0000:3b:00.0: probe with driver nvidia failed with error -1":  "human now 0000:3b:00",
	"NVRM: The NVIDIA probe routine failed for 1 device(s).":              "human now",
	"NVRM: The NVIDIA probe routine was not called for 1 device(s).":      "",
	"nvidia-gpu: probe of 0000:3b:00.3 failed with error -110":            "",
	"amdgpu 0000:83:00.0: amdgpu: Fatal error during GPU init":            "reboot now 0000:83:00",
	"amdgpu 0000:83:00.0: Fatal error during GPU init":                    "reboot now 0000:83:00",
	"amdgpu: probe of 0000:83:00.0 failed with error -22":                 "reboot now 0000:83:00",
	"amdgpu 0000:83:00.0: probe with driver amdgpu failed with error -22": "reboot now 0000:83:00",
	"amdgpu 0000:83:00.0: amdgpu: device lost from bus!":                  "reboot now 0000:83:00",

	"NVRM: Ignoring probe for VF 0000:3b:00.4 \nnvidia: probe of 0000:3b:00.4 failed with error -1":                  "",
	"NVRM: ignoring the legacy GPU 0000:3b:00.0\nnvidia: probe of 0000:3b:00.0 failed with error -1":                 "",
	"NVRM: ignoring the legacy GPU 0000:3b:00.0\nNVRM: The NVIDIA probe routine failed for 1 device(s).":             "",
	"NVRM: ignoring the legacy GPU 0000:01:00.0\nnvidia 0000:3b:00.0: probe with driver nvidia failed with error -1": "human now 0000:3b:00",

	xid + "175, pid=7, name=a, Timeout after 10s": "reset now 0000:3b:00",
	xid + "167, a":                        "reboot now 0000:3b:00",
	xid + "169, a":                        "reset now 0000:3b:00",
	xid + "173, a":                        "reboot now 0000:3b:00",
	xid + "172, Uncorrectable SRAM error": "reset now 0000:3b:00",
	xid + "8, Channel 00000001":           "",
	xid + "157, a":                        "",
	xid + "61, a":                         unclear,
	xid + "240, a":                        unclear,
	xid + "79":                            unclear,

	xid + "149, NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x026001c6 0x00000000 0x00000000 0x00000000)": "",
	xid + "149, NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x02800191 0x00000000 0x00000000 0x00000000)": "",
	xid + "149, NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x025001c6 0x00000000 0x00000000 0x00000000)": "reset now 0000:3b:00",

	xid + "154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)": "reset job-end 0000:3b:00",
	xid + "154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)\n" +
		xid + "154, GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)": "",

	sxid + "10006, TSENSE OVERT Threshold reached. Shutting Down":     "human now 0000:c1:00",
	sxid + "10004, PMGR OVERT Threshold reached. Shutting Down":       "human now 0000:c1:00",
	sxid + "26006, SOE HALTED":                                        "human now 0000:c1:00",
	sxid + "10007, IO failure":                                        "human now 0000:c1:00",
	sxid + "23001, Fatal, Link 32 Fatal ECC error":                    "reboot now 0000:c1:00",
	sxid + "24007, Fatal, Link 12 sourcetrack timeout":                "reset now 0000:c1:00",
	sxid + "10004, NVSWITCH Temperature 102C | TSENSE WARN Threshold": "",
	sxid + "26008, SOE Watchdog error":                                unclear,
}

func exported(transport, message string) string {
	field := "MESSAGE=" + message
	if strings.Contains(message, "\n") {
		field = "MESSAGE\n" + string(binary.LittleEndian.AppendUint64(nil, uint64(len(message)))) + message
	}
	return "__CURSOR=s=0a;i=1\n__MONOTONIC_TIMESTAMP=812004211\n" + field + "\nSYSLOG_FACILITY=0\n_TRANSPORT=" + transport + "\n\n"
}

func verbose(transport, message string) string {
	return "Tue 2026-02-03 09:15:02.004211 UTC [s=0a;i=1;b=0b;m=3066;t=64;x=1]\n    _TRANSPORT=" + transport +
		"\n    SYSLOG_FACILITY=0\n    MESSAGE=" + strings.ReplaceAll(message, "\n", "\n            ") + "\n"
}

var forms = map[string]func(message string) string{
	"dmesg": func(m string) string { return "[  812.004211] " + m + "\n" },
	"with the GPU": func(m string) string {
		return "[  812.004211] " + strings.Replace(m, "NVRM: ", "NVRM: GPU11 ", 1) + "\n"
	},
	"syslog":     func(m string) string { return "2026-02-03T09:15:02+00:00 nvidia-7 kernel: " + m + "\n" },
	"talosctl":   func(m string) string { return "2001:db8::7: kern:     err: [2026-02-03T09:15:02.004211Z]: " + m + "\n" },
	"Talos":      func(m string) string { return "kern: warning: [2026-02-03T09:15:02.004211Z]: " + m + "\n" },
	"Talos, cut": func(m string) string { return "[2026-02-03T09:15:02.004211Z]: " + m + "\n" },
	"export":     func(m string) string { return exported("kernel", m) },
	"verbose":    func(m string) string { return "-- Journal begins at Tue 2026-02-03. --\n" + verbose("kernel", m) },
}

func TestEachRecordGivesItsVerdictInEachForm(t *testing.T) {
	for name, form := range forms {
		for lines, want := range records {
			var log string
			for line := range strings.SplitSeq(lines, "\n") {
				log += form(line)
			}
			if got := verdict(log); got != want {
				t.Errorf("%s: %q gives %q, want %q", name, log, got, want)
			}
		}
	}
}

func TestAnUnknownXidIsShownAsSuch(t *testing.T) {
	if r := scan.Log("the log", strings.NewReader(xid+"240, a")); len(r.Findings) != 1 || r.Findings[0].Detail != "unknown" {
		t.Errorf("got %+v", r)
	}
}

func TestAFaultThatCannotBePlacedIsNeverNothingAndAnotherProgramsIsNoFault(t *testing.T) {
	const lost = "NVRM: The NVIDIA GPU 0000:3b:00.0\nNVRM: (PCI ID: 10de:2330) has\nNVRM: fallen off the bus"
	for log, want := range map[string]string{
		"[node-3] (kern) " + offBus:                                              unclear,
		"[  812.004211] | " + offBus:                                             unclear,
		"2026-02-03T09:15:02Z stdout F " + offBus:                                unclear,
		"Feb  3 09:15:02 gpu-7 " + offBus:                                        unclear,
		"MESSAGE=" + offBus:                                                      unclear,
		exported("kernel", lost)[:80]:                                            unclear,
		exported("kernel", lost):                                                 "reboot now 0000:3b:00",
		verbose("kernel", lost):                                                  "reboot now 0000:3b:00",
		"10.0.0.7: user: warning: [2026-02-03T09:15:02Z]: " + offBus:             "",
		"[1.0] NVRM: a: GspRm[77]: segfault at 0 in x; status=0x0f[400000+1000]": "",
		exported("syslog", offBus):                                               "",
		verbose("syslog", offBus):                                                "",
		exported("syslog", "a\n\n"+exported("kernel", offBus)):                   "",
		verbose("syslog", "a\n"+verbose("kernel", offBus)):                       "",
	} {
		if got := verdict(log); got != want {
			t.Errorf("%q gives %q, want %q", log, got, want)
		}
	}
}
