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
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// pollAge is longer than one poll. Temporal goes on listing a worker for minutes after it has gone.
	pollAge   = 90 * time.Second
	leaseName = "gpuward"
)

var oldestTemporal = version.MajorMinor(1, 26)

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
	return []string{
		fmt.Sprintf("no controller polls queue %s in Temporal namespace %s, so no node is repaired or released; start it, or check TEMPORAL_NAMESPACE",
			contract.TaskQueue, d.TemporalNamespace),
	}, nil
}

// temporalVersion has nothing to say of a server that does not tell its version.
func (d *Doctor) temporalVersion(ctx context.Context) ([]string, error) {
	info, err := d.Temporal.WorkflowService().GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{})
	if has, unknown := version.ParseGeneric(info.GetServerVersion()); unknown == nil && has.LessThan(oldestTemporal) {
		return []string{fmt.Sprintf("Temporal %s has update-with-start off by default, which clear and approve need; upgrade it to %s or later",
			has, oldestTemporal)}, nil
	}
	return nil, err
}

// ownPods lists the pods of one of gpuward's components.
func (d *Doctor) ownPods(ctx context.Context, component string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := d.Kube.List(ctx, &pods, client.InNamespace(d.Namespace), ownLabels(component))
	return pods.Items, err
}

func ownLabels(component string) client.MatchingLabels {
	return client.MatchingLabels{objects.LabelName: objects.Application, objects.LabelComponent: component}
}

// controllerPods tells at once what the Lease and Temporal show only after pollAge.
func (d *Doctor) controllerPods(ctx context.Context) (problems []string, err error) {
	pods, err := d.ownPods(ctx, "controller")
	for _, pod := range pods {
		if objects.PodReady(&pod) {
			return nil, nil
		}
		why := "look at its log"
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
				why = "give it a node: " + c.Message
			}
		}
		problems = append(problems, fmt.Sprintf("controller %s/%s is not Ready, and nor is another; %s", d.Namespace, pod.Name, why))
	}
	return problems, err
}

// searchAttributes asks with a query, since Temporal Cloud lets few callers list the attributes.
func (d *Doctor) searchAttributes(ctx context.Context) (problems []string, err error) {
	for _, a := range slices.Concat(task.ByNode, task.ByIncident) {
		_, err := d.Temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: a.Name + " = '-'"})
		if _, unknown := errors.AsType[*serviceerror.InvalidArgument](err); unknown {
			problems = append(problems, fmt.Sprintf(
				"runs cannot be filtered by %[1]s; run temporal operator search-attribute create --type %[2]s --name %[1]s, and restart the controller",
				a.Name, a.Type))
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
	return []string{
		fmt.Sprintf("no controller renews Lease %s/%s, so no new fault takes a node out; look at the controllers' logs", d.Namespace, leaseName),
	}, nil
}

// strandedNodes are those that nothing will ever release.
func (d *Doctor) strandedNodes(context.Context) (problems []string, err error) {
	for _, n := range d.nodes {
		switch n.WaitsFor {
		case status.AwaitsPool:
			problems = append(
				problems,
				fmt.Sprintf("node %s has a taint of gpuward's, and %s; have an enforcing pool select it, or remove the taint", n.Name, n.Next),
			)
		case status.AwaitsRecordReset:
			problems = append(problems, fmt.Sprintf("node %s: %s with %s", n.Name, n.Next, n.Command))
		default:
		}
	}
	return problems, nil
}
