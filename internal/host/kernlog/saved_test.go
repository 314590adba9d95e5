package kernlog_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/gpuward/gpuward/internal/host/kernlog"
)

const offBus = "NVRM: Xid (PCI:0000:3b:00): 79, pid=4242, name=train, GPU has fallen off the bus."

func name(code, detail, device string) string {
	return strings.Join(strings.Fields(code+" "+detail+" "+device), " ")
}

func read(t *testing.T, log string) (events []string, summary kernlog.Summary) {
	t.Helper()
	summary, err := kernlog.Read(strings.NewReader(log), func(e kernlog.Event, _ int) {
		events = append(events, name(e.Code, e.Detail, e.Device))
	})
	if err != nil {
		t.Fatal(err)
	}
	return events, summary
}

var messages = map[string]string{
	offBus: "xid-79 0000:3b:00",
	"NVRM: Xid (0000:3b:00): 8, Channel 00000001":                                                              "xid-8 0000:3b:00",
	"NVRM: Xid (PCI:0000000B:3B:00.0): 48, a double bit error":                                                 "xid-48 000b:3b:00",
	"NVRM: Xid (PCI:10000:3b:00): 48, a double bit error":                                                      "xid-48 10000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00 GPU-I:03): 94, pid=9, Contained: SM (0x1)":                                      "xid-94 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00 GPU-I:03 GPU-CI:00): 43, pid=9, Ch 00000008":                                    "xid-43 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x4)":                                "xid-145 nonfatal 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (0x4)":                            "xid-149 fatal 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 144, pid=9, name=a, SAW Fatal XC1 i0 Link 08 (0x4)":                           "xid-144 fatal 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 150, something new":                                                           "xid-150 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot)":        "xid-154 reboot 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)": "xid-154 none 0000:3b:00",
	"NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1f (New)":               "xid-154 unknown 0000:3b:00",
	"NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.":                                                      "fallen-off-bus 0000:3b:00",
	"NVRM: GPU at 0000:3b:00.0 has fallen off the bus.":                                                        "fallen-off-bus 0000:3b:00",
	`NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:2330) has\x0aNVRM: fallen off the bus`:           "fallen-off-bus 0000:3b:00",
	"NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1860)":                                           "gpu-init-failed 0000:3b:00",
	"NVRM: RmInitAdapter failed! (0x26:0xffff:1)":                                                              "gpu-init-failed",
	"NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:3b:00 (printing 1 of every 30).":             "gsp-errors 0000:3b:00",
	"nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 24007, Fatal, Link 12 sourcetrack timeout":                     "sxid-24007 fatal 0000:c1:00",
	"nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 11012, Non-fatal, Link 12 single bit error":                    "sxid-11012 nonfatal 0000:c1:00",
	"nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 24007, Severity 1 Engine instance 12":                          "sxid-24007 0000:c1:00",
	"nvidia-peermem nv_get_p2p_free_callback:1 ERROR detected invalid context":                                 "peermem-error",
	"amdgpu 0000:83:00.0: amdgpu: {7}socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc":   "amdgpu-uncorrectable 0000:83:00",
	"amdgpu 0000:83:00.0: uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!":                    "amdgpu-uncorrectable 0000:83:00",
	"amdgpu 0000:83:00.0: amdgpu: GPU reset begin!":                                                            "amdgpu-reset 0000:83:00",
	"amdgpu 0000:83:00.0: amdgpu: Ring comp_1.0.0 reset failed":                                                "amdgpu-reset 0000:83:00",
	"amdgpu 0000:83:00.0: amdgpu: GPU reset(3) failed":                                                         "amdgpu-reset-failed 0000:83:00",
	"[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled seq=1":                              "amdgpu-timeout",

	"NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15":                                   "",
	"NVRM: GPU at PCI:0000:3b:00: GPU-11111111-2222-3333-4444-555555555555":                       "",
	"NVRM: The NVIDIA GPU 0000:3b:00.0 (PCI ID: 10de:0001) is not supported by this driver":       "",
	"NVRM: Xid (PCI:0000:3b:00): 79":                                                              "",
	"amdgpu 0000:83:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block":          "",
	"amdgpu 0000:83:00.0: amdgpu: 4 correctable hardware errors detected in umc block":            "",
	"amdgpu 0000:83:00.0: amdgpu: 2 uncorrectable hardware errors detected in total in umc block": "",
}

