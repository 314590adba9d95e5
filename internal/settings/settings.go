// Package settings reads the fleet-wide settings, which live in one Secret.
package settings

import (
	"strings"

	"github.com/gpuward/gpuward/internal/text"
)

// Secret is the name of the Secret, in the controller's namespace.
const Secret = "gpuward-settings"

// Values are the settings in force.
type Values struct {
	paused string
	// RegistryURL and RegistryToken lead to the control plane that hosts enroll with.
	RegistryURL, RegistryToken string
	// HookToken is the bearer token for a hook's URL.
	HookToken string
}

// Read takes the settings from the Secret's data.
func Read(data map[string][]byte) Values {
	get := func(key string) string { return strings.TrimSpace(string(data[key])) }
	return Values{paused: get("paused"), RegistryURL: get("registry-url"), RegistryToken: get("registry-token"), HookToken: get("hook-token")}
}

// Paused says who paused every pool, and why, or "". Any value but an empty one or false pauses.
func (v Values) Paused() string {
	if strings.EqualFold(v.paused, "false") {
		return ""
	}
	return text.Line(v.paused, 256)
}
