package process

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kubernetes loads KUBECONFIG, else the user's kubeconfig, else the pod's service account.
func Kubernetes() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot find a cluster: set KUBECONFIG, or run in a pod: %w", err)
	}
	// At the default of 5 requests a second, gating a rebooted fleet would take minutes. The
	// number of workers and the API server's own fairness bound the load instead.
	config.QPS = -1
	config.UserAgent = "gpuward"
	return config, nil
}

// Temporal returns a client from the TEMPORAL_* variables and profiles. It connects on first use,
// so that an outage never stops a process from starting.
func Temporal(log *zap.Logger) (client.Client, error) { return MeasuredTemporal(log, nil) }

// MeasuredTemporal is Temporal with a handler for the SDK's metrics.
func MeasuredTemporal(log *zap.Logger, metrics client.MetricsHandler) (client.Client, error) {
	options, err := envconfig.LoadDefaultClientOptions()
	if err != nil {
		return nil, fmt.Errorf("cannot read Temporal's settings (TEMPORAL_* variables or profile): %w", err)
	}
	options.MetricsHandler = metrics
	return Connect(withRotation(options), log)
}

// Connect returns a client that connects on first use, and soon again after an outage.
func Connect(options client.Options, log *zap.Logger) (client.Client, error) {
	options.Logger = temporalLogger{log.Named("temporal").WithOptions(zap.AddCallerSkip(1)).Sugar()}
	options.WorkerHeartbeatInterval = -1
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 200*time.Millisecond, 3*time.Second
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions,
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}))
	return client.NewLazyClient(options)
}

// TemporalNamespace is the namespace that the client from Temporal works in.
func TemporalNamespace() string {
	options, err := envconfig.LoadDefaultClientOptions()
	if err != nil || options.Namespace == "" {
		return client.DefaultNamespace
	}
	return options.Namespace
}

// RunWorker keeps a worker running until ctx ends. A Worker remembers a failed start, and stops for
// good on a fatal poll error, so each try builds a new one.
func RunWorker(ctx context.Context, log *zap.Logger, build func() worker.Worker) {
	stop := make(chan any)
	defer context.AfterFunc(ctx, func() { close(stop) })()
	for pause := 250 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 5*time.Second) {
		if err := build().Run(stop); err != nil && ctx.Err() == nil {
			log.Warn("the Temporal worker cannot run; trying again", zap.Error(err), zap.Duration("in", pause))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
