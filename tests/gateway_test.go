package tests

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/temporal/gateway"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// caller is a connection to a gateway, made as an agent makes it, with a token of the test's choice.
type caller struct {
	service.WorkflowServiceClient
	conn *grpc.ClientConn
	ctx  context.Context
}

func (f *fixture) endpoint(address, token string) gateway.Endpoint {
	f.t.Helper()
	file := filepath.Join(f.t.TempDir(), "token")
	f.must(os.WriteFile(file, []byte(token), 0o600))
	return gateway.Endpoint{Address: address, CAFile: filepath.Join(f.release.dir, gateway.KeysName, gateway.CAKey), TokenFile: file}
}

func (f *fixture) call(address, token string) caller {
	f.t.Helper()
	options, err := f.endpoint(address, token).ClientOptions()
	f.must(err)
	conn, err := grpc.NewClient(address, options.ConnectionOptions.DialOptions...)
	f.must(err)
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	f.t.Cleanup(func() { cancel(); conn.Close() })
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	return caller{service.NewWorkflowServiceClient(conn), conn, ctx}
}

func (f *fixture) podOfAgent(node string) *corev1.Pod {
	f.t.Helper()
	pod, err := f.agentPod(f.ctx, node)
	f.must(err)
	return pod
}

func (f *fixture) tokenOf(pod *corev1.Pod, audiences ...string) string {
	f.t.Helper()
	token, err := f.token(f.ctx, pod, audiences...)
	f.must(err)
	return token
}

func (c caller) poll(queue string) (*service.PollActivityTaskQueueResponse, error) {
	return c.PollActivityTaskQueue(c.ctx, &service.PollActivityTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: queue}})
}

// answers tries every call that takes a task's token.
func (c caller) answers(token []byte) []codes.Code {
	_, beat := c.RecordActivityTaskHeartbeat(c.ctx, &service.RecordActivityTaskHeartbeatRequest{TaskToken: token})
	_, done := c.RespondActivityTaskCompleted(c.ctx, &service.RespondActivityTaskCompletedRequest{TaskToken: token})
	_, failed := c.RespondActivityTaskFailed(c.ctx, &service.RespondActivityTaskFailedRequest{TaskToken: token})
	_, canceled := c.RespondActivityTaskCanceled(c.ctx, &service.RespondActivityTaskCanceledRequest{TaskToken: token})
	return []codes.Code{code(beat), code(done), code(failed), code(canceled)}
}

func code(err error) codes.Code { return serviceerror.ToStatus(err).Code() }

// assign puts one task on a node's queue.
func (f *fixture) assign(node string) temporal.WorkflowRun {
	f.t.Helper()
	errands := worker.New(f.Temporal, f.id, worker.Options{})
	errands.RegisterWorkflowWithOptions(func(ctx workflow.Context) error {
		options := workflow.ActivityOptions{TaskQueue: contract.HostQueue(node), StartToCloseTimeout: patience}
		return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), "Errand").Get(ctx, nil)
	}, workflow.RegisterOptions{Name: "Assign"})
	f.must(errands.Start())
	f.t.Cleanup(errands.Stop)
	run, err := f.Temporal.ExecuteWorkflow(f.ctx, temporal.StartWorkflowOptions{TaskQueue: f.id, WorkflowRunTimeout: patience}, "Assign")
	f.must(err)
	return run
}

