package gateway

import (
	"context"
	"crypto/sha256"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// Audience keeps a token for the gateway from working at the API server, and the other way round.
	Audience = "gpuward-gateway"

	nodeClaim = "authentication.kubernetes.io/node-name"
	// trustFor is how long the token of a deleted pod can go on working.
	trustFor = time.Minute
	maxNodes = 20_000
)

// allowance keeps one node, or one stranger, from using up what all share.
type allowance struct {
	calls *rate.Limiter
	polls atomic.Int32
}

type allowances struct {
	perSecond rate.Limit
	burst     int

	mu    sync.Mutex
	byKey *cache.LRUExpireCache
}

func newAllowances(perSecond rate.Limit, burst int) *allowances {
	return &allowances{perSecond: perSecond, burst: burst, byKey: cache.NewLRUExpireCache(maxNodes)}
}

func (a *allowances) of(key string) *allowance {
	a.mu.Lock()
	defer a.mu.Unlock()
	found, ok := a.byKey.Get(key)
	if !ok {
		found = &allowance{calls: rate.NewLimiter(a.perSecond, a.burst)}
	}
	a.byKey.Add(key, found, 10*time.Minute)
	return found.(*allowance)
}

// identify returns the node that the caller's pod runs on. Only the API server's word counts.
func (g *Gateway) identify(ctx context.Context) (string, error) {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(values) != 1 || !strings.HasPrefix(values[0], "Bearer ") {
		return "", status.Error(codes.Unauthenticated, "the call has no ServiceAccount token")
	}
	token := strings.TrimPrefix(values[0], "Bearer ")
	digest := sha256.Sum256([]byte(token))
	if node, ok := g.trusted.Get(digest); ok {
		return node.(string), nil
	}
	failures := g.strangers.of(source(ctx)).calls
	if failures.Tokens() < 1 {
		return "", status.Error(codes.ResourceExhausted, "too many tokens from this address were refused")
	}
	node, err := g.review(ctx, token)
	if err == nil {
		g.trusted.Add(digest, node, trustFor)
	} else if status.Code(err) != codes.Unavailable {
		failures.Reserve()
	}
	return node, err
}

func (g *Gateway) review(ctx context.Context, token string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if token == "" {
		return "", status.Error(codes.Unauthenticated, "the token is empty")
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{Audience}}}
	if err := g.options.Kube.Create(ctx, review); err != nil {
		g.complaints.Do(func() { g.options.Log.Warn("the gateway cannot have tokens reviewed", zap.Error(err)) })
		return "", status.Error(codes.Unavailable, "the token cannot be reviewed now")
	}
	user, agent := review.Status.User, "system:serviceaccount:"+g.options.Namespace+":"+g.options.AgentAccount
	switch nodes := user.Extra[nodeClaim]; {
	case !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, Audience):
		return "", status.Error(codes.Unauthenticated, "the token is not valid for the audience "+Audience)
	case user.Username != agent:
		return "", status.Errorf(codes.PermissionDenied, "%s is not the agents' ServiceAccount", user.Username)
	case len(nodes) != 1 || nodes[0] == "":
		return "", status.Error(codes.PermissionDenied, "the token names no node: it must be that of a pod on one")
	default:
		return nodes[0], nil
	}
}

func source(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		host, _, _ := net.SplitHostPort(p.Addr.String())
		return host
	}
	return ""
}
