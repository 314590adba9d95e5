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
	"github.com/gpuward/gpuward/internal/gateway"
	"github.com/gpuward/gpuward/internal/process"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// caller is a connection to a gateway, made as an agent makes it, with a token of the test's choice.
type caller struct {
	service.WorkflowServiceClient
	conn *grpc.ClientConn
	ctx  context.Context
}

func (w *world) endpoint(address, token string) gateway.Endpoint {
	w.t.Helper()
	file := filepath.Join(w.t.TempDir(), "token")
	w.must(os.WriteFile(file, []byte(token), 0o600))
	return gateway.Endpoint{Address: address, CAFile: filepath.Join(w.release.dir, gateway.KeysName, gateway.CAKey), TokenFile: file}
}

func (w *world) call(address, token string) caller {
	w.t.Helper()
	options, err := w.endpoint(address, token).ClientOptions()
	w.must(err)
	conn, err := grpc.NewClient(address, options.ConnectionOptions.DialOptions...)
	w.must(err)
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	w.t.Cleanup(func() { cancel(); conn.Close() })
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	return caller{service.NewWorkflowServiceClient(conn), conn, ctx}
}

func (w *world) podOfAgent(node string) *corev1.Pod {
	w.t.Helper()
	pod, err := w.agentPod(w.ctx, node)
	w.must(err)
	return pod
}

func (w *world) tokenOf(pod *corev1.Pod, audiences ...string) string {
	w.t.Helper()
	token, err := w.token(w.ctx, pod, audiences...)
	w.must(err)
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
func (w *world) assign(node string) temporal.WorkflowRun {
	w.t.Helper()
	errands := worker.New(w.Temporal, w.id, worker.Options{})
	errands.RegisterWorkflowWithOptions(func(ctx workflow.Context) error {
		options := workflow.ActivityOptions{TaskQueue: contract.HostQueue(node), StartToCloseTimeout: patience}
		return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), "Errand").Get(ctx, nil)
	}, workflow.RegisterOptions{Name: "Assign"})
	w.must(errands.Start())
	w.t.Cleanup(errands.Stop)
	run, err := w.Temporal.ExecuteWorkflow(w.ctx, temporal.StartWorkflowOptions{TaskQueue: w.id, WorkflowRunTimeout: patience}, "Assign")
	w.must(err)
	return run
}

func TestAnAgentGetsOnlyItsOwnQueueAndTasksAtEveryReplica(t *testing.T) {
	w := own(t, dev.Servers{})
	first := w.controller
	w.startController()
	one, other := w.release.replicas[0].gateway, w.release.replicas[1].gateway
	tokenA, tokenB := w.tokenOf(w.podOfAgent("a"), gateway.Audience), w.tokenOf(w.podOfAgent("b"), gateway.Audience)
	a, b := w.call(one, tokenA), w.call(one, tokenB)
	run := w.assign("a")

	for _, queue := range []string{contract.HostQueue("a"), contract.TaskQueue, "/_sys/host/b/1", "host/b/../a", ""} {
		_, err := b.poll(queue)
		equal(t, "b polls "+queue, code(err), codes.PermissionDenied)
	}
	_, err := b.ShutdownWorker(b.ctx, &service.ShutdownWorkerRequest{TaskQueue: contract.HostQueue("a")})
	equal(t, "b shuts a's worker down", code(err), codes.PermissionDenied)

	task, err := a.poll(contract.HostQueue("a"))
	w.must(err)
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
	a = w.call(other, tokenA)
	_, err = a.RespondActivityTaskCompleted(a.ctx, &service.RespondActivityTaskCompletedRequest{TaskToken: signed})
	w.must(err)
	w.must(run.Get(w.ctx, nil))

	refusesStrangers(w, other)
}

// refusesStrangers ends with this address barred, so it needs a gateway that no other test uses.
func refusesStrangers(w *world, address string) {
	ask := func(c caller) codes.Code {
		_, err := c.GetSystemInfo(c.ctx, &service.GetSystemInfoRequest{})
		return code(err)
	}
	known, deleted := w.call(address, w.tokenOf(w.podOfAgent("c"), gateway.Audience)), w.podOfAgent("d")
	ofDeleted := w.tokenOf(deleted, gateway.Audience)
	w.must(w.Kube.Delete(w.ctx, deleted, client.GracePeriodSeconds(0)))
	w.await("the deleted pod's token is refused at the API server", func() bool { return !w.reviewed(ofDeleted) })
	tenant := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "tenant"}, Spec: corev1.PodSpec{
		NodeName: "c", ServiceAccountName: w.release.controller.ServiceAccountName, Containers: []corev1.Container{{Name: "c", Image: "c"}},
	}}
	w.must(w.Kube.Create(w.ctx, tenant))
	equal(w.t, "an agent", ask(known), codes.OK)
	for name, c := range map[string]struct {
		token string
		want  codes.Code
	}{
		"no token":                     {"", codes.Unauthenticated},
		"a made-up token":              {"made-up", codes.Unauthenticated},
		"a token for the API server":   {w.tokenOf(w.podOfAgent("c")), codes.Unauthenticated},
		"a deleted pod's token":        {ofDeleted, codes.Unauthenticated},
		"another account on that node": {w.tokenOf(tenant, gateway.Audience), codes.PermissionDenied},
		"the account without a pod":    {w.tokenOf(&corev1.Pod{Spec: w.release.agent}, gateway.Audience), codes.PermissionDenied},
	} {
		equal(w.t, name, ask(w.call(address, c.token)), c.want)
	}
	stranger := w.call(address, "made-up")
	w.await("a stranger no longer costs a review", func() bool { return ask(stranger) == codes.ResourceExhausted })
	equal(w.t, "an agent that is known", ask(known), codes.OK)
}

