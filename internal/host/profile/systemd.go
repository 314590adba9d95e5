package profile

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// SystemdOptions name the package of the systemd profile's units. Without one it can only restart.
type SystemdOptions struct {
	Package string `json:"package"`
	// Manager is apt, dnf or dpkg.
	Manager string `json:"manager"`
	// PackageDir is the folder on the host in which dpkg finds the package's files.
	PackageDir string `json:"packageDir"`
	// MatchDriver says whether the package's version must be that of the loaded driver. It is true by default for NVIDIA's
	// fabric manager and IMEX.
	MatchDriver *bool `json:"matchDriver"`
}

var packageName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,127}$`)

// installFromFolder takes a folder, a package and a version, which may end in *. apt keeps an epoch in a file's name
// and dpkg-deb drops it.
const installFromFolder = `for file in "$1/$2_"${3#*:}_*.deb "$1/$2_"${3%%:*}%3a${3#*:}_*.deb; do
	[ -f "$file" ] && exec dpkg --force-confold --force-confmiss --install "$file"
done
echo "no file for $2 $3 in $1" >&2
exit 1`

// installWithApt takes package=version. apt refuses to work after an install that was cut short, until dpkg has
// finished it. It exits with 0 from a reinstall that it cannot download, so that is asked first.
const installWithApt = `dpkg --force-confold --configure --pending
listed() { apt-get download --print-uris "$1" >/dev/null 2>&1; }
listed "$1" || { apt-get update -qq; listed "$1"; } || { echo "apt cannot download $1: no package list has it" >&2; exit 1; }
apt-get install --yes --reinstall --no-remove --allow-downgrades --allow-change-held-packages \
	-o Dpkg::Options::=--force-confold -o DPkg::Lock::Timeout=120 "$1" || exit
now=$(dpkg-query --show --showformat '${db:Status-Status} ${Version}' "${1%%=*}")
case $now in "installed "${1#*=}) ;; *) echo "apt did not install $1: the package is $now" >&2; exit 1 ;; esac`

func unitNames(units []string) []string {
	types := []string{".service", ".socket", ".target", ".timer", ".mount", ".path"}
	for i, unit := range units {
		if !slices.Contains(types, path.Ext(unit)) {
			units[i] += ".service"
		}
	}
	return units
}

func (s *Service) completeSystemd() {
	if s.Systemd.Package == "" {
		return
	}
	if s.Systemd.Manager == "" {
		s.Systemd.Manager = "apt"
	}
	switch {
	case s.Version != nil:
	case s.Systemd.Manager == "dnf":
		s.Version = Argv{"rpm", "--query", "--queryformat", "%{VERSION}-%{RELEASE}", s.Systemd.Package}
	default:
		s.Version = Argv{"dpkg-query", "--show", "--showformat", "${Version}", s.Systemd.Package}
	}
}

func (s *Service) validateSystemd(p *problems) {
	p.unless(len(s.Units) > 0, "service.units", "is needed with the systemd profile")
	options := s.Systemd
	if options == (SystemdOptions{}) {
		return
	}
	p.unless(packageName.MatchString(options.Package), "service.systemd.package", "%q is not the name of a package", options.Package)
	p.unless(slices.Contains([]string{"apt", "dnf", "dpkg"}, options.Manager), "service.systemd.manager", "use apt, dnf or dpkg")
	p.unless((options.Manager == "dpkg") == (options.PackageDir != ""), "service.systemd.packageDir", "is needed with dpkg, and only with it")
	p.absolute("service.systemd.packageDir", options.PackageDir)
}

func (s *Service) systemdSteps(action v1alpha1.Action, values Values) []step {
	units := s.Units
	if action == v1alpha1.ActionRestart && len(values.DownUnits) > 0 {
		units = values.DownUnits
	}
	systemctl := func(verb string) step { return step{argv: append(Argv{"systemctl", verb}, units...)} }
	// A unit that has hit its start limit refuses to start until it is reset, and one that is not
	// loaded refuses the reset.
	reset := step{argv: systemctl("reset-failed").argv, mayFail: true}
	installs := action == v1alpha1.ActionReinstall || action == v1alpha1.ActionRollback ||
		action == v1alpha1.ActionUpdate && s.Published != nil
	switch {
	case action == ActionStart:
		return []step{systemctl("start")}
	case action == v1alpha1.ActionRestart:
		return []step{reset, systemctl("restart")}
	case installs && s.Systemd.Package != "":
		return []step{s.Systemd.install(s.Systemd.versionFor(values)), {argv: Argv{"systemctl", "daemon-reload"}}, reset, systemctl("restart")}
	}
	return nil
}

func (o SystemdOptions) matchesDriver() bool {
	return ptr.Deref(o.MatchDriver, isFabricManager(o.Package) || strings.HasPrefix(o.Package, "nvidia-imex"))
}

// fitsDriver compares a package's version, such as 1:570.86.15-1, without its epoch and revision.
func (o SystemdOptions) fitsDriver(values Values) bool {
	upstream, _, _ := strings.Cut(values.Version[strings.Index(values.Version, ":")+1:], "-")
	return !o.matchesDriver() || values.Driver == "" || upstream == values.Driver
}

// versionFor takes any revision of the driver's version in place of one that could never start.
func (o SystemdOptions) versionFor(values Values) string {
	if o.fitsDriver(values) {
		return values.Version
	}
	return values.Driver + "-*"
}

func isFabricManager(name string) bool {
	return strings.HasPrefix(strings.ReplaceAll(name, "-", ""), "nvidiafabricmanager")
}

// RunsFabricManager reports whether one of the units is NVIDIA's fabric manager. On HGX A100 its exit ends every job.
func (s *Service) RunsFabricManager() bool { return slices.ContainsFunc(s.Units, isFabricManager) }

// StatesCommand prints what DownUnits reads.
func (s *Service) StatesCommand() Argv { return append(Argv{"systemctl", "is-active"}, s.Units...) }

// DownUnits returns those that are not active, or none if the output does not tell.
func (s *Service) DownUnits(output []byte) (down []string) {
	states := strings.Fields(string(output))
	for i, state := range states {
		if len(states) == len(s.Units) && state != "active" {
			down = append(down, s.Units[i])
		}
	}
	return down
}

// Disruptive returns the repairs that would stop a running fabric manager, while these units are down.
func (s *Service) Disruptive(down []string) []v1alpha1.Action {
	if !s.RunsFabricManager() || slices.ContainsFunc(down, isFabricManager) {
		return nil
	}
	installs := []v1alpha1.Action{v1alpha1.ActionReinstall, v1alpha1.ActionRollback, v1alpha1.ActionUpdate}
	if len(down) > 0 && s.Profile == Systemd && s.Restart == nil {
		return installs
	}
	return append([]v1alpha1.Action{v1alpha1.ActionRestart}, installs...)
}

// Restoration puts back what an attempt changes, provided that Check succeeds before it. Suspend, if set, comes after Check.
type Restoration struct{ Check, Suspend, Restore Argv }

// KeepHold is for an install: both apt and dpkg drop a package's hold, and the next upgrade would then break the host.
func (s *Service) KeepHold(action v1alpha1.Action) []Restoration {
	if options := s.Systemd; options.Package != "" && options.Manager != "dnf" && (ladder.TraitsOf(action).Installs || action == v1alpha1.ActionUpdate) {
		return []Restoration{{
			Check:   Argv{"sh", "-c", `[ "$(dpkg-query --show --showformat '${db:Status-Want}' "$1")" = hold ]`, "sh", options.Package},
			Restore: Argv{"sh", "-c", `echo "$1 hold" | dpkg --set-selections`, "sh", options.Package},
		}}
	}
	return nil
}

// install always names a version: NVIDIA's daemons must match the driver, so the newest is often wrong.
func (o SystemdOptions) install(version string) step {
	install := step{pinned: true, env: []string{"DEBIAN_FRONTEND=noninteractive"}}
	switch o.Manager {
	case "dpkg":
		install.argv = Argv{"sh", "-c", installFromFolder, "sh", o.PackageDir, o.Package, version}
	case "dnf":
		script := `if rpm --quiet --query "$1"; then exec dnf -y reinstall "$1"; else exec dnf -y install "$1"; fi`
		install.argv = Argv{"sh", "-c", script, "sh", o.Package + "-" + version}
	default:
		install.argv = Argv{"sh", "-c", installWithApt, "sh", o.Package + "=" + version}
	}
	return install
}

// judgeUnits reads the output of systemctl is-active, which has one state for each unit.
func (s *Service) judgeUnits(output string) health.Check {
	unreadable := health.Check{Verdict: health.CannotTell, Reason: "systemctl did not give the state of each unit"}
	states := strings.Fields(output)
	if len(states) != len(s.Units) {
		return unreadable
	}
	check := health.Check{Verdict: health.Good}
	for i, state := range states {
		reason := s.Units[i] + " is " + state
		switch {
		case state == "active":
		case transitional(state):
			// Units that wait for this one are inactive meanwhile, so it outweighs them.
			check = health.Check{Verdict: health.Transitional, Reason: reason}
		case state != "failed" && state != "inactive":
			return unreadable
		case check.Verdict == health.Good:
			check = health.Check{Verdict: health.Bad, Reason: reason}
		}
	}
	return check
}

func transitional(state string) bool {
	return slices.Contains([]string{"activating", "deactivating", "reloading", "refreshing"}, state)
}
