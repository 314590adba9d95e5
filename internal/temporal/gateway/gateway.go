// Package gateway stands between the agents and Temporal. Whoever may poll a Temporal namespace may
// also start, signal and end every workflow in it, so agents hold no credential for it. The gateway
// lets each one poll its own node's queue and answer the tasks that it was handed.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ops/sleep"
)

const (
	keysInterval = 30 * time.Second
	// maxRequest is well above an agent's largest answer, and below the size at which Temporal ends a workflow.
	maxRequest = 512 << 10
)

// Options configure a gateway.
type Options struct {
	// Kube must read from the API server, not from a cache.
	Kube client.Client
	// Namespace has the keys, and the agents' ServiceAccount, whose name is AgentAccount.
	Namespace, AgentAccount string
	// Temporal carries the controller's own credential.
	Temporal          workflowservice.WorkflowServiceClient
	TemporalNamespace string
	Metrics           prometheus.Registerer
	Log               *zap.Logger
}

// Gateway keeps nothing that another replica would need.
type Gateway struct {
	options          Options
	keys             atomic.Pointer[keys]
	trusted          *cache.LRUExpireCache
	nodes, strangers *allowances
	calls            *prometheus.CounterVec
	complaints       rate.Sometimes
}

// New returns a gateway that is not serving yet.
func New(options Options) *Gateway {
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gpuward_gateway_calls_total", Help: "Calls to the agents' gateway, by gRPC status.",
	}, []string{"code"})
	options.Metrics.MustRegister(calls)
	return &Gateway{
		options: options, trusted: cache.NewLRUExpireCache(maxNodes), calls: calls,
		nodes: newAllowances(20, 200), strangers: newAllowances(1, 20), complaints: rate.Sometimes{Interval: 10 * time.Second},
	}
}

// Ready reports whether the gateway has its keys.
func (g *Gateway) Ready() error {
	if g.keys.Load() == nil {
		return errors.New("the gateway has not read its keys yet")
	}
	return nil
}

// Serve answers agents until ctx ends.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: g.certificate})),
		grpc.UnaryInterceptor(g.intercept),
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return g.counted("", errNotForAgents) }),
		grpc.MaxRecvMsgSize(maxRequest), grpc.MaxHeaderListSize(32<<10), grpc.MaxConcurrentStreams(64), grpc.ConnectionTimeout(20*time.Second),
		// The SDK pings, and gRPC's default policy would hang up on it.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true}),
		// Pings free the polls of a host that went down without a word.
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: 5 * time.Minute, Time: 30 * time.Second}),
	)
	workflowservice.RegisterWorkflowServiceServer(server, &relay{
		gateway: g, temporal: g.options.Temporal, namespace: g.options.TemporalNamespace,
		polls: pollQueue{temporal: g.options.Temporal, open: semaphore.NewWeighted(maxOpenPolls)},
	})
	defer context.AfterFunc(ctx, server.Stop)()
	go g.keepKeys(ctx)
	if err := server.Serve(listener); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the gateway has stopped: %w", err)
	}
	return nil
}

// keepKeys reads the Secret again and again, so that all replicas follow when it is replaced.
func (g *Gateway) keepKeys(ctx context.Context) {
	for pause := time.Duration(0); sleep.For(ctx, pause); {
		k, err := loadKeys(ctx, g.options.Kube, g.options.Namespace)
		if err == nil {
			g.keys.Store(k)
			pause = keysInterval
			continue
		}
		pause = 2 * time.Second
		if ctx.Err() == nil {
			g.complaints.Do(func() { g.options.Log.Warn("trying again", zap.Error(err)) })
		}
	}
}

func (g *Gateway) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if err := g.Ready(); err != nil {
		return nil, err
	}
	return &g.keys.Load().certificate, nil
}

type nodeKey struct{}

func nodeOf(ctx context.Context) string { return ctx.Value(nodeKey{}).(string) }

func (g *Gateway) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	node, err := g.identify(ctx)
	switch {
	case err != nil:
		return nil, g.counted("", err)
	case !g.nodes.of(node).calls.Allow():
		return nil, g.counted(node, status.Error(codes.ResourceExhausted, "this node makes too many calls"))
	case !relayed[info.FullMethod]:
		return nil, g.counted(node, errNotForAgents)
	}
	response, err := handle(context.WithValue(ctx, nodeKey{}, node), request)
	return response, g.counted(node, err)
}

// counted also turns the SDK's errors back into the statuses that they came as.
func (g *Gateway) counted(node string, err error) error {
	result := serviceerror.ToStatus(err)
	g.calls.WithLabelValues(result.Code().String()).Inc()
	if code := result.Code(); code == codes.PermissionDenied || code == codes.Unauthenticated {
		g.complaints.Do(func() { g.options.Log.Warn("the gateway refused a call", zap.String("node", node), zap.Error(err)) })
	}
	return result.Err()
}
