package agent

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"

	"github.com/gpuward/gpuward/activities/host"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// linger keeps the worker when one procedure follows another at once. Temporal can hand a task
	// to a poll that is just being cancelled, and that task is lost until its heartbeat times out.
	linger = time.Second
	// exitWait bounds the wait for a worker at exit: while Temporal is down, stopping one takes long.
	exitWait = time.Second
)

// poller runs a Temporal worker only while the Node asks for one.
type poller struct {
	cluster  *cluster
	host     *host.Host
	temporal client.Client
	log      *zap.Logger
	polling  prometheus.Gauge
	workers  sync.WaitGroup
}

func newPoller(cluster *cluster, local *host.Host, temporal client.Client, log *zap.Logger, metrics prometheus.Registerer) *poller {
	// Otherwise the first worker hashes the whole binary before it polls, and only workflows use the sum.
	worker.SetBinaryChecksum("gpuward-agent")
	polling := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gpuward_agent_polling", Help: "1 while the agent polls Temporal."})
	metrics.MustRegister(polling)
	return &poller{cluster: cluster, host: local, temporal: temporal, log: log, polling: polling}
}

func (p *poller) run(ctx context.Context) {
	for p.await(ctx, true, nil) {
		// A new worker does not wait for the last one to stop, so an outage delays nothing.
		working, stop := context.WithCancel(ctx)
		p.workers.Go(func() { conn.RunWorker(working, p.log, p.newWorker) })
		p.polling.Set(1)
		for wanted := true; wanted; {
			wanted = p.await(ctx, false, nil) && p.await(ctx, true, time.After(linger))
		}
		stop()
		p.polling.Set(0)
	}
	stopped := make(chan struct{})
	go func() {
		p.workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(exitWait):
	}
}

// await returns true once the Node's wish is as given, and false at the deadline or when ctx ends.
func (p *poller) await(ctx context.Context, wanted bool, deadline <-chan time.Time) bool {
	for ctx.Err() == nil {
		node := p.cluster.CachedNode()
		if wanted == (node != nil && node.Annotations[v1alpha1.AnnotationAgentWanted] == "true") {
			return true
		}
		select {
		case <-ctx.Done():
		case <-p.cluster.nodeChanged:
		case <-deadline:
			return false
		}
	}
	return false
}

func (p *poller) newWorker() worker.Worker {
	w := worker.New(p.temporal, contract.HostQueue(p.cluster.name), worker.Options{
		Identity:                           "agent@" + contract.Shorten(p.cluster.name, 200),
		DisableWorkflowWorker:              true,
		MaxConcurrentActivityTaskPollers:   1,
		MaxConcurrentActivityExecutionSize: 16,
		MaxHeartbeatThrottleInterval:       host.HeartbeatInterval,
		WorkerStopTimeout:                  exitWait,
	})
	p.host.Register(w)
	return w
}
