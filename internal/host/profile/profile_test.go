package profile

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	config, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return config
}

func TestTheManualsExamplesOfferWhatTheySay(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/agent.md")
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	if len(examples) < 4 {
		t.Fatalf("found %d examples: %v", len(examples), err)
	}
	for _, example := range examples {
		offers := strings.Trim(fmt.Sprint(parse(t, example[1]).Actions(ResetTarget{})), "[]")
		if want := "# Offers: " + strings.ReplaceAll(offers, " ", ", ") + "\n"; !strings.HasPrefix(example[1], want) {
			t.Errorf("this example should begin with %q:\n%s", want, example[1])
		}
	}
}

func TestAFileFromWindowsOrWithNothingInItIsFine(t *testing.T) {
	if c := parse(t, "\ufeff# note\r\n---\r\nchecks:\r\n  interval: 1s\r\n---\r\n"); c.Checks.Interval.Duration != time.Second || c.Checks.Failures != 3 {
		t.Errorf("got %+v", c.Checks)
	}
	for _, empty := range []string{"", "# nothing", "service:\nchecks:\n"} {
		if c := parse(t, empty); c.Service.Profile != "" || len(c.Actions(ResetTarget{})) > 0 || c.Checks != defaults().Checks {
			t.Errorf("%q gave %+v", empty, c)
		}
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	const command = "service: {profile: command, check: [c], unhealthyExitCodes: [1], "
	for text, want := range map[string]string{
		"checks: {intervall: 1s}":                               `"checks.intervall"`,
		"Reboot: [x]":                                           `"Reboot"`,
		"reboot: [x]\nreboot: [y]":                              "already set",
		"reboot: [x]\n---\nreboot: [y]":                         "more than one",
		"reboot: systemctl reboot":                              "list of strings",
		"reboot: []":                                            "reboot: names no program",
		"reboot: [sh, -ec, $GPUWARD_NODE]":                      "run as a program",
		"reboot: [x, $GPUWARD_ENROLLMENT_TOKEN]":                "cannot be an argument",
		"checks: {interval: 10}":                                "looks like 10s",
		"checks: {interval: 0s}":                                "checks.interval",
		"checks: {failures: 0}":                                 "checks.failures",
		"gpus: {library: lib.so}":                               "absolute",
		"env: {A-B: x}":                                         "A-B",
		"resetGPU: {command: [x], stopUnits: [--all]}":          "not the name of a unit",
		"service: {check: [c]}":                                 "service.profile: is needed",
		"service: {profile: upstart}":                           "unknown",
		"service: {profile: command, check: [c]}":               "unhealthyExitCodes: is needed",
		command + "transitionalExitCodes: [127]}":               "between 1 and 125",
		command + "transitionalExitCodes: [1]}":                 "twice",
		command + "enroll: [e]}":                                "needs environmentFile",
		command + "systemd: {package: p}}":                      "belongs to",
		"service: {profile: systemd}":                           "service.units",
		"service: {profile: gpu-operator, restart: [x]}":        "takes only",
		"service: {profile: thunder, thunder: {centralURL: x}}": "centralURL",
		"service: {profile: systemd, units: [a], systemd: {package: p, manager: dpkg}}": "packageDir",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func TestValuesArriveAsWholeArgumentsOrVariables(t *testing.T) {
	c := parse(t, `reboot: [sh, -c, 'echo $GPUWARD_NODE', $GPUWARD_NODE, GPUWARD_NODE, $GPUWARD_IP, '']`)
	plan, err := c.Plan(v1alpha1.ActionReboot, Values{Node: "gpu-1", IP: "::1"})
	if err != nil || !slices.Equal(plan[0].Argv, []string{"sh", "-c", "echo $GPUWARD_NODE", "gpu-1", "GPUWARD_NODE", "::1", ""}) ||
		!slices.Contains(plan[0].Env, "GPUWARD_NODE=gpu-1") {
		t.Fatalf("got %+v and %v", plan, err)
	}
	for _, values := range []Values{{Version: "-y"}, {Version: "1;id"}, {Version: "../1"}, {Version: "1\n"}, {Zone: "a b"}, {Devices: []string{"a,b"}}, {Devices: []string{""}}} {
		if _, err := c.Plan(v1alpha1.ActionReboot, values); err == nil {
			t.Errorf("it took %+v", values)
		}
	}
}

func TestAPackageManagerIsAlwaysGivenAVersion(t *testing.T) {
	for manager, want := range map[string]string{"apt": "p=1.0-1", "dnf": "p-1.0-1"} {
		c := parse(t, "service: {profile: systemd, units: [a], systemd: {package: p, manager: "+manager+"}}")
		if plan, err := c.Plan(v1alpha1.ActionRollback, Values{Version: "1.0-1"}); err != nil || !slices.Contains(plan[0].Argv, want) {
			t.Errorf("got %+v and %v", plan, err)
		}
		if plan, err := c.Plan(v1alpha1.ActionReinstall, Values{}); err == nil {
			t.Errorf("with no version got %+v", plan)
		}
	}
}

func TestOnlyAnAnswerThatIsUnderstoodIsAFault(t *testing.T) {
	own := parse(t, "service: {profile: command, check: [c], unhealthyExitCodes: [3], transitionalExitCodes: [4]}")
	systemd, thunder := parse(t, "service: {profile: systemd, units: [a, b]}"), parse(t, "service: {profile: thunder}")
	printed := func(text string) command.Result { return command.Result{Code: 1, Stdout: []byte(text)} }
	for i, c := range []struct {
		config *Config
		result command.Result
		want   health.Verdict
	}{
		{own, command.Result{}, health.Good},
		{own, command.Result{Code: 3}, health.Bad},
		{own, command.Result{Code: 4}, health.Transitional},
		{own, command.Result{Code: 1}, health.CannotTell},
		{own, command.Result{Err: command.ErrTimeout}, health.CannotTell},
		{systemd, printed("active\nactive\n"), health.Good},
		{systemd, printed("active\nfailed\n"), health.Bad},
		{systemd, printed("inactive\nactivating\n"), health.Transitional},
		{systemd, printed("failed\n"), health.CannotTell},
		{systemd, printed("no bus"), health.CannotTell},
		{thunder, printed(`{"healthy": true}`), health.Good},
		{thunder, printed(`{"healthy": false, "localApi": {"healthy": true}, "config": {"authTokenConfigured": true}}`), health.Good},
		{thunder, printed(`{"healthy": false, "localApi": {"healthy": true}}`), health.Bad},
		{thunder, printed(`{"healthy": false, "service": {"active": "reloading"}}`), health.Transitional},
		{thunder, printed(`{"error": "unknown flag"}`), health.CannotTell},
		{thunder, printed(`{"healthy": false`), health.Bad},
	} {
		if got := c.config.Service.Judge(c.result); got.Verdict != c.want {
			t.Errorf("case %d gave %+v, want %s", i, got, c.want)
		}
	}
}
