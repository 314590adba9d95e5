// Package plane runs a real Kubernetes control plane and a real Temporal server on loopback.
package plane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

const (
	// Namespace is the Kubernetes namespace that Start creates.
	Namespace = "gpuward"
	// TemporalNamespace is the one namespace of the Temporal server.
	TemporalNamespace = "default"
)

// Options says what to run beside etcd, the API server and Temporal.
type Options struct {
	// Dir gets the stores, the credentials and logs/. The caller removes it after Stop.
	Dir string
	// Scheduler runs kube-scheduler.
	Scheduler bool
	// ControllerManager runs the controllers for Jobs, DaemonSets, disruption budgets, garbage
	// collection and service accounts, and those named in Controllers.
	ControllerManager bool
	Controllers       []string
	// RealNodes sets the servers up for real kubelets, as kubeadm would: every default controller runs, pods get
	// their tokens, and a kubelet is held to its own Node.
	RealNodes bool
	// Helm adds helm to the Tools.
	Helm bool
	// UI serves Temporal's web UI.
	UI bool
	// DefaultPartitions leaves each of Temporal's task queues its four partitions. One is cheaper.
	DefaultPartitions bool
	// DefaultSettings leaves Temporal its rate limits, caches and partitions.
	DefaultSettings bool
	// NoTemporal leaves Temporal out until StartTemporal, which saves time where it is not needed.
	NoTemporal bool
	// APIServerArgs and TemporalArgs are added to those servers' command lines.
	APIServerArgs, TemporalArgs []string
	// Progress is told what is being installed and started. It may be nil.
	Progress io.Writer
}

// Plane is a running control plane. Its fields do not change after Start.
type Plane struct {
	Config          *rest.Config // an administrator, with no client-side rate limit
	Kubeconfig      string       // a file with the same credentials
	TemporalAddress string
	TemporalMetrics string      // the server's own, as a URL
	UIURL           string      // empty without Options.UI
	Tools           tools.Paths // the servers that run, and kubectl

	opts        Options
	credentials *credentials
	freePorts   func(n int) ([]int, error)
	progressMu  sync.Mutex

	etcd, apiServer, scheduler, controllerManager, temporal *server
}

// Start returns once every server answers and gpuward's CRDs are served. The context bounds only
// the start: the servers run until Stop, or until this process ends.
func Start(ctx context.Context, opts Options) (*Plane, error) {
	return start(ctx, opts, proc.FreePorts)
}

func start(ctx context.Context, opts Options, freePorts func(int) ([]int, error)) (*Plane, error) {
	p := &Plane{opts: opts, freePorts: freePorts}
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.startKubernetes(ctx) })
	group.Go(func() error { return p.firstStartTemporal(ctx) })
	if err := group.Wait(); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

func (p *Plane) prepare(ctx context.Context) (err error) {
	if p.opts.Dir == "" {
		return errors.New("the control plane needs a folder: set Options.Dir")
	}
	if p.opts.Dir, err = filepath.Abs(p.opts.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(p.opts.Dir, 0o700); err != nil {
		return err
	}
	names := []string{tools.Etcd, tools.APIServer, tools.Kubectl, tools.Temporal}
	if p.opts.Scheduler {
		names = append(names, tools.Scheduler)
	}
	if p.opts.ControllerManager {
		names = append(names, tools.ControllerManager)
	}
	if p.opts.Helm {
		names = append(names, tools.Helm)
	}
	if p.Tools, err = tools.Find(ctx, p.opts.Progress, names...); err != nil {
		return err
	}
	if p.credentials, err = newCredentials(p.path("pki")); err != nil {
		return fmt.Errorf("make the control plane's credentials: %w", err)
	}
	p.Kubeconfig = p.path("kubeconfig")
	p.etcd, p.apiServer, p.temporal = p.newEtcd(ctx), p.newAPIServer(), p.newTemporal()
	p.scheduler, p.controllerManager = p.newScheduler(), p.newControllerManager()
	return nil
}

// Env is the whole environment for a child that should use this plane and nothing of the user's,
// followed by extra.
func (p *Plane) Env(extra ...string) []string {
	return proc.Environ(append([]string{
		// No variable stops the temporal command from taking an address from temporal.yaml in the home folder.
		"HOME=" + p.path(),
		"XDG_CONFIG_HOME=" + p.path(".config"),
		"KUBECONFIG=" + p.Kubeconfig,
		"TEMPORAL_ADDRESS=" + p.TemporalAddress,
		"TEMPORAL_NAMESPACE=" + TemporalNamespace,
	}, extra...)...)
}

// StopTemporal kills Temporal, as a crash would.
func (p *Plane) StopTemporal() { p.temporal.kill() }

// StartTemporal brings Temporal back on the same ports and store. It does nothing if Temporal runs.
func (p *Plane) StartTemporal(ctx context.Context) error { return p.temporal.restart(ctx) }

// StopAPIServer kills the API server, as a crash would.
func (p *Plane) StopAPIServer() { p.apiServer.kill() }

// StartAPIServer brings the API server back on the same port and store. It does nothing if it runs.
func (p *Plane) StartAPIServer(ctx context.Context) error { return p.apiServer.restart(ctx) }

// Stop kills every server and waits for it. It may be called again.
func (p *Plane) Stop() {
	for _, s := range p.servers() {
		s.kill()
	}
}

func (p *Plane) servers() []*server {
	return []*server{p.temporal, p.controllerManager, p.scheduler, p.apiServer, p.etcd}
}

func (p *Plane) path(elements ...string) string {
	return filepath.Join(p.opts.Dir, filepath.Join(elements...))
}

func (p *Plane) report(format string, args ...any) {
	if p.opts.Progress == nil {
		return
	}
	p.progressMu.Lock()
	defer p.progressMu.Unlock()
	fmt.Fprintf(p.opts.Progress, format+"\n", args...)
}
