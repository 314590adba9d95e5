// Package simhost simulates one GPU host in a folder: a root with a boot ID and a stand-in for NVML,
// a child process as its service, and a real agent. It knows nothing of Kubernetes.
package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakesys"
	"github.com/gpuward/gpuward/dev/internal/proc"
)

// Options describe a host. Only Name, Dir and Binary are required.
type Options struct {
	// Name is the Node's name.
	Name string
	// Dir is made if need be, and is the caller's to remove after Stop.
	Dir string
	// Binary is gpuward. Env is the agent's whole environment, and Args are further flags for it.
	Binary    string
	Env, Args []string

	// GPUs defaults to 8, and DriverVersion to DefaultDriver.
	GPUs          int
	DriverVersion string
	// CheckInterval defaults to 100 ms. ProbeInterval defaults to 2 s, since each probe starts the binary.
	CheckInterval, ProbeInterval time.Duration
	// ProbeTimeout defaults to 5 s. Sustained, the time for which a slowdown or a dead link must last, defaults to 200 ms.
	ProbeTimeout, Sustained time.Duration
	// AMD gives the host AMD's GPUs, and no NVML. Ports is the number of InfiniBand cards, named from mlx5_0 on.
	AMD   bool
	Ports int
	// Config has further fields of the agent's configuration, which replace the host's own.
	Config map[string]any
	// NoService leaves the service out of the agent's configuration.
	NoService bool
	// Redeem, if set, makes the host start unenrolled. Its installer calls Redeem to trade an
	// enrollment token for an auth token.
	Redeem func(hostname, enrollmentToken string) (authToken string, err error)

	// OnBoot is called at Start and after each reboot, before the agent starts. OnDown is called
	// when a reboot has taken the host down. Neither may start, stop or reboot this host or its agent.
	OnBoot func(bootID string)
	OnDown func()
	// Downtime is how long a reboot takes. It defaults to 200 ms.
	Downtime time.Duration
}

// What a new host has installed, and the version that a fault cured by a rollback installs.
const (
	DefaultDriver = "570.86.15"
	GoodVersion   = "1.0.0"
	BadVersion    = "2.0.0"
)

// Host is a simulated host. Its methods are safe for concurrent use.
type Host struct {
	// Sys has the kernel's files about the hardware.
	Sys     *fakesys.Tree
	options Options

	// power is held through each start, stop and reboot.
	power    sync.Mutex
	agent    *proc.Process
	up       atomic.Bool
	stopped  bool
	requests sync.WaitGroup

	mu       sync.Mutex
	bootID   string
	stayDown bool
	pipes    map[string]*os.File
	failure  error
}

// New lays the host's files out. Nothing runs until Start.
func New(options Options) (*Host, error) {
	if options.Name == "" || options.Dir == "" || options.Binary == "" {
		return nil, errors.New("a simulated host needs a name, a folder and the gpuward binary")
	}
	options.GPUs = cmp.Or(options.GPUs, 8)
	options.DriverVersion = cmp.Or(options.DriverVersion, DefaultDriver)
	options.CheckInterval = cmp.Or(options.CheckInterval, 100*time.Millisecond)
	options.ProbeInterval = cmp.Or(options.ProbeInterval, 2*time.Second)
	options.ProbeTimeout = cmp.Or(options.ProbeTimeout, 5*time.Second)
	options.Sustained = cmp.Or(options.Sustained, 200*time.Millisecond)
	options.Downtime = cmp.Or(options.Downtime, 200*time.Millisecond)
	h := &Host{options: options, pipes: map[string]*os.File{}}
	if err := h.layOut(); err != nil {
		return nil, fmt.Errorf("cannot make host %s: %w", options.Name, err)
	}
	return h, nil
}

// Start brings a new host up with its service running, unless it is unenrolled. To inject a fault
// before the agent's first look, do it in OnBoot.
func (h *Host) Start() error {
	h.power.Lock()
	defer h.power.Unlock()
	if h.up.Load() || h.stopped {
		return fmt.Errorf("host %s was started before", h.Name())
	}
	for _, name := range []string{"power", "requests", "answers"} {
		if _, err := h.openPipe(name); err != nil {
			return err
		}
	}
	h.requests.Go(h.serveRequests)
	if err := h.Heal(); err != nil {
		return err
	}
	return h.comeUp()
}

// Stop ends all the host's processes for good. It reports what went wrong in the background.
func (h *Host) Stop() error {
	h.power.Lock()
	h.stopped = true
	h.up.Store(false)
	h.killAgent()
	err := h.killProcesses()
	h.closePipes()
	h.power.Unlock()
	h.requests.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return errors.Join(err, h.failure, h.Sys.Err())
}

// KillAgent sends the agent SIGKILL. An attempt that it started goes on.
func (h *Host) KillAgent() {
	h.power.Lock()
	defer h.power.Unlock()
	h.killAgent()
}

// PauseAgent freezes the agent, if it is running, until resume is called.
func (h *Host) PauseAgent() (resume func()) {
	h.power.Lock()
	defer h.power.Unlock()
	if h.agent == nil {
		return func() {}
	}
	h.agent.Pause()
	return h.agent.Resume
}

// StartAgent starts the agent, unless it is running or the host is down.
func (h *Host) StartAgent() error {
	h.power.Lock()
	defer h.power.Unlock()
	return h.startAgent()
}

func (h *Host) killAgent() {
	if h.agent != nil {
		h.agent.Kill()
		h.agent = nil
	}
}

func (h *Host) startAgent() (err error) {
	if h.agent != nil || !h.up.Load() {
		return nil
	}
	env := h.options.Env
	if env == nil {
		env = proc.Environ()
	}
	args := []string{"agent", "--node", h.Name(), "--config", h.path("agent.yaml"), "--host-root", h.Root(), "--state-dir", h.StateDir()}
	h.agent, err = proc.Start(proc.Spec{
		Path: h.options.Binary, Args: append(args, h.options.Args...),
		Env: append([]string{h.marker()}, env...), Log: h.LogPath(),
	})
	return err
}

// Name is the name of the host's Node.
func (h *Host) Name() string { return h.options.Name }

// GPUs is the number of GPUs that the host was built with.
func (h *Host) GPUs() int { return h.options.GPUs }

// BootID is the present boot or, while the host is down, the last.
func (h *Host) BootID() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.bootID
}

// Runs reports whether the host is up on this boot, and has not begun to shut down.
func (h *Host) Runs(bootID string) bool { return h.up.Load() && h.BootID() == bootID }

// Root is the folder that holds the host's "/".
func (h *Host) Root() string { return h.path("root") }

// StateDir is the agent's state folder.
func (h *Host) StateDir() string { return h.path("state") }

// LogPath is the file that all the host's agents log to.
func (h *Host) LogPath() string { return h.path("agent.log") }

func (h *Host) path(name ...string) string {
	return filepath.Join(h.options.Dir, filepath.Join(name...))
}
