package cluster

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// replacePod has the GPU Operator replace one of its pods, and ends when the new one is Ready.
func (c *Cluster) replacePod(ctx context.Context, in task.StepResult, e edit.Result) (*task.RunResult, error) {
	a := e.Record.Incident.Attempt
	pods, err := c.podsOn(ctx, in.Node)
	if err != nil {
		return nil, err
	}
	what := ladder.TraitsOf(a.Action).ReplacesPod
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !drain.Daemon(&pod) || !e.Stack().Has(what, &pod) })
	if a.Subject == "" {
		return c.choosePod(ctx, in, e, pods, what)
	}
	switch old := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return string(pod.UID) == a.Subject }); {
	case old < 0 && slices.ContainsFunc(pods, replacementReady):
		return ended(task.Finished, "")
	case old >= 0 && pods[old].DeletionTimestamp == nil:
		if ran, acted, err := c.removePod(ctx, e, &pods[old]); ran != nil || (err != nil && e.Now.Before(a.Deadline)) {
			return ran, err
		} else if acted && !e.Now.Before(a.Deadline) {
			return nil, c.restartTimeout(ctx, in)
		}
	}
	if e.Now.Before(a.Deadline) {
		return nil, nil
	}
	return ended(task.Failed, "no new %s pod was Ready within the rung's timeout", what)
}

// removePod deletes the pod or, for a rollback, moves the node to another driver. It reports whether it has just done so.
func (c *Cluster) removePod(ctx context.Context, e edit.Result, pod *corev1.Pod) (ran *task.RunResult, acted bool, err error) {
	if e.Step.Attempt.Action != v1alpha1.ActionRollback {
		err = client.IgnoreNotFound(c.Live.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}))
		return nil, err == nil, err
	}
	driver, err := c.lastGoodDriver(ctx, e)
	key := e.Pool.Spec.Repair.DriverLabel
	switch {
	case err != nil:
	case driver == nil:
		ran, err = ended(task.Failed, "no NVIDIADriver offers version %s any more", e.Step.Attempt.Version)
	case e.Node.Labels[key] != driver.NodeSelector[key]:
		patch := map[string]metav1.ObjectMeta{"metadata": {UID: e.Node.UID, Labels: map[string]string{key: driver.NodeSelector[key]}}}
		err = c.editor().MergePatch(ctx, e.Node.DeepCopy(), patch)
		acted = err == nil
	}
	return ran, acted, err
}

// restartTimeout is for an action that an outage has put off until after its deadline.
func (c *Cluster) restartTimeout(ctx context.Context, in task.StepResult) error {
	_, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, plan.IfDue(in.Key, func(s *plan.NodeState) {
		s.ClaimAttempt(s.Record.Incident.Attempt.Subject)
	}))
	return err
}

// choosePod makes sure that the pod will come back before anything is deleted.
func (c *Cluster) choosePod(ctx context.Context, in task.StepResult, e edit.Result, pods []corev1.Pod, what stack.Role) (*task.RunResult, error) {
	switch {
	case e.Step.Attempt.AttachOnly:
		return lapsed()
	case len(pods) == 0:
		return ended(task.Unavailable, "the node has no %s pod that gpuward knows", what)
	case what == stack.Driver && e.Node.Spec.Unschedulable:
		return ended(task.Unavailable, "replacing the driver pod could remove the node's cordon")
	case e.Step.Attempt.Action == v1alpha1.ActionReinstall && e.Node.Labels[e.Stack().UpgradeLabel] == e.Stack().UpgradeDue:
		return ended(task.Unavailable, "the new pod would have the next driver, and so upgrade the node out of its turn")
	}
	next, err := c.nextPod(ctx, e, &pods[0])
	if err != nil {
		return nil, err
	}
	if next == nil {
		return ended(task.Unavailable, "nothing would make the new %s pod: its DaemonSet is gone, or no NVIDIADriver offers the version", what)
	}
	for _, key := range []v1alpha1.TaintKey{e.Pool.Spec.Taints.Quarantined, e.Pool.Spec.Taints.Unverified} {
		if !drain.Tolerates(&corev1.PodSpec{Tolerations: next.Tolerations}, string(key)) {
			return ended(task.Unavailable, "a new %s pod would not tolerate %s; add that toleration to the GPU Operator's DaemonSets", what, key)
		}
	}
	_, err = c.claimSubject(ctx, in, string(pods[0].UID))
	return nil, err
}

// nextPod returns how the replacement will be scheduled, or nil if there will be none.
func (c *Cluster) nextPod(ctx context.Context, e edit.Result, pod *corev1.Pod) (*placement, error) {
	if e.Step.Attempt.Action == v1alpha1.ActionRollback {
		return c.lastGoodDriver(ctx, e)
	}
	var set appsv1.DaemonSet
	if err := c.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: metav1.GetControllerOf(pod).Name}, &set); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &placement{Tolerations: set.Spec.Template.Spec.Tolerations}, nil
}

// placement is the part of an NVIDIADriver's spec, or of a pod's, that says where it runs.
type placement struct {
	Version      string              `json:"version"`
	NodeSelector map[string]string   `json:"nodeSelector"`
	Tolerations  []corev1.Toleration `json:"tolerations"`
}

// lastGoodDriver finds the NVIDIADriver with the wanted version that would select the node once the pool's driver label is changed.
func (c *Cluster) lastGoodDriver(ctx context.Context, e edit.Result) (*placement, error) {
	var drivers unstructured.UnstructuredList
	drivers.SetGroupVersionKind(schema.GroupVersionKind{Group: "nvidia.com", Version: "v1alpha1", Kind: "NVIDIADriverList"})
	if err := c.Live.List(ctx, &drivers); meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list NVIDIADrivers: %w", err)
	}
	key := e.Pool.Spec.Repair.DriverLabel
	for _, item := range drivers.Items {
		var driver struct {
			Spec placement `json:"spec"`
		}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &driver) != nil {
			continue
		}
		value, selects := driver.Spec.NodeSelector[key]
		moved := labels.Merge(e.Node.Labels, labels.Set{key: value})
		if selects && driver.Spec.Version == e.Step.Attempt.Version && labels.SelectorFromSet(driver.Spec.NodeSelector).Matches(moved) {
			return &driver.Spec, nil
		}
	}
	return nil, nil
}

func replacementReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && objects.PodReady(&pod)
}
