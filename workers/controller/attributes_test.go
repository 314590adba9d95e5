package controller

import (
	"context"
	"testing"

	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/gpuward/gpuward/internal/temporal/task"
)

// cloud gives its answers in order. Temporal Cloud lets no worker list the attributes.
type cloud struct {
	client.Client
	operatorservice.OperatorServiceClient
	answers []error
}

func (c *cloud) next() error {
	answer := c.answers[0]
	c.answers = c.answers[1:]
	return answer
}

func (c *cloud) OperatorService() operatorservice.OperatorServiceClient { return c }

func (c *cloud) ListSearchAttributes(context.Context, *operatorservice.ListSearchAttributesRequest, ...grpc.CallOption) (*operatorservice.ListSearchAttributesResponse, error) {
	return nil, c.next()
}

func (c *cloud) CountWorkflow(context.Context, *workflowservice.CountWorkflowExecutionsRequest) (*workflowservice.CountWorkflowExecutionsResponse, error) {
	return nil, c.next()
}

func TestOnlyTheServersRefusalTurnsTheSearchAttributesOff(t *testing.T) {
	denied, busy := serviceerror.NewPermissionDenied("denied", ""), serviceerror.NewResourceExhausted(0, "busy")
	for name, c := range map[string]struct {
		answers []error
		want    bool
	}{
		"a rate limit":         {[]error{busy, denied, nil}, true},
		"a query that fails":   {[]error{denied, serviceerror.NewUnavailable("down"), denied, nil}, true},
		"an unknown attribute": {[]error{denied, serviceerror.NewInvalidArgument("no such attribute")}, false},
	} {
		if got := registerAttributes(t.Context(), &cloud{answers: c.answers}, task.ByNode, zap.NewNop()); got != c.want {
			t.Errorf("after %s: got %t", name, got)
		}
	}
}
