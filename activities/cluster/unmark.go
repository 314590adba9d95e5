package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// nodesPerPass keeps one pass over a large pool well within an activity's timeout.
const nodesPerPass = 500

// members returns the nodes whose records name the pool, with only their metadata. A record that
// cannot be read names no pool, so that node keeps all that it has.
func (t *teardown) members(ctx context.Context) ([]*plan.NodeState, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err := t.Live.List(ctx, &list); err != nil {
		return nil, err
	}
	var members []*plan.NodeState
	for _, item := range list.Items {
		if s := t.stateOf(&corev1.Node{ObjectMeta: item.ObjectMeta}); s != nil {
			members = append(members, s)
		}
	}
	return members, nil
}

func (t *teardown) stateOf(node *corev1.Node) *plan.NodeState {
	r, _ := record.Of(node)
	if r == nil || r.Pool != t.pool.Name {
		return nil
	}
	return plan.New(plan.Inputs{Now: time.Now().UTC().Truncate(time.Millisecond), Node: node, Pool: t.pool}, r)
}

func (t *teardown) releases(s *plan.NodeState) bool {
	return t.options.ReleaseHeld || t.pool.Spec.Teardown.HeldNodes == v1alpha1.ReleaseHeld || ownership.OptedOut(s.Node)
}

// stopWork only waits: the deletion itself has stopped new steps, and has each node's workflow end the one that runs.
func (t *teardown) stopWork(ctx context.Context) (string, error) {
	members, err := t.members(ctx)
	if err != nil {
		return "", err
	}
	var busy []string
	known := len(t.pool.Status.Strays)
	for _, s := range members {
		if t.busy(s) {
			busy = append(busy, s.Node.Name)
		}
		if !ownership.Matches(t.pool, s.Node) && !slices.Contains(t.pool.Status.Strays, s.Node.Name) {
			t.pool.Status.Strays = append(t.pool.Status.Strays, s.Node.Name)
		}
	}
	if len(t.pool.Status.Strays) > known && len(t.pool.Finalizers) > 0 {
		err = t.Live.Status().Update(ctx, t.pool)
	}
	if len(busy) == 0 {
		return "", err
	}
	return "waiting for the running repair or test on " + text.Line(strings.Join(busy, ", "), 512), err
}

// busy waits for no judgement where no workflow can give one. It then only keeps a taint on while a command may still run.
func (t *teardown) busy(s *plan.NodeState) bool {
	if !t.unattended {
		return s.Busy()
	}
	a := s.Record.AttemptIn(record.Started)
	return a != nil && !a.CommandEnded && t.releases(s) && s.Now.Before(a.Deadline)
}

func (t *teardown) unmarkNodes(ctx context.Context) (string, error) {
	members, err := t.members(ctx)
	if err != nil {
		return "", err
	}
	members = slices.DeleteFunc(members, func(s *plan.NodeState) bool {
		_, marked := s.Node.Labels[v1alpha1.LabelPhase]
		return !marked && len(s.Record.Holds) > 0 && !t.releases(s)
	})
	now := members[:min(len(members), nodesPerPass)]
	kept, failures := make([]string, len(now)), make([]error, len(now))
	var group errgroup.Group
	group.SetLimit(8)
	for i, s := range now {
		group.Go(func() error {
			failures[i] = retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
				kept[i], err = t.unmark(ctx, s.Node.Name)
				return err
			})
			return nil // one node that refuses must not stop the rest
		})
	}
	_ = group.Wait()
	for i, line := range kept {
		if line != "" && failures[i] == nil && t.options.Report != nil {
			t.options.Report("node " + now[i].Node.Name + ": " + line)
		}
	}
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		return "", fmt.Errorf("cannot remove the marks of node %s: %w", now[i].Node.Name, failures[i])
	}
	if left := len(members) - len(now); left > 0 {
		return fmt.Sprintf("%d nodes still have marks", left), nil
	}
	return "", nil
}

// unmark returns a notice if the node stays held. Its last write is the one that tells a later pass
// that the node is done, so a crash loses neither the Event nor the condition's removal.
func (t *teardown) unmark(ctx context.Context, name string) (kept string, err error) {
	node := &corev1.Node{}
	if err := t.Live.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	if t.stateOf(node) == nil {
		return "", nil
	}
	if err := t.Reconciler().RemoveCondition(ctx, node); err != nil {
		return "", err
	}
	s := t.stateOf(node) // the patch has brought the node up to date
	if s == nil {
		return "", nil
	}
	if held := strings.Join(s.Record.HoldIDs(), ", "); held != "" && t.releases(s) {
		err = t.tell(ctx, node, "LetGo", fmt.Sprintf("pool %s was deleted, and has dropped the node's holds: %s", t.pool.Name, held))
	} else if held != "" {
		way := "label it " + v1alpha1.LabelManaged + "=false while a controller runs"
		if t.unattended {
			way = "run gpuward uninstall --yes --release-held"
		}
		kept = fmt.Sprintf("pool %s was deleted, and the node keeps its taints and its record for %s. Another pool can take it over; "+
			"to release it as it is, %s", t.pool.Name, text.Line(held, 400), way)
		err = t.tell(ctx, node, "HoldKept", kept)
	}
	marks := s.Abandon(t.releases(s))
	if err = errors.Join(err, marks.PutRecord(s.Record)); err == nil {
		err = t.editor().Patch(ctx, node, marks)
	}
	if errors.Is(err, edit.ErrGone) {
		return "", nil
	}
	return kept, err
}

// tell writes an Event at once, under a name that makes a second try add nothing.
func (t *teardown) tell(ctx context.Context, node *corev1.Node, reason, message string) error {
	now := metav1.Now()
	err := t.Live.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: contract.Shorten(node.Name, 200) + "." + text.Digest(string(t.pool.UID), string(node.UID), reason),
		},
		InvolvedObject: edit.NodeEvent(node, "", "", true).Object, Reason: reason, Message: text.Line(message, 1024), Type: corev1.EventTypeWarning,
		Source: corev1.EventSource{Component: "gpuward"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if refusedForGood(err) {
		return nil // no reason to keep a pool for ever
	}
	return client.IgnoreAlreadyExists(err)
}