var headers = []string{
	"",
	"[  812.004211] ",
	"[  812.004211][ T4242] ",
	"[  812.004211 <    0.000020>] ",
	"[  +0.000020] ",
	"[Tue Feb  3 09:15:02 2026] ",
	"[mar. févr.  3 09:15:02 2026] ",
	"<4>[  812.004211] ",
	"kern  :warn  : [  812.004211] ",
	"kern  :err   : 2026-02-03T09:15:02,004211+00:00 ",
	"2026-02-03T09:15:02,004211+01:00 ",
	"4,1207,812004211,-;",
	"4,1207,812004211,-,caller=T4242;",
	"Feb 03 09:15:02 gpu-7 kernel: ",
	"Feb  3 09:15:02 kernel: ",
	"2月 03 09:15:02 gpu-7 kernel: ",
	"Feb  3 09:15:02 gpu-7 kernel: [  812.004211] ",
	"2026-02-03T09:15:02.004211+00:00 gpu-7 kernel: ",
	"Tue 2026-02-03 09:15:02 UTC gpu-7 kernel: ",
	"1770110102.004211 gpu-7 kernel: ",
	"[  812.004211] gpu-7 kernel: ",
	"<4>1 2026-02-03T09:15:02Z gpu-7 kernel - - - ",
	"/var/log/kern.log:Feb  3 09:15:02 gpu-7 kernel: ",
	"\x1b[32m[  812.004211] \x1b[0m",
	"> [  812.004211] ",
	"\x00\x00\x00[  812.004211] ",
}

func TestEveryMessageIsReadBehindEveryHeader(t *testing.T) {
	for _, header := range headers {
		for message, want := range messages {
			if got, _ := read(t, header+message+"\n"); strings.Join(got, "|") != want {
				t.Errorf("%q gives %q, want %q", header+message, got, want)
			}
		}
	}
}

func TestALossThatIsToldInThreeLinesKeepsItsAddress(t *testing.T) {
	for _, next := range []string{"               ", "", "Feb  3 09:15:02 gpu-7 kernel: "} {
		log := "[    9.100000] NVRM: The NVIDIA GPU 0000:3b:00.0\n" +
			next + "NVRM: (PCI ID: 10de:2330) installed in this system has\n" +
			next + "NVRM: fallen off the bus and is not responding to commands.\n"
		if got, _ := read(t, log); !slices.Equal(got, []string{"fallen-off-bus 0000:3b:00"}) {
			t.Errorf("with %q before the further lines: %q", next, got)
		}
	}
}

func TestAJournalInJSONIsRead(t *testing.T) {
	got, _ := read(t, `{"_TRANSPORT":"kernel","SYSLOG_FACILITY":"0","MESSAGE":"`+offBus+`"}`)
	if !slices.Equal(got, []string{"xid-79 0000:3b:00"}) {
		t.Errorf("got %q", got)
	}
}

func TestLinesThatTheDriverDidNotWriteAreNoFaults(t *testing.T) {
	for _, line := range []string{
		"12,1207,812004211,-;" + offBus,
		"<12>[  812.004211] " + offBus,
		"<12>Feb  3 09:15:02 gpu-7 kernel: " + offBus,
		"user  :warn  : [  812.004211] " + offBus,
		"Feb  3 09:15:02 gpu-7 python[77]: " + offBus,
		"Feb  3 09:15:02 gpu-7 kernel[77]: " + offBus,
		"Feb  3 09:15:02 gpu-7 app: kernel: " + offBus,
		"[  812.004211] gpu-7 app[77]: " + offBus,
		"[  812.004211] app[77]: segfault at 0 ip 0 sp 0 error 4 in " + offBus,
		"[  812.004211] app[77]: segfault at 0 in kernel: " + offBus,
		"[  812.004211] app[77]: segfault at 0 in a\n               " + offBus,
		"[  812.004211] app[77]: segfault at 0 in a\n               [  812.004212] " + offBus,
		`6,1207,812004211,-;app[77]: segfault at 0 in a\x0a` + offBus,
		`{"_TRANSPORT":"syslog","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"` + offBus + `"}`,
		`{"_TRANSPORT":"kernel","SYSLOG_FACILITY":"1","MESSAGE":"` + offBus + `"}`,
	} {
		if got, summary := read(t, line); got != nil || summary.Foreign.Lines != 1 {
			t.Errorf("%q gives %q and %+v, want one foreign line", line, got, summary)
		}
	}
}

