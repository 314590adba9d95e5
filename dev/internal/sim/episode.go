package sim

import (
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev/internal/checker"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/temporal/wake"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	fleetSize, fleetBudget = 6, 2
	// patience is how long the fleet gets to recover once the accidents have ended.
	patience = 12 * time.Hour
)

// fleetPool has the budget, the breaker and drains on. Each round's faults are new ones, so none counts as a repeat.
var fleetPool = fmt.Sprintf(`{verification: {gpus: %d}, budget: {max: %d, maxNeedsHuman: 100%%},
  faults: {repeatWindow: 1m, conditions: [{type: Broken, for: 0s, action: human}]},
  repair: {drain: {rules: [{podSelector: {matchLabels: {kind: job}}, mode: Finish}]}, ladder: [{action: restart},
    {action: reinstall}, {action: rollback}, {action: reset-gpu, for: [GPU], approval: false}, {action: reboot, for: [GPU]}]}}`,
	gpusPerHost, fleetBudget)

// episode is a fresh fleet that goes through rounds. In each, some nodes get a fault, accidents happen while gpuward
// works, and then a person does what gpuward asks for until all nodes serve.
type episode struct {
	w       *world
	random  *rand.Rand
	workers []*worker
	checker *checker.Checker
	// stormy is true while accidents happen. The checker's patience runs only in the calm, whose time is counted here.
	stormy       bool
	calm         time.Time
	temporalDown bool
	// mend has, for each node, a person's work on its lasting fault, and approvals the reboots that it may have.
	mend      map[*node]func()
	approvals map[*node]int

	counts   map[string]int
	writes   hash.Hash64
	failures []string
}

func newEpisode(seed, index uint64) (*episode, error) {
	w, err := newWorld(fleetPool)
	if err != nil {
		return nil, err
	}
	e := &episode{
		w: w, random: rand.New(rand.NewPCG(seed, index)), writes: fnv.New64(),
		mend: map[*node]func(){}, approvals: map[*node]int{}, counts: map[string]int{},
	}
	e.checker = checker.New(checker.Bounds{Budget: fleetBudget, Patience: patience, Now: func() time.Time { return e.calm }})
	w.fail = func(format string, args ...any) {
		e.failures = append(e.failures, w.now.Format(time.DateTime+" ")+fmt.Sprintf(format, args...))
	}
	w.onWrite = func(n *node) {
		_, _ = io.WriteString(e.writes, n.object.Annotations[v1alpha1.AnnotationRecord]) // a hash never fails
		e.checker.See(n.object)
	}
	w.onHold = func(n *node, need wake.Need) { e.workers[slices.Index(w.nodes, n)].wake(need) }
	for i := range fleetSize {
		n := w.join(fmt.Sprint("gpu-", i))
		n.host.onCommand = func(action v1alpha1.Action) { e.checkCommand(n, action) }
		e.checker.Add(n.host)
		e.workers = append(e.workers, &worker{node: n, episode: e})
	}
	e.recover()
	return e, nil
}

func (e *episode) chance(oneIn int) bool { return e.random.IntN(oneIn) == 0 }

func (e *episode) upTo(limit time.Duration) time.Duration {
	return time.Duration(e.random.Int64N(int64(limit))).Truncate(time.Millisecond)
}

// checkCommand adds the rules that need the pods and the person, which the checker does not see.
func (e *episode) checkCommand(n *node, action v1alpha1.Action) {
	e.counts["commands: "+string(action)]++
	if ladder.TraitsOf(action).Severe && slices.ContainsFunc(n.pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
		e.w.fail("not drained: %s has pods at its %s", n.name(), action)
	}
	if action == v1alpha1.ActionReboot {
		e.approvals[n]--
		e.w.after(commandTime+2*time.Second, e.checker.CheckHosts)
	}
	if e.approvals[n] < 0 {
		e.w.fail("not approved: %s is rebooted", n.name())
	}
}

// problems are the rules that have been broken.
func (e *episode) problems() []string {
	problems := slices.Clone(e.failures)
	for _, v := range e.checker.Violations() {
		problems = append(problems, fmt.Sprintf("%s: %s: %s", v.Rule, v.Node, v.Detail))
	}
	return problems
}

// playRound gives up to limit nodes a fault, and returns how many.
func (e *episode) playRound(limit int) (faults int) {
	w := e.w
	e.stormy = true
	storm := e.upTo(time.Hour) + time.Minute
	faults = min(limit, 1+e.random.IntN(fleetSize))
	for _, i := range e.random.Perm(fleetSize)[:faults] {
		e.inject(w.nodes[i])
	}
	e.weather(storm, func() {})
	e.stormy = false
	e.recover()
	if e.chance(3) {
		e.rollOut()
	}
	if e.chance(4) {
		e.flap(w.nodes[e.random.IntN(fleetSize)])
	}
	return faults
}

