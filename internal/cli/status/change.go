package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Annotate takes keys and values in turn. It sets each annotation, or removes it if the value is empty, and changes no other
// object of the same name.
func Annotate(ctx context.Context, kube client.Writer, object client.Object, pairs ...string) error {
	annotations := map[string]*string{}
	for pair := range slices.Chunk(pairs, 2) {
		annotations[pair[0]] = nil
		if pair[1] != "" {
			annotations[pair[0]] = &pair[1]
		}
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": object.GetUID(), "annotations": annotations}}) // plain data
	return kube.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}

// ResetRecord removes a node's record. A node that is out gets the quarantine taint in the same patch,
// so that forgetting why it is held does not release it.
func ResetRecord(ctx context.Context, kube client.Client, name string) (out bool, err error) {
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	err = retry.RetryOnConflict(backoff, func() error {
		s, err := Load(ctx, kube, Scope{Names: []string{name}})
		if err != nil {
			return err
		}
		n := s.Assess()[0]
		reset, err := s.withoutRecord(n)
		out = n.Out
		if err != nil {
			return err
		}
		return kube.Patch(ctx, reset, client.MergeFromWithOptions(n.Object, client.MergeFromWithOptimisticLock{}))
	})
	return out, err
}

func (s *Snapshot) withoutRecord(n Node) (*corev1.Node, error) {
	if _, has := n.Object.Annotations[v1alpha1.AnnotationRecord]; !has {
		return nil, errors.New("it has no record")
	}
	if a := n.Record.AttemptIn(record.Started); a != nil && n.Managed {
		return nil, fmt.Errorf("its %s is still running, and would be forgotten; wait for that to end, or clear the node", a.Action)
	}
	node := n.Object.DeepCopy()
	delete(node.Annotations, v1alpha1.AnnotationRecord)
	plan.Restore(n.Record, node.Labels, node.Annotations)
	if pool := s.Pool(n.Pool); n.Out && pool != nil {
		node.Spec.Taints = plan.WithTaint(node.Spec.Taints, string(pool.Spec.Taints.Quarantined))
	}
	return node, nil
}
