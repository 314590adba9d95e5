// Package controller wires up the controller process.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/informer"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/temporal/gateway"
	"github.com/gpuward/gpuward/starters"
	"github.com/gpuward/gpuward/workflows"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Options are the controller's flags.
type Options struct {
	Namespace, MetricsAddr string
	// GatewayAddr, if set, is where the pods of the ServiceAccount AgentAccount reach Temporal.
	GatewayAddr, AgentAccount string
	// LeaderElect lets only one replica run the watchers. All replicas run workflows.
	LeaderElect bool
	// Resync is how often each node that needs a workflow is checked to have one.
	Resync time.Duration
	// MaxVerifying bounds the nodes that are being verified at once. Zero means DefaultMaxVerifying.
	MaxVerifying int
	// ProfileAddr, if set, serves Go's profiles.
	ProfileAddr string
	// Level is the logger's, and follows the setting log-level.
	Level zap.AtomicLevel
}

// DefaultMaxVerifying keeps a small Temporal server busy, and still quick to serve a fault.
const DefaultMaxVerifying = 50

// The heap of a large fleet is nearly all watches, which Go's default would double. A small heap would be collected too often.
const largeFleet, largeFleetGC = 4000, 20

type controller struct {
	options  Options
	manager  manager.Manager
	temporal client.Client
	cluster  *cluster.Cluster
	starter  *starters.Starter
	gateway  *gateway.Gateway // nil without an address
	log      *zap.Logger
	level    zap.AtomicLevel
	watching atomic.Bool
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, options Options, log *zap.Logger) error {
	declared, err := settings.All.Declare(os.Getenv)
	if err != nil {
		return err
	}
	sdk := metrics.NewSDK()
	doubts := make(attributeDoubts, 1)
	temporal, err := conn.DialWithMetrics(log, sdk, doubts.intercept)
	if err != nil {
		return err
	}
	defer temporal.Close()
	c, err := build(options, temporal, log)
	if err != nil {
		return err
	}
	if err := c.applySettings(ctx, declared); err != nil {
		return err
	}
	c.cluster.Metrics.Registry.MustRegister(sdk)
	serveGateway, err := c.openGateway(options)
	if err != nil {
		return err
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return serveGateway(running) })
	group.Go(func() error { return process.Serve(running, options.MetricsAddr, c.cluster.Metrics.Registry, c.ready) })
	group.Go(func() error { return c.manager.Start(running) })
	group.Go(func() error {
		c.cluster.Events.Run(running, c.starter.Yield)
		return nil
	})
	group.Go(func() error { return c.work(running, doubts) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	log.Info("the controller has stopped")
	return nil
}

func build(options Options, temporal client.Client, log *zap.Logger) (*controller, error) {
	m, live, err := newManager(options)
	if err != nil {
		return nil, err
	}
	c := &cluster.Cluster{
		Live:      live,
		Cache:     informer.Reader{Cache: m.GetCache()},
		Namespace: options.Namespace,
		Events:    events.New(live, log),
		Metrics:   metrics.New(),
	}
	if c.Certifications, err = index.New(m.GetConfig(), c.Events, c.Metrics, log); err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	starter := starters.New(c, temporal, dra.NewPublisher(live, kube), options.Resync, cmp.Or(options.MaxVerifying, DefaultMaxVerifying), log)
	c.Certifications.Listen(starter)
	return &controller{options: options, manager: m, temporal: temporal, cluster: c, starter: starter, log: log, level: options.Level}, nil
}

// work starts the rest once the watches have seen the cluster. Nothing here waits for Temporal but the worker.
func (c *controller) work(ctx context.Context, doubts attributeDoubts) error {
	if !c.manager.GetCache().WaitForCacheSync(ctx) {
		return ctx.Err()
	}
	if err := c.starter.Watch(ctx, c.manager.GetCache(), c.settingsChanged); err != nil {
		return fmt.Errorf("cannot watch the cluster: %w", err)
	}
	c.watching.Store(true)
	if len(c.cluster.Roster.Names()) >= largeFleet && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(largeFleetGC)
	}
	c.log.Info("the controller is watching the cluster")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.cluster.Certifications.Run(ctx) })
	group.Go(func() error { return c.keepAdmission(ctx) })
	group.Go(func() error { return c.notify(ctx) })
	group.Go(func() error { return c.countAgents(ctx) })
	group.Go(func() error {
		select {
		case <-c.manager.Elected():
			return c.starter.Run(ctx)
		case <-ctx.Done():
			return nil
		}
	})
	group.Go(func() error {
		c.register(ctx)
		group.Go(func() error { return c.keepRegistered(ctx, doubts) })
		conn.RunWorker(ctx, c.log, c.newWorker)
		return nil
	})
	return group.Wait()
}

func (c *controller) newWorker() worker.Worker {
	w := worker.New(c.temporal, contract.TaskQueue, worker.Options{
		Interceptors: workflows.Interceptors(),
		// After a crash, this is how long the server keeps offering each run to the dead worker.
		StickyScheduleToStartTimeout:     2 * time.Second,
		MaxConcurrentWorkflowTaskPollers: 8,
		// Workflow code is short, so only a starved process takes the default second over it.
		DeadlockDetectionTimeout: 10 * time.Second,
	})
	workflows.Register(w)
	c.cluster.Register(w)
	return w
}

// ready does not ask Temporal: during its outage the controller still has to hold nodes.
func (c *controller) ready() error {
	switch {
	case !c.watching.Load():
		return errors.New("the watches have not seen the cluster yet")
	case !c.cluster.Certifications.Known():
		return errors.New("the Certifications have not been read yet")
	case c.gateway != nil:
		return c.gateway.Ready()
	}
	return nil
}
