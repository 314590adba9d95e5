package gateway

import (
	"context"

	enumspb "go.temporal.io/api/enums/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxPolls leaves room for the polls of a worker that has just stopped. Temporal caps them for the whole namespace.
const maxPolls = 4

var relayed = map[string]bool{
	service.WorkflowService_GetSystemInfo_FullMethodName:                true,
	service.WorkflowService_DescribeNamespace_FullMethodName:            true,
	service.WorkflowService_PollActivityTaskQueue_FullMethodName:        true,
	service.WorkflowService_RecordActivityTaskHeartbeat_FullMethodName:  true,
	service.WorkflowService_RespondActivityTaskCompleted_FullMethodName: true,
	service.WorkflowService_RespondActivityTaskFailed_FullMethodName:    true,
	service.WorkflowService_RespondActivityTaskCanceled_FullMethodName:  true,
	service.WorkflowService_ShutdownWorker_FullMethodName:               true,
}

var (
	errNotForAgents = status.Error(codes.PermissionDenied, "an agent may only poll its node's queue, and answer its tasks")
	errForeignQueue = status.Error(codes.PermissionDenied, "that queue is not this node's")
	errForeignTask  = status.Error(codes.PermissionDenied, "that task was not handed to this node")
)

// relay builds each request anew, so that a field which Temporal adds later is not the agent's to set.
type relay struct {
	service.UnimplementedWorkflowServiceServer
	gateway   *Gateway
	temporal  service.WorkflowServiceClient
	polls     pollQueue
	namespace string
}

func identity(ctx context.Context) string { return "agent@" + contract.Shorten(nodeOf(ctx), 200) }

// instance keeps a node from naming another's worker, whose polls a shutdown would end.
func instance(ctx context.Context, key string) string {
	if key == "" {
		return ""
	}
	return text.Digest(nodeOf(ctx)) + text.Digest(nodeOf(ctx), key)
}

func (r *relay) task(ctx context.Context, signed []byte) ([]byte, error) {
	token, ok := r.gateway.keys.Load().open(nodeOf(ctx), signed)
	if !ok {
		return nil, errForeignTask
	}
	return token, nil
}

func (r *relay) GetSystemInfo(ctx context.Context, _ *service.GetSystemInfoRequest) (*service.GetSystemInfoResponse, error) {
	return r.temporal.GetSystemInfo(ctx, &service.GetSystemInfoRequest{})
}

// DescribeNamespace tells a worker what the server can do, and nothing of the namespace's owner, data or archives.
func (r *relay) DescribeNamespace(ctx context.Context, in *service.DescribeNamespaceRequest) (*service.DescribeNamespaceResponse, error) {
	out, err := r.temporal.DescribeNamespace(ctx, &service.DescribeNamespaceRequest{Namespace: r.namespace})
	if err != nil {
		return nil, err
	}
	info := out.GetNamespaceInfo()
	return &service.DescribeNamespaceResponse{NamespaceInfo: &namespacepb.NamespaceInfo{
		Name: in.GetNamespace(), State: info.GetState(), Capabilities: info.GetCapabilities(), Limits: info.GetLimits(),
	}}, nil
}

func (r *relay) PollActivityTaskQueue(ctx context.Context, in *service.PollActivityTaskQueueRequest) (*service.PollActivityTaskQueueResponse, error) {
	node := nodeOf(ctx)
	queue := contract.HostQueue(node)
	if in.GetTaskQueue().GetName() != queue {
		return nil, errForeignQueue
	}
	polls := &r.gateway.nodes.of(node).polls
	defer polls.Add(-1)
	if polls.Add(1) > maxPolls {
		return nil, status.Error(codes.ResourceExhausted, "this node has too many polls open")
	}
	out, err := r.polls.poll(ctx, &service.PollActivityTaskQueueRequest{
		Namespace: r.namespace, Identity: identity(ctx), WorkerInstanceKey: instance(ctx, in.GetWorkerInstanceKey()),
		TaskQueue: &taskqueuepb.TaskQueue{Name: queue, Kind: enumspb.TASK_QUEUE_KIND_NORMAL},
	})
	if len(out.GetTaskToken()) > 0 {
		out.TaskToken = r.gateway.keys.Load().sign(node, out.GetTaskToken())
	}
	return out, err
}

func (r *relay) RecordActivityTaskHeartbeat(
	ctx context.Context,
	in *service.RecordActivityTaskHeartbeatRequest,
) (*service.RecordActivityTaskHeartbeatResponse, error) {
	token, err := r.task(ctx, in.GetTaskToken())
	if err != nil {
		return nil, err
	}
	return r.temporal.RecordActivityTaskHeartbeat(ctx, &service.RecordActivityTaskHeartbeatRequest{
		Namespace: r.namespace, Identity: identity(ctx), TaskToken: token, Details: in.GetDetails(),
	})
}

func (r *relay) RespondActivityTaskCompleted(
	ctx context.Context,
	in *service.RespondActivityTaskCompletedRequest,
) (*service.RespondActivityTaskCompletedResponse, error) {
	token, err := r.task(ctx, in.GetTaskToken())
	if err != nil {
		return nil, err
	}
	return r.temporal.RespondActivityTaskCompleted(ctx, &service.RespondActivityTaskCompletedRequest{
		Namespace: r.namespace, Identity: identity(ctx), TaskToken: token, Result: in.GetResult(),
	})
}

func (r *relay) RespondActivityTaskFailed(
	ctx context.Context,
	in *service.RespondActivityTaskFailedRequest,
) (*service.RespondActivityTaskFailedResponse, error) {
	token, err := r.task(ctx, in.GetTaskToken())
	if err != nil {
		return nil, err
	}
	return r.temporal.RespondActivityTaskFailed(ctx, &service.RespondActivityTaskFailedRequest{
		Namespace: r.namespace, Identity: identity(ctx), TaskToken: token,
		Failure: in.GetFailure(), Cause: in.GetCause(), LastHeartbeatDetails: in.GetLastHeartbeatDetails(),
	})
}

func (r *relay) RespondActivityTaskCanceled(
	ctx context.Context,
	in *service.RespondActivityTaskCanceledRequest,
) (*service.RespondActivityTaskCanceledResponse, error) {
	token, err := r.task(ctx, in.GetTaskToken())
	if err != nil {
		return nil, err
	}
	return r.temporal.RespondActivityTaskCanceled(ctx, &service.RespondActivityTaskCanceledRequest{
		Namespace: r.namespace, Identity: identity(ctx), TaskToken: token, Details: in.GetDetails(),
	})
}

func (r *relay) ShutdownWorker(ctx context.Context, in *service.ShutdownWorkerRequest) (*service.ShutdownWorkerResponse, error) {
	if in.GetTaskQueue() != contract.HostQueue(nodeOf(ctx)) {
		return nil, errForeignQueue
	}
	return r.temporal.ShutdownWorker(ctx, &service.ShutdownWorkerRequest{
		Namespace: r.namespace, Identity: identity(ctx), WorkerInstanceKey: instance(ctx, in.GetWorkerInstanceKey()),
		TaskQueue: in.GetTaskQueue(), TaskQueueTypes: []enumspb.TaskQueueType{enumspb.TASK_QUEUE_TYPE_ACTIVITY},
	})
}
