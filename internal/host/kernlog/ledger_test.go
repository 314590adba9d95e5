package kernlog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/host/kernlog"
)

func xid(second int, bus string, number int, words string) string {
	return fmt.Sprintf("[%5d.000000] NVRM: Xid (PCI:0000:%s:00): %d, %s\n", second, bus, number, words)
}

func recovery(second int, bus string, action int) string {
	return xid(second, bus, 154, fmt.Sprintf("GPU recovery action changed from 0x0 (None) to 0x%d (...)", action))
}

func add(t *testing.T, ledger *kernlog.Ledger, limit int, lines ...string) (begun []string) {
	t.Helper()
	_, err := kernlog.Read(strings.NewReader(strings.Join(lines, "")), func(event kernlog.Event, _ int) {
		if e := ledger.Add(event, limit); e != nil {
			begun = append(begun, name(e.Code, e.Detail, strings.TrimSuffix(strings.TrimPrefix(e.Device, "0000:"), ":00")))
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return begun
}

func TestTheLinesOfOneIncidentMakeOneFinding(t *testing.T) {
	const fell = "[   10.000100] NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.\n"
	const sxid = "[   10.000000] nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 24007, "
	const amd = "[   10.000000] amdgpu 0000:83:00.0: amdgpu: "
	for title, c := range map[string]struct {
		lines []string
		want  string
	}{
		"a fall, its echo on every GPU, and the cleanup": {
			[]string{xid(10, "3b", 79, "gone"), fell, recovery(10, "3b", 2), recovery(10, "5e", 2), xid(11, "3b", 45, "Ch 1")}, "xid-79 3b",
		},
		"a timeout that repeats":          {[]string{xid(10, "3b", 119, "a"), recovery(11, "3b", 1), xid(55, "3b", 119, "a"), xid(170, "3b", 119, "a")}, "xid-119 3b"},
		"the same again after quiet":      {[]string{xid(10, "3b", 119, "a"), xid(131, "3b", 119, "a")}, "xid-119 3b|xid-119 3b"},
		"two GPUs":                        {[]string{xid(10, "3b", 119, "a"), recovery(10, "5e", 1)}, "xid-119 3b|xid-154 reset 5e"},
		"a harmless leader hides nothing": {[]string{xid(10, "3b", 94, "a"), recovery(10, "3b", 4)}, "xid-94 3b|xid-154 drain-and-reset 3b"},
		"a reset does not hide a reboot":  {[]string{xid(10, "3b", 120, "a"), recovery(10, "3b", 2)}, "xid-120 3b|xid-154 reboot 3b"},
		"nor does a call for a person":    {[]string{xid(10, "3b", 74, "a"), fell}, "xid-74 3b|fallen-off-bus 3b"},
		"a follower long after":           {[]string{xid(10, "3b", 119, "a"), recovery(900, "3b", 1)}, "xid-119 3b|xid-154 reset 3b"},
		"a stated cause":                  {[]string{xid(10, "3b", 95, "a"), xid(10, "3b", 43, "Ch 1 caused by previous Xid 95")}, "xid-95 3b"},
		"a switch's three lines":          {[]string{sxid + "Fatal, Link 1\n", sxid + "Severity 1\n", sxid + "Data {0x0}\n"}, "sxid-24007 fatal c1"},
		"an AMD GPU's error and reset": {
			[]string{amd + "uncorrectable hardware error(X) detected!\n", amd + "GPU reset begin!\n", amd + "GPU reset(1) succeeded!\n"}, "amdgpu-uncorrectable 83",
		},
	} {
		if got := strings.Join(add(t, new(kernlog.Ledger), 64, c.lines...), "|"); got != c.want {
			t.Errorf("%s: got %q, want %q", title, got, c.want)
		}
	}
}

func TestAfterARepairTheNextLineIsANewIncident(t *testing.T) {
	var ledger kernlog.Ledger
	add(t, &ledger, 64, xid(10, "3b", 119, "first"))
	ledger.End()
	begun := add(t, &ledger, 64, xid(11, "3b", 119, "second"), xid(12, "3b", 119, "third"))
	if len(begun) != 1 || len(ledger) != 1 || ledger[0].Incidents != 2 || !strings.HasSuffix(ledger[0].Message, "second") {
		t.Errorf("begun %q, ledger %+v", begun, ledger)
	}
}

func TestAFullLedgerKeepsTheMostSerious(t *testing.T) {
	var ledger kernlog.Ledger
	begun := add(t, &ledger, 2, xid(1, "01", 13, "a"), xid(1, "02", 13, "a"), xid(1, "03", 13, "a"),
		xid(1, "04", 48, "a"), xid(1, "05", 48, "a"), xid(1, "06", 48, "a"), xid(1, "07", 79, "a"))
	if want := []string{"xid-13 01", "xid-13 02", "xid-48 04", "xid-48 05", "xid-79 07"}; !slices.Equal(begun, want) {
		t.Errorf("begun %q, want %q", begun, want)
	}
	if len(ledger) != 2 || ledger[0].Device != "0000:04:00" || ledger[1].Code != "xid-79" {
		t.Errorf("kept %+v", ledger)
	}
}
