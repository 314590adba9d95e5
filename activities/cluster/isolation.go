package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/certification/pairing"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"
)

var errNoPartner = errors.New("no good node is idle")

// member is a node of the failed run.
type member struct {
	pairing.Node
	object *corev1.Node
	record *record.Record
	pool   *v1alpha1.GPUPool
}

// isolating is one look at an isolation.
type isolating struct {
	*Cluster
	step    task.IsolationStep
	failed  index.Entry
	members map[string]*member
	tests   []pairing.Test
	entries []index.Entry
	// pool has the first suspect. Its settings count.
	pool *v1alpha1.GPUPool
}

func (c *Cluster) advanceIsolation(ctx context.Context, step task.IsolationStep) (status contract.IsolationStatus, err error) {
	defer heartbeat(ctx, func() any { return "following the pairs' Certifications" })()
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 1.3, Cap: 5 * time.Second, Steps: math.MaxInt}
	for began := time.Now(); ; {
		status, err = (&isolating{Cluster: c, step: step, members: map[string]*member{}}).round(ctx)
		if err != nil || status.Done || status.Round != step.Knows.Round || time.Since(began) > activity.GetInfo(ctx).StartToCloseTimeout/2 {
			return status, err
		}
		if !sleep.For(ctx, backoff.Step()) {
			return status, ctx.Err()
		}
	}
}

func (x *isolating) id() string {
	return text.Digest(x.failed.Result.Run.UID, x.failed.Result.Run.Ended.String(), x.step.Variant)
}

func (x *isolating) round(ctx context.Context) (status contract.IsolationStatus, err error) {
	if err := x.Certifications.CatchUp(ctx); err != nil {
		return status, err
	}
	var found bool
	if x.failed, found = x.Certifications.Get(x.step.Namespace, x.step.Name); !found {
		return contract.IsolationStatus{Done: true, Message: "the Certification does not exist"}, nil
	}
	if ended := x.failed.Result.Run.Ended; ended.IsZero() || time.Since(ended) < time.Second {
		return contract.IsolationStatus{Message: "waiting for the Certification to end"}, nil
	}
	x.readTests()
	if err := x.readMembers(ctx); err != nil || x.pool == nil {
		return contract.IsolationStatus{Done: err == nil, Message: "the Certification holds no node"}, err
	}
	next := x.decide()
	if err := errors.Join(x.start(ctx, &next), x.note(ctx, next)); err != nil {
		return status, err
	}
	status = contract.IsolationStatus{Tests: len(x.tests), Blamed: slices.Sorted(maps.Keys(next.Blamed)), Done: next.Done}
	for _, t := range x.tests {
		status.Round = max(status.Round, t.Round)
	}
	status.Message = cmp.Or(next.Doubt, strings.TrimSuffix("testing pairs; to blame: "+strings.Join(status.Blamed, ", "), "; to blame: "))
	if next.Done {
		status.Message = cmp.Or(next.Doubt, "to blame: "+cmp.Or(strings.Join(status.Blamed, ", "), "none"))
	}
	return status, x.conclude(ctx, next)
}

func (x *isolating) readTests() {
	for _, entry := range x.Certifications.Labelled(x.step.Namespace, v1alpha1.LabelIsolation, x.id()) {
		round, err := strconv.Atoi(entry.Object.GetLabels()[v1alpha1.LabelRound])
		if err == nil && len(entry.Result.Pair) == 2 {
			x.entries = append(x.entries, entry)
			x.tests = append(x.tests, pairing.Test{Pair: [2]string(entry.Result.Pair), Round: round, Verdict: entry.Result.PairVerdict(time.Now())})
		}
	}
	slices.SortFunc(x.tests, func(a, b pairing.Test) int { return cmp.Or(a.Round-b.Round, cmp.Compare(a.Pair[0], b.Pair[0])) })
}

