package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const maxConflicts = 12

// change is a transition of the record. It runs again after a conflict, so it must have no other effect.
type change func(s *plan.NodeState) error

// edited is a node as it has been stored, and what it needs next.
type edited struct {
	*plan.NodeState
	step task.Step
}

// edit is the only way in which a record changes: read, hold, change, and patch under the
// resourceVersion that was read. With a UID, it edits no other Node of the same name.
func (c *Cluster) edit(ctx context.Context, name, uid string, fresh readMode, apply change) (edited, error) {
	for try := 1; ; try++ {
		e, err := c.editOnce(ctx, name, uid, fresh, apply)
		if !apierrors.IsConflict(err) || try == maxConflicts {
			return e, err
		}
		fresh = max(fresh, readNodeLive)
		if try > 2 && !sleep.For(ctx, rand.N(time.Duration(try)*5*time.Millisecond)) {
			return e, ctx.Err()
		}
	}
}

func (c *Cluster) editOnce(ctx context.Context, name, uid string, fresh readMode, apply change) (edited, error) {
	s, err := c.load(ctx, name, fresh)
	if err != nil {
		return edited{NodeState: s}, err
	}
	if uid != "" && uid != string(s.Node.UID) {
		return edited{}, errGone
	}
	s.Reconcile()
	if apply != nil {
		if err := apply(s); err != nil {
			return edited{}, err
		}
		s.Reconcile()
	}
	e := edited{s, s.Next()}
	if err := c.store(ctx, e); err != nil {
		return edited{}, err
	}
	c.announce(s)
	c.measureEdit(e)
	return e, nil
}

// store writes the taints and the record in one patch. If that is refused, new taints go alone:
// the node is held, and the next edit finds the same work still to do.
func (c *Cluster) store(ctx context.Context, e edited) error {
	marks := e.DesiredMetadata(e.step)
	err := putRecord(marks, e.Record)
	if err == nil {
		err = c.patch(ctx, e.Node, marks)
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) && !apierrors.IsRequestEntityTooLargeError(err) && !apierrors.IsBadRequest(err) {
			return err
		}
	}
	alone := plan.DesiredMetadata{Taints: e.Node.Spec.Taints, Labels: e.Node.Labels, Annotations: e.Node.Annotations}
	for _, key := range []string{e.Record.Gate.Key, e.Record.Quarantine.Key} {
		if key != "" {
			alone.Taints = plan.WithTaint(alone.Taints, key)
		}
	}
	if err := c.patch(ctx, e.Node, alone); apierrors.IsConflict(err) {
		return err
	}
	c.Metrics.Errors.WithLabelValues("record_refused").Inc()
	c.Events.RecordOnce(nodeEvent(e.Node, "RecordRefused", fmt.Sprintf("the record cannot be stored, so nothing is released: %v", err), true))
	return fmt.Errorf("cannot store the record of node %s: %w", e.Node.Name, err)
}

// putRecord leaves a record that has not changed as it stands, with any fields of a later release.
func putRecord(marks plan.DesiredMetadata, r *record.Record) error {
	if marks.Forget {
		delete(marks.Annotations, v1alpha1.AnnotationRecord)
		return nil
	}
	after, err := record.Encode(r)
	stored := marks.Annotations[v1alpha1.AnnotationRecord]
	if err != nil || after == stored {
		return err
	}
	if old, err := record.Decode(stored); err == nil {
		if before, _ := record.Encode(old); before == after {
			return nil
		}
	}
	marks.Annotations[v1alpha1.AnnotationRecord] = after
	return nil
}

// nodePatch is a JSON merge patch. The UID and the resourceVersion are its preconditions.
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

func (c *Cluster) patch(ctx context.Context, node *corev1.Node, marks plan.DesiredMetadata) error {
	var p nodePatch
	p.Metadata.UID, p.Metadata.ResourceVersion = node.UID, node.ResourceVersion
	p.Metadata.Labels, p.Metadata.Annotations = difference(node.Labels, marks.Labels), difference(node.Annotations, marks.Annotations)
	if !equality.Semantic.DeepEqual(node.Spec.Taints, marks.Taints) {
		p.Spec = &taintsPatch{marks.Taints}
	}
	if p.Spec == nil && len(p.Metadata.Labels)+len(p.Metadata.Annotations) == 0 {
		return nil
	}
	err := c.mergePatch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, p)
	if apierrors.IsNotFound(err) {
		return errGone
	}
	return err
}

func (c *Cluster) mergePatch(ctx context.Context, object client.Object, patch any) error {
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return c.Live.Patch(ctx, object, client.RawPatch(types.MergePatchType, data))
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

// announce turns the history that has been stored into Events, log lines and metrics.
func (c *Cluster) announce(s *plan.NodeState) {
	repaired := slices.ContainsFunc(s.Notes, func(note record.Entry) bool { return note.Reason == record.ReasonAttemptSucceeded }) // which says that all is cured
	for _, note := range s.Notes {
		message := note.Message
		if note.By != "" {
			message = "by " + note.By + ", " + message
		}
		if note.Reason != record.ReasonCured || !repaired {
			c.Events.Record(nodeEvent(s.Node, note.Reason, message, note.Warning))
		}
		c.Metrics.Transitions.WithLabelValues(s.Record.Pool, note.Reason).Inc()
	}
	if s.PolicyError != nil && c.Events.RecordOnce(nodeEvent(s.Node, "PolicyFailed", s.PolicyError.Error()+"; no hold is raised or released by it", true)) {
		c.Metrics.CertificationErrors.WithLabelValues("policy").Inc()
	}
	if s.RuleError != nil && c.Events.RecordOnce(nodeEvent(s.Node, "RuleFailed", s.RuleError.Error()+"; it was passed over", true)) {
		c.Metrics.Errors.WithLabelValues("rule").Inc()
	}
	if s.Pool != nil {
		c.announceFindings(s)
	}
}

// announceFindings counts each new finding, and is all that becomes of one which calls for no action.
func (c *Cluster) announceFindings(s *plan.NodeState) {
	for _, finding := range s.Findings() {
		occurrence := text.Digest(string(s.Node.UID), finding.ID, finding.Since.String())
		if !c.Events.First(occurrence, finding.Since.Time) {
			continue
		}
		c.Metrics.Findings.WithLabelValues(s.Pool.Name, finding.Code, cmp.Or(string(finding.MinAction), "none")).Inc()
		if finding.MinAction == "" {
			c.Events.Record(nodeEvent(s.Node, "Finding", fmt.Sprintf("%s calls for no action: %s", finding.ID, finding.Message), false))
		}
	}
}

func nodeEvent(node *corev1.Node, reason, message string, warning bool) events.Event {
	return events.Event{Object: events.About("v1", "Node", node), Reason: reason, Message: message, Warning: warning}
}

// editCounted also puts a new fault to the breaker, and holds the node if the breaker admits it.
func (c *Cluster) editCounted(ctx context.Context, name, uid string, fresh readMode, apply change) (edited, error) {
	e, err := c.edit(ctx, name, uid, fresh, apply)
	if err != nil || !e.NeedsBreakerCount || e.Pool == nil {
		return e, err
	}
	if err := c.count(ctx, e.Pool.Name, name); err != nil {
		return e, err
	}
	return c.edit(ctx, name, uid, readAllLive, nil)
}

// outOfReach reports whether an error only says that gpuward has no business with the node now.
func outOfReach(err error) bool {
	_, unreadable := errors.AsType[*unreadableError](err)
	return unreadable || errors.Is(err, errGone) || errors.Is(err, errUnmanaged)
}
