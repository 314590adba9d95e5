package starters

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// verifyLease is long for a host that is well, and short against the deadline of those that queue behind it.
const verifyLease = 30 * time.Second

// waker tells workflows to look again. It knows only the nodes that need one, so a settled node costs no call.
type waker struct {
	temporal client.Client
	resync   time.Duration
	metrics  *metrics.Metrics
	log      *zap.Logger
	queue    *queue.Queue
	limiter  *verifyLimiter
	// searchable says whether Temporal has the search attributes.
	searchable *atomic.Bool

	mu     sync.Mutex
	nodes  map[string]*wake
	warned time.Time
}

type wake struct {
	wanted cluster.Standing
	// changes counts the fingerprints. One that returns is news too: the run may have seen the one between.
	changes, delivered int
	at                 time.Time
}

func newWaker(c *cluster.Cluster, temporal client.Client, resync time.Duration, maxVerifying int, log *zap.Logger) *waker {
	w := &waker{temporal: temporal, resync: resync, metrics: c.Metrics, searchable: &c.Searchable, log: log, queue: queue.New(3 * time.Second), nodes: map[string]*wake{}}
	w.limiter = newVerifyLimiter(maxVerifying, verifyLease, w.turnCame)
	c.Metrics.CountQueue(w.limiter.waiting)
	return w
}

// turnCame is news even if nothing else is, since a node that queues has not been woken.
func (w *waker) turnCame(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.nodes[node]; state != nil {
		state.changes++
		w.queue.Add(node)
	}
}

// needsTurn is false for a verification that only waits, once its run has been told.
func (s *wake) needsTurn() bool {
	return s.wanted.Routine && (s.wanted.Step.Do != task.Wait || s.changes != s.delivered)
}

func (w *waker) want(node string, standing cluster.Standing) {
	w.note(node, standing)
	w.passTurnOn(node)
}

func (w *waker) passTurnOn(node string) {
	if state, _ := w.state(node); !state.needsTurn() {
		w.limiter.end(node)
	}
}

func (w *waker) state(node string) (copied wake, known bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.nodes[node]; state != nil {
		return *state, true
	}
	return wake{}, false
}

func (w *waker) note(node string, standing cluster.Standing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	state := w.nodes[node]
	if state == nil {
		if standing.Step.Do == task.Done {
			return
		}
		state = &wake{}
		w.nodes[node] = state
	}
	if standing.Fingerprint != state.wanted.Fingerprint {
		state.changes++
	}
	switch state.wanted = standing; {
	case standing.Step.Do == task.Done:
		w.queue.AddAfter(node, time.Second) // a signal to a run that is closing makes it do its last task again
	case state.changes != state.delivered:
		w.queue.Add(node)
	}
}

func (w *waker) deliver(ctx context.Context, node string) error {
	seen, known := w.state(node)
	settled, changed := seen.wanted.Step.Do == task.Done, seen.changes != seen.delivered
	if due := time.Until(seen.at.Add(w.resync)); !known || (!settled && !changed && due > 0) {
		if known {
			w.queue.AddAfter(node, due)
		}
		return nil
	}
	if changed && seen.wanted.Routine && !w.limiter.take(node) {
		return nil
	}
	err := w.call(ctx, node, seen.wanted, changed || seen.wanted.Step.Do != task.Wait)
	defer w.passTurnOn(node)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch state := w.nodes[node]; {
	case err != nil:
		w.complain(node, err)
	case settled && state.wanted.Step.Do == task.Done:
		delete(w.nodes, node)
	default:
		state.delivered, state.at = seen.changes, time.Now()
		w.queue.AddAfter(node, w.resync)
	}
	return err
}

// call signals only if there is news, or work that should be under way. Otherwise it just makes sure
// that the run is open, which adds nothing to the history of a node that waits for weeks.
func (w *waker) call(ctx context.Context, node string, standing cluster.Standing, signal bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	id, input := contract.NodeWorkflowID(node), contract.Input{Node: node}
	options := client.StartWorkflowOptions{
		ID: id, TaskQueue: contract.TaskQueue, WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
		StaticSummary: "Looks after the node while it needs attention. Send clear, approve, pause and resume here.",
	}
	if w.searchable.Load() {
		options.TypedSearchAttributes = temporal.NewSearchAttributes(task.Attributes(node, standing.Pool, string(standing.Step.Phase))...)
	}
	switch {
	case standing.Step.Do == task.Done:
		// A run that still waits should close. Most have closed by now.
		err = w.temporal.SignalWorkflow(ctx, id, "", contract.Recheck, nil)
		if _, closed := errors.AsType[*serviceerror.NotFound](err); closed {
			return nil
		}
	case signal:
		_, err = w.temporal.SignalWithStartWorkflow(ctx, id, contract.Recheck, nil, options, contract.WorkflowNode, input)
	default:
		_, err = w.temporal.ExecuteWorkflow(ctx, options, contract.WorkflowNode, input)
	}
	return err
}

// complain logs an outage now and then, not once for each node and try.
func (w *waker) complain(node string, err error) {
	w.metrics.Errors.WithLabelValues("temporal").Inc()
	if time.Since(w.warned) > 30*time.Second {
		w.warned = time.Now()
		w.log.Warn("cannot wake a workflow; nodes are still held, and none is released", zap.String("node", node), zap.Error(err))
	}
}