func TestAnAgentGetsOnlyItsOwnQueueAndTasksAtEveryReplica(t *testing.T) {
	f := own(t, dev.Servers{})
	first := f.controller
	f.startController()
	one, other := f.release.replicas[0].gateway, f.release.replicas[1].gateway
	tokenA, tokenB := f.tokenOf(f.podOfAgent("a"), gateway.Audience), f.tokenOf(f.podOfAgent("b"), gateway.Audience)
	a, b := f.call(one, tokenA), f.call(one, tokenB)
	run := f.assign("a")

	for _, queue := range []string{contract.HostQueue("a"), contract.TaskQueue, "/_sys/host/b/1", "host/b/../a", ""} {
		_, err := b.poll(queue)
		equal(t, "b polls "+queue, code(err), codes.PermissionDenied)
	}
	_, err := b.ShutdownWorker(b.ctx, &service.ShutdownWorkerRequest{TaskQueue: contract.HostQueue("a")})
	equal(t, "b shuts a's worker down", code(err), codes.PermissionDenied)

	task, err := a.poll(contract.HostQueue("a"))
	f.must(err)
	signed, refused := task.GetTaskToken(), slices.Repeat([]codes.Code{codes.PermissionDenied}, 4)
	altered := slices.Clone(signed)
	altered[len(altered)-1]++
	equal(t, "b answers a's task", b.answers(signed), refused)
	for name, token := range map[string][]byte{"Temporal's own": signed[sha256.Size:], "an altered": altered, "no": nil} {
		equal(t, "a answers with "+name+" token", a.answers(token), refused)
	}
	large := &commonpb.Payloads{Payloads: []*commonpb.Payload{{Data: make([]byte, 1<<20)}}}
	_, err = a.RespondActivityTaskCompleted(a.ctx, &service.RespondActivityTaskCompletedRequest{TaskToken: signed, Result: large})
	equal(t, "an answer of 1 MiB", code(err), codes.ResourceExhausted)

	first.Kill()
	a = f.call(other, tokenA)
	_, err = a.RespondActivityTaskCompleted(a.ctx, &service.RespondActivityTaskCompletedRequest{TaskToken: signed})
	f.must(err)
	f.must(run.Get(f.ctx, nil))

	refusesStrangers(f, other)
}

// refusesStrangers ends with this address barred, so it needs a gateway that no other test uses.
func refusesStrangers(f *fixture, address string) {
	ask := func(c caller) codes.Code {
		_, err := c.GetSystemInfo(c.ctx, &service.GetSystemInfoRequest{})
		return code(err)
	}
	known, deleted := f.call(address, f.tokenOf(f.podOfAgent("c"), gateway.Audience)), f.podOfAgent("d")
	ofDeleted := f.tokenOf(deleted, gateway.Audience)
	f.must(f.Kube.Delete(f.ctx, deleted, client.GracePeriodSeconds(0)))
	f.await("the deleted pod's token is refused at the API server", func() bool { return !f.reviewed(ofDeleted) })
	tenant := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "tenant"}, Spec: corev1.PodSpec{
		NodeName: "c", ServiceAccountName: f.release.controller.ServiceAccountName, Containers: []corev1.Container{{Name: "c", Image: "c"}},
	}}
	f.must(f.Kube.Create(f.ctx, tenant))
	equal(f.t, "an agent", ask(known), codes.OK)
	for name, c := range map[string]struct {
		token string
		want  codes.Code
	}{
		"no token":                     {"", codes.Unauthenticated},
		"a made-up token":              {"made-up", codes.Unauthenticated},
		"a token for the API server":   {f.tokenOf(f.podOfAgent("c")), codes.Unauthenticated},
		"a deleted pod's token":        {ofDeleted, codes.Unauthenticated},
		"another account on that node": {f.tokenOf(tenant, gateway.Audience), codes.PermissionDenied},
		"the account without a pod":    {f.tokenOf(&corev1.Pod{Spec: f.release.agent}, gateway.Audience), codes.PermissionDenied},
	} {
		equal(f.t, name, ask(f.call(address, c.token)), c.want)
	}
	stranger := f.call(address, "made-up")
	f.await("a stranger no longer costs a review", func() bool { return ask(stranger) == codes.ResourceExhausted })
	equal(f.t, "an agent that is known", ask(known), codes.OK)
}

func TestTheGatewayRefusesEveryCallThatAWorkerDoesNotNeed(t *testing.T) {
	f := common(t)
	address := f.release.service.Addr().String()
	var admitted []string
	for i, api := range []grpc.ServiceDesc{service.WorkflowService_ServiceDesc, operatorservice.OperatorService_ServiceDesc} {
		c := f.call(address, f.tokenOf(f.podOfAgent(fmt.Sprint(f.id, "-", i)), gateway.Audience))
		for _, method := range api.Methods {
			err := c.conn.Invoke(c.ctx, "/"+api.ServiceName+"/"+method.MethodName, &emptypb.Empty{}, &emptypb.Empty{})
			if code(err) != codes.PermissionDenied || serviceerror.ToStatus(err).Message() != "an agent may only poll its node's queue, and answer its tasks" {
				admitted = append(admitted, method.MethodName)
			}
		}
	}
	slices.Sort(admitted)
	equal(t, "the calls that get as far as their own checks", admitted, []string{
		"DescribeNamespace", "GetSystemInfo", "PollActivityTaskQueue", "RecordActivityTaskHeartbeat",
		"RespondActivityTaskCanceled", "RespondActivityTaskCompleted", "RespondActivityTaskFailed", "ShutdownWorker",
	})
}