func TestTheGatewayRefusesEveryCallThatAWorkerDoesNotNeed(t *testing.T) {
	w := common(t)
	address := w.release.service.Addr().String()
	var admitted []string
	for i, api := range []grpc.ServiceDesc{service.WorkflowService_ServiceDesc, operatorservice.OperatorService_ServiceDesc} {
		c := w.call(address, w.tokenOf(w.podOfAgent(fmt.Sprint(w.id, "-", i)), gateway.Audience))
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
	w := common(t)
	address := w.release.service.Addr().String()
	greedy := w.call(address, w.tokenOf(w.podOfAgent(w.id), gateway.Audience))
	ended := make(chan error, 5)
	for range cap(ended) {
		go func() {
			_, err := greedy.poll(contract.HostQueue(w.id))
			ended <- err
		}()
	}
	equal(t, "the fifth poll", code(<-ended), codes.ResourceExhausted)
	for began := time.Now(); code(greedy.conn.Invoke(greedy.ctx, service.WorkflowService_ListNamespaces_FullMethodName, &emptypb.Empty{}, &emptypb.Empty{})) != codes.ResourceExhausted; {
		if time.Since(began) > patience {
			t.Fatal("the calls are not limited")
		}
	}
	options, err := w.endpoint(address, w.tokenOf(w.podOfAgent(w.id+"-next"), gateway.Audience)).ClientOptions()
	w.must(err)
	neighbour, err := process.Connect(options, zap.NewNop())
	w.must(err)
	defer neighbour.Close()
	about, err := neighbour.WorkflowService().DescribeNamespace(w.ctx, &service.DescribeNamespaceRequest{Namespace: "temporal-system"})
	w.must(err)
	equal(t, "what an agent learns of a namespace", fmt.Sprint(about.GetNamespaceInfo().GetId(), about.GetConfig()), "<nil>")
}

func TestAnAgentWritesItsOwnNodeHealthAndNothingElse(t *testing.T) {
	w := common(t)
	mine, theirs := w.register(w.registration("a")).Name(), w.register(w.registration("b")).Name()
	as := func(pod *corev1.Pod) client.Client {
		config := rest.AnonymousClientConfig(w.Config)
		config.BearerToken = w.tokenOf(pod)
		kube, err := client.New(config, client.Options{Scheme: w.Kube.Scheme(), Mapper: w.Kube.RESTMapper()})
		w.must(err)
		return kube
	}
	report := func(name string) *v1alpha1.NodeHealth {
		return &v1alpha1.NodeHealth{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.NodeHealthStatus{
			BootID: "boot-1", Service: v1alpha1.Service{State: v1alpha1.ServiceHealthy},
		}}
	}
	agent, own, other := as(w.podOfAgent(mine)), report(mine), report(theirs)
	w.await("the policy is in force", func() bool { return apierrors.IsForbidden(agent.Create(w.ctx, report(theirs), client.DryRunAll)) })
	w.must(agent.Create(w.ctx, own))
	w.must(agent.Update(w.ctx, own))
	// With OpenShift's admission plugin, which the tests turn on, this needs the right to delete.
	own.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: mine, UID: w.node(mine).UID}}
	w.must(agent.Update(w.ctx, own))
	w.must(as(w.podOfAgent(theirs)).Create(w.ctx, other))
	adopted := own.DeepCopy()
	adopted.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: theirs, UID: w.node(theirs).UID}}
	label := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`))
	for what, err := range map[string]error{
		"update another's report":    agent.Update(w.ctx, other),
		"patch another's report":     agent.Patch(w.ctx, other, label),
		"delete another's report":    agent.Delete(w.ctx, other),
		"hand its report to another": agent.Update(w.ctx, adopted),
		"report without a pod":       as(&corev1.Pod{Spec: w.release.agent}).Update(w.ctx, own),
		"create a Node":              agent.Create(w.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: w.id}}),
		"update its Node":            agent.Update(w.ctx, w.node(mine)),
		"patch its Node":             agent.Patch(w.ctx, w.node(mine), label),
		"update its Node's status":   agent.Status().Update(w.ctx, w.node(mine)),
		"patch its Node's status":    agent.Status().Patch(w.ctx, w.node(mine), label),
		"delete another Node":        agent.Delete(w.ctx, w.node(theirs)),
		"read the gateway's keys":    agent.Get(w.ctx, client.ObjectKey{Namespace: home, Name: gateway.KeysName}, &corev1.Secret{}),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("an agent tried to %s, and got %v", what, err)
		}
	}
}

func (w *world) reviewed(token string) bool {
	w.t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{gateway.Audience}}}
	w.must(w.Kube.Create(w.ctx, review))
	return review.Status.Authenticated
}
