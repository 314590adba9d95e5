package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/workflows/contract"
)

// guard is something in the source that keeps a rule, and a story that breaks the rule without it.
// Where several layers keep the same rule, all of them go.
type guard struct {
	name, rule string
	cuts       []cut
	story      func(c *checked, m *dev.Machine)
}

type cut struct{ file, text, instead string }

var guards = []guard{
	{"a new boot closes the gate", "served unverified", []cut{
		{"internal/node/plan/reconcile.go", `s.Record.VerifiedBoot == "" || s.Record.VerifiedBoot == s.boot():`, "true:"},
	}, func(c *checked, m *dev.Machine) { c.try(m.Reboot()) }},

	{"a finding holds its node", "fault missed", []cut{
		{"internal/node/plan/faults.go", "case s.admits(f):", "case false:"},
	}, func(c *checked, m *dev.Machine) { c.inject(m, deadService) }},

	{"a cure needs evidence", "released while faulty", []cut{
		{"internal/node/plan/inspection.go", "if stateOf(h) == cured {", "if true {"},
	}, func(c *checked, m *dev.Machine) { c.inject(m, damagedFiles) }},

	{"a reset run applies nothing", "released while faulty", []cut{
		{"internal/temporal/task/task.go", "if !activity.IsActivity(ctx) ||", "if true ||"},
		{"internal/node/plan/commands.go", "return o.ID == order.ID", "return false"},
		{"internal/node/plan/commands.go", "!order.SentAfter.IsZero() &&", "false &&"},
	}, resetToAnOldClear},

	{"a terminated run is started again", "stranded", []cut{
		{"internal/temporal/wake/wake.go", "(call < Audit || !t.settled())", "call < Audit"},
	}, terminateWhileNothingChanges},

	{"the budget has a limit", "budget exceeded", []cut{
		{"internal/pool/budget/budget.go", "room := len(status.Slots)+len(together) <= limit", "room := true"},
	}, func(c *checked, m *dev.Machine) {
		other := c.join("b")
		_ = other != nil && c.untilSettled(other) && c.inject(m, lostGPU) && c.inject(other, lostGPU) && c.untilSettled(other)
	}},

	{"a reboot is for one boot, and runs once", "rebooted without cause", []cut{
		{"internal/node/plan/attempt.go", "a.CommandEnded = true // the agent went down", "// the agent went down"},
		{"internal/node/plan/attempt.go", "lapsed || (a.InCluster", "(a.InCluster"},
		{"activities/host/run.go", `"repair/"+in.Attempt`, `"repair/"+in.Attempt+h.journal.BootID`},
		{"activities/host/run.go", "case in.BootID != h.journal.BootID:", "case false:"},
		{"activities/host/run.go", "if !in.EvenIfHealthy {", "if false {"},
	}, loseTheAnswerToAReboot},

	{"a host with an auth token is not enrolled", "enrolled twice", []cut{
		{"activities/host/enroll.go", `case variables[service.AuthTokenKey] != "":`, `case variables["absent"] != "":`},
		{"activities/registry/enrollment.go", "err := c.call(ctx, http.MethodDelete", "err, _ := error(nil), c.call(ctx, http.MethodGet"},
	}, func(c *checked, m *dev.Machine) { c.rejoin(m) }},

	{"a patch names the resourceVersion", "foreign mark changed", []cut{
		{"internal/kube/edit/store.go", "= node.UID, node.ResourceVersion", `= node.UID, ""`},
		{"internal/kube/edit/store.go", `json:"resourceVersion"`, `json:"resourceVersion,omitempty"`},
	}, meddleDuringReboots},

	{"a token is sealed to its agent", "secret leaked", []cut{
		{"internal/temporal/seal/seal.go", "return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), info(node, tokenID), []byte(secret))", "_ = key\nreturn []byte(secret), nil"},
		{"internal/temporal/seal/seal.go", `return "", errors.New("the token was not sealed to this agent's present key")`, "return string(sealed), errors.Join()"},
	}, func(*checked, *dev.Machine) {}},
}

// without returns the files that the guard's removal changes, by their absolute paths.
func (g guard) without(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, cut := range g.cuts {
		path, err := filepath.Abs(filepath.Join("..", cut.file))
		source, readErr := os.ReadFile(path)
		if err != nil || readErr != nil || strings.Count(string(source), cut.text) != 1 {
			t.Fatalf("%s: %s does not have %q exactly once; bring the cut up to date", g.name, cut.file, cut.text)
		}
		if files[path] == "" {
			files[path] = string(source)
		}
		files[path] = strings.Replace(files[path], cut.text, cut.instead, 1)
	}
	return files
}

// make guards runs the stories. This keeps their cuts from going stale in between.
func TestEveryGuardIsStillWhereItsCutExpectsIt(t *testing.T) {
	for _, g := range guards {
		g.without(t)
	}
}

func (g guard) play(f *fixture, wait time.Duration) []dev.Violation {
	f.startController()
	c := f.check(dev.Bounds{Budget: 1, Patience: wait, Registry: dev.StartRegistry()})
	if m := c.join("a"); m != nil && c.untilSettled(m) {
		f.awaitClosed(m.Name())
		g.story(c, m)
		c.untilSettled(m)
	}
	return c.verdict()
}

func resetToAnOldClear(c *checked, m *dev.Machine) {
	id := contract.NodeWorkflowID(m.Name())
	c.inject(m, failedTest)
	c.awaitStatus(m.Name(), loopback)
	c.checker.Mended(m.Name())
	c.signal(m.Name(), contract.Clear)
	c.untilSettled(m)
	c.awaitClosed(m.Name())
	old := c.Temporal.GetWorkflow(c.ctx, id, "").GetRunID()

	c.inject(m, failedTest)
	c.awaitStatus(m.Name(), loopback)
	c.must(c.reset(id, old, func(eventID int64) bool { return eventID <= 5 }))
	if c.until(func() bool {
		return c.history(id, "")[0].GetWorkflowExecutionStartedEventAttributes().GetContinuedExecutionRunId() != ""
	}) {
		c.cure(m, failedTest)
	}
}

func terminateWhileNothingChanges(c *checked, m *dev.Machine) {
	resume := m.PauseAgent()
	c.must(c.editNode(m.Name(), func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: gate, Effect: corev1.TaintEffectNoSchedule})
	}))
	c.awaitStatus(m.Name(), "waiting for the agent")
	terminateNode(c.fixture, m)
	c.awaitClosed(m.Name())
	resume()
}

func loseTheAnswerToAReboot(c *checked, m *dev.Machine) {
	proceed := c.block(m, reboot)
	c.inject(m, lostGPU)
	c.awaitOperation(m, reboot)
	m.KillAgent()
	proceed()
}

func meddleDuringReboots(c *checked, m *dev.Machine) {
	for range 3 {
		over := make(chan struct{})
		go func() {
			defer close(over)
			_ = c.try(m.Reboot()) && c.untilSettled(m)
		}()
		for value, going := 1, true; going; value++ {
			select {
			case <-over:
				going = false
			case <-time.After(20 * time.Millisecond):
				c.meddle(m, value)
			}
		}
	}
}
