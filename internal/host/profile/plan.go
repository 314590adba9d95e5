package profile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Operations on a host that are no repairs.
const (
	ActionStart  v1alpha1.Action = "start"
	ActionEnroll v1alpha1.Action = "enroll"
)

var repairs = []v1alpha1.Action{
	v1alpha1.ActionRestart, v1alpha1.ActionReinstall, v1alpha1.ActionRollback,
	v1alpha1.ActionUpdate, v1alpha1.ActionResetGPU, v1alpha1.ActionReboot,
}

// These begin with a letter or a digit, so that no value is taken for an option or a path.
var (
	versionPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:+~^-]{0,127}$`)
	namePattern    = regexp.MustCompile(`^[A-Za-z0-9:][A-Za-z0-9._:-]{0,252}$`)
)

// ValidVersion says whether a version may be reported, and passed to a command.
func ValidVersion(version string) bool { return versionPattern.MatchString(version) }

// Values are what a command may be told. They come from outside the configuration.
type Values struct {
	Node, Zone, IP, Version string
	Devices                 []string
	// Driver is the version that is loaded, and DownUnits are the service's that are not active.
	Driver    string
	DownUnits []string
	// GPUs says how the host's are reset.
	GPUs ResetTarget
	// Operation names one of the configuration's, and Undo picks its way back.
	Operation string
	Undo      bool
}

func (v Values) variables() map[string]string {
	return map[string]string{
		"GPUWARD_NODE": v.Node, "GPUWARD_ZONE": v.Zone, "GPUWARD_IP": v.IP,
		"GPUWARD_VERSION": v.Version, "GPUWARD_DEVICES": strings.Join(v.Devices, ","),
	}
}

// Validate refuses a value that a command could take for something else.
func (v Values) Validate() error {
	if v.Version != "" && !ValidVersion(v.Version) {
		return fmt.Errorf("%.140q is not a version", v.Version)
	}
	if len(v.Devices) > health.MaxGPUs || slices.Contains(v.Devices, "") {
		return fmt.Errorf("the devices are not a list of at most %d UUIDs", health.MaxGPUs)
	}
	for _, name := range append([]string{v.Node, v.Zone, v.IP}, v.Devices...) {
		if name != "" && !namePattern.MatchString(name) {
			return fmt.Errorf("%.140q cannot be passed to a command", name)
		}
	}
	return nil
}

// Actions are the repairs that the configuration offers on a host with these GPUs.
func (c *Config) Actions(gpus ResetTarget) []v1alpha1.Action {
	return slices.DeleteFunc(slices.Clone(repairs), func(a v1alpha1.Action) bool { return len(c.steps(a, Values{GPUs: gpus})) == 0 })
}

// Offers says whether the configuration has commands for an action.
func (c *Config) Offers(action v1alpha1.Action) bool { return len(c.steps(action, Values{})) > 0 }

// Plan returns the commands of an action, or says why there are none.
func (c *Config) Plan(action v1alpha1.Action, values Values) ([]command.Command, error) {
	if err := values.Validate(); err != nil {
		return nil, err
	}
	steps := c.steps(action, values)
	if len(steps) == 0 {
		return nil, fmt.Errorf("the agent's configuration has no command for %.40q", action)
	}
	options := c.Service.Systemd
	if !options.fitsDriver(values) && action != v1alpha1.ActionReinstall && steps[0].pinned {
		return nil, fmt.Errorf("version %s does not fit the loaded driver, %s", values.Version, values.Driver)
	}
	var plan []command.Command
	for _, step := range steps {
		if values.Version == "" && step.needsVersion(action) && (!step.pinned || options.fitsDriver(values)) {
			return nil, errors.New("no version is known to install")
		}
		next := c.Command(step.argv, values, step.env...)
		next.MayFail = step.mayFail
		plan = append(plan, next)
	}
	return plan, nil
}

// step is a command before the values are filled in.
type step struct {
	argv Argv
	env  []string
	// pinned marks a step that has no meaning without a version.
	pinned  bool
	mayFail bool
}

func (s step) needsVersion(action v1alpha1.Action) bool {
	return s.pinned || action == v1alpha1.ActionRollback && slices.Contains(s.argv, "$GPUWARD_VERSION")
}

func (c *Config) steps(action v1alpha1.Action, values Values) []step {
	s := &c.Service
	own := map[v1alpha1.Action]Argv{
		ActionEnroll: s.Enroll, ActionStart: s.Start,
		v1alpha1.ActionRestart: s.Restart, v1alpha1.ActionReinstall: s.Reinstall,
		v1alpha1.ActionRollback: s.Rollback, v1alpha1.ActionUpdate: s.Update,
		v1alpha1.ActionResetGPU: c.ResetGPU.Command, v1alpha1.ActionReboot: c.Reboot, v1alpha1.ActionOperation: c.operation(values),
	}[action]
	switch {
	case own != nil:
		return []step{{argv: own}}
	case action == v1alpha1.ActionResetGPU:
		return values.GPUs.steps(values.Devices)
	case s.Profile == Systemd:
		return s.systemdSteps(action, values)
	case s.Profile == Thunder:
		return s.thunderSteps(action, values)
	}
	return nil
}

// Command gives argv the values: as variables, and in place of each argument that is just a variable.
func (c *Config) Command(argv Argv, values Values, env ...string) command.Command {
	variables := values.variables()
	built := command.Command{Argv: slices.Clone(argv)}
	for i, arg := range argv {
		if value, ok := variables[strings.TrimPrefix(arg, "$")]; ok && arg[0] == '$' {
			built.Argv[i] = value
		}
	}
	for _, set := range []map[string]string{c.Env, variables} {
		for _, name := range slices.Sorted(maps.Keys(set)) {
			built.Env = append(built.Env, name+"="+set[name])
		}
	}
	built.Env = append(built.Env, env...)
	return built
}

// TokenVariable is the variable in which the enroll command finds the enrollment token.
func (s *Service) TokenVariable() string {
	if s.Profile == Thunder && s.Enroll == nil {
		return "THUNDER_ENROLLMENT_TOKEN"
	}
	return "GPUWARD_ENROLLMENT_TOKEN"
}
