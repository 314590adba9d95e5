package edit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// ReadMode says how much is read from the API server rather than from the watches.
type ReadMode int

// The modes, from the cheapest.
const (
	ReadCache ReadMode = iota
	// ReadNodeLive covers the Node and its NodeHealth, and the pool and the settings while a repair depends on them.
	ReadNodeLive
	// ReadAllLive adds the pools and the Certifications.
	ReadAllLive
)

// Why a node is not edited.
var (
	ErrGone      = errors.New("the Node does not exist")
	ErrUnmanaged = errors.New("no pool in Enforce mode looks after the node")
)

// UnreadableError is a record that is corrupt, or of a newer release.
type UnreadableError struct {
	Node  *corev1.Node
	cause error
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("the record cannot be read: %v. The node keeps its taints. Run the release that wrote it, or remove the annotation %s",
		e.cause, v1alpha1.AnnotationRecord)
}

func (ed *Editor) reader(useLive bool) client.Reader {
	if useLive {
		return ed.Live
	}
	return ed.Cache
}

func (ed *Editor) load(ctx context.Context, name string, mode ReadMode) (*plan.NodeState, error) {
	node := &corev1.Node{}
	if err := ed.reader(mode >= ReadNodeLive).Get(ctx, client.ObjectKey{Name: name}, node); apierrors.IsNotFound(err) {
		return nil, ErrGone
	} else if err != nil {
		return nil, err
	}
	r, err := record.Of(node)
	if err != nil {
		return nil, &UnreadableError{node, err}
	}
	s := plan.New(plan.Inputs{Now: time.Now().UTC().Truncate(time.Millisecond), Node: node, LossShared: ed.Losses.Shared(name)}, r)
	repairing := mode == ReadAllLive || (mode == ReadNodeLive && r != nil && (r.OpenIncident() != nil || r.Work.Open()))
	err = ed.loadPool(ctx, s, false)
	if mode >= ReadNodeLive && (errors.Is(err, ErrUnmanaged) || s.Leaving) {
		err = ed.loadPool(ctx, s, true) // this replica's watch may be behind the one that woke it
	} else if repairing && err == nil && s.Pool != nil {
		err = ed.refreshPool(ctx, s)
	}
	if err != nil || s.Pool == nil {
		return s, err
	}
	values, err := ed.ReadSettings(ctx, repairing)
	if err != nil {
		return nil, err
	}
	s.FleetPause = values.Paused()
	return s, ed.LoadEvidence(ctx, s, mode)
}

// Pools lists all pools. The caller must not change them.
func (ed *Editor) Pools(ctx context.Context, useLive bool) ([]v1alpha1.GPUPool, error) {
	var pools v1alpha1.GPUPoolList
	err := ed.reader(useLive).List(ctx, &pools, client.UnsafeDisableDeepCopy)
	return pools.Items, err
}

// refreshPool reads the one pool afresh, and all of them only if it has changed in a way that may cost it the node.
func (ed *Editor) refreshPool(ctx context.Context, s *plan.NodeState) error {
	pool := &v1alpha1.GPUPool{}
	if err := ed.Live.Get(ctx, client.ObjectKeyFromObject(s.Pool), pool); client.IgnoreNotFound(err) != nil {
		return err
	}
	if pool.UID != s.Pool.UID || pool.Generation != s.Pool.Generation || !ownership.Enforces(pool) {
		return ed.loadPool(ctx, s, true)
	}
	s.Pool = pool
	return nil
}

