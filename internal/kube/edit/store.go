package edit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// store writes the taints and the record in one patch. If that is refused, new taints go alone:
// the node is held, and the next edit finds the same work still to do.
func (ed *Editor) store(ctx context.Context, e Result, run plan.Run) error {
	marks, err := e.Write(e.Step, run)
	if err == nil {
		err = ed.Patch(ctx, e.Node, marks)
		if !refused(err) {
			return err
		}
	}
	alone := plan.DesiredMetadata{Taints: e.Node.Spec.Taints, Labels: e.Node.Labels, Annotations: e.Node.Annotations}
	for _, key := range []string{e.Record.Gate.Key, e.Record.Quarantine.Key} {
		if key != "" {
			alone.Taints = plan.WithTaint(alone.Taints, key)
		}
	}
	effect := "the record cannot be stored, so nothing is released"
	if !errors.Is(err, errRecordDropped) { // else the taints are on
		if err := ed.Patch(ctx, e.Node, alone); apierrors.IsConflict(err) {
			return err
		} else if err != nil {
			effect = "the taint cannot be stored, so the node is still in service"
		}
	}
	ed.Metrics.Errors.WithLabelValues("record_refused").Inc()
	ed.Events.RecordOnce(NodeEvent(e.Node, "RecordRefused", fmt.Sprintf("%s: %v", effect, err), true))
	return fmt.Errorf("%w of node %s: %w", errNotStored, e.Node.Name, err)
}

var (
	errNotStored     = errors.New("cannot store the record")
	errRecordDropped = errors.New("an admission webhook or policy has dropped or changed the annotation " + v1alpha1.AnnotationRecord)
	errTaintDropped  = errors.New("an admission webhook or policy has dropped the taint")
)

// refused is true if the API server, or something in its admission chain, will not have the write. A webhook that
// fails gives an internal error.
func refused(err error) bool {
	return errors.Is(err, errRecordDropped) || errors.Is(err, errTaintDropped) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) ||
		apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsBadRequest(err) || apierrors.IsInternalError(err)
}

// nodePatch is a JSON merge patch. The UID and the resourceVersion are its preconditions.
// A patch from client.MergeFrom would remove an emptied map whole, with the labels that the watches leave out.
type nodePatch struct {
	Metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec *taintsPatch `json:"spec,omitempty"`
}

type taintsPatch struct {
	Taints []corev1.Taint `json:"taints"`
}

// Patch writes the difference between the Node as it was read and the metadata, if there is one.
func (ed *Editor) Patch(ctx context.Context, node *corev1.Node, marks plan.DesiredMetadata) error {
	var p nodePatch
	p.Metadata.UID, p.Metadata.ResourceVersion = node.UID, node.ResourceVersion
	p.Metadata.Labels, p.Metadata.Annotations = difference(node.Labels, marks.Labels), difference(node.Annotations, marks.Annotations)
	if !equality.Semantic.DeepEqual(node.Spec.Taints, marks.Taints) {
		p.Spec = &taintsPatch{marks.Taints}
	}
	if p.Spec == nil && len(p.Metadata.Labels)+len(p.Metadata.Annotations) == 0 {
		return nil
	}
	stored := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	lacks := func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectNoSchedule && !plan.HasTaint(stored.Spec.Taints, t.Key)
	}
	switch err := ed.MergePatch(ctx, stored, p); {
	case apierrors.IsNotFound(err):
		return ErrGone
	case err != nil:
		return err
	case slices.ContainsFunc(marks.Taints, lacks):
		return errTaintDropped
	case stored.Annotations[v1alpha1.AnnotationRecord] != marks.Annotations[v1alpha1.AnnotationRecord]:
		return errRecordDropped
	}
	return nil
}

// MergePatch sends a value as a JSON merge patch.
func (ed *Editor) MergePatch(ctx context.Context, object client.Object, patch any) error {
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return ed.Live.Patch(ctx, object, client.RawPatch(types.MergePatchType, data))
}

func difference(before, after map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			changes[key] = &value
		}
	}
	for key := range before {
		if _, stays := after[key]; !stays {
			changes[key] = nil
		}
	}
	return changes
}
