// Package edit is the only way in which a node's record changes: read, plan, and patch under the resourceVersion
// that was read.
package edit

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/kube/machines"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/internal/temporal/task"
)

const maxConflicts = 12

// Editor reads and changes the nodes of one cluster.
type Editor struct {
	// Live asks the API server, and Cache the watches.
	Live  client.Client
	Cache client.Reader
	// Namespace is the controller's own.
	Namespace      string
	Certifications *index.Index
	Events         *events.Recorder
	Metrics        *metrics.Metrics
	Settings       *settings.Store
	Machines       *machines.Store
	Losses         *census.Losses

	policies policyCache
	findings findingLimits
	// counting lines up this process's writes to a breaker, which would otherwise only conflict.
	counting sync.Mutex
}

// Request says which node to edit, and for whom.
type Request struct {
	Node string
	// UID, if set, keeps the edit from another Node of the same name.
	UID  string
	Read ReadMode
	Run  plan.Run
}

// Result is a node as it has been stored, and what it needs next.
type Result struct {
	*plan.NodeState
	Step task.Step
}

// Edit applies a change, which may be nil. It also puts a new fault to the breaker, and holds the node if that admits it.
func (ed *Editor) Edit(ctx context.Context, request Request, change plan.Change) (Result, error) {
	e, err := ed.editUntilStored(ctx, request, change)
	// A record that is refused must not keep the fault from its taint.
	if (err != nil && !errors.Is(err, errNotStored)) || !e.NeedsBreakerCount || e.Pool == nil {
		return e, err
	}
	changeErr := err
	if err := ed.countFault(ctx, e.Pool.Name, request.Node); err != nil {
		return e, err
	}
	request.Read = ReadAllLive
	e, err = ed.editUntilStored(ctx, request, nil)
	return e, cmp.Or(err, changeErr)
}

func (ed *Editor) editUntilStored(ctx context.Context, request Request, change plan.Change) (Result, error) {
	for try := 1; ; try++ {
		e, err := ed.editOnce(ctx, request, change)
		if !apierrors.IsConflict(err) || try == maxConflicts {
			return e, err
		}
		request.Read = max(request.Read, ReadNodeLive)
		if try > 2 && !sleep.For(ctx, rand.N(time.Duration(try)*5*time.Millisecond)) {
			return e, ctx.Err()
		}
	}
}

func (ed *Editor) editOnce(ctx context.Context, request Request, change plan.Change) (Result, error) {
	s, err := ed.load(ctx, request.Node, request.Read)
	if err != nil {
		return Result{NodeState: s}, err
	}
	if request.UID != "" && request.UID != string(s.Node.UID) {
		return Result{}, ErrGone
	}
	step, err := s.Edit(change)
	if err != nil {
		return Result{}, err
	}
	e := Result{s, step}
	if err := ed.store(ctx, e, request.Run); err != nil {
		return e, err
	}
	ed.announce(s)
	ed.measureEdit(e)
	return e, nil
}

// OutOfReach reports whether an error only says that gpuward has no business with the node now.
func OutOfReach(err error) bool {
	_, unreadable := errors.AsType[*UnreadableError](err)
	return unreadable || errors.Is(err, ErrGone) || errors.Is(err, ErrUnmanaged)
}
