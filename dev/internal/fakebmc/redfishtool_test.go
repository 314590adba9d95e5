//go:build redfish

package fakebmc

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// The DMTF's own client must be able to work with the stand-in, or the stand-in has only this project's idea of Redfish.
func TestRedfishtoolSwitchesEveryVendorsHost(t *testing.T) {
	for name, vendor := range Vendors {
		b := Start(Options{Vendor: vendor, UUID: nodeUUID, PlainHTTP: true})
		tool := func(args ...string) (string, error) {
			login := []string{"-r", b.Listener.Addr().String(), "-S", "Never", "-u", Username, "-p", Password, "Systems", "-I", vendor.System}
			cmd := exec.Command("redfishtool", append(login, args...)...)
			cmd.Env = append(os.Environ(), "no_proxy=127.0.0.1")
			output, err := cmd.CombinedOutput()
			b.changing.Wait()
			return string(output), err
		}
		for _, step := range [][]string{{"reset", "ForceOff"}, {"get"}, {"reset", "On"}} {
			if output, err := tool(step...); err != nil || (step[0] == "get" && !strings.Contains(output, `"PowerState": "Off"`)) {
				t.Errorf("%s, %v: %v\n%s", name, step, err, output)
			}
		}
		if b.Changes() != "Off On" {
			t.Errorf("%s: the power went %q", name, b.Changes())
		}
		if output, err := tool("reset", "PowerCycle"); (err == nil) != vendor.PowerCycle {
			t.Errorf("%s, PowerCycle: %v\n%s", name, err, output)
		}
		b.Stop()
	}
}
