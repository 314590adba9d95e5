package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// readMode says how much is read from the API server rather than from the watches.
type readMode int

const (
	readCache readMode = iota
	// readNodeLive covers the Node and its NodeHealth, and the brakes while a repair depends on them.
	readNodeLive
	// readAllLive adds the pools and the Certifications.
	readAllLive
)

var (
	errGone      = errors.New("the Node does not exist")
	errUnmanaged = errors.New("no pool in Enforce mode looks after the node")
)

// unreadableError is a record that is corrupt, or of a newer release.
type unreadableError struct {
	node  *corev1.Node
	cause error
}

func (e *unreadableError) Error() string {
	return fmt.Sprintf("the record cannot be read: %v. The node keeps its taints. Run the release that wrote it, or remove the annotation %s",
		e.cause, v1alpha1.AnnotationRecord)
}

func (c *Cluster) reader(useLive bool) client.Reader {
	if useLive {
		return c.Live
	}
	return c.Cache
}

func (c *Cluster) load(ctx context.Context, name string, fresh readMode) (*plan.NodeState, error) {
	node := &corev1.Node{}
	if err := c.reader(fresh >= readNodeLive).Get(ctx, client.ObjectKey{Name: name}, node); apierrors.IsNotFound(err) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	r, err := record.Of(node)
	if err != nil {
		return nil, &unreadableError{node, err}
	}
	s := &plan.NodeState{Now: time.Now().UTC().Truncate(time.Millisecond), Node: node, Record: r, Pause: plan.PauseOf(node.Annotations)}
	brakes := fresh == readAllLive || (fresh == readNodeLive && r != nil && r.OpenIncident() != nil)
	err = c.loadPool(ctx, s, false)
	if fresh >= readNodeLive && (errors.Is(err, errUnmanaged) || s.Leaving) {
		err = c.loadPool(ctx, s, true) // this replica's watch may be behind the one that woke it
	} else if brakes && err == nil && s.Pool != nil {
		err = c.refreshPool(ctx, s)
	}
	if err != nil || s.Pool == nil {
		return s, err
	}
	values, err := c.settings(ctx, brakes)
	if err != nil {
		return nil, err
	}
	s.FleetPause = values.Paused()
	return s, c.loadEvidence(ctx, s, fresh)
}

func (c *Cluster) pools(ctx context.Context, useLive bool) ([]v1alpha1.GPUPool, error) {
	var pools v1alpha1.GPUPoolList
	err := c.reader(useLive).List(ctx, &pools, client.UnsafeDisableDeepCopy)
	return pools.Items, err
}

// refreshPool reads the one pool afresh, and all of them only if it has changed in a way that may cost it the node.
func (c *Cluster) refreshPool(ctx context.Context, s *plan.NodeState) error {
	pool := &v1alpha1.GPUPool{}
	if err := c.Live.Get(ctx, client.ObjectKeyFromObject(s.Pool), pool); client.IgnoreNotFound(err) != nil {
		return err
	}
	if pool.UID != s.Pool.UID || pool.Generation != s.Pool.Generation || !ownership.Enforces(pool) {
		return c.loadPool(ctx, s, true)
	}
	s.Pool = pool
	return nil
}

func (c *Cluster) loadPool(ctx context.Context, s *plan.NodeState, useLive bool) error {
	pools, err := c.pools(ctx, useLive)
	if err != nil {
		return err
	}
	present, held := "", false
	if s.Record != nil {
		present, held = s.Record.Pool, len(s.Record.Holds) > 0
	}
	if s.Pool, s.Leaving = ownership.Owner(pools, s.Node, present, held), false; s.Pool != nil {
		return nil
	}
	if i := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == present }); i >= 0 {
		s.Pool = &pools[i]
	}
	if s.Leaving = s.Record != nil && ownership.LetsGo(s.Pool, s.Node, held); !s.Leaving {
		return errUnmanaged
	}
	// A deleted pool only sees running work to its end. What becomes of the marks is for its teardown to say.
	if s.Pool != nil && ownership.Deleted(s.Pool) && !ownership.OptedOut(s.Node) && !s.Busy() {
		return errUnmanaged
	}
	return nil
}

func (c *Cluster) loadEvidence(ctx context.Context, s *plan.NodeState, fresh readMode) (err error) {
	if s.Pool.Spec.Agent != v1alpha1.AgentNone {
		var health v1alpha1.NodeHealth
		if err := c.reader(fresh >= readNodeLive).Get(ctx, client.ObjectKey{Name: s.Node.Name}, &health); err == nil {
			s.Health = &health.Status
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	var held []record.Hold
	var trial *record.TestRun
	if s.Record != nil {
		held, trial = s.Record.Holds, s.Record.OpenTest()
	}
	if fresh == readAllLive || (fresh == readNodeLive && trial != nil && !trial.Job) {
		if err := c.Certifications.CatchUp(ctx); err != nil {
			return err
		}
	}
	// The verdict is read first: the runs must never be older than it.
	if trial != nil && trial.State == record.Started {
		if s.TestVerdict, s.TestMessage, err = c.verdict(ctx, s, trial, fresh >= readNodeLive); err != nil {
			return err
		}
	}
	s.Runs, s.CertificationsKnown = c.Certifications.Runs(s.Node.Name, held)
	s.Policies, s.Rules = c.policies.get(s.Pool)
	return nil
}

func (c *Cluster) settings(ctx context.Context, useLive bool) (settings.Values, error) {
	var secret corev1.Secret
	err := c.reader(useLive).Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: settings.Secret}, &secret)
	return c.Settings.Read(secret.Data), client.IgnoreNotFound(err)
}
