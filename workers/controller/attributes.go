package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

// attributeDoubts gets a value when Temporal refuses a call as invalid, as it does once it has lost the search attributes
// with its database.
type attributeDoubts chan struct{}

func (d attributeDoubts) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	_, asking := request.(*workflowservice.CountWorkflowExecutionsRequest)
	if hasCode(err, codes.InvalidArgument) && !asking {
		select {
		case d <- struct{}{}:
		default:
		}
	}
	return err
}

func (c *controller) register(ctx context.Context) {
	byNode := registerAttributes(ctx, c.temporal, task.ByNode, c.log)
	c.cluster.Searchable.Store(byNode)
	c.cluster.SearchableByIncident.Store(byNode && registerAttributes(ctx, c.temporal, task.ByIncident, c.log))
}

// keepRegistered registers the attributes again or, where that is refused, has the runs go on without them.
func (c *controller) keepRegistered(ctx context.Context, doubts attributeDoubts) error {
	for sleep.For(ctx, 2*time.Second) {
		select {
		case <-ctx.Done():
		case <-doubts:
			if c.cluster.Searchable.Load() {
				c.register(ctx)
			}
		}
	}
	return nil
}

// registerAttributes reports whether workflows may set the search attributes. It waits out an outage,
// so that only the server's own refusal leaves them out.
func registerAttributes(ctx context.Context, temporal client.Client, attributes []task.Attribute, log *zap.Logger) bool {
	for try := 0; ; try++ {
		err := addAttributes(ctx, temporal, attributes)
		if hasCode(err, codes.PermissionDenied, codes.Unimplemented) {
			err = queryAttributes(ctx, temporal, attributes)
		}
		switch {
		case err == nil:
			return true
		case hasCode(err, codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.NotFound, codes.Canceled, codes.AlreadyExists):
			if try%60 == 0 && ctx.Err() == nil {
				log.Warn("waiting for Temporal; nodes are still held, and none is released", zap.Error(err))
			}
		default:
			log.Warn("runs cannot be filtered by these search attributes: register them, and restart",
				zap.Stringers("attributes", attributes), zap.Error(err))
			return false
		}
		if !sleep.For(ctx, 500*time.Millisecond) {
			return false
		}
	}
}

func hasCode(err error, wanted ...codes.Code) bool {
	return slices.Contains(wanted, serviceerror.ToStatus(err).Code())
}

func addAttributes(ctx context.Context, temporal client.Client, attributes []task.Attribute) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	namespace := conn.Namespace()
	present, err := temporal.OperatorService().ListSearchAttributes(ctx, &operatorservice.ListSearchAttributesRequest{Namespace: namespace})
	if err != nil {
		return err
	}
	missing := map[string]enumspb.IndexedValueType{}
	for _, a := range attributes {
		if kind, ok := present.GetCustomAttributes()[a.Name]; !ok {
			missing[a.Name] = a.Type
		} else if kind != a.Type {
			return fmt.Errorf("%s is registered as %s", a.Name, kind)
		}
	}
	if len(missing) > 0 {
		_, err = temporal.OperatorService().AddSearchAttributes(
			ctx,
			&operatorservice.AddSearchAttributesRequest{Namespace: namespace, SearchAttributes: missing},
		)
	}
	return err
}

// queryAttributes asks without the operator's rights, which Temporal Cloud grants to no worker: a query on an attribute that is not registered fails.
func queryAttributes(ctx context.Context, temporal client.Client, attributes []task.Attribute) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var terms []string
	for _, a := range attributes {
		terms = append(terms, a.Name+" = '-'")
	}
	_, err := temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: strings.Join(terms, " AND ")})
	return err
}
