package profile

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	unitName     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]{0,254}$`)
	shellOption  = regexp.MustCompile(`^-[a-z]*c$`)
)

// problems collects all that is wrong, so that a person can mend it in one go.
type problems []error

func (p *problems) unless(ok bool, field, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Errorf(field+": "+format, args...))
	}
}

func (c *Config) validate() error {
	var p problems
	c.Service.validate(&p)
	for field, span := range map[string]time.Duration{
		"checks.interval": c.Checks.Interval.Duration, "checks.timeout": c.Checks.Timeout.Duration,
		"checks.publishedInterval": c.Checks.PublishedInterval.Duration, "checks.startTimeout": c.Checks.StartTimeout.Duration,
		"gpus.interval": c.GPUs.Interval.Duration, "gpus.timeout": c.GPUs.Timeout.Duration, "gpus.sustained": c.GPUs.Sustained.Duration,
		"network.interval": c.Network.Interval.Duration, "network.sustained": c.Network.Sustained.Duration,
		"network.training": c.Network.Training.Duration, "evidence.timeout": c.Evidence.Timeout.Duration,
	} {
		p.span(field, span)
	}
	c.validateExtraChecks(&p)
	c.validateOperations(&p)
	p.unless(c.Checks.Failures >= 1, "checks.failures", "must be at least 1")
	p.unless(c.Checks.Transitional >= 1, "checks.transitional", "must be at least 1")
	p.absolute("gpus.library", c.GPUs.Library)
	p.argv("reboot", c.Reboot)
	p.argv("evidence.command", c.Evidence.Command)
	p.argv("resetGPU.command", c.ResetGPU.Command)
	p.units("resetGPU.stopUnits", c.ResetGPU.StopUnits)
	p.unless(c.ResetGPU.StopUnits == nil || c.ResetGPU.Command != nil || c.ResetsItself(), "resetGPU.command", "is needed with stopUnits")
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		p.unless(variableName.MatchString(name) && !strings.Contains(c.Env[name], "\x00"), "env", "%q cannot be a variable", name)
	}
	slices.SortFunc(p, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(p...)
}

func (s *Service) validate(p *problems) {
	switch s.Profile {
	case "":
		p.unless(reflect.ValueOf(*s).IsZero(), "service.profile", "is needed: use command, systemd, thunder or gpu-operator")
		return
	case Command:
		p.unless(s.Check != nil, "service.check", "is needed with the command profile")
		p.unless(len(s.UnhealthyExitCodes) > 0, "service.unhealthyExitCodes", "is needed: list the statuses that prove a fault, such as [1]")
	case Systemd:
		s.validateSystemd(p)
	case Thunder:
		s.validateThunder(p)
	case GPUOperator:
		s.validateGPUOperator(p)
	default:
		p.unless(false, "service.profile", "%q is unknown: use command, systemd, thunder or gpu-operator", s.Profile)
	}
	p.unless(s.Profile == Systemd || s.Systemd == SystemdOptions{}, "service.systemd", "belongs to the systemd profile")
	p.unless(s.Profile == Thunder || reflect.ValueOf(s.Thunder).IsZero(), "service.thunder", "belongs to the thunder profile")
	p.unless(s.Profile == GPUOperator || s.GPUOperator == GPUOperatorOptions{}, "service.gpuOperator", "belongs to the gpu-operator profile")
	s.validateCommands(p)
	p.units("service.units", s.Units)
	p.program("service.binary", s.Binary)
	p.absolute("service.environmentFile", s.EnvironmentFile)
	p.unless(s.AuthTokenKey == "" || variableName.MatchString(s.AuthTokenKey), "service.authTokenKey", "%q cannot be a variable", s.AuthTokenKey)
	p.unless(s.Enroll == nil || s.EnvironmentFile != "" && s.AuthTokenKey != "",
		"service.enroll", "needs environmentFile and authTokenKey, to tell a host that is enrolled already")
}

func (s *Service) validateCommands(p *problems) {
	for field, argv := range map[string]Argv{
		"check": s.Check, "version": s.Version, "published": s.Published, "enroll": s.Enroll, "start": s.Start,
		"restart": s.Restart, "reinstall": s.Reinstall, "rollback": s.Rollback, "update": s.Update,
	} {
		p.argv("service."+field, argv)
	}
	codes := slices.Concat(s.UnhealthyExitCodes, s.TransitionalExitCodes)
	p.exitCodes("service.unhealthyExitCodes, transitionalExitCodes", codes)
	p.unless(s.Check == nil || s.Profile == Command || len(s.UnhealthyExitCodes) > 0, "service.unhealthyExitCodes", "is needed with check")
	p.unless(s.Check != nil || codes == nil, "service.check", "is needed with exit codes")
}

func (p *problems) argv(field string, argv Argv) {
	p.unless(argv == nil || len(argv) > 0 && argv[0] != "", field, "names no program")
	for i, arg := range argv {
		p.unless(!strings.Contains(arg, "\x00"), field, "has a NUL in an argument")
		name, isVariable := strings.CutPrefix(arg, "$")
		if !isVariable || !strings.HasPrefix(name, "GPUWARD_") || !variableName.MatchString(name) {
			continue
		}
		_, known := Values{}.variables()[name]
		p.unless(known, field, "%s cannot be an argument: use $GPUWARD_ and NODE, ZONE, IP, VERSION or DEVICES", arg)
		p.unless(i > 0 && !shellOption.MatchString(argv[i-1]), field, "%s would be run as a program", arg)
	}
}

func (p *problems) span(field string, span time.Duration) {
	p.unless(span >= 10*time.Millisecond && span <= 24*time.Hour, field, "%v is not between 10ms and 24h", span)
}

func (p *problems) exitCodes(field string, codes []int) {
	for i, code := range codes {
		// From 126 up, a shell says that it could not run the command, or that a signal ended it.
		p.unless(code >= 1 && code <= 125, field, "%d is not between 1 and 125", code)
		p.unless(slices.Index(codes, code) == i, field, "%d is listed twice", code)
	}
}

func (p *problems) units(field string, units []string) {
	p.unless(len(units) <= 32, field, "lists more than 32 units")
	for _, unit := range units {
		p.unless(unitName.MatchString(unit), field, "%q is not the name of a unit", unit)
	}
}

func (p *problems) absolute(field, name string) {
	p.unless(name == "" || path.IsAbs(name), field, "%q is not an absolute path", name)
}

func (p *problems) program(field, name string) {
	p.unless(path.IsAbs(name) || !strings.Contains(name, "/"), field, "%q is neither an absolute path nor a bare name", name)
}
