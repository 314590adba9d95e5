package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/host/hostfs"
)

const (
	fatalLine    = "NVRM: Xid (PCI:0000:07:00): 79, pid=1, name=train, GPU has fallen off the bus."
	harmlessLine = "NVRM: Xid (PCI:0000:0a:00): 13, pid=1, name=\x1b]0;train\a, Graphics Exception"
)

func runScan(t *testing.T, input string, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, problems strings.Builder
	cmd := scanCommand()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&out)
	cmd.SetErr(&problems)
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		exit, ok := errors.AsType[scanError](err)
		if !ok {
			t.Fatalf("%v has no exit status", err)
		}
		status = exit.ExitCode()
		problems.WriteString(err.Error())
	}
	return status, out.String(), problems.String()
}

func TestScanTellsByItsStatusWhetherToAct(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	if err := root.Write("/dev/kmsg", []byte("4,0,1,-;"+fatalLine+"\n")); err != nil {
		t.Fatal(err)
	}
	stdin := []string{"--log", "-"}
	for _, c := range []struct {
		input  string
		args   []string
		status int
		says   string
	}{
		{"[1.0] eth0: link is up\n", stdin, 0, "Nothing needs action"},
		{"[1.0] " + harmlessLine, stdin, 0, "xid-13"},
		{"Feb  3 09:15:02 gpu-7 app[1]: " + fatalLine, stdin, 0, "the driver did not write it"},
		{"[1.0] " + fatalLine, stdin, 1, "0000:07:00  xid-79  -       reboot  now"},
		{fatalLine + "\nnode-1: " + fatalLine, stdin, 1, "line 2 of standard input"},
		{"node-1: " + fatalLine, stdin, 2, "no known format"},
		{"\r\n", stdin, 2, "is empty"},
		{"Hint: You are currently not seeing messages from other users and the system.\n-- No entries --\r\n", stdin, 2, "is empty"},
		{"dmesg: read kernel buffer failed: Operation not permitted\n", stdin, 2, "is empty"},
		{"-- Boot 5d2a --\nFeb  3 09:15:02 gpu-7 kernel: eth0: link is up\n", stdin, 0, "Nothing needs action"},
		{"", []string{"--log", filepath.Join(string(root), "dev/kmsg")}, 1, "xid-79"},
		{"", []string{"--log", filepath.Join(string(root), "absent")}, 2, "no such file"},
		{"", []string{"--log", string(root)}, 2, "is a directory"},
		{"", []string{"--host-root", string(root)}, 1, "install the driver"},
		{"", []string{"--host-root", t.TempDir()}, 2, "cannot read the kernel log"},
		{"", []string{"--log", "-", "kern.log"}, 2, "--log kern.log"},
		{"", []string{"--log", "-", "--misspelt"}, 2, "unknown flag"},
		{"", []string{"--log", "-", "-o", "xml"}, 2, "json, yaml or wide"},
		{"", []string{"--log=", "--host-root", string(root)}, 2, "needs a file"},
	} {
		status, stdout, stderr := runScan(t, c.input, c.args...)
		if status != c.status || !strings.Contains(stdout+stderr, c.says) || strings.Contains(stdout, "\x1b") {
			t.Errorf("%q with %q: status %d, want %d and %q in:\n%s%s", c.args, c.input, status, c.status, c.says, stdout, stderr)
		}
	}
}

func TestScanPrintsJSONWithTheWorstFindingFirst(t *testing.T) {
	for input, want := range map[string]string{
		"":                              "[]",
		harmlessLine + "\n" + fatalLine: "[{xid-79 0000:07:00 reboot 2} {xid-13 0000:0a:00 none 1}]",
	} {
		_, stdout, _ := runScan(t, input, "--log", "-", "-o", "json")
		var report struct {
			Findings []struct {
				Code, Device, Action string
				Line                 int
			}
		}
		if err := json.Unmarshal([]byte(stdout), &report); err != nil || report.Findings == nil || fmt.Sprint(report.Findings) != want {
			t.Errorf("got %s (%v), want %s", stdout, err, want)
		}
	}
}
