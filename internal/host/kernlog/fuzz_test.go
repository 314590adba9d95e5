package kernlog_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/kernlog"
)

// FuzzRead checks that whatever a log holds fits a NodeHealth.
func FuzzRead(f *testing.F) {
	for message := range messages {
		f.Add([]byte(message))
	}
	for _, header := range headers {
		f.Add([]byte(header + offBus + "\n"))
	}
	f.Add([]byte(zipped(offBus)))
	code, device := regexp.MustCompile(`^[a-z][-a-z0-9]{1,61}[a-z0-9]$`), regexp.MustCompile(`^([0-9a-f]{4,8}(:[0-9a-f]{2}){2})?$`)
	f.Fuzz(func(t *testing.T, log []byte) {
		var ledger kernlog.Ledger
		_, _ = kernlog.Read(bytes.NewReader(log), func(e kernlog.Event, _ int) { ledger.Add(e, 4) })
		for _, e := range ledger {
			_, known := finding.Of(e.Code, e.Detail)
			if !known || !code.MatchString(e.Code) || !device.MatchString(e.Device) || len(e.Detail) > 32 ||
				len(e.Message) > 512 || !utf8.ValidString(e.Message) || len(ledger) > 4 {
				t.Errorf("%+v of %d", e, len(ledger))
			}
		}
	})
}

// FuzzProcessName checks that no name makes harmless lines ask for an action, even with raw line breaks.
func FuzzProcessName(f *testing.F) {
	for _, seed := range []string{"train", "a, b Fatal XC0\n", "\nNVRM: Xid (", " Fatal XC Link", "): 79, ", " to 0x2", "x kernel: NVRM:"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, process string) {
		process = process[:min(len(process), 15)]
		for _, format := range []string{
			"[1.0] NVRM: Xid (PCI:0000:3b:00): 13, pid=7, name=%s, Graphics Exception\n",
			"[1.0] NVRM: Xid (PCI:0000:3b:00): 145, pid=7, name=%s, RLW Nonfatal XC0 i0 Link 02\n",
			"[1.0] NVRM: Xid (PCI:0000:3b:00): 154, pid=7, name=%s, GPU recovery action changed from 0x1 (a) to 0x0 (None)\n",
			"[1.0] %s[7]: segfault at 0 ip 0 sp 0 error 4\n",
			"[1.0] amdgpu 0000:83:00.0: amdgpu: Process %s pid 7\n",
		} {
			line := fmt.Sprintf(format, process)
			_, _ = kernlog.Read(strings.NewReader(line), func(e kernlog.Event, _ int) {
				if v, _ := finding.Of(e.Code, e.Detail); v.Action != finding.None {
					t.Errorf("%q gives %s %s", line, e.Code, e.Detail)
				}
			})
		}
	})
}
