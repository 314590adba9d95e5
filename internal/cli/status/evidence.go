package status

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Dossier is the evidence that was saved of one node, newest first.
type Dossier struct {
	Node     string     `json:"node"`
	Evidence []Evidence `json:"evidence"`
}

// Evidence is what was saved before one attempt.
type Evidence struct {
	ConfigMap string `json:"configMap"`
	task.Evidence
}

// LoadDossier also answers for a node that has been deleted, as long as it has left evidence.
func LoadDossier(ctx context.Context, kube client.Reader, namespace, node string) (Dossier, error) {
	dossier := Dossier{Node: node, Evidence: []Evidence{}}
	var stored corev1.ConfigMapList
	mine := client.MatchingLabels{v1alpha1.LabelKind: "evidence", v1alpha1.LabelNode: contract.Shorten(node, 63)}
	if err := kube.List(ctx, &stored, client.InNamespace(namespace), mine); err != nil {
		return dossier, fmt.Errorf("cannot list the evidence of node %q in namespace %s: %w", node, namespace, err)
	}
	for _, configMap := range stored.Items {
		e := Evidence{ConfigMap: namespace + "/" + configMap.Name}
		if err := json.Unmarshal([]byte(configMap.Data["evidence.json"]), &e.Evidence); err != nil {
			e.Evidence = task.Evidence{CollectedAt: configMap.CreationTimestamp.UTC(), Gaps: []string{"the ConfigMap cannot be read: " + err.Error()}}
		}
		dossier.Evidence = append(dossier.Evidence, e)
	}
	slices.SortFunc(dossier.Evidence, func(a, b Evidence) int { return b.CollectedAt.Compare(a.CollectedAt) })
	if len(dossier.Evidence) > 0 {
		return dossier, nil
	}
	_, err := Load(ctx, kube, Scope{Names: []string{node}}) // tells a typing error from a node with nothing saved
	return dossier, err
}
