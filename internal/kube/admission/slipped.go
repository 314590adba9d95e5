package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// lag is the time that a watcher is given to see a write: the scheduler the gate, and gpuward a reboot.
const lag = 2 * time.Second

// unverifiedSince is the earliest time at which a pod can have landed on what this gate now guards.
func unverifiedSince(node *corev1.Node, pool *v1alpha1.GPUPool, r *record.Record, gate *record.Hold) time.Time {
	// An older node that is enrolled has just got its label, or has lost its record, and its pods came by right.
	if r.VerifiedBoot == "" && gate.Since.Sub(node.CreationTimestamp.Time) < pool.Spec.Verification.Deadline.Value() {
		return pool.Status.EnforcingSince.Time
	}
	// Nothing says when a node booted. A change of readiness since gpuward last put it in service comes close.
	var served time.Time
	for _, entry := range r.History {
		if entry.At.Before(gate.Since) && (entry.Reason == record.ReasonAdopted || entry.Reason == record.ReasonReleased) {
			served = entry.At
		}
	}
	for _, c := range node.Status.Conditions {
		if at := c.LastTransitionTime.Time; c.Type == corev1.NodeReady && !served.IsZero() && at.After(served) && at.Before(gate.Since) {
			return at
		}
	}
	return gate.Since.Add(-lag).Truncate(time.Second)
}

// slipped reports whether the gate would have kept the pod out, had it been on in time.
func slipped(pod *corev1.Pod, pool *v1alpha1.GPUPool, since time.Time) bool {
	tolerates := drain.Tolerates(&pod.Spec, string(pool.Spec.Taints.Unverified))
	scheduled := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.Time.Before(since)
	})
	return scheduled && !tolerates && pod.DeletionTimestamp == nil && drain.Workload(pod) && drain.UsesGPU(pod, string(capacity.Resource(pool)))
}

// search looks once for each gate. A node that was verified within the lag has done its pods no harm.
func (k *Keeper) search(ctx context.Context, node *corev1.Node, pools []v1alpha1.GPUPool) error {
	r, _ := record.Of(node) // the starter reports one that is unreadable
	if r == nil || r.VerifiedBoot == node.Status.NodeInfo.BootID {
		return nil
	}
	gates, pool := r.HoldsOf(record.Unverified), ownership.Owner(pools, node, r.Pool, true)
	if len(gates) == 0 || pool == nil {
		return nil
	}
	gate := gates[0]
	stamp := fmt.Sprint(gate.Stamp(), pool.Spec.Admission.EvictSlipped)
	if done, _ := k.searched.Load(node.Name); done == stamp {
		return nil
	}
	if wait := time.Until(gate.Since.Add(lag)); wait > 0 {
		k.nodes.AddAfter(node.Name, wait)
		return nil
	}
	var pods corev1.PodList
	if err := k.Live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
		return err
	}
	since := unverifiedSince(node, pool, r, &gate)
	err := k.report(ctx, node, pool, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !slipped(&pod, pool, since) }))
	if err == nil {
		k.searched.Store(node.Name, stamp)
	}
	return err
}

func (k *Keeper) report(ctx context.Context, node *corev1.Node, pool *v1alpha1.GPUPool, pods []corev1.Pod) (err error) {
	var names []string
	for i := range pods {
		pod := &pods[i]
		names = append(names, pod.Namespace+"/"+pod.Name)
		k.Events.RecordOnce(events.Event{
			Object: events.About("v1", "Pod", pod), Reason: "SlippedIn", Warning: true,
			Message: "the pod was scheduled before the gate of node " + node.Name + " was on, and that node's GPUs are not verified",
		})
		if pool.Spec.Admission.EvictSlipped {
			err = errors.Join(err, k.evict(ctx, pod))
		}
	}
	if len(names) > 0 {
		fate := "they stay, since the pool does not set admission.evictSlipped"
		if pool.Spec.Admission.EvictSlipped {
			fate = "they are being evicted"
		}
		k.Events.RecordOnce(events.Event{
			Object: events.About("v1", "Node", node), Reason: "PodsSlippedIn", Warning: true,
			Message: "GPU pods were scheduled before the gate was on, and " + fate + ": " + strings.Join(names, ", "),
		})
	}
	return err
}

func (k *Keeper) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	if err := k.Live.SubResource("eviction").Create(ctx, pod, eviction); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("cannot evict pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}