func (ed *Editor) loadPool(ctx context.Context, s *plan.NodeState, useLive bool) error {
	pools, err := ed.Pools(ctx, useLive)
	if err != nil {
		return err
	}
	var present string
	var held bool
	if s.Record != nil {
		present, held = s.Record.Pool, len(s.Record.Holds) > 0
	} else {
		if s.Machine, err = ed.Machines.Get(ctx, s.Node.Name); err != nil {
			return err
		}
		present = ownership.Recall(pools, s.Node, s.Machine)
		held = present != ""
	}
	s.Pool = ownership.Owner(pools, s.Node, present, held)
	s.Leaving = false
	if s.Pool != nil {
		return nil
	}
	if i := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == present }); i >= 0 {
		s.Pool = &pools[i]
	}
	s.Leaving = s.Record != nil && ownership.LetsGo(s.Pool, s.Node, held)
	if !s.Leaving {
		return ErrUnmanaged
	}
	// A deleted pool only sees running work to its end. What becomes of the marks is for its teardown to say.
	if s.Pool != nil && ownership.Deleted(s.Pool) && !ownership.OptedOut(s.Node) && !s.Busy() {
		return ErrUnmanaged
	}
	return nil
}

// LoadEvidence reads the agent's report, the Certifications and the verdict of an open test.
func (ed *Editor) LoadEvidence(ctx context.Context, s *plan.NodeState, mode ReadMode) (err error) {
	if s.Pool.Spec.Agent != v1alpha1.AgentNone {
		var health v1alpha1.NodeHealth
		if err := ed.reader(mode >= ReadNodeLive).Get(ctx, client.ObjectKey{Name: s.Node.Name}, &health); err == nil {
			s.Health = &health.Status
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	var test *record.TestRun
	known := s.Record
	if s.Record != nil {
		test = s.Record.OpenTest()
	} else if s.Machine != nil {
		known = &s.Machine.Record
	}
	if mode == ReadAllLive || (mode == ReadNodeLive && test != nil && !test.Job) {
		if err := ed.Certifications.CatchUp(ctx); err != nil {
			return err
		}
	}
	s.Policies, s.Rules = ed.policies.get(s.Pool)
	// The verdict is read first: the runs must never be older than it.
	if test != nil && test.State == record.Started {
		if s.TestVerdict, s.TestMessage, err = ed.verdict(ctx, s, test, mode >= ReadNodeLive); err != nil {
			return err
		}
	}
	s.Runs, s.CertificationsKnown = ed.Certifications.Runs(s.Node.Name, known, s.Pool.Spec.Certification.Namespaces)
	return nil
}

// ReadSettings returns the settings that are in force.
func (ed *Editor) ReadSettings(ctx context.Context, useLive bool) (settings.Values, error) {
	var secret corev1.Secret
	err := ed.reader(useLive).Get(ctx, client.ObjectKey{Namespace: ed.Namespace, Name: settings.Secret}, &secret)
	return ed.Settings.Read(secret.Data), client.IgnoreNotFound(err)
}

// verdict returns how a started test has ended, or "" while it runs.
func (ed *Editor) verdict(ctx context.Context, s *plan.NodeState, t *record.TestRun, useLive bool) (record.TestVerdict, string, error) {
	const deleted = "it was deleted before it ended"
	if !t.Job {
		entry, ok := ed.Certifications.Get(t.Namespace, t.Name)
		if !ok {
			return record.NoVerdict, deleted, nil
		}
		verdict, message := entry.Result.Verdict(s.Node.Name, s.Now)
		if run, _ := entry.Result.For(s.Node.Name); t.BurnIn && verdict == record.Failed && s.Ignores(run.Failures) {
			verdict = record.NoVerdict
		}
		return verdict, text.Line(message, record.MaxMessage), nil
	}
	var job batchv1.Job
	if err := ed.reader(useLive).Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: t.Name}, &job); err != nil {
		return record.NoVerdict, deleted, client.IgnoreNotFound(err)
	}
	if t.BurnIn && objects.Preempted(&job) {
		return record.NoVerdict, "it was preempted or evicted", nil
	}
	verdict, message := objects.JobVerdict(&job)
	if verdict != record.Failed {
		return verdict, message, nil
	}
	var pods corev1.PodList
	err := ed.Live.List(ctx, &pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})
	if why := objects.Disrupted(pods.Items); why != "" {
		return record.NoVerdict, why, err
	}
	return verdict, message, err
}
