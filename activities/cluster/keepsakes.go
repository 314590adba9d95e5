package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// These ConfigMaps have no owner, since they must outlive the Node and its pool. So their numbers are bounded.
const (
	kindHistory, maxHistories = "gpu-history", 5000
	kindEvidence, maxEvidence = "evidence", 500
	evidencePerNode           = 5

	keyHistory, keyEvidence = "history.json", "evidence.json"
)

// recall takes two steps. Recall stops a repair that the GPUs have needed too often, and Start adds
// it to their histories as it begins to count. They share one patch where nothing stands between them.
func (c *Cluster) recall(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	e, err := c.updateNode(ctx, in.Target, readNodeLive, nil)
	if err != nil || e.step.Key != in.Key {
		return c.assessment(in.Target, e, err)
	}
	earlier, err := c.consultHistories(ctx, e)
	if err == nil && e.step.Do == task.Recall {
		e.CheckRepeatLimit(earlier)
		if e.Reconcile(); e.Next().Do == task.Start {
			e.step = e.Next()
			_, err = c.consultHistories(ctx, e)
		}
	}
	if err != nil {
		return task.Assessment{}, err
	}
	prepared := e.step
	e, err = c.updateNode(ctx, in.Target, readNodeLive, whileDue(in, func(s *plan.NodeState, step task.Step) {
		if step.Do == task.Recall {
			s.CheckRepeatLimit(earlier)
			s.Reconcile()
		}
		if prepared.Do == task.Start && s.Next().Key == prepared.Key {
			s.StartAttempt()
		}
	}))
	return c.assessment(in.Target, e, err)
}

func (c *Cluster) consultHistories(ctx context.Context, e edited) (earlier int, err error) {
	for _, gpus := range e.Subjects() {
		count, err := c.addToHistory(ctx, e, gpus)
		if refusedForGood(err) {
			c.Events.RecordOnce(nodeEvent(e.Node, "HistoryUnavailable", fmt.Sprintf("repeated repairs are not counted: %v", err), true))
		} else if err != nil {
			return 0, err
		}
		earlier = max(earlier, count)
	}
	return earlier, nil
}

func (c *Cluster) addToHistory(ctx context.Context, e edited, gpus []v1alpha1.GPU) (earlier int, err error) {
	stored := c.archiveConfigMap(e, kindHistory, ladder.HistoryKey(e.Node.Name, gpus))
	err = c.Live.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	isNew := apierrors.IsNotFound(err)
	var history ladder.History
	if !isNew && (json.Unmarshal([]byte(stored.Data[keyHistory]), &history) != nil || history.Version > 1) {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("ConfigMap %s/%s cannot be read by this release", stored.Namespace, stored.Name))
	}
	repair, since := e.Repair()
	if earlier = history.Earlier(repair, since); e.step.Do != task.Start || !history.Add(repair) {
		return earlier, nil
	}
	history.GPUs = gpus
	data, _ := json.Marshal(history) // plain data
	stored.Data = map[string]string{keyHistory: string(data)}
	if !isNew {
		return earlier, c.Live.Update(ctx, stored)
	}
	if err := c.pruneOldest(ctx, stored.Name, maxHistories-1, labels.Set{v1alpha1.LabelKind: kindHistory}); err != nil {
		return earlier, err
	}
	return earlier, c.Live.Create(ctx, stored)
}

// saveEvidence stores what the agent has collected or, if it gave no answer, its last report.
func (c *Cluster) saveEvidence(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	return c.pollStep(ctx, in, func(ctx context.Context, e edited) (func(*plan.NodeState), error) {
		evidence := in.Evidence
		if evidence == nil {
			evidence = &task.Evidence{CollectedAt: e.Now, GPUs: e.Record.Inventory, Gaps: []string{"the agent gave no answer"}}
			if last := e.Health; last != nil {
				evidence.BootID, evidence.DriverVersion, evidence.Findings = last.BootID, last.DriverVersion, last.Findings
			}
		}
		data, err := json.Marshal(evidence)
		if err != nil {
			return nil, err
		}
		stored := c.archiveConfigMap(e, kindEvidence, e.Record.Incident.Attempt.ID)
		stored.Data = map[string]string{keyEvidence: string(data)}
		if err = c.pruneOldest(ctx, stored.Name, evidencePerNode-1, stored.Labels); err == nil {
			err = c.pruneOldest(ctx, stored.Name, maxEvidence-1, labels.Set{v1alpha1.LabelKind: kindEvidence})
		}
		if err == nil {
			err = client.IgnoreAlreadyExists(c.Live.Create(ctx, stored))
		}
		if err != nil && !refusedForGood(err) {
			return nil, err
		}
		return func(s *plan.NodeState) { s.EvidenceSaved(stored.Namespace+"/"+stored.Name, err) }, nil
	})
}

func (c *Cluster) archiveConfigMap(e edited, kind, id string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: c.Namespace, Name: "gpuward-" + kind + "-" + id,
		Labels:      map[string]string{v1alpha1.LabelKind: kind, v1alpha1.LabelNode: contract.Shorten(e.Node.Name, 63)},
		Annotations: map[string]string{v1alpha1.AnnotationNode: e.Node.Name},
	}}
}

// pruneOldest deletes all but the newest of the ConfigMaps with these labels, and spares the named one.
func (c *Cluster) pruneOldest(ctx context.Context, spare string, keep int, matching labels.Set) error {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	if err := c.Live.List(ctx, &list, client.InNamespace(c.Namespace), client.MatchingLabels(matching)); err != nil {
		return err
	}
	others := slices.DeleteFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return o.Name == spare })
	slices.SortFunc(others, func(a, b metav1.PartialObjectMetadata) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	for _, old := range others[min(len(others), keep):] {
		if err := c.Live.Delete(ctx, &corev1.ConfigMap{ObjectMeta: old.ObjectMeta}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
