package simhost

import (
	"context"
	"errors"
	"os"
	"syscall"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/activities/host"
	"github.com/gpuward/gpuward/workers/agent"
)

// BootInProcess is for fleets that are too large for a process on each host. It gives a host that
// has no service, and was never started, a new boot, and runs its agent in this process until stop is called.
//
// The agent connects as this process's environment says, and starts this binary as its probe.
func (h *Host) BootInProcess(ctx context.Context) (stop func() error, err error) {
	// A pipe blocks its reader as the real log does. So many files would have to be polled.
	_ = os.Remove(h.KernelLogPath())
	if err := errors.Join(h.newBootID(), os.Remove(h.KernelLogPath()), syscall.Mkfifo(h.KernelLogPath(), 0o600)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	options := host.Options{Node: h.Name(), Config: h.path("agent.yaml"), Root: h.Root(), StateDir: h.StateDir()}
	go func() { ended <- agent.Run(ctx, agent.Options{Host: options}, zap.NewNop()) }()
	return func() error {
		cancel()
		return <-ended
	}, nil
}