func TestAProcessNameChangesNothing(t *testing.T) {
	const start = "[1.0] NVRM: Xid (PCI:0000:3b:00): "
	for line, want := range map[string]string{
		start + "13, pid=7, name=): 79, x, Graphics Exception":                                  "xid-13 0000:3b:00",
		start + "13, pid=7, name=fallen off the bus, Graphics Exception":                        "xid-13 0000:3b:00",
		start + "145, pid=7, name=a, b Fatal XC0 , RLW Nonfatal XC0 i0 Link 02":                 "xid-145 nonfatal 0000:3b:00",
		start + "145, pid=7, name=a, b Fatal XC0\n, RLW Nonfatal XC0 i0 Link 02":                "xid-145 0000:3b:00",
		start + "145, pid=7, name=Nonfatal, RLW Fatal XC0 i0 Link 02":                           "xid-145 fatal 0000:3b:00",
		start + "154, pid=7, name= to 0x2 (, GPU recovery action changed from 0x1 (x) to 0x0 (": "xid-154 none 0000:3b:00",
		"[1.0] amdgpu 0000:83:00.0: amdgpu: in process GPU reset begin pid 7":                   "",
	} {
		if got, _ := read(t, line); strings.Join(got, "|") != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}

func TestAFaultBehindAnUnknownHeaderIsCountedAsUnreadable(t *testing.T) {
	got, summary := read(t, "first\n\nnode-3: [ 1.000000] "+offBus)
	if got != nil || summary.Unreadable != (kernlog.Count{Lines: 1, First: 3}) {
		t.Errorf("got %q and %+v", got, summary)
	}
}

func wide(s string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func zipped(s string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, s)
	_ = w.Close()
	return out.String()
}

func TestEveryEncodingGivesTheSameEvents(t *testing.T) {
	log := "[1.0] " + offBus + "\n" + strings.Repeat("[2.0] café 🙂 is harmless\n", 6000) + "[3.0] " + offBus
	crlf := strings.ReplaceAll(log, "\n", "\r\n")
	for encoding, input := range map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(log, "\n", "\r"), "BOM": "\ufeff" + log,
		"UTF-16LE": wide("\ufeff"+crlf, binary.LittleEndian), "UTF-16BE": wide("\ufeff"+log, binary.BigEndian),
		"UTF-16 without a BOM": wide(log, binary.LittleEndian), "gzip": zipped(log),
		"gzip in two members": zipped(log[:50]) + zipped(log[50:]), "UTF-16 in gzip": zipped(wide("\ufeff"+log, binary.LittleEndian)),
	} {
		var lines []int
		_, err := kernlog.Read(iotest.HalfReader(strings.NewReader(input)), func(_ kernlog.Event, line int) { lines = append(lines, line) })
		if err != nil || !slices.Equal(lines, []int{1, 6002}) {
			t.Errorf("%s: events at lines %v, error %v", encoding, lines, err)
		}
	}
}

func TestAFileThatCannotBeReadIsAnErrorAndNotACleanLog(t *testing.T) {
	whole := zipped("[1.0] " + offBus + "\n")
	for input, want := range map[string]string{
		"\xfd7zXZ\x00....": "xzcat", "LPKSHHRH....": "journalctl", "\x7fELF\x02\x01\x01\x03": "not text",
		whole[:len(whole)-6]: "unexpected EOF", "\x1f\x8b": "gzip",
	} {
		if _, err := kernlog.Read(strings.NewReader(input), func(kernlog.Event, int) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want one about %s", input, err, want)
		}
	}
}

func TestTheTailOfAnOverlongLineIsNotALine(t *testing.T) {
	for _, length := range []int{kernlog.MaxLine, 4 * kernlog.MaxLine, 1 << 20} {
		got, summary := read(t, strings.Repeat("x", length)+offBus+"\n"+offBus+"\n")
		if len(got) != 1 || summary.Lines != 2 {
			t.Errorf("after %d bytes: %q in %d lines", length, got, summary.Lines)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	logWith := func(faultEvery int) string {
		var log strings.Builder
		for i := 0; log.Len() < 16<<20; i++ {
			message := fmt.Sprintf("cni0: port %d(veth%08x) entered forwarding state", i%251, i*2654435761%(1<<32))
			if i%faultEvery == 0 {
				message = fmt.Sprintf("NVRM: Xid (PCI:0000:%02x:00): 13, pid=%d, name=train, Graphics Exception: ESR 0x%x", i%8, i, i)
			}
			fmt.Fprintf(&log, "Feb  3 09:15:02 gpu-7 kernel: [%5d.%06d] %s\n", i/1000, i*997%1000000, message)
		}
		return log.String()
	}
	usual, storm := logWith(1000), logWith(1)
	utf16LE := wide("\ufeff"+usual, binary.LittleEndian)
	for _, c := range []struct {
		name, input string
		size        int
	}{{"usual", usual, len(usual)}, {"storm", storm, len(storm)}, {"utf16", utf16LE, len(utf16LE)}, {"gzip", zipped(usual), len(usual)}} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			for b.Loop() {
				var ledger kernlog.Ledger
				if _, err := kernlog.Read(strings.NewReader(c.input), func(e kernlog.Event, _ int) { ledger.Add(e, 64) }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
