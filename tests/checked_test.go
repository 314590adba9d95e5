package tests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// unattendedPool lets every rung run without approval, and treats each fault as a new one.
const unattendedPool = `{admission: null, verification: {gpus: 8, flapLimit: 20}, 
  breaker: {disabled: true}, budget: {max: %d, maxNeedsHuman: 100%%},
  faults: {repeatWindow: 1ms, flapWindow: 0s, conditions: [{type: HardwareFault, for: 0s, action: human}]},
  repair: {relapseWindow: 1ms, ladder: [{action: restart}, {action: reinstall}, {action: rollback},
    {action: reset-gpu, for: [GPU], approval: false}, {action: reboot, for: [GPU], approval: false}]}}`

// checked is a fixture under the checker. Its methods outlast outages and may be called from any goroutine.
// The first error or violation ends ctx, and with it every wait.
type checked struct {
	*fixture
	checker  *dev.Checker
	registry *dev.Registry
	// hardware is what a new host is made of.
	hardware dev.Hardware
	ctx      context.Context
	end      context.CancelCauseFunc

	mu       sync.Mutex
	machines map[string]*dev.Machine
	counts   map[string]int
	results  int
}

var errViolated = errors.New("a rule was broken")

// check needs a controller, and creates the pool. A nil registry has the hosts enroll with none.
func (f *fixture) check(bounds dev.Bounds) *checked {
	c := &checked{fixture: f, checker: dev.NewChecker(bounds), registry: bounds.Registry, machines: map[string]*dev.Machine{}, counts: map[string]int{}}
	c.hardware.CheckInterval = 300 * time.Millisecond
	c.ctx, c.end = context.WithCancelCause(f.ctx)
	f.must(f.installNVCRE())
	f.createPool(fmt.Sprintf(unattendedPool, bounds.Budget))
	if c.registry != nil {
		f.t.Cleanup(c.registry.Close)
		f.setSetting("registry-url", c.registry.URL)
		f.setSetting("registry-token", c.registry.APIToken)
		f.changePool(`{registry: {timeout: 5s}}`)
		c.hardware.Redeem = c.registry.Redeem
	}
	var running sync.WaitGroup
	running.Go(func() { c.checker.Run(c.ctx, f.Kube, client.MatchingLabels{"pool": f.id}) })
	running.Go(func() {
		if c.until(func() bool { return len(c.checker.Violations()) > 0 }) {
			c.end(errViolated)
		}
	})
	f.t.Cleanup(func() {
		running.Wait()
		for _, m := range c.hosts() {
			if err := m.Stop(); err != nil && !f.t.Failed() {
				f.t.Errorf("host %s: %v", m.Name(), err)
			}
		}
	})
	return c
}

// try reports whether the run goes on.
func (c *checked) try(err error) bool {
	if err != nil {
		c.end(err)
	}
	return c.ctx.Err() == nil
}

func (c *checked) persist(call func() error) bool { return c.try(dev.Persist(c.ctx, call)) }

// until has no deadline of its own: the checker ends a wait for a node that is stuck.
func (c *checked) until(condition func() bool) bool {
	for c.ctx.Err() == nil && !condition() {
		sleep.For(c.ctx, 50*time.Millisecond)
	}
	return c.ctx.Err() == nil
}

func (c *checked) untilNode(m *dev.Machine, condition func(*corev1.Node) bool) bool {
	return c.until(func() bool {
		node := c.checker.Node(m.Name())
		return node != nil && condition(node)
	})
}

func (c *checked) untilSettled(m *dev.Machine) bool {
	return c.until(func() bool { return c.checker.Settled(m.Name()) })
}

// join returns nil if the run has ended.
func (c *checked) join(suffix string) (m *dev.Machine) {
	if c.persist(func() (err error) {
		m, err = c.AddMachine(c.ctx, c.registration(suffix), c.hardware)
		return err
	}); m != nil {
		c.checker.Add(m.Host)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.machines[m.Name()] = m
	}
	return m
}

