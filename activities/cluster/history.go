package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// consultHistories takes either of two steps. CheckRepeatLimit stops a repair that the GPUs have needed too often, and
// StartAttempt adds it to their histories as it begins to count.
func (c *Cluster) consultHistories(ctx context.Context, in task.StepResult) (task.Assessment, error) {
	e, err := c.updateNode(ctx, in.Target, edit.ReadNodeLive, nil)
	if err != nil || e.Step.Key != in.Key {
		return c.assessment(in.Target, e, err)
	}
	earlier, keys := 0, []string{}
	for _, gpus := range e.Subjects() {
		key, err := c.historyKey(ctx, e.Node.Name, gpus)
		if err != nil {
			return task.Assessment{}, err
		}
		repair, since := e.Repair()
		err = c.changeHistory(ctx, e, key, func(history *ladder.History) bool {
			earlier, history.GPUs = max(earlier, history.Earlier(repair, since)), gpus
			return e.Step.Do == task.DoStartAttempt && history.Add(repair)
		})
		if refusedForGood(err) {
			c.Events.RecordOnce(edit.NodeEvent(e.Node, "HistoryUnavailable", fmt.Sprintf("repeated repairs are not counted: %v", err), true))
		} else if err != nil {
			return task.Assessment{}, err
		}
		keys = append(keys, key)
	}
	transition := func(s *plan.NodeState) { s.StartAttempt(keys...) }
	if e.Step.Do == task.DoCheckRepeatLimit {
		review, err := c.reviewPods(ctx, e)
		if err != nil {
			return task.Assessment{}, err
		}
		transition = func(s *plan.NodeState) {
			s.CheckRepeatLimit(earlier)
			review(s)
		}
	}
	e, err = c.updateNode(ctx, in.Target, edit.ReadNodeLive, plan.IfDue(in.Key, transition))
	return c.assessment(in.Target, e, err)
}

// historyKey is the node's own for a GPU that another node lists too. An agent can read any UUID, and report it.
func (c *Cluster) historyKey(ctx context.Context, node string, gpus []v1alpha1.GPU) (string, error) {
	var reports v1alpha1.NodeHealthList
	err := c.Cache.List(ctx, &reports, client.UnsafeDisableDeepCopy)
	named := func(gpu v1alpha1.GPU) bool {
		return gpu.UUID != "" && slices.ContainsFunc(gpus, func(other v1alpha1.GPU) bool { return other.UUID == gpu.UUID })
	}
	if slices.ContainsFunc(reports.Items, func(r v1alpha1.NodeHealth) bool { return r.Name != node && slices.ContainsFunc(r.Status.GPUs, named) }) {
		return text.Digest(node) + ladder.HistoryKey(node, gpus), err
	}
	return ladder.HistoryKey(node, gpus), err
}

// withdrawFromHistories comes after the record's write, and so is not tried again. A failure costs one repeat.
func (c *Cluster) withdrawFromHistories(ctx context.Context, e edit.Result) {
	for _, key := range e.Withdrawn.Histories {
		if err := c.changeHistory(ctx, e, key, func(history *ladder.History) bool { return history.Remove(e.Withdrawn.Repair) }); err != nil {
			c.Events.RecordOnce(edit.NodeEvent(e.Node, "HistoryUnavailable", fmt.Sprintf("a repair that never ran still counts: %v", err), true))
		}
	}
}

// changeHistory stores the history if change returns true.
func (c *Cluster) changeHistory(ctx context.Context, e edit.Result, key string, change func(*ladder.History) bool) error {
	stored := c.archiveConfigMap(e, kindHistory, key)
	err := c.Live.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	isNew := apierrors.IsNotFound(err)
	var history ladder.History
	if !isNew && (json.Unmarshal([]byte(stored.Data[keyHistory]), &history) != nil || history.Version > 1) {
		return apierrors.NewBadRequest(fmt.Sprintf("ConfigMap %s/%s cannot be read by this release", stored.Namespace, stored.Name))
	}
	if !change(&history) {
		return nil
	}
	data, _ := json.Marshal(history) // plain data
	stored.Data = map[string]string{keyHistory: string(data)}
	if !isNew {
		return c.Live.Update(ctx, stored)
	}
	if err := c.pruneOldest(ctx, stored.Name, maxHistories-1, labels.Set{v1alpha1.LabelKind: kindHistory}); err != nil {
		return err
	}
	return c.Live.Create(ctx, stored)
}
