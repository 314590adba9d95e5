package host

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/host/envfile"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// hostEnvPrefix marks the agent's variables that belong in the service's environment file.
const hostEnvPrefix = "GPUWARD_HOST_ENV_"

// minSecret keeps values such as "1" and "true" from being blanked out of every message.
const minSecret = 8

// readHostEnv leaves out what it must refuse, so that one bad variable stops neither the rest nor the agent.
func (h *Host) readHostEnv(environ []string) map[string]string {
	values := map[string]string{}
	for _, variable := range environ {
		assignment, ok := strings.CutPrefix(variable, hostEnvPrefix)
		if !ok {
			continue
		}
		key, value, _ := strings.Cut(assignment, "=")
		err := envfile.Validate(key, value)
		switch service := &h.config.Service; {
		case err != nil:
		case service.EnvironmentFile == "":
			err = fmt.Errorf("%s has nowhere to go: set service.environmentFile", key)
		case key == service.AuthTokenKey:
			err = fmt.Errorf("%s is the host's own auth token, which only enrollment writes", key)
		default:
			values[key] = value
			continue
		}
		h.log.Error("ignoring a "+hostEnvPrefix+" variable", zap.Error(err))
	}
	return values
}

// mergeHostEnvOnce waits until the node is in an enforcing pool.
func (h *Host) mergeHostEnvOnce(ctx context.Context) {
	if len(h.hostEnv) == 0 {
		return
	}
	for !managed(h.cluster.CachedNode()) {
		if !sleep.For(ctx, min(time.Second, h.config.Checks.Interval.Duration)) {
			return
		}
	}
	lock, err := h.journal.Lock(ctx) // an installer may be writing the same file
	if err == nil {
		defer lock.Release()
		h.mergeHostEnv()
	} else if ctx.Err() == nil {
		h.log.Error("cannot merge variables into the service's environment file", zap.Error(err))
	}
}

// mergeHostEnv acts only on its first call. The host lock must be held.
func (h *Host) mergeHostEnv() {
	if len(h.hostEnv) == 0 || h.hostEnvMerged.Swap(true) {
		return
	}
	path := h.config.Service.EnvironmentFile
	data, err := h.writable.Read(path, envfile.MaxSize)
	var changed []string
	if err == nil || hostfs.Absent(err) {
		data, changed, err = envfile.Merge(data, h.hostEnv)
	}
	if len(changed) > 0 {
		err = h.writable.Write(path, data)
	}
	if err != nil {
		h.log.Error("cannot merge variables into the service's environment file: mend it, and restart the agent", zap.String("file", path), zap.Error(err))
		return
	}
	h.log.Info("merged variables into the service's environment file", zap.String("file", path), zap.Strings("changed", changed))
}

// serviceEnv is empty, and no error, if there is no file.
func (h *Host) serviceEnv() (map[string]string, error) {
	path := h.config.Service.EnvironmentFile
	if path == "" {
		return nil, nil
	}
	data, err := h.root.Read(path, envfile.MaxSize)
	if err != nil && !hostfs.Absent(err) {
		return nil, err
	}
	variables, err := envfile.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return variables, nil
}

// secrets are the values that must not reach a report or a history if a command prints them.
// If they are not known, no output may be kept at all.
func (h *Host) secrets() (values []string, known bool) {
	variables, err := h.serviceEnv()
	values = slices.AppendSeq(slices.Collect(maps.Values(variables)), maps.Values(h.hostEnv))
	values = slices.DeleteFunc(values, func(value string) bool { return len(value) < minSecret })
	return append(values, variables[h.config.Service.AuthTokenKey]), err == nil
}
