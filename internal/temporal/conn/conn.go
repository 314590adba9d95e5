// Package conn connects to Temporal, and keeps workers running through its outages.
package conn

import (
	"context"
	"fmt"
	"math"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// Dial returns a client from the TEMPORAL_* variables and profiles. It connects on first use,
// so that an outage never stops a process from starting.
func Dial(log *zap.Logger) (client.Client, error) { return DialWithMetrics(log, nil) }

// DialWithMetrics is Dial with a handler for the SDK's metrics, and with interceptors for its calls.
func DialWithMetrics(log *zap.Logger, metrics client.MetricsHandler, interceptors ...grpc.UnaryClientInterceptor) (client.Client, error) {
	options, err := envconfig.LoadDefaultClientOptions()
	if err != nil {
		return nil, fmt.Errorf("cannot read Temporal's settings (TEMPORAL_* variables or profile): %w", err)
	}
	options.MetricsHandler = metrics
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, grpc.WithChainUnaryInterceptor(interceptors...))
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

// Namespace is the namespace that the client from Temporal works in.
func Namespace() string {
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
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 5 * time.Second, Steps: math.MaxInt}
	for pause := time.Duration(0); sleep.For(ctx, pause); pause = backoff.Step() {
		if err := build().Run(stop); err != nil && ctx.Err() == nil {
			log.Warn("the Temporal worker cannot run; trying again", zap.Error(err), zap.Duration("in", backoff.Duration))
		}
	}
}

// temporalLogger lets the Temporal SDK log through zap.
type temporalLogger struct{ log *zap.SugaredLogger }

func (l temporalLogger) Debug(msg string, fields ...any) { l.log.Debugw(msg, fields...) }
func (l temporalLogger) Info(msg string, fields ...any)  { l.log.Infow(msg, fields...) }
func (l temporalLogger) Warn(msg string, fields ...any)  { l.log.Warnw(msg, fields...) }
func (l temporalLogger) Error(msg string, fields ...any) { l.log.Errorw(msg, fields...) }
