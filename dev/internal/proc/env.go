package proc

import (
	"os"
	"slices"
	"strings"
)

// foreign are the prefixes of variables that could point a child at the user's own systems.
var foreign = []string{"KUBECONFIG=", "KUBERNETES_", "ETCD_", "TEMPORAL_", "GPUWARD_"}

// Environ is this process's environment without the user's Kubernetes, Temporal and gpuward
// settings, followed by extra.
func Environ(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(foreign, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	// Left unset, each of these would fall back to a file in the user's home.
	env = append(env, "KUBECONFIG="+os.DevNull, "TEMPORAL_CONFIG_FILE="+os.DevNull)
	return append(env, extra...)
}
