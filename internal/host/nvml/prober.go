// Package nvml reads the GPUs through NVML. NVML calls can hang for ever or end the process, and an
// open handle blocks a reset, so each probe is a short-lived child process.
package nvml

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
)

// ProbeCommand is the subcommand of this binary that calls Serve with its one argument.
const ProbeCommand = "probe-gpus"

const libraryName = "libnvidia-ml.so.1"

// driverRoots are the GPU Operator's driver container, the host itself, and Google's installer.
var driverRoots = []string{"/run/nvidia/driver", "/", "/home/kubernetes/bin/nvidia"}

var libraryFolders = []string{
	"usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64", "lib64",
	"lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "usr/lib",
	"usr/local/glibc/usr/lib", "usr/local/glibc/lib", "usr/local/lib", // Talos
	"usr/lib/nvidia/tesla", // Bottlerocket
}

// Prober probes one host. Its callers must take turns.
type Prober struct {
	Root hostfs.Root
	// Library is the host path of the NVML library. If empty, it is looked for anew at each probe,
	// since a driver may be installed at any time.
	Library string
	Timeout time.Duration

	children command.Runner
}

// Probe returns within the timeout. It starts no child while an earlier one is stuck in the driver.
func (p *Prober) Probe(ctx context.Context) health.Probe {
	probe := p.ask(ctx)
	probe.Bus = readBus(p.Root)
	return probe
}

func (p *Prober) ask(ctx context.Context) health.Probe {
	library, err := p.findLibrary()
	if err != nil {
		return health.Probe{Unknown: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	result := p.children.Run(ctx, command.Command{Argv: []string{"/proc/self/exe", ProbeCommand, library}, Env: os.Environ()})
	var probe health.Probe
	// An answer counts even if the child then hung, or crashed, while it let go of the driver.
	if json.Unmarshal(result.Stdout, &probe) == nil {
		return probe
	}
	if err := result.Failure(); err != nil {
		hung := errors.Is(err, command.ErrStuck) || errors.Is(err, command.ErrTimeout) && len(result.Stdout) > 0
		return health.Probe{Unknown: "the NVML probe " + err.Error(), Hung: hung}
	}
	return health.Probe{Unknown: "the NVML probe gave an unreadable answer"}
}

func (p *Prober) findLibrary() (string, error) {
	if p.Library != "" {
		found, err := p.Root.Resolve(p.Library)
		if err != nil {
			return "", fmt.Errorf("cannot find gpus.library on the host: %w", err)
		}
		return found, nil
	}
	for _, driverRoot := range driverRoots {
		resolved, err := p.Root.Resolve(driverRoot)
		if err != nil {
			continue
		}
		for _, folder := range libraryFolders {
			// An absolute link starts at the driver's root in a container, and at the host's elsewhere.
			if found, err := hostfs.Root(resolved).Resolve(path.Join(folder, libraryName)); err == nil {
				return found, nil
			}
			if found, err := p.Root.Resolve(path.Join(driverRoot, folder, libraryName)); err == nil {
				return found, nil
			}
		}
	}
	return "", fmt.Errorf(
		"%s is neither on the host nor under %s: install the driver, or set gpus.library in the agent's configuration",
		libraryName,
		driverRoots[0],
	)
}
