package plane

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gpuward/gpuward/dev/internal/proc"
)

const (
	startTimeout = 2 * time.Minute
	probeTimeout = 5 * time.Second
	portAttempts = 5

	// lessGC trades memory for the processor time that the two large servers spend collecting garbage.
	lessGC = "GOGC=400"
)

var errPortTaken = errors.New("a port is taken")

// server is one program of the plane.
type server struct {
	plane     *Plane
	tool      string
	portCount int
	args      func(ports []int) []string
	env       []string
	// probe must fail when it meets another program that has taken the port.
	probe func(ctx context.Context, ports []int, process *proc.Process) error

	mu      sync.Mutex
	ports   []int
	process *proc.Process
}

// start runs the server on fresh ports.
func (s *server) start(ctx context.Context) error {
	return s.launchWithRetry(ctx, s.pickPorts)
}

// restart keeps the ports that clients know. Trying again still helps, since Temporal picks
// further ones itself.
func (s *server) restart(ctx context.Context) error {
	return s.launchWithRetry(ctx, func() error { return nil })
}

func (s *server) pickPorts() (err error) {
	s.ports, err = s.plane.freePorts(s.portCount)
	return err
}

func (s *server) launchWithRetry(ctx context.Context, pickPorts func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running() {
		return nil
	}
	began := time.Now()
	for attempt := 1; ; attempt++ {
		if err := pickPorts(); err != nil {
			return err
		}
		err := s.launch(ctx)
		if err == nil {
			s.plane.report("%s is up on %s (%.1f s)", s.tool, s.address(), time.Since(began).Seconds())
			return nil
		}
		if !errors.Is(err, errPortTaken) || attempt == portAttempts {
			return fmt.Errorf("start %s: %w", s.tool, err)
		}
		s.plane.report("%s found a port taken, and tries again", s.tool)
	}
}

func (s *server) launch(ctx context.Context) error {
	process, err := proc.Start(proc.Spec{
		Path: s.plane.Tools[s.tool],
		Args: s.args(s.ports),
		Env:  proc.Environ(s.env...),
		Dir:  s.plane.path(),
		Log:  s.plane.path("logs", s.tool+".log"),
	})
	if err != nil {
		return err
	}
	if err := s.awaitReady(ctx, process); err != nil {
		process.Kill()
		if strings.Contains(process.Output(), "address already in use") {
			err = errPortTaken
		}
		return fmt.Errorf("%w; the end of its log:\n%s", err, process.Tail())
	}
	s.process = process
	return nil
}

func (s *server) awaitReady(ctx context.Context, process *proc.Process) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-process.Done():
			cancel(errors.New("it exited"))
		case <-ctx.Done():
		}
	}()
	return await(ctx, func(ctx context.Context) error { return s.probe(ctx, s.ports, process) })
}

// await repeats a probe until it succeeds. It slows down, since each probe takes time from a server that is starting.
func await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not ready after %s", startTimeout))
	defer cancel()
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		probeCtx, cancelProbe := context.WithTimeout(ctx, probeTimeout)
		err := probe(probeCtx)
		cancelProbe()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last seen: %w)", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// address is where clients connect.
func (s *server) address() string { return proc.Loopback(s.ports[0]) }

func (s *server) running() bool {
	if s.process == nil {
		return false
	}
	select {
	case <-s.process.Done():
		return false
	default:
		return true
	}
}

func (s *server) kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.Kill()
	}
}
