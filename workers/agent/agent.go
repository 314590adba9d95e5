// Package agent runs the process that looks after one host.
package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpuward/gpuward/activities/host"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/temporal/gateway"
)

// Options configure the agent.
type Options struct {
	Host        host.Options
	MetricsAddr string
	// Gateway, if set, takes the place of the TEMPORAL_* variables.
	Gateway gateway.Endpoint
}

func (o Options) validate() error {
	if o.Host.Node == "" {
		return errors.New("the agent needs its node's name: pass --node, or set NODE_NAME")
	}
	if problems := validation.IsDNS1123Subdomain(o.Host.Node); len(problems) > 0 {
		return fmt.Errorf("--node %.260q is not the name of a node: %s", o.Host.Node, strings.Join(problems, "; "))
	}
	if o.Host.PID < 0 {
		return errors.New("--host-pid must be the id of a process on the host, such as 1, or 0")
	}
	if o.Host.Root == "" || o.Host.StateDir == "" {
		return errors.New("--host-root and --state-dir must each name a folder")
	}
	return nil
}

func (o Options) temporal(log *zap.Logger) (client.Client, error) {
	if o.Gateway == (gateway.Endpoint{}) {
		return conn.Dial(log)
	}
	through, err := o.Gateway.ClientOptions()
	if err != nil {
		return nil, err
	}
	return conn.Connect(through, log)
}

// Run returns nil when ctx ends. It needs neither Kubernetes nor Temporal to be up, and leaves a
// running attempt to finish on its own.
func Run(ctx context.Context, options Options, log *zap.Logger) error {
	if err := options.validate(); err != nil {
		return err
	}
	log = log.With(zap.String("node", options.Host.Node))
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	cluster := newCluster(options.Host.Node, log, metrics)
	local, err := host.New(options.Host, cluster, log, metrics)
	if err != nil {
		return err
	}
	if err := cluster.connect(local); err != nil {
		return err
	}
	temporal, err := options.temporal(log)
	if err != nil {
		return err
	}
	defer temporal.Close()

	ctx, cancel := context.WithCancel(ctx)
	var parts sync.WaitGroup
	parts.Go(func() { cluster.run(ctx) })
	parts.Go(func() { local.Monitor(ctx) })
	parts.Go(func() { newPoller(cluster, local, temporal, log, metrics).run(ctx) })
	log.Info("agent started")
	err = process.Serve(ctx, options.MetricsAddr, metrics, cluster.ready)
	cancel()
	parts.Wait()
	return err
}