func (x *isolating) readMembers(ctx context.Context) error {
	if err := x.AwaitPods(ctx); err != nil {
		return err
	}
	pools, err := x.editor().Pools(ctx, false)
	summaries, busy := x.Roster.Members()
	for _, summary := range summaries {
		run, listed := x.failed.Result.For(summary.Name)
		at := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == summary.Pool })
		m := &member{object: &corev1.Node{}}
		if !listed || at < 0 || x.Cache.Get(ctx, client.ObjectKey{Name: summary.Name}, m.object) != nil {
			continue
		}
		if m.record, _ = record.Of(m.object); m.record == nil {
			continue
		}
		failed := slices.ContainsFunc(run.Failures, func(f certification.Failure) bool { return f.Variant == x.step.Variant })
		m.pool, x.members[summary.Name] = &pools[at], m
		m.Node = pairing.Node{
			Name: summary.Name, Clique: m.object.Labels[stack.CliqueLabel], Passed: !failed && slices.Contains(run.Passed, x.step.Variant),
			Free: !busy[summary.Name] && x.available(m),
		}
		other := m.record.Isolation
		m.Suspect = slices.ContainsFunc(m.record.Holds, x.entry().Of) && (other == nil || other.Isolation == x.step.Isolation || other.Open())
		if (m.Suspect || (failed && len(x.tests) > 0)) && (x.pool == nil || m.pool.Name < x.pool.Name) {
			x.pool = m.pool
		}
	}
	return err
}

func (x *isolating) entry() *record.Isolation {
	return &record.Isolation{Isolation: x.step.Isolation, UID: x.failed.Result.Run.UID}
}

// available is true for a node that has nothing against it but failed certifications, and that nothing else is using.
func (x *isolating) available(m *member) bool {
	r := m.record
	return usable(m.object, r) && plan.PauseOf(m.pool.Annotations) == "" && (r.Isolation == nil || r.Isolation.Isolation == x.step.Isolation) &&
		len(r.Holds) == len(r.HoldsOf(record.Certification))
}

func usable(node *corev1.Node, r *record.Record) bool {
	return plan.Ready(node) && !node.Spec.Unschedulable && r.Paused == "" && r.OpenTest() == nil && r.AttemptIn(record.Started) == nil && !r.Work.Open()
}

// decide gives up at a deadline, which allows for four rounds of every batch of pairs.
func (x *isolating) decide() pairing.Plan {
	var nodes []pairing.Node
	for _, m := range x.members {
		nodes = append(nodes, m.Node)
	}
	recovery := x.pool.Spec.Certification.Recovery
	limit := max(int(recovery.MaxPairs), 1)
	next := pairing.Next(nodes, x.tests, limit)
	allowed := time.Duration(3+len(x.failed.Result.Failed())/2/limit+1) * cmp.Or(recovery.Deadline.Value(), 3*time.Hour)
	if !next.Done && time.Since(x.step.Began) > allowed {
		next.Start, next.Done, next.Doubt = nil, true, "the isolation has passed its deadline: its tests hang, or their nodes are never idle"
	}
	return next
}

// start looks at the pods once more, since the watch may be behind, and knows nothing of DRA.
func (x *isolating) start(ctx context.Context, next *pairing.Plan) error {
	values, err := x.editor().ReadSettings(ctx, false)
	if err != nil || values.Paused() != "" {
		return err
	}
	for _, t := range next.Start {
		a, b := x.members[t.Pair[0]], x.members[t.Pair[1]]
		if user, err := x.gpuUser(ctx, b.Name, ptr.Deref(b.pool.Spec.ResourceName, ""), nil); user != "" || err != nil {
			continue
		}
		object, err := x.build(t, a, b)
		if err == nil {
			err = client.IgnoreAlreadyExists(x.Live.Create(ctx, object))
		}
		if refusedForGood(err) {
			next.Done, next.Doubt = true, "a pair's Certification cannot be made: "+text.Line(err.Error(), 200)
			return nil
		} else if err != nil {
			return err
		}
		x.tests = append(x.tests, t)
	}
	return nil
}

// build has the failed Certification own the pair's, so that they go together.
func (x *isolating) build(t pairing.Test, a, b *member) (client.Object, error) {
	spec, err := nvcre.SpecOf(x.failed.Object, x.step.Variant)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	name := fmt.Sprintf("gpuward-pair-%d-%s", t.Round, text.Digest(x.id(), a.Name, b.Name))
	object, err := newPair(x.step.Namespace, name, spec, a.object, b.object, t.Round == 1)
	if err != nil {
		return nil, err
	}
	marks := map[string]string{v1alpha1.LabelIsolation: x.id(), v1alpha1.LabelRound: strconv.Itoa(t.Round)}
	if x.pool.Spec.Certification.Recovery.KeepUnexplained {
		marks[v1alpha1.LabelWithheld] = "true"
	}
	object.SetLabels(marks)
	object.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: x.failed.Object.GetAPIVersion(), Kind: nvcre.Kind.Kind, Name: x.step.Name, UID: x.failed.Object.GetUID(),
	}})
	return object, nil
}

