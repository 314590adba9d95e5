// Package settings defines the fleet-wide settings, which live in one Secret, and the rules that say who owns each value.
package settings

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Secret is the name of the Secret, in the controller's namespace.
	Secret = "gpuward-settings"
	// MaxValue is the most bytes that a value may have.
	MaxValue = 4096
)

// The names of the settings, which are the Secret's keys.
const (
	LogLevel          = "log-level"
	Paused            = "paused"
	JobImage          = "job-image"
	PluginImage       = "plugin-image"
	RegistryURL       = "registry-url"
	RegistryToken     = "registry-token"
	HookToken         = "hook-token"
	NotificationURL   = "notification-url"
	NotificationToken = "notification-token"
	DefaultTracking   = "default-tracking"

	NotificationFormat    = "notification-format"
	NotificationDelay     = "notification-delay"
	ClusterName           = "cluster-name"
	NotificationResolved  = "notification-resolved"
	NotificationIncidents = "notification-incidents"
	TemporalUIURL         = "temporal-ui-url"

	IncidentRetention = "incident-retention"
	MaxIncidents      = "max-incidents"
)

// Setting is one key of the Secret.
type Setting struct {
	Name, Default string
	// Sensitive values are never shown.
	Sensitive bool
	check     func(string) error
}

// Catalog is the settings of one release.
type Catalog []Setting

// All are this release's.
var All = Catalog{
	{Name: LogLevel, Default: "info", check: checkLevel},
	{Name: Paused, Default: "false"},
	{Name: JobImage, check: checkImage},
	{Name: PluginImage, check: checkImage},
	{Name: RegistryURL, check: checkRegistry},
	{Name: RegistryToken, Sensitive: true, check: checkLine},
	{Name: HookToken, Sensitive: true, check: checkLine},
	{Name: NotificationURL, Sensitive: true, check: checkURL}, // a webhook's address is often its secret
	{Name: NotificationToken, Sensitive: true, check: checkLine},
	{Name: NotificationFormat, Default: FormatCloudEvents, check: checkFormat},
	{Name: NotificationDelay, Default: "30s", check: checkDelay},
	{Name: ClusterName, check: checkClusterName},
	{Name: NotificationResolved, Default: "true", check: checkSwitch},
	{Name: NotificationIncidents, Default: "false", check: checkSwitch},
	{Name: TemporalUIURL, check: checkURL},
	{Name: IncidentRetention, Default: "90d", check: checkRetention},
	{Name: MaxIncidents, Default: "20000", check: checkMaxIncidents},
	{Name: DefaultTracking, Default: JobImage + "," + PluginImage},
}

// Find returns the setting of this name.
func (c Catalog) Find(name string) (Setting, error) {
	var names []string
	for _, s := range c {
		if s.Name == name {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return Setting{}, fmt.Errorf("there is no setting %.80q; there are %s", name, strings.Join(names, ", "))
}

// Variable is the name of the variable that declares the setting.
func (s Setting) Variable() string {
	return "GPUWARD_" + strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_"))
}

// Check says why a trimmed value is not valid. It never quotes the value.
func (s Setting) Check(value string) error {
	switch {
	case len(value) > MaxValue:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(value), MaxValue)
	case !utf8.ValidString(value):
		return errors.New("it is not UTF-8")
	case s.check == nil:
		return nil
	}
	return s.check(value)
}

// Show returns a value as it may appear in a log. One that is not valid may be a secret in the wrong place.
func (s Setting) Show(value string) string {
	switch {
	case s.Sensitive && value != "":
		return "(hidden)"
	case value != "" && s.Check(value) != nil:
		return "(not valid)"
	}
	return value
}

func checkLevel(value string) error {
	if !slices.Contains([]string{"debug", "info", "warn", "error"}, strings.ToLower(value)) {
		return errors.New("it must be debug, info, warn or error")
	}
	return nil
}

var image = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*(:\w[\w.-]{0,127})?(@[a-z0-9]+:[0-9a-f]{32,})?$`)

func checkImage(value string) error {
	if value != "" && !image.MatchString(value) {
		return errors.New("it must be an image reference, such as registry.example/team/name:tag")
	}
	return nil
}

func checkLine(value string) error {
	if strings.ContainsFunc(value, unicode.IsControl) {
		return errors.New("it must be one line of text")
	}
	return nil
}

func checkURL(value string) error {
	if u, err := url.Parse(value); value != "" && (err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "") {
		return errors.New("it must be an http or https URL")
	}
	return nil
}

func checkRegistry(value string) error {
	if u, err := url.Parse(value); err == nil && (u.User != nil || u.RawQuery != "" || u.Fragment != "") {
		return errors.New("it must have no password, query or fragment; the secret goes into " + RegistryToken)
	}
	return checkURL(value)
}
