package reconcile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	corev1 "k8s.io/api/core/v1"
)

// podsBehind reports whether a node's pods may lack marks, or have some to lose.
func (rc *Reconciler) podsBehind(node string, r *record.Record) bool {
	r = cmp.Or(r, &record.Record{})
	wanted := plan.PodMarksOf(r)
	applied, known := rc.podMarks.Load(node)
	return (known && applied != wanted) || (!known && (r.PodsMarked || wanted != plan.PodMarks{}))
}

// MarkPods tells the jobs and Slurm of a quarantine, and of its end. It does not wait for Temporal: a pod on a broken GPU may
// fail within seconds, and its Job's controller then looks at its conditions.
func (rc *Reconciler) MarkPods(ctx context.Context, name string) error {
	e, err := rc.Edit(ctx, edit.Request{Node: name, Read: edit.ReadNodeLive}, nil)
	if errors.Is(err, edit.ErrUnmanaged) {
		e.Record, err = cmp.Or(e.Record, &record.Record{}), nil
	}
	if edit.OutOfReach(err) {
		rc.podMarks.Delete(name)
		return nil
	}
	var pods corev1.PodList
	if err == nil {
		err = rc.Live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name})
	}
	if err != nil {
		return err
	}
	wanted := plan.PodMarksOf(e.Record)
	if err := rc.patchPods(ctx, e, pods.Items, wanted); err != nil {
		return err
	}
	if wanted != (plan.PodMarks{}) {
		rc.podMarks.Store(name, wanted)
		return nil
	}
	rc.podMarks.Delete(name)
	return rc.notePodsMarked(ctx, e, false)
}

func (rc *Reconciler) patchPods(ctx context.Context, e edit.Result, pods []corev1.Pod, wanted plan.PodMarks) (failures error) {
	for i := range pods {
		pod := &pods[i]
		had := drain.HasCondition(pod, v1alpha1.PodConditionNodeFault)
		fault := wanted.Faults != "" && (had || e.Pool != nil && drain.UsesGPU(pod, e.Resource()))
		cordoned := metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationSlurmCordon)
		cordon := wanted.Cordon && drain.SlurmWorker(pod) && (cordoned || pod.Annotations[drain.SlurmCordon] != "true")
		// A pod that has ended keeps what it had, since its Job may have yet to be judged.
		if !drain.Workload(pod) || (fault == had && cordon == cordoned) {
			continue
		}
		// The record comes first, so that no crash leaves a mark that nobody undoes.
		if err := rc.notePodsMarked(ctx, e, true); err != nil {
			return err
		}
		if cordon != cordoned {
			failures = errors.Join(failures, client.IgnoreNotFound(rc.setCordon(ctx, pod, cordon)))
		}
		if fault != had {
			failures = errors.Join(failures, client.IgnoreNotFound(rc.setFaultCondition(ctx, pod, wanted.Faults)))
		}
	}
	return failures
}

func (rc *Reconciler) notePodsMarked(ctx context.Context, e edit.Result, marked bool) error {
	if e.Pool == nil || e.Record.PodsMarked == marked {
		return nil
	}
	e.Record.PodsMarked = marked
	_, err := rc.Edit(ctx, edit.Request{Node: e.Node.Name, UID: string(e.Node.UID), Read: edit.ReadNodeLive}, func(s *plan.NodeState) error {
		s.Record.PodsMarked = marked
		return nil
	})
	if edit.OutOfReach(err) {
		return nil
	}
	return err
}

func (rc *Reconciler) setCordon(ctx context.Context, pod *corev1.Pod, cordon bool) error {
	before := pod.DeepCopy()
	for _, key := range []string{drain.SlurmCordon, v1alpha1.AnnotationSlurmCordon} {
		if cordon {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, "true")
		} else {
			delete(pod.Annotations, key)
		}
	}
	return rc.Live.Patch(ctx, pod, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func (rc *Reconciler) setFaultCondition(ctx context.Context, pod *corev1.Pod, faults string) error {
	condition := corev1.PodCondition{
		Type: v1alpha1.PodConditionNodeFault, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "NodeQuarantined", Message: "the node has " + faults,
	}
	if faults == "" {
		condition.Status, condition.Reason, condition.Message = corev1.ConditionFalse, "NodeRecovered", "the node's fault has ended"
	}
	patch, _ := json.Marshal(map[string]any{ // plain data
		"metadata": map[string]any{"uid": pod.UID}, "status": map[string]any{"conditions": []corev1.PodCondition{condition}},
	})
	return rc.Live.Status().Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, patch))
}