// weather lets accidents happen for a time. Each is called between the person's visits.
func (e *episode) weather(storm time.Duration, each func()) {
	w := e.w
	end := w.now.Add(storm)
	for range e.random.IntN(8) {
		// Most work is over within minutes, so most accidents come early.
		delay := e.upTo(min(storm, time.Minute<<e.random.IntN(7)))
		accident := accidents[e.random.IntN(len(accidents))]
		w.after(delay, func() {
			e.counts["accidents: "+accident.name]++
			end = slices.MaxFunc([]time.Time{end, w.now.Add(accident.happen(e, e.workers[e.random.IntN(fleetSize)]))}, time.Time.Compare)
		})
	}
	for w.now.Before(end) {
		each()
		w.runUntil(w.now.Add(max(time.Minute, (end.Sub(w.now) / 8).Truncate(time.Second))))
		e.attend()
	}
}

// flap has a fault come and go on a fleet at rest. The node may be released only until the fault's third return.
func (e *episode) flap(n *node) {
	w := e.w
	e.counts["faults that come and go"]++
	w.annotatePool(v1alpha1.AnnotationBreakerReset, w.now.String())
	for returns := range 4 + e.random.IntN(4) {
		for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse} {
			n.setCondition("Broken", status)
			w.runUntil(w.now.Add(time.Minute + e.upTo(5*time.Minute)))
		}
		if serves := e.checker.Settled(n.name()); serves != (returns < 3) && len(e.problems()) == 0 {
			w.fail("flapping misjudged: after %d returns of its fault, that %s serves is %t", returns, n.name(), serves)
		}
		if e.chance(4) {
			n.replace()
		}
	}
	e.recover()
}

// recover lets time pass until every node serves, or a rule is broken.
func (e *episode) recover() {
	const pause = 5 * time.Minute
	w := e.w
	unsettled := func(n *node) bool { return !e.checker.Settled(n.name()) }
	for len(e.problems()) == 0 && slices.ContainsFunc(w.nodes, unsettled) {
		e.attend()
		w.runUntil(w.now.Add(pause))
		e.calm = e.calm.Add(pause)
		e.checker.CheckHosts()
	}
	w.runUntil(w.now.Add(2*maxSkew + 2*time.Hour)) // longer than a relapse takes, by any clock
}

// attend is the person on call, who approves, resets the breaker, and mends what gpuward cannot.
func (e *episode) attend() {
	w := e.w
	if w.controllerDown || e.temporalDown {
		return
	}
	if budget.BreakerOpen(w.pool) {
		e.counts["breaker resets"]++
		w.annotatePool(v1alpha1.AnnotationBreakerReset, w.now.String())
	}
	for _, worker := range e.workers {
		n := worker.node
		if worker.step.WaitingFor == task.Approval {
			seen := n.update(plan.Run{}, nil).Seen
			if n.command(plan.Run{}, task.OperatorCommand{ID: w.now.String(), Name: contract.Approve, Seen: seen}).Answer.Applied {
				e.approvals[n]++
			}
		}
		if worker.step.Final && worker.step.Do == task.Wait {
			e.help(n)
		}
	}
}

// help mends a lasting fault. For another it grants a new round, but only if a power cut has cost the node a rung.
func (e *episode) help(n *node) {
	switch mend := e.mend[n]; {
	case mend != nil:
		delete(e.mend, n)
		e.checker.Mended(n.name())
		mend()
	case n.object.Annotations[v1alpha1.AnnotationReport] != "": // it was withdrawn as the record was lost, and is back
		e.counts["reports withdrawn twice"]++
		n.host.withdrawReport()
	case n.hasFailedWork():
		e.counts["planned work that failed"]++
		clearing := task.OperatorCommand{ID: n.now.String(), Name: contract.Clear, Command: contract.Command{Hold: string(record.Planned)}}
		clearing.Seen = n.update(plan.Run{}, nil).Seen
		n.command(plan.Run{}, clearing)
	case n.host.cutShort:
		n.host.cutShort = false
		e.counts["rounds granted after a power cut"]++
		request := task.ManualRequest{Procedure: contract.WorkflowRepair, Caller: task.Caller{Run: n.now.String()}}
		n.update(plan.Run{}, func(s *plan.NodeState) error { return s.SubmitRequest(request) })
	}
}
