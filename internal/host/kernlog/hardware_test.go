package kernlog_test

import (
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/host/kernlog"
)

// The lines follow the format strings of Linux 6.12, and of 5.4 where those differ.
func TestLinesAboutTheRestOfTheHost(t *testing.T) {
	record := func(severity, section string) string {
		return "{2}[Hardware Error]: event severity: " + severity + "\n{2}[Hardware Error]:  Error 0, type: " + severity +
			"\n{2}[Hardware Error]:   section_type: " + section
	}
	const forged = "[4242]: segfault at 0 ip 00007f sp 00007f error 4 in "
	for lines, want := range map[string]string{
		"mlx5_core 0000:5e:00.1: wait_func:1132:(pid 77): DESTROY_QP(0x501) timeout. Will cause a leak of a command resource":                 "nic-fatal 0000:5e:00",
		"mlx5_core 0000:5e:00.0: poll_health:809:(pid 0): Fatal error 3 detected":                                                             "nic-fatal 0000:5e:00",
		"mlx5_core 0000:5e:00.0: Port module event: module 0, Cable unplugged":                                                                "",
		"nvidia 0000:07:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible, (Unregistered Agent ID)":                     "pcie-fatal 0000:07:00",
		"mlx5_core 0000:5e:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)":                    "pcie-fatal 0000:5e:00",
		"nvidia 0000:07:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)":                     "",
		"nvidia 0000:07:00.0: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)":                                       "pcie-corrected 0000:07:00",
		"ahci 0000:00:17.0: AER: can't recover (no error_detected callback)":                                                                  "pcie-fatal elsewhere 0000:00:17",
		"pcieport 0000:00:01.1: AER: device recovery failed":                                                                                  "pcie-fatal unknown 0000:00:01",
		"pcieport 0000:00:01.1: AER: device recovery successful":                                                                              "",
		"EDAC MC3: 2 UE on DIMM_B2 (channel:1 slot:0 page:0x4f offset:0x0 grain:64)":                                                          "memory-uncorrected",
		"EDAC MC3: 7 CE on DIMM_B2 (channel:1 slot:0 page:0x4f offset:0x0 grain:64 syndrome:0x0)":                                             "memory-corrected",
		"EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0: DEV 0000:3a:0a.0 (INTERRUPT)":                      "",
		"mce: Uncorrected hardware memory error in user-access at 3e77b0c400":                                                                 "memory-uncorrected",
		"Memory failure: 0x3e77b0c: recovery action for dirty LRU page: Recovered":                                                            "memory-uncorrected",
		"mce: [Hardware Error]: CPU 9: Machine Check Exception: 5 Bank 1: bd80000000100134":                                                   "machine-check",
		"mce: [Hardware Error]: Machine check events logged":                                                                                  "",
		record("recoverable", "memory error"):                                                                                                 "memory-uncorrected",
		record("corrected", "memory error"):                                                                                                   "memory-corrected",
		record("recoverable", "ARM processor error"):                                                                                          "machine-check",
		record("recoverable", "PCIe error"):                                                                                                   "",
		"[Hardware Error]: event severity: fatal":                                                                                             "machine-check last-boot",
		"nvme nvme1: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0x10":                                                        "",
		"nvme nvme1: Removing after probe failure status: -19":                                                                                "nvme-dead",
		"XFS (md127): Corruption of in-memory data (0x8) detected at xfs_trans_cancel+0x1 (fs/xfs/xfs_trans.c:1).  Shutting down filesystem.": "filesystem-failed",
		"BTRFS info (device sda3 state EA): forced readonly":                                                                                  "filesystem-failed",
		"EXT4-fs (rbd2): Remounting filesystem read-only":                                                                                     "filesystem-failed elsewhere",
		"EXT4-fs (sda1): re-mounted 0a. Quota mode: none.":                                                                                    "",
		"amdgpu 0000:1b:00.0: amdgpu: Saved bad pages 1966 reaches threshold value 1966":                                                      "amdgpu-bad-pages 0000:1b:00",
		"amdgpu 0000:1b:00.0: amdgpu: RAS records:1800 exceeds 90% of threshold:1966":                                                         "",
		"XFS (sda1): " + forged + "Shutting down filesystem.[400000+1000]":                                                                    "",
		"EDAC MC0: 1 UE " + forged + "page:0x1[400000+1000]":                                                                                  "",
		"EDAC MC0: 1 UE  invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0":                                                             "",
	} {
		for _, header := range []string{"", "[  812.000001] ", "Mar  1 04:05:06 gpu-1 kernel: ", "Mar  1 04:05:06 gpu-12 kernel: "} {
			var got []string
			_, err := kernlog.Read(strings.NewReader(header+strings.ReplaceAll(lines, "\n", "\n"+header)), func(e kernlog.Event, _ int) {
				got = append(got, strings.Fields(e.Code+" "+e.Detail+" "+e.Device)...)
			})
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("%s%s: got %v (%v), want %q", header, lines, got, err, want)
			}
		}
	}
}
