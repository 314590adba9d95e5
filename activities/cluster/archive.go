package cluster

import (
	"cmp"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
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
		id := e.Record.Incident.ID + "-" + text.Digest(in.Key)
		if e.Step.Purpose == "" {
			id = e.Record.Incident.Attempt.ID
		}
		stored := c.archiveConfigMap(e, kindEvidence, id)
		stored.Annotations[v1alpha1.AnnotationIncident] = cmp.Or(e.Record.Summary, &record.Summary{}).Name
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
