package profile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// ThunderIPLabel is the Node label with the address at which Thunder's clients reach a host, where that is not its own.
const ThunderIPLabel = "thundercompute.com/advertised-ip"

// ThunderOptions configure the thunder profile. No address has a default.
type ThunderOptions struct {
	// Daemon is the file whose checksum is the installed version.
	Daemon       string `json:"daemon"`
	Installer    Argv   `json:"installer"`
	CentralURL   string `json:"centralURL"`
	ArtifactBase string `json:"artifactBase"`
	PortRange    string `json:"portRange"`
}

var (
	portRange    = regexp.MustCompile(`^([0-9]{1,5}-[0-9]{1,5})?$`)
	checksumLine = regexp.MustCompile(`(?m)^([0-9a-fA-F]{64})[ \t]+\*?(?:\./)?thunderd[ \t\r]*$`)
)

func (s *Service) completeThunder() {
	s.Binary = cmp.Or(s.Binary, "thunder")
	s.Thunder.Daemon = cmp.Or(s.Thunder.Daemon, "thunderd")
	s.EnvironmentFile = cmp.Or(s.EnvironmentFile, "/etc/thunder/thunderd.env")
	s.AuthTokenKey = cmp.Or(s.AuthTokenKey, "THUNDERD_AUTH_TOKEN")
	if s.Units == nil {
		s.Units = []string{"thunderd.service"}
	}
}

func (s *Service) validateThunder(p *problems) {
	options := s.Thunder
	p.argv("service.thunder.installer", options.Installer)
	p.program("service.thunder.daemon", options.Daemon)
	p.unless(portRange.MatchString(options.PortRange), "service.thunder.portRange", "must look like 32000-32199")
	for field, address := range map[string]string{"centralURL": options.CentralURL, "artifactBase": options.ArtifactBase} {
		u, err := url.Parse(address)
		valid := err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && u.RawQuery == ""
		p.unless(address == "" || valid, "service.thunder."+field, "must be an http or https address, without a password or a query")
	}
}

func (s *Service) thunderSteps(action v1alpha1.Action, values Values) []step {
	options := s.Thunder
	transient := []string{"THUNDERD_TRANSIENT=1"}
	up := step{argv: Argv{s.Binary, "up"}, env: transient}
	for _, flag := range [][2]string{{"--ip", values.IP}, {"--zone", values.Zone}, {"--node-name", values.Node}} {
		if flag[1] != "" {
			up.argv = append(up.argv, flag[:]...)
		}
	}
	switch {
	case action == ActionStart, action == v1alpha1.ActionRestart:
		return []step{up}
	case action == v1alpha1.ActionRollback:
		return []step{{argv: Argv{s.Binary, "update", "--rollback"}, env: transient}}
	case action == v1alpha1.ActionUpdate:
		return []step{{argv: Argv{s.Binary, "update"}, env: transient}}
	case action == v1alpha1.ActionReinstall && options.Installer != nil:
		// The unit is transient, so new files alone do not bring it back.
		return []step{{argv: options.Installer, env: options.installerEnv(values)}, up}
	case action == ActionEnroll && options.Installer != nil && options.CentralURL != "":
		return []step{{argv: options.Installer, env: append(options.installerEnv(values), "THUNDER_INSTALL_MODE=thunderd")}}
	}
	return nil
}

func (o ThunderOptions) installerEnv(values Values) []string {
	env := []string{"THUNDERD_TRANSIENT=1"}
	for _, variable := range [][2]string{
		{"THUNDER_CENTRAL_URL", o.CentralURL}, {"THUNDERD_IP", values.IP}, {"THUNDER_ZONE", values.Zone},
		{"THUNDERD_PORT_RANGE", o.PortRange}, {"THUNDERD_NODE_NAME", values.Node},
	} {
		if variable[1] != "" {
			env = append(env, variable[0]+"="+variable[1])
		}
	}
	return env
}

// ThunderStatusCommand prints what ThunderHasToken reads.
func (s *Service) ThunderStatusCommand() Argv { return Argv{s.Binary, "status", "--json"} }

type thunderStatus struct {
	Healthy *bool `json:"healthy"`
	Service struct {
		Active string `json:"active"`
	} `json:"service"`
	LocalAPI struct {
		Healthy bool `json:"healthy"`
	} `json:"localApi"`
	Config struct {
		AuthTokenConfigured bool `json:"authTokenConfigured"`
	} `json:"config"`
}

// parseThunderStatus refuses JSON without "healthy", whose zero values would read as a fault.
func parseThunderStatus(output []byte) (thunderStatus, bool) {
	var status thunderStatus
	err := json.NewDecoder(bytes.NewReader(output)).Decode(&status)
	return status, err == nil && status.Healthy != nil
}

// ThunderHasToken says whether a status can be read and reports an auth token.
func ThunderHasToken(output []byte) bool {
	status, ok := parseThunderStatus(output)
	return ok && status.Config.AuthTokenConfigured
}

func judgeThunder(output []byte) health.Check {
	status, ok := parseThunderStatus(output)
	reason := "thunderd is not healthy, and its unit is " + health.Clip(cmp.Or(status.Service.Active, "unknown"), 32)
	switch {
	case !ok && !json.Valid(output): // as Thunder's own daemon has it: the program may be damaged
		return health.Check{Verdict: health.Bad, Reason: "thunder status printed no JSON"}
	case !ok:
		return health.Check{Verdict: health.CannotTell, Reason: "thunder status printed no status"}
	case *status.Healthy, status.LocalAPI.Healthy && status.Config.AuthTokenConfigured:
		return health.Check{Verdict: health.Good}
	case transitional(status.Service.Active):
		return health.Check{Verdict: health.Transitional, Reason: reason}
	}
	return health.Check{Verdict: health.Bad, Reason: reason}
}

// ChecksumsURL is where PublishedChecksum's input is found. It is empty if none is configured.
func (o ThunderOptions) ChecksumsURL() string {
	if o.ArtifactBase == "" {
		return ""
	}
	return strings.TrimRight(o.ArtifactBase, "/") + "/sha256sums.txt"
}

// PublishedChecksum finds thunderd's hash in the output of sha256sum.
func PublishedChecksum(sums []byte) (string, error) {
	match := checksumLine.FindSubmatch(bytes.TrimPrefix(sums, []byte("\xef\xbb\xbf")))
	if match == nil {
		return "", errors.New("sha256sums.txt has no line for thunderd")
	}
	return strings.ToLower(string(match[1])), nil
}
