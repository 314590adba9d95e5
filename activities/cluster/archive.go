package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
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

// consultHistories takes either of two steps. CheckRepeatLimit stops a repair that the GPUs have needed too often, and
// StartAttempt adds it to their histories as it begins to count.
func (c *Cluster) consultHistories(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, nil)
	if err != nil || e.Step.Key != in.Key {
		return c.assessment(in.Target, e, err)
	}
	earlier := 0
	for _, gpus := range e.Subjects() {
		count, err := c.addToHistory(ctx, e, gpus)
		if refusedForGood(err) {
			c.Events.RecordOnce(edit.NodeEvent(e.Node, "HistoryUnavailable", fmt.Sprintf("repeated repairs are not counted: %v", err), true))
		} else if err != nil {
			return task.Assessment{}, err
		}
		earlier = max(earlier, count)
	}
	transition := (*plan.NodeState).StartAttempt
	if e.Step.Do == task.DoCheckRepeatLimit {
		transition = func(s *plan.NodeState) { s.CheckRepeatLimit(earlier) }
	}
	e, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, plan.IfDue(in.Key, transition))
	return c.assessment(in.Target, e, err)
}

func (c *Cluster) addToHistory(ctx context.Context, e edit.Result, gpus []v1alpha1.GPU) (earlier int, err error) {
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
	earlier = history.Earlier(repair, since)
	if e.Step.Do != task.DoStartAttempt || !history.Add(repair) {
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
	return c.pollStep(ctx, in, func(ctx context.Context, e edit.Result) (plan.Transition, error) {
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

func (c *Cluster) archiveConfigMap(e edit.Result, kind, id string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: c.Namespace, Name: "gpuward-" + kind + "-" + id,
		Labels:      map[string]string{v1alpha1.LabelKind: kind, v1alpha1.LabelNode: contract.Shorten(e.Node.Name, 63)},
		Annotations: map[string]string{v1alpha1.AnnotationNode: e.Node.Name},
	}}
}

// pruneOldest deletes all but the newest of the ConfigMaps with these labels, and spares the named one.
func (c *Cluster) pruneOldest(ctx context.Context, spare string, keep int, matching labels.Set) error {
	like := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: spare}}
	return c.prune(ctx, like, matching, keep, func(client.Object) bool { return true })
}
