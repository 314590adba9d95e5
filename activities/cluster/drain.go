package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// podsOn asks the API server: a watch on all pods would cost more than the rest of the controller.
// It leaves out gpuward's own pods, since an evicted controller may find no other node, and none would end the drain.
func (c *Cluster) podsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.Live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node})
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Namespace == c.Namespace && pod.Labels[objects.LabelName] == objects.Application
	}), err
}

func (c *Cluster) actOnPods(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edit.Result) (plan.Transition, error) {
		pods, err := c.podsOn(ctx, in.Node)
		for i := range pods {
			err = errors.Join(err, c.checkOwner(ctx, e, &pods[i]))
		}
		if err != nil {
			return nil, err
		}
		return e.PodRound(e.Step, pods, podActions{ctx, c, e.Record}), nil
	})
}

// reviewPods finds out what an attempt would do to the node's pods.
func (c *Cluster) reviewPods(ctx context.Context, e edit.Result) (plan.Transition, error) {
	if choice := e.Choice(); !choice.Drain && !ladder.TraitsOf(choice.Action).ResetsGPUs {
		return func(*plan.NodeState) {}, nil
	}
	pods, err := c.podsOn(ctx, e.Node.Name)
	if err != nil {
		return nil, err
	}
	var victims []record.Victim
	named, more := e.Victims(pods)
	for _, pod := range named {
		var others corev1.PodList
		if job := drain.JobOf(pod); job.Name != "" {
			// From the API server's cache, since a job may have thousands of pods.
			cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
			if err := c.Live.List(ctx, &others, cached, client.InNamespace(pod.Namespace), client.MatchingLabels(job.Labels)); err != nil {
				return nil, err
			}
		}
		victims = append(victims, plan.VictimOf(pod, drain.Span(pod, others.Items)))
	}
	return func(s *plan.NodeState) { s.ReviewPods(pods, victims, more) }, nil
}

// checkOwner makes a workload of a pod that could block a reset, and only claims to be a DaemonSet's.
func (c *Cluster) checkOwner(ctx context.Context, e edit.Result, pod *corev1.Pod) error {
	if !drain.Daemon(pod) || (!drain.UsesGPU(pod, e.Resource()) && !drain.KeepsGPUsOpen(pod, e.Stack().GPUHolderLabels)) {
		return nil
	}
	owner, set := metav1.GetControllerOf(pod), &appsv1.DaemonSet{}
	err := client.IgnoreNotFound(c.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, set))
	if set.UID != owner.UID {
		pod.OwnerReferences = nil
	}
	return err
}

// podActions are the planner's PodActions for one round.
type podActions struct {
	ctx     context.Context
	cluster *Cluster
	record  *record.Record
}

// Evict names the pod's UID, so that it hits no new pod of the same name.
func (a podActions) Evict(pod *corev1.Pod, force bool) (refusal string) {
	if pod.DeletionTimestamp != nil {
		return ""
	}
	same := metav1.Preconditions{UID: &pod.UID}
	var err error
	if force {
		err = a.cluster.Live.Delete(a.ctx, pod, client.Preconditions(same))
	} else {
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &same}}
		err = a.cluster.Live.SubResource("eviction").Create(a.ctx, pod, eviction)
	}
	if summary := a.record.OpenSummary(); err == nil && summary != nil {
		a.cluster.Events.Record(events.Event{
			Object: events.About("v1", "Pod", pod), Reason: "EvictedByGpuward", Warning: true,
			Message: fmt.Sprintf("node %s is out for %s; gpuward explain %s tells of the incident",
				pod.Spec.NodeName, cmp.Or(strings.Join(summary.Faults, ", "), summary.Planned), summary.Name),
		})
	}
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return ""
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}

func (a podActions) Mark(pod *corev1.Pod, faults string) (refusal string) {
	if pod.Annotations[v1alpha1.AnnotationGPUFault] == faults {
		return ""
	}
	a.cluster.Events.Record(events.Event{
		Object: events.About("v1", "Pod", pod), Reason: "GPUFault", Warning: true,
		Message: fmt.Sprintf("node %s has %s; work on its GPUs may hang or fail", pod.Spec.NodeName, faults),
	})
	marked := metav1.ObjectMeta{UID: pod.UID, Annotations: map[string]string{v1alpha1.AnnotationGPUFault: faults}}
	err := a.cluster.editor().MergePatch(a.ctx, pod.DeepCopy(), map[string]metav1.ObjectMeta{"metadata": marked})
	if client.IgnoreNotFound(err) != nil {
		return err.Error()
	}
	return ""
}
