package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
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

func podName(pod *corev1.Pod) string { return "pod " + pod.Namespace + "/" + pod.Name }

// runningJob names the first pod that the pool's rules let finish, or "".
func runningJob(e edited, pods []corev1.Pod) string {
	for i := range pods {
		if e.MayFinish(&pods[i]) {
			return podName(&pods[i])
		}
	}
	return ""
}

func (c *Cluster) awaitPods(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edited) (func(*plan.NodeState), error) {
		pods, err := c.podsOn(ctx, in.Node)
		seen := plan.Pods{Job: runningJob(e, pods)}
		return func(s *plan.NodeState) { s.JobsSeen(seen) }, err
	})
}

func (c *Cluster) drainNode(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edited) (func(*plan.NodeState), error) {
		pods, err := c.podsOn(ctx, in.Node)
		if err != nil {
			return nil, err
		}
		if in.Key == plan.KeyMaintenanceDrain {
			return c.drainForMaintenance(ctx, e, pods), nil
		}
		var seen plan.Pods
		evicting := e.Choice().Drain
		if evicting {
			seen.Job = runningJob(e, pods)
		}
		for i := range pods {
			switch pod := &pods[i]; {
			case drain.KeepsGPUsOpen(pod, e.Stack().GPUHolderLabels):
				seen.Holder = cmp.Or(seen.Holder, podName(pod)+", which holds the GPUs open")
			case !evicting || seen.Job != "" || !e.Evicts(pod):
			case drain.Stuck(pod, e.Pool.Spec.Repair.Drain.StuckAfter.Value(), e.Now):
				seen.Stuck = cmp.Or(seen.Stuck, podName(pod))
			default:
				// A pod counts as drained only once a later round finds it gone.
				blocker := podName(pod) + c.evict(ctx, pod, e.Pool.Spec.Repair.Drain.Force && e.DrainOverdue())
				seen.Blocker = cmp.Or(seen.Blocker, blocker)
			}
		}
		return func(s *plan.NodeState) { s.DrainSeen(seen) }, nil
	})
}

// evict returns why the pod was not evicted, or "". The UID keeps it from hitting a new pod of the same name.
func (c *Cluster) evict(ctx context.Context, pod *corev1.Pod, force bool) string {
	if pod.DeletionTimestamp != nil {
		return ""
	}
	same := metav1.Preconditions{UID: &pod.UID}
	var err error
	if force {
		err = c.Live.Delete(ctx, pod, client.Preconditions(same))
	} else {
		err = c.Live.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &same}})
	}
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return ""
	}
	why := err.Error()
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		why = cause.Message
	}
	return " (" + text.Line(why, 200) + ")"
}

// alertPods tells the pods that use the node's GPUs of an urgent fault, and evicts them if the pool says so.
func (c *Cluster) alertPods(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edited) (func(*plan.NodeState), error) {
		mark, evict := e.WarningDue()
		if evict = evict && !e.Now.Before(e.EvictAfter()); !mark && !evict {
			return nil, nil
		}
		pods, err := c.podsOn(ctx, in.Node)
		if err != nil {
			return nil, err
		}
		var done []string
		for i := range pods {
			pod := &pods[i]
			if !drain.Workload(pod) || !drain.UsesGPU(pod, e.Resource()) {
				continue
			}
			result := "marked " + podName(pod) + c.markPod(ctx, pod, strings.Join(e.UrgentFaults(), ","))
			if evict {
				result = "evicted " + podName(pod)
				if refused := c.evict(ctx, pod, false); refused != "" {
					result = "could not evict " + podName(pod) + refused
				}
			}
			done = append(done, result)
		}
		return func(s *plan.NodeState) { s.PodsWarned(evict, strings.Join(done, "; ")) }, nil
	})
}

// markPod returns why the pod was not marked, or "". One pod that refuses must not hold up the repair.
func (c *Cluster) markPod(ctx context.Context, pod *corev1.Pod, faults string) string {
	if pod.Annotations[v1alpha1.AnnotationGPUFault] == faults {
		return ""
	}
	c.Events.Record(events.Event{
		Object: events.About("v1", "Pod", pod), Reason: "GPUFault", Warning: true,
		Message: fmt.Sprintf("node %s has %s; work on its GPUs may hang or fail", pod.Spec.NodeName, faults),
	})
	patch := map[string]metav1.ObjectMeta{"metadata": {UID: pod.UID, Annotations: map[string]string{v1alpha1.AnnotationGPUFault: faults}}}
	if err := c.mergePatch(ctx, pod.DeepCopy(), patch); client.IgnoreNotFound(err) != nil {
		return " in vain (" + text.Line(err.Error(), 200) + ")"
	}
	return ""
}