func TestOneNodeCannotUseUpThePollsOrTheCalls(t *testing.T) {
	f := common(t)
	address := f.release.service.Addr().String()
	greedy := f.call(address, f.tokenOf(f.podOfAgent(f.id), gateway.Audience))
	ended := make(chan error, 5)
	for range cap(ended) {
		go func() {
			_, err := greedy.poll(contract.HostQueue(f.id))
			ended <- err
		}()
	}
	equal(t, "the fifth poll", code(<-ended), codes.ResourceExhausted)
	for began := time.Now(); code(greedy.conn.Invoke(greedy.ctx, service.WorkflowService_ListNamespaces_FullMethodName, &emptypb.Empty{}, &emptypb.Empty{})) != codes.ResourceExhausted; {
		if time.Since(began) > patience {
			t.Fatal("the calls are not limited")
		}
	}
	options, err := f.endpoint(address, f.tokenOf(f.podOfAgent(f.id+"-next"), gateway.Audience)).ClientOptions()
	f.must(err)
	neighbour, err := conn.Connect(options, zap.NewNop())
	f.must(err)
	defer neighbour.Close()
	about, err := neighbour.WorkflowService().DescribeNamespace(f.ctx, &service.DescribeNamespaceRequest{Namespace: "temporal-system"})
	f.must(err)
	equal(t, "what an agent learns of a namespace", fmt.Sprint(about.GetNamespaceInfo().GetId(), about.GetConfig()), "<nil>")
}

func TestAnAgentWritesItsOwnNodeHealthAndNothingElse(t *testing.T) {
	f := common(t)
	mine, theirs := f.register(f.registration("a")).Name(), f.register(f.registration("b")).Name()
	as := func(pod *corev1.Pod) client.Client {
		config := rest.AnonymousClientConfig(f.Config)
		config.BearerToken = f.tokenOf(pod)
		kube, err := client.New(config, client.Options{Scheme: f.Kube.Scheme(), Mapper: f.Kube.RESTMapper()})
		f.must(err)
		return kube
	}
	report := func(name string) *v1alpha1.NodeHealth {
		return &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.NodeHealthStatus{
			BootID: "boot-1", Service: v1alpha1.Service{State: v1alpha1.ServiceHealthy},
		}}
	}
	agent, own, other := as(f.podOfAgent(mine)), report(mine), report(theirs)
	f.await("the policy is in force", func() bool { return apierrors.IsForbidden(agent.Create(f.ctx, report(theirs), client.DryRunAll)) })
	f.must(agent.Create(f.ctx, own))
	f.must(agent.Update(f.ctx, own))
	// With OpenShift's admission plugin, which the tests turn on, this needs the right to delete.
	own.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: mine, UID: f.node(mine).UID}}
	f.must(agent.Update(f.ctx, own))
	f.must(as(f.podOfAgent(theirs)).Create(f.ctx, other))
	adopted := own.DeepCopy()
	adopted.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: theirs, UID: f.node(theirs).UID}}
	pinned := own.DeepCopy()
	pinned.Finalizers = []string{"example.com/pin"}
	label := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`))
	for what, err := range map[string]error{
		"update another's report":    agent.Update(f.ctx, other),
		"patch another's report":     agent.Patch(f.ctx, other, label),
		"delete another's report":    agent.Delete(f.ctx, other),
		"hand its report to another": agent.Update(f.ctx, adopted),
		"pin its report":             agent.Update(f.ctx, pinned),
		"report without a pod":       as(&corev1.Pod{Spec: f.release.agent}).Update(f.ctx, own),
		"create a Node":              agent.Create(f.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.id}}),
		"update its Node":            agent.Update(f.ctx, f.node(mine)),
		"patch its Node":             agent.Patch(f.ctx, f.node(mine), label),
		"update its Node's status":   agent.Status().Update(f.ctx, f.node(mine)),
		"patch its Node's status":    agent.Status().Patch(f.ctx, f.node(mine), label),
		"delete another Node":        agent.Delete(f.ctx, f.node(theirs)),
		"read the gateway's keys":    agent.Get(f.ctx, client.ObjectKey{Namespace: home, Name: gateway.KeysName}, &corev1.Secret{}),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("an agent tried to %s, and got %v", what, err)
		}
	}
}

func (f *fixture) reviewed(token string) bool {
	f.t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{gateway.Audience}}}
	f.must(f.Kube.Create(f.ctx, review))
	return review.Status.Authenticated
}
