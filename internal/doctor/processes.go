package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/fleet"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// pollAge is longer than one poll. Temporal goes on listing a worker for minutes after it has gone.
	pollAge = 90 * time.Second
	// maxAgentsAsked bounds the calls to Temporal while a whole fleet is being verified.
	maxAgentsAsked = 50
	leaseName      = "gpuward"
)

func (d *Doctor) polled(ctx context.Context, queue string, kind enumspb.TaskQueueType) (bool, error) {
	described, err := d.Temporal.DescribeTaskQueue(ctx, queue, kind)
	return slices.ContainsFunc(described.GetPollers(), func(p *taskqueuepb.PollerInfo) bool {
		return time.Since(p.GetLastAccessTime().AsTime()) < pollAge
	}), err
}

func (d *Doctor) controller(ctx context.Context) ([]string, error) {
	if polled, err := d.polled(ctx, contract.TaskQueue, enumspb.TASK_QUEUE_TYPE_WORKFLOW); polled || err != nil {
		return nil, err
	}
	return []string{fmt.Sprintf("no controller polls queue %s in Temporal namespace %s, so no node is repaired or released; start it, or check TEMPORAL_NAMESPACE",
		contract.TaskQueue, d.TemporalNamespace)}, nil
}

// searchAttributes asks with a query, since Temporal Cloud lets few callers list the attributes.
func (d *Doctor) searchAttributes(ctx context.Context) (problems []string, err error) {
	for _, name := range []string{contract.AttributeNode, contract.AttributePool, contract.AttributePhase} {
		_, err := d.Temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: name + " = '-'"})
		if _, unknown := errors.AsType[*serviceerror.InvalidArgument](err); unknown {
			problems = append(problems, fmt.Sprintf(
				"runs cannot be filtered by %[1]s; run temporal operator search-attribute create --type Keyword --name %[1]s, and restart the controller", name))
		} else if err != nil {
			return nil, err
		}
	}
	return problems, nil
}

func (d *Doctor) pools(context.Context) (problems []string, err error) {
	if len(d.snapshot.Pools) == 0 {
		return []string{"there is no GPUPool, so gpuward looks after no node; create one"}, nil
	}
	for _, pool := range d.snapshot.Pools {
		switch valid := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionValid); {
		case valid == nil || valid.ObservedGeneration != pool.Generation:
			problems = append(problems, fmt.Sprintf("no controller has seen the spec of pool %s; look at the controller's log", pool.Name))
		case valid.Message != "":
			problems = append(problems, fmt.Sprintf("pool %s is refused in part: %s; correct its spec", pool.Name, valid.Message))
		}
	}
	return problems, nil
}

// leader has nothing to say of a controller that runs without an election.
func (d *Doctor) leader(ctx context.Context) ([]string, error) {
	var lease coordinationv1.Lease
	if err := d.Kube.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: leaseName}, &lease); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if renewed := lease.Spec.RenewTime; renewed != nil && time.Since(renewed.Time) < pollAge {
		return nil, nil
	}
	return []string{fmt.Sprintf("no controller renews Lease %s/%s, so no new fault takes a node out; look at the controllers' logs", d.Namespace, leaseName)}, nil
}

// unreadyAgents names the agent's pod on each node where that is not Ready.
func (d *Doctor) unreadyAgents(ctx context.Context) (map[string]string, error) {
	var pods corev1.PodList
	err := d.Kube.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabels{"app.kubernetes.io/name": "gpuward", "app.kubernetes.io/component": "agent"})
	if err != nil && !apierrors.IsForbidden(err) { // your-permissions tells of that
		return nil, err
	}
	unready := map[string]string{}
	for _, pod := range pods.Items {
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			unready[pod.Spec.NodeName] = pod.Name
		}
	}
	return unready, nil
}

// silentAgents has three signs to go by, since an idle agent neither writes nor polls.
func (d *Doctor) silentAgents(ctx context.Context) (problems []string, err error) {
	unready, err := d.unreadyAgents(ctx)
	if err != nil {
		return nil, err
	}
	asked := 0
	for _, n := range d.nodes {
		if pool := d.snapshot.Pool(n.Pool); (!n.Managed && !n.Observed) || pool == nil || pool.Spec.Agent == v1alpha1.AgentNone || !plan.Ready(n.Object) {
			continue
		}
		wanted := n.Object.Annotations[v1alpha1.AnnotationAgentWanted] == "true"
		if pod := unready[n.Name]; pod != "" {
			problems = append(problems, fmt.Sprintf("the agent of node %s is not Ready; look at pod %s/%s and its log", n.Name, d.Namespace, pod))
		} else if report := d.snapshot.Reports[n.Name]; report == nil || report.BootID != n.Object.Status.NodeInfo.BootID {
			problems = append(problems, fmt.Sprintf("the agent of node %s has not reported on this boot; look at its pod and its log", n.Name))
		} else if wanted && d.TemporalErr == nil && asked < maxAgentsAsked && n.Record.AttemptIn(record.Started) == nil {
			asked++ // one that is running a command may have no poll open
			if polled, err := d.polled(ctx, contract.HostQueue(n.Name), enumspb.TASK_QUEUE_TYPE_ACTIVITY); err != nil {
				return nil, err
			} else if !polled {
				problems = append(problems, fmt.Sprintf("the agent of node %s is wanted, and does not poll Temporal; look at its pod and its log", n.Name))
			}
		}
	}
	return problems, nil
}

// strandedNodes are those that nothing will ever release.
func (d *Doctor) strandedNodes(context.Context) (problems []string, err error) {
	for _, n := range d.nodes {
		switch n.WaitsFor {
		case fleet.AwaitsPool:
			problems = append(problems, fmt.Sprintf("node %s has a taint of gpuward's, and %s; have an enforcing pool select it, or remove the taint", n.Name, n.Next))
		case fleet.AwaitsRecordReset:
			problems = append(problems, fmt.Sprintf("node %s: %s with %s", n.Name, n.Next, n.Command))
		default:
		}
	}
	return problems, nil
}