func (c *checked) rejoin(m *dev.Machine) bool {
	return c.try(m.Rejoin(c.ctx)) && c.untilNode(m, func(node *corev1.Node) bool { return node.UID == m.Kubelet.UID() })
}

// strip takes all of gpuward's marks from the Node, as a sync tool might.
func (c *checked) strip(m *dev.Machine) bool {
	ours := func(key, _ string) bool { return strings.HasPrefix(key, "gpuward.io/") }
	return c.persist(func() error {
		return client.IgnoreNotFound(c.editNode(m.Name(), func(node *corev1.Node) {
			maps.DeleteFunc(node.Labels, ours)
			maps.DeleteFunc(node.Annotations, ours)
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return ours(t.Key, "") })
		}))
	})
}

func (c *checked) patchJSON(object client.Object, patch string) bool {
	return c.persist(func() error {
		return client.IgnoreNotFound(c.Kube.Patch(c.ctx, object, client.RawPatch(types.MergePatchType, []byte(patch))))
	})
}

func (c *checked) retire(m *dev.Machine) bool {
	c.mu.Lock()
	delete(c.machines, m.Name())
	c.mu.Unlock()
	c.checker.Retire(m.Name())
	return c.try(m.Stop()) && c.persist(func() error { return m.Kubelet.Delete(c.ctx) })
}

func (c *checked) hosts() (all []*dev.Machine) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.machines)) {
		all = append(all, c.machines[name])
	}
	return all
}

func (c *checked) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
}

// certify publishes a result that is newer than all before it.
func (c *checked) certify(m *dev.Machine, result func(name string, second int, nodes ...string) dev.Result) bool {
	c.mu.Lock()
	c.results++
	published := result(fmt.Sprint("run-", c.results), c.results, m.Name())
	c.mu.Unlock()
	return c.persist(func() error { return c.Results.Publish(c.ctx, published) })
}

// meddle changes a taint and the cordon, as another controller might.
func (c *checked) meddle(m *dev.Machine, value int) bool {
	return c.persist(func() error {
		return client.IgnoreNotFound(c.editNode(m.Name(), func(node *corev1.Node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == bareTaint })
			if node.Spec.Unschedulable = value%2 == 0; value%5 > 0 {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: bareTaint, Value: fmt.Sprint(value), Effect: corev1.TaintEffectNoSchedule})
			}
			node.Annotations = withEntry(node.Annotations, dev.MarksAnnotation, dev.ForeignMarks(node))
		}))
	})
}

func withEntry(all map[string]string, key, value string) map[string]string {
	with := map[string]string{}
	maps.Copy(with, all)
	with[key] = value
	return with
}

// verdict searches every history, and returns all that the checker has found. The servers must be up.
func (c *checked) verdict() []dev.Violation {
	c.t.Helper()
	if cause := context.Cause(c.ctx); cause != nil && !errors.Is(cause, errViolated) {
		c.t.Fatal(cause)
	}
	if c.ctx.Err() == nil && c.registry != nil {
		for _, run := range c.runs() {
			c.checker.Search("the history of "+run.Execution.WorkflowId, c.storedHistory(run.Execution.WorkflowId, run.Execution.RunId))
		}
	}
	return c.checker.Violations()
}

func (f *fixture) storedHistory(id, run string) (stored []byte) {
	for _, event := range f.history(id, run) {
		data, err := proto.Marshal(event)
		f.must(err)
		stored = append(stored, data...)
	}
	return stored
}

func (c *checked) mustPass() {
	c.t.Helper()
	for _, v := range c.verdict() {
		c.t.Errorf("%s: %s: %s", v.Rule, v.Node, v.Detail)
	}
	releases, peak := c.checker.Tally()
	c.t.Logf("%d releases were judged, and at most %d nodes were disrupted at once", releases, peak)
	for _, what := range slices.Sorted(maps.Keys(c.counts)) {
		c.t.Logf("%5d %s", c.counts[what], what)
	}
}
