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

	"github.com/gpuward/gpuward/internal/ownership"
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/internal/record"
	"github.com/gpuward/gpuward/internal/settings"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// freshness says how much is read from the API server rather than from the watches.
type freshness int

const (
	cached freshness = iota
	// live covers the Node and its NodeHealth, and the brakes while a repair depends on them.
	live
	// exact adds the pools and the Certifications.
	exact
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

func (c *Cluster) load(ctx context.Context, name string, fresh freshness) (*plan.Facts, error) {
	node := &corev1.Node{}
	if err := c.reader(fresh >= live).Get(ctx, client.ObjectKey{Name: name}, node); apierrors.IsNotFound(err) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	r, err := record.Of(node)
	if err != nil {
		return nil, &unreadableError{node, err}
	}
	f := &plan.Facts{Now: time.Now().UTC().Truncate(time.Millisecond), Node: node, Record: r, Pause: plan.PauseOf(node.Annotations)}
	brakes := fresh == exact || (fresh == live && r != nil && r.OpenIncident() != nil)
	err = c.loadPool(ctx, f, false)
	if fresh >= live && (errors.Is(err, errUnmanaged) || f.Leaving) {
		err = c.loadPool(ctx, f, true) // this replica's watch may be behind the one that woke it
	} else if brakes && err == nil && f.Pool != nil {
		err = c.refreshPool(ctx, f)
	}
	if err != nil || f.Pool == nil {
		return f, err
	}
	s, err := c.settings(ctx, brakes)
	if err != nil {
		return nil, err
	}
	f.FleetPause = s.Paused()
	return f, c.loadEvidence(ctx, f, fresh)
}

func (c *Cluster) pools(ctx context.Context, useLive bool) ([]v1alpha1.GPUPool, error) {
	var pools v1alpha1.GPUPoolList
	err := c.reader(useLive).List(ctx, &pools, client.UnsafeDisableDeepCopy)
	return pools.Items, err
}

// refreshPool reads the one pool afresh, and all of them only if it has changed in a way that may cost it the node.
func (c *Cluster) refreshPool(ctx context.Context, f *plan.Facts) error {
	pool := &v1alpha1.GPUPool{}
	if err := c.Live.Get(ctx, client.ObjectKeyFromObject(f.Pool), pool); client.IgnoreNotFound(err) != nil {
		return err
	}
	if pool.UID != f.Pool.UID || pool.Generation != f.Pool.Generation || !ownership.Enforces(pool) {
		return c.loadPool(ctx, f, true)
	}
	f.Pool = pool
	return nil
}

func (c *Cluster) loadPool(ctx context.Context, f *plan.Facts, useLive bool) error {
	pools, err := c.pools(ctx, useLive)
	if err != nil {
		return err
	}
	present, held := "", false
	if f.Record != nil {
		present, held = f.Record.Pool, len(f.Record.Holds) > 0
	}
	if f.Pool, f.Leaving = ownership.Owner(pools, f.Node, present, held), false; f.Pool != nil {
		return nil
	}
	if i := slices.IndexFunc(pools, func(p v1alpha1.GPUPool) bool { return p.Name == present }); i >= 0 {
		f.Pool = &pools[i]
	}
	if f.Leaving = f.Record != nil && ownership.LetsGo(f.Pool, f.Node, held); !f.Leaving {
		return errUnmanaged
	}
	// A deleted pool only sees running work to its end. What becomes of the marks is for its teardown to say.
	if f.Pool != nil && ownership.Deleted(f.Pool) && !ownership.OptedOut(f.Node) && !f.Busy() {
		return errUnmanaged
	}
	return nil
}

func (c *Cluster) loadEvidence(ctx context.Context, f *plan.Facts, fresh freshness) (err error) {
	if f.Pool.Spec.Agent != v1alpha1.AgentNone {
		var health v1alpha1.NodeHealth
		if err := c.reader(fresh >= live).Get(ctx, client.ObjectKey{Name: f.Node.Name}, &health); err == nil {
			f.Health = &health.Status
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	var held []record.Hold
	var trial *record.Trial
	if f.Record != nil {
		held, trial = f.Record.Holds, f.Record.OpenTrial()
	}
	if fresh == exact || (fresh == live && trial != nil && !trial.Job) {
		if err := c.Certifications.CatchUp(ctx); err != nil {
			return err
		}
	}
	// The verdict is read first: the runs must never be older than it.
	if trial != nil && trial.State == record.Started {
		if f.TrialVerdict, f.TrialMessage, err = c.verdict(ctx, f, trial, fresh >= live); err != nil {
			return err
		}
	}
	f.Runs, f.CertificationsKnown = c.Certifications.Runs(f.Node.Name, held)
	f.Policies, f.Rules = c.policies.get(f.Pool)
	return nil
}

func (c *Cluster) settings(ctx context.Context, useLive bool) (settings.Values, error) {
	var secret corev1.Secret
	err := c.reader(useLive).Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: settings.Secret}, &secret)
	return c.Settings.Read(secret.Data), client.IgnoreNotFound(err)
}
