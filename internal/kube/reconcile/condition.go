package reconcile

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The condition's reasons also tell gpuward's condition from one that NVSentinel wrote.
const (
	reasonHeld    = "HeldByGpuward"
	reasonNotHeld = "NotHeldByGpuward"
	maxCondition  = 1024
)

// conditionPatch is one entry of a strategic merge patch, which leaves the other conditions alone.
type conditionPatch struct {
	corev1.NodeCondition
	Directive string `json:"$patch,omitempty"`
}

// SyncCondition makes the NVCRECertFailed condition follow the record. It is a write of its own,
// since the status is a subresource, and so it waits until the taints are on.
func (rc *Reconciler) SyncCondition(ctx context.Context, name string) error {
	node := &corev1.Node{}
	if err := rc.Cache.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return client.IgnoreNotFound(err)
	}
	r, err := record.Of(node)
	if err != nil {
		return nil //nolint:nilerr // Hold reports an unreadable record
	}
	return rc.putCondition(ctx, node, conditionChange(node, r))
}

// RemoveCondition removes gpuward's condition, and brings the node up to date if there was one.
func (rc *Reconciler) RemoveCondition(ctx context.Context, node *corev1.Node) error {
	return rc.putCondition(ctx, node, conditionChange(node, nil))
}

func (rc *Reconciler) putCondition(ctx context.Context, node *corev1.Node, entry *conditionPatch) error {
	if entry == nil {
		return nil
	}
	data, err := json.Marshal(map[string]map[string][]*conditionPatch{"status": {"conditions": {entry}}})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(rc.Live.Status().Patch(ctx, node, client.RawPatch(types.StrategicMergePatchType, data)))
}

// conditionChange returns nil if the condition is right. A node that was never held gets none.
func conditionChange(node *corev1.Node, r *record.Record) *conditionPatch {
	var have corev1.NodeCondition
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == v1alpha1.ConditionCertFailed }); i >= 0 {
		have = node.Status.Conditions[i]
	}
	now := metav1.Now()
	want := corev1.NodeCondition{
		Type: v1alpha1.ConditionCertFailed, Status: corev1.ConditionFalse, Reason: reasonNotHeld,
		Message: "no certification holds the node", LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if r == nil {
		if have.Reason != reasonHeld && have.Reason != reasonNotHeld {
			return nil
		}
		return &conditionPatch{NodeCondition: want, Directive: "delete"}
	}
	if held := r.HoldsOf(record.Certification); len(held) > 0 {
		want.Status, want.Reason, want.Message = corev1.ConditionTrue, reasonHeld, conditionMessage(held)
	} else if have.Type == "" {
		return nil
	}
	if have.Status == want.Status {
		if have.Reason == want.Reason && have.Message == want.Message {
			return nil
		}
		want.LastTransitionTime = have.LastTransitionTime
	}
	return &conditionPatch{NodeCondition: want}
}

// conditionMessage shares the room among the holds, so that a long message hides no other code.
func conditionMessage(held []record.Hold) string {
	var parts []string
	for _, h := range held {
		room := max(maxCondition/len(held)-2, len(h.ID))
		part := h.ID
		if h.Message != "" && room > len(h.ID)+8 {
			part = text.Line(h.ID+": "+h.Message, room)
		}
		parts = append(parts, part)
	}
	return text.Line(strings.Join(parts, "; "), maxCondition)
}