// newPair selects taints only for two suspects that have the same: a node must carry every one, and a good partner may be
// released at any moment. Without any, NCCL's pods tolerate all.
func newPair(namespace, name string, spec nvcre.Spec, a, b *corev1.Node, suspects bool) (*unstructured.Unstructured, error) {
	taints := testTaints(a)
	if !suspects || !slices.EqualFunc(taints, testTaints(b), func(x, y corev1.Taint) bool { return x.MatchTaint(&y) && x.Value == y.Value }) {
		taints = nil
	}
	spec.Pairing()
	return nvcre.New(namespace, name, spec, []string{a.Name, b.Name}, taints)
}

// note tells each suspect's record where it stands.
func (x *isolating) note(ctx context.Context, next pairing.Plan) (err error) {
	for _, m := range x.members {
		now, passed := x.entry(), false
		for _, t := range x.tests {
			if partner := t.Other(m.Name); partner != "" {
				now.Round, now.Partners = t.Round, append(now.Partners[max(0, len(now.Partners)-4):], partner)
				passed = passed || t.Verdict == record.Passed
			}
		}
		now.Good, now.Blamed = next.Blamed[m.Name]
		returns := passed && (!x.pool.Spec.Certification.Recovery.KeepUnexplained || len(next.Blamed) > 0)
		if next.Done && !now.Blamed && !returns {
			now.Unexplained = cmp.Or(next.Unexplained[m.Name], next.Doubt)
		}
		old := m.record.Isolation
		if m.Suspect && !returns && !reflect.DeepEqual(old, now) && (old == nil || (old.Isolation == now.Isolation && !old.Blamed)) {
			err = errors.Join(err, x.changeNode(ctx, m.Name, func(s *plan.NodeState) { s.NoteIsolation(*now) }))
		}
	}
	return err
}

// conclude lets the withheld passes count once a node is blamed. At the end it stops what still runs, and tells a person of a doubt.
func (x *isolating) conclude(ctx context.Context, next pairing.Plan) (err error) {
	for _, entry := range x.entries {
		if entry.Result.Run.Withheld && len(next.Blamed) > 0 {
			patch := map[string]any{"metadata": map[string]any{"labels": map[string]any{v1alpha1.LabelWithheld: nil}}}
			err = errors.Join(err, client.IgnoreNotFound(x.editor().MergePatch(ctx, entry.Object.DeepCopy(), patch)))
		}
		if next.Done && !entry.Result.Terminal {
			err = errors.Join(err, client.IgnoreNotFound(x.Live.Delete(ctx, entry.Object.DeepCopy())))
		}
	}
	if next.Doubt == "" {
		return err
	}
	return errors.Join(err, x.tell(ctx, x.pool.Name, v1alpha1.Matter{
		Reason: notify.NoNodeBlamed, Workflow: x.step.ID(), Message: fmt.Sprintf("Certification %s/%s: %s", x.step.Namespace, x.step.Name, next.Doubt),
		Command: fmt.Sprintf("kubectl -n %s get certifications -l %s=%s", x.step.Namespace, v1alpha1.LabelIsolation, x.id()),
	}, 24*time.Hour))
}

// buildRetest pairs a blamed node that has been repaired with a good one that is idle.
func (c *Cluster) buildRetest(ctx context.Context, e edit.Result, spec nvcre.Spec) (client.Object, error) {
	for _, name := range e.Record.Isolation.Good {
		partner := &corev1.Node{}
		if c.Cache.Get(ctx, client.ObjectKey{Name: name}, partner) != nil {
			continue
		}
		r, _ := record.Of(partner) // one that cannot be read is no partner
		if user, err := c.gpuUser(ctx, name, e.Resource(), nil); r == nil || len(r.Holds) > 0 || !usable(partner, r) || user != "" || err != nil {
			continue
		}
		object, err := newPair(e.Record.TestRun.Namespace, e.Record.TestRun.Name, spec, e.Node, partner, false)
		if err == nil {
			object.SetLabels(map[string]string{v1alpha1.LabelIsolation: "retest"})
		}
		return object, err
	}
	return nil, errNoPartner
}
