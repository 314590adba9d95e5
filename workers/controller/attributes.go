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
	"google.golang.org/grpc/codes"

	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/workflows/contract"
)

var attributes = []string{contract.AttributeNode, contract.AttributePool, contract.AttributePhase}

// registerAttributes reports whether workflows may set the search attributes. It waits out an outage,
// so that only the server's own refusal leaves them out.
func registerAttributes(ctx context.Context, temporal client.Client, log *zap.Logger) bool {
	for try := 0; ; try++ {
		err := addAttributes(ctx, temporal)
		if hasCode(err, codes.PermissionDenied, codes.Unimplemented) {
			err = queryAttributes(ctx, temporal)
		}
		switch {
		case err == nil:
			return true
		case hasCode(err, codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.NotFound, codes.Canceled, codes.AlreadyExists):
			if try%60 == 0 && ctx.Err() == nil {
				log.Warn("waiting for Temporal; nodes are still held, and none is released", zap.Error(err))
			}
		default:
			log.Warn("runs cannot be filtered by node, pool and phase: register these search attributes as Keyword, and restart",
				zap.Strings("attributes", attributes), zap.Error(err))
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

func addAttributes(ctx context.Context, temporal client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	namespace := conn.Namespace()
	present, err := temporal.OperatorService().ListSearchAttributes(ctx, &operatorservice.ListSearchAttributesRequest{Namespace: namespace})
	if err != nil {
		return err
	}
	missing := map[string]enumspb.IndexedValueType{}
	for _, name := range attributes {
		if kind, ok := present.GetCustomAttributes()[name]; !ok {
			missing[name] = enumspb.INDEXED_VALUE_TYPE_KEYWORD
		} else if kind != enumspb.INDEXED_VALUE_TYPE_KEYWORD {
			return fmt.Errorf("%s is registered as %s", name, kind)
		}
	}
	if len(missing) > 0 {
		_, err = temporal.OperatorService().AddSearchAttributes(ctx, &operatorservice.AddSearchAttributesRequest{Namespace: namespace, SearchAttributes: missing})
	}
	return err
}

// queryAttributes asks without the operator's rights, which Temporal Cloud grants to no worker: a query on an attribute that is not registered fails.
func queryAttributes(ctx context.Context, temporal client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	query := strings.Join(attributes, " = '-' AND ") + " = '-'"
	_, err := temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: query})
	return err
}
