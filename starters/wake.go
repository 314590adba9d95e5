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
	"golang.org/x/time/rate"

	"github.com/gpuward/gpuward/activities/cluster"
	"github.com/gpuward/gpuward/internal/kube/queue"
	"github.com/gpuward/gpuward/internal/kube/reconcile"
	"github.com/gpuward/gpuward/internal/ops/metrics"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/workflows/contract"
)

// verifyLease is long for a host that is well, and short against the deadline of those that queue behind it.
const verifyLease = 30 * time.Second

// waker makes the calls that package wake decides on. It knows only the nodes that need a workflow, so a settled node costs none.
type waker struct {
	temporal client.Client
	resync   time.Duration
	metrics  *metrics.Metrics
	log      *zap.Logger
	queue    *queue.Queue
	limiter  *verifyLimiter
	// searchable says whether Temporal has the search attributes.
	searchable *atomic.Bool
	warnings   rate.Sometimes

	mu    sync.Mutex
	nodes map[string]*tracked
}

type tracked struct {
	*wake.Tracker
	pool string
	// routine is true for a plain verification, which takes its turn behind others.
	routine bool
}

func newWaker(c *cluster.Cluster, temporal client.Client, resync time.Duration, maxVerifying int, log *zap.Logger) *waker {
	w := &waker{
		temporal: temporal, resync: resync, metrics: c.Metrics, searchable: &c.Searchable, log: log,
		queue: queue.New(3 * time.Second), warnings: rate.Sometimes{Interval: 30 * time.Second}, nodes: map[string]*tracked{},
	}
	w.limiter = newVerifyLimiter(maxVerifying, verifyLease, func(node string) { w.schedule(node, wake.Recheck) })
	c.Metrics.CountQueue(w.limiter.waiting)
	return w
}

// schedule has a call made now, unless the node has settled meanwhile.
func (w *waker) schedule(node string, call wake.Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.nodes[node]; t != nil {
		t.Schedule(call, time.Now())
		w.queue.Add(node)
	}
}

// observe takes in a look at the node.
func (w *waker) observe(node string, held reconcile.HoldResult) {
	defer w.endIdleTurn(node)
	w.mu.Lock()
	defer w.mu.Unlock()
	need, t := held.Need, w.nodes[node]
	switch {
	case t != nil:
		t.Observe(need, time.Now())
	case need.Step.Do == task.Done:
		return
	default:
		t = &tracked{Tracker: wake.New(need, w.resync, time.Now())}
		w.nodes[node] = t
	}
	t.pool, t.routine = held.Pool, held.Routine
	w.queue.Add(node)
}

// endIdleTurn passes on the turn of a verification that has ended, or that only waits and has been told so.
func (w *waker) endIdleTurn(node string) {
	w.mu.Lock()
	t := w.nodes[node]
	needsTurn := t != nil && t.routine && (t.Need().Step.Do != task.Wait || t.SignalPending())
	w.mu.Unlock()
	if !needsTurn {
		w.limiter.end(node)
	}
}

// begin returns the call that is due now, or else has the node queued again for the next.
func (w *waker) begin(node string) (call wake.Call, need wake.Need, pool string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.nodes[node]
	if t == nil {
		return wake.None, need, ""
	}
	call, at := t.Next()
	switch {
	case call == wake.None:
		delete(w.nodes, node)
	case time.Until(at) > 0:
		w.queue.AddAfter(node, time.Until(at))
	case t.routine && t.SignalPending() && !w.limiter.take(node):
	default:
		t.Begin(call, time.Now())
		return call, t.Need(), t.pool
	}
	return wake.None, need, ""
}

// deliver makes the calls that are due.
func (w *waker) deliver(ctx context.Context, node string) error {
	defer w.endIdleTurn(node)
	for call, need, pool := w.begin(node); call != wake.None; call, need, pool = w.begin(node) {
		if err := w.call(ctx, node, call, need, pool); err != nil {
			w.retry(node, call, err)
			return err
		}
	}
	return nil
}

// retry logs an outage now and then, not once for each node and try.
func (w *waker) retry(node string, call wake.Call, err error) {
	w.metrics.Errors.WithLabelValues("temporal").Inc()
	w.warnings.Do(func() {
		w.log.Warn("cannot wake a workflow; nodes are still held, and none is released", zap.String("node", node), zap.Error(err))
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.nodes[node]; t != nil {
		t.Schedule(call, time.Now())
	}
}

func (w *waker) call(ctx context.Context, node string, call wake.Call, need wake.Need, pool string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	options, input := w.startOptions(node, pool, need.Step), contract.Input{Node: node}
	switch {
	case call == wake.RecheckChild:
		err = w.temporal.SignalWorkflow(ctx, contract.WorkID(node), "", contract.Recheck, nil)
	case call == wake.Audit:
		w.audit(ctx, node, need)
	case call == wake.EnsureOpen && need.Step.Procedure != "":
		return w.ensureChildOpen(ctx, node)
	case call == wake.EnsureOpen:
		_, err = w.temporal.ExecuteWorkflow(ctx, options, contract.WorkflowNode, input)
		return err
	case need.Step.Do == task.Done:
		err = w.temporal.SignalWorkflow(ctx, options.ID, "", contract.Recheck, nil)
	default:
		var refresh any
		if call == wake.Refresh {
			refresh = task.Refresh
		}
		_, err = w.temporal.SignalWithStartWorkflow(ctx, options.ID, contract.Recheck, refresh, options, contract.WorkflowNode, input)
		return err
	}
	if closed(err) { // a run that has ended needs no signal, and one that has yet to start looks for itself
		return nil
	}
	return err
}

func closed(err error) bool {
	_, notFound := errors.AsType[*serviceerror.NotFound](err)
	return notFound
}

func (w *waker) startOptions(node, pool string, step task.Step) client.StartWorkflowOptions {
	options := client.StartWorkflowOptions{
		ID: contract.NodeWorkflowID(node), TaskQueue: contract.TaskQueue,
		WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
		StaticSummary:            "Looks after the node while it needs attention. Send clear, approve, pause and resume here.",
	}
	if w.searchable.Load() {
		options.TypedSearchAttributes = temporal.NewSearchAttributes(task.NodeAttributes(node, pool, string(step.Phase))...)
	}
	return options
}

// ensureChildOpen covers the Node workflow too, whose end would have ended its child.
func (w *waker) ensureChildOpen(ctx context.Context, node string) error {
	child, err := w.temporal.DescribeWorkflow(ctx, contract.WorkID(node), "")
	if err != nil && !closed(err) {
		return err
	}
	if closed(err) || child.Status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		w.schedule(node, wake.Recheck)
	}
	return nil
}

// audit takes no answer for no news: the next audit asks again, and EnsureOpen finds a run that is gone.
func (w *waker) audit(ctx context.Context, node string, need wake.Need) {
	ask := func(id string) (known task.Fingerprint, answered bool) {
		answer, err := w.temporal.QueryWorkflow(ctx, id, "", task.QueryFingerprint)
		answered = err == nil && answer.Get(&known) == nil
		return known, answered
	}
	if known, answered := ask(contract.NodeWorkflowID(node)); answered && known.Status != need.Fingerprint.Status {
		w.schedule(node, wake.Refresh)
	}
	if need.Step.Procedure == "" {
		return
	}
	if known, answered := ask(contract.WorkID(node)); answered && known.Step != need.Fingerprint.Step {
		w.schedule(node, wake.RecheckChild)
	}
}
