package host

import (
	"context"
	"path"
	"path/filepath"
	"slices"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// resetTarget looks for the vendor's tool anew each time, since a driver may be installed at any time.
func (h *Host) resetTarget(gpus health.GPUs) profile.ResetTarget {
	if !h.config.ResetsItself() {
		return profile.ResetTarget{}
	}
	in := func(root, name, folders string) bool {
		return slices.ContainsFunc(filepath.SplitList(folders), func(folder string) bool {
			_, err := h.root.Resolve(path.Join(root, folder, name))
			return err == nil
		})
	}
	t := profile.ResetTarget{AMD: gpus.AMD, Together: profile.ResetTogether(gpus), Systemd: in("/", "systemctl", h.searchPath())}
	name, elsewhere := "nvidia-smi", "/home/kubernetes/bin/nvidia/bin" // GKE's
	if gpus.AMD {
		name, elsewhere = "amd-smi", "/opt/rocm/bin"
	}
	t.InContainer = !gpus.AMD && in(profile.DriverContainer, name, command.HostPath)
	if t.InContainer || in("/", name, h.searchPath()) {
		t.Tool = name
	} else if in("/", name, elsewhere) {
		t.Tool = path.Join(elsewhere, name)
	}
	return t
}

// gpuHolders is empty for a reset by the user's own command, which may deal with them. No probe runs meanwhile: it is one too.
func (h *Host) gpuHolders(ctx context.Context) ([]v1alpha1.GPUHolder, error) {
	target := h.resetTarget(h.remembered().GPUs)
	if target.Tool == "" {
		return nil, nil
	}
	if err := h.probing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer h.probing.Release(1)
	return h.sysfs.GPUHolders(h.config.UnitsToStop(target)), nil
}

// noteHolders lets the controller pass over a reset that cannot work, before it asks a person.
func (h *Host) noteHolders(ctx context.Context) error {
	holders, err := h.gpuHolders(ctx)
	h.update(func(m *health.Memory) { m.GPUHolders = holders })
	return err
}

// awaitClosedGPUs gives the drained pods' processes a few checks' time to end, and names one that is left.
func (h *Host) awaitClosedGPUs(ctx context.Context) (string, error) {
	for tries := 1; ; tries++ {
		holders, err := h.gpuHolders(ctx)
		if err != nil || len(holders) == 0 {
			return "", err
		}
		if tries > h.config.Checks.Failures || !sleep.For(ctx, h.config.Checks.Interval.Duration) {
			return holders[0].Process, ctx.Err()
		}
	}
}
