package status

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Dossier is the evidence that was saved of one node, newest first.
type Dossier struct {
	Node string `json:"node"`
	// Incident is the node's latest, if any is known.
	Incident string     `json:"incident,omitempty"`
	Evidence []Evidence `json:"evidence"`
}

// Evidence is what was saved at a quarantine, or before one attempt.
type Evidence struct {
	ConfigMap string `json:"configMap"`
	// Incident is the one that it belongs to.
	Incident string `json:"incident,omitempty"`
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
		// An earlier release has the incident only in the name.
		named, _, _ := strings.Cut(strings.TrimPrefix(configMap.Name, "gpuward-evidence-"), "-")
		e := Evidence{ConfigMap: namespace + "/" + configMap.Name, Incident: cmp.Or(configMap.Annotations[v1alpha1.AnnotationIncident], named)}
		if err := json.Unmarshal([]byte(configMap.Data["evidence.json"]), &e.Evidence); err != nil {
			e.Evidence = task.Evidence{CollectedAt: configMap.CreationTimestamp.UTC(), Gaps: []string{"the ConfigMap cannot be read: " + err.Error()}}
		}
		dossier.Evidence = append(dossier.Evidence, e)
	}
	slices.SortFunc(dossier.Evidence, func(a, b Evidence) int { return b.CollectedAt.Compare(a.CollectedAt) })
	s, err := Load(ctx, kube, Scope{Names: []string{node}}) // also tells a typing error from a node with nothing saved
	if err == nil {
		if summary := s.Assess()[0].Record.Summary; summary != nil {
			dossier.Incident = cmp.Or(summary.Name, summary.ID)
		}
	} else if past, _ := incidents.Find(ctx, kube, incidents.Filter{Node: node}); len(past) > 0 {
		dossier.Incident, err = past[0].ID, nil
	}
	if len(dossier.Evidence) > 0 {
		return dossier, nil
	}
	return dossier, err
}
