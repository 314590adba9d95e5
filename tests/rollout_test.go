package tests

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/starters/request"
	"github.com/gpuward/gpuward/workflows/contract"
)

func (f *fixture) awaitRollout(name string, wanted func(contract.RolloutStatus) bool) (s contract.RolloutStatus) {
	f.t.Helper()
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the last status: %+v", s)
		}
	}()
	f.await("rollout "+name+" has come far enough", func() bool {
		s, _ = request.RolloutStatus(f.ctx, f.Temporal, name)
		return wanted(s)
	})
	return s
}

func inState(state contract.RolloutState) func(contract.RolloutStatus) bool {
	return func(s contract.RolloutStatus) bool { return s.State == state }
}

func TestAHealthyNodeIsRebootedOrResetInItsTurn(t *testing.T) {
	f := common(t)
	f.createPool(`{budget: {max: 1}}`)
	a, b := f.machine("a"), f.machine("b")
	f.runPod(a.Name(), "training", 8, ``)
	contains(t, "a node that has the version", f.operate("reboot", a.Name(), "--expect", "kernel=6.8"), "skipped")
	f.refused("it must look like kernel=6.8.1", "reboot", a.Name(), "--expect", "bios=1")

	finish := f.block(a, reboot)
	f.operate("reboot", a.Name(), "--wait=false", "--by", "ana", "--reason", "a new kernel")
	f.awaitOperation(a, reboot)
	equal(t, "pods at the reboot", len(f.pods(nil)), 0)
	f.refused("has yet to end", "reset", a.Name())
	second, err := request.Start(f.ctx, f.Temporal, contract.WorkflowMaintenance, b.Name(), "ana", contract.Request{Node: b.Name(), Action: "reset-gpu"})
	f.must(err)
	f.awaitStatus(b.Name(), "waits for a slot")
	equal(t, "a node is tainted before its turn", f.tainted(b.Name(), quarantine), false)
	finish()
	contains(t, "the outcome", f.outcome(second).Message, "the planned reset-gpu is done")
	f.awaitAll(2, "serve", serving)
	equal(t, "the commands", [][]v1alpha1.Action{a.Operations(), b.Operations()}, [][]v1alpha1.Action{{reboot, dev.Start}, {resetGPU}})

	f.refused("the driver is 570.86.15, and should be 580", "reset", b.Name(), "--expect", "driver=580")
	equal(t, "the phase of work that has failed", phaseOf(f.node(b.Name())), v1alpha1.PhaseNeedsHuman)
	f.operate("clear", b.Name())
	f.awaitServing(b.Name())
}

func TestARolloutStopsAtABadCanaryAndIsUndone(t *testing.T) {
	f := common(t)
	f.createPool(`{repair: {ladder: [{action: restart, approval: true}]}}`)
	log := filepath.Join(t.TempDir(), "log")
	note := func(what string) []string { return []string{"sh", "-c", `echo "$1 $GPUWARD_NODE" >>"$0"`, log, what} }
	hardware := dev.Hardware{Config: map[string]any{"operations": []any{map[string]any{
		"name": "firmware", "command": note("new"), "undo": note("old"), "reboot": true,
	}}}}
	busy, canary := f.boot(f.registration("a"), hardware), f.boot(f.registration("b"), hardware)
	f.awaitAll(2, "serve", serving)
	f.runPod(busy.Name(), "training", 8, ``)
	start := []string{"rollout", "start", f.id, "-l", "pool=" + f.id, "--soak", "1h", "--action"}
	f.refused(`"repaint" is no action`, append(start, "repaint")...)
	f.refused("are more than the budget", append(start, "firmware", "--group-by", "pool")...)
	preview := strings.Join(strings.Fields(f.operate(append(start, "firmware", "--dry-run")...)), " ")
	contains(t, "the preview", preview, "1 (canary) "+canary.Name()+" - 2 "+busy.Name()+" "+f.id+"/training")

	f.operate(append(start, "firmware")...)
	f.awaitRollout(f.id, func(s contract.RolloutStatus) bool { return strings.Contains(s.Doing, "the canaries serve until") })
	contains(t, "the status", f.operate("rollout", "status", f.id), "###############---------------] 50%", "Time left")
	contains(t, "the web UI", f.details(contract.RolloutID(f.id)), "1 done", "Time left")
	f.must(canary.Break(restart))
	f.awaitEvent(f.id, "RolloutPaused", "the canary "+canary.Name()+" has failed")
	contains(t, "what waits for a person", f.operate("status", "-l", "pool="+f.id), "gpuward rollout status "+f.id)

	f.operate("rollout", "undo", f.id)
	equal(t, "nodes that are undone", f.awaitRollout(f.id, inState(contract.RolloutUndone)).Done, 1)
	f.awaitRecovery(canary, reboot, dev.Start, reboot, dev.Start)
	equal(t, "the operations", readFile(t, log), fmt.Sprintf("new %s\nold %[1]s\n", canary.Name()))
	equal(t, "the job", f.pod("training").Status.Phase, corev1.PodRunning)
	equal(t, "matters that are left", len(f.pool().Status.Matters), 0)
}

func TestARolloutThatIsStruckDoesNoNodeTwiceAndKeepsRacksTogether(t *testing.T) {
	f := own(t, dev.Servers{})
	turn := make(chan struct{})
	hook := f.serveHook(func(call contract.HookCall) error {
		select {
		case <-turn:
		case <-t.Context().Done():
		}
		return f.Kubelets.Node(call.Node).Reboot(f.ctx, call.Attempt)
	})
	f.fleet(7)
	node := func(i int) string { return fmt.Sprint(f.id, "-", i) }
	for i := range 7 {
		f.patch(f.node(node(i)), fmt.Sprintf(`{metadata: {labels: {rack: r%d}}, spec: {unschedulable: %t}}`, i/2, i == 6))
	}
	f.createPool(hookedPool(hook, `name: flash, timeout: 1m`, `budget: {max: 3},`))
	f.awaitAll(7, "are adopted", serving)
	id := contract.RolloutID(f.id)
	start := func() {
		_, err := f.cli("workflow", "start", "--task-queue", "gpuward", "--type", "Rollout", "-w", id,
			"--input", `{"selector": "pool=`+f.id+`", "action": "flash", "groupBy": "rack"}`)
		f.must(err)
	}
	held := func(nodes ...int) {
		f.await(fmt.Sprint("only these are held: ", nodes), func() bool {
			return !slices.ContainsFunc([]int{0, 1, 2, 3, 4, 5}, func(i int) bool { return f.tainted(node(i), quarantine) != slices.Contains(nodes, i) })
		})
	}
	start()
	held(0, 1)
	turn <- struct{}{}
	turn <- struct{}{}
	next, last := 2, 4 // both racks are queued at once, and either may get the slots
	f.await("another rack has begun", func() bool {
		next, last = last, next
		return f.tainted(node(next), quarantine)
	})
	held(next, next+1)
	f.await("the last rack is queued", func() bool { return f.record(node(last)).Work.Open() && f.record(node(last+1)).Work.Open() })
	f.must(f.Temporal.TerminateWorkflow(f.ctx, id, "", "a test"))
	close(turn)
	f.awaitNote(node(last), "WorkNotDone", "its rollout has stopped")
	held()
	equal(t, "calls after the termination", len(hook.seen()), 4)

	f.operate("pause", "--pool", f.id)
	start()
	f.awaitRollout(f.id, func(s contract.RolloutStatus) bool { return strings.Contains(s.Doing, "is paused") })
	_, err := f.cli("workflow", "signal", "-w", id, "--name", "pause")
	f.must(err)
	f.restartController()
	f.operate("resume", "--pool", f.id)
	f.operate("rollout", "resume", f.id)
	s := f.awaitRollout(f.id, inState(contract.RolloutDone))
	equal(t, "the counts", s.RolloutCounts, contract.RolloutCounts{Total: 7, Done: 6, LeftOut: 1})
	f.refused("no node has a change that can be taken back", "rollout", "undo", f.id)
	_, err = f.cli("workflow", "reset", "-w", id, "--type", "FirstWorkflowTask", "--reason", "a test")
	f.must(err)
	contains(t, "a run that was reset", fmt.Sprint(f.Temporal.GetWorkflow(f.ctx, id, "").Get(f.ctx, nil)), "start the same name again")
	equal(t, "calls in all", len(hook.seen()), 6)
}

func TestANoticeLetsJobsRunUntilTheDrainAndAMaintenanceCanTakeTurns(t *testing.T) {
	f := common(t)
	f.createPool(`{agent: None, budget: {max: 1}, maintenance: {notices: [{preset: GKE}]}}`)
	a, b := f.bare("a").Name(), f.bare("b").Name()
	f.runPod(a, "training", 8, ``)
	announce := func(value string) {
		f.patch(f.node(a), `{metadata: {labels: {cloud.google.com/scheduled-maintenance-time: `+value+`}}}`)
	}
	announce(fmt.Sprintf(`"%d"`, time.Now().Add(30*time.Minute).Unix()))
	f.awaitStatus(a, "letting jobs finish", "training")
	announce(fmt.Sprintf(`"%d"`, time.Now().Add(5*time.Minute).Unix()))
	f.awaitStatus(a, "waiting until that notice ends")
	equal(t, "pods", len(f.pods(nil)), 0)
	announce("null")
	f.awaitServing(a)

	f.refused("--within-budget has them take turns", "maintenance", "begin", "-l", "pool="+f.id)
	f.operate("maintenance", "begin", a, "--within-budget")
	f.awaitWaitsFor(a, task.MaintenanceEnd)
	f.operate("maintenance", "begin", b, "--within-budget")
	f.await("the second has queued", func() bool { return f.pool().Status.Budget.Waiting == 1 })
	contains(t, "the status", f.operate("status", "-l", "pool="+f.id, "-o", "wide"), "the maintenance waits for a slot")
	equal(t, "it is tainted before its turn", f.tainted(b, quarantine), false)
	f.operate("maintenance", "end", a)
	f.awaitWaitsFor(b, task.MaintenanceEnd)
}

// BenchmarkRollout has hosts that boot at once. The share of slots in use leaves out the waves that grow, and the last one.
func BenchmarkRollout(b *testing.B) {
	const slots = 20
	var firstCost float64
	for _, size := range []int{100, 1000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			c := newCrowd(b, size, 0)
			hook := c.serveHook(func(call contract.HookCall) error { return c.postBoot(call.Node, newBoot()) })
			c.start()
			c.changePool(hookedPool(hook, `timeout: 5m`, fmt.Sprintf(`budget: {max: %d},`, slots)))
			before, began := c.usage(), time.Now()
			run, err := request.StartRollout(c.ctx, c.Temporal, c.id, contract.Rollout{Selector: "pool=" + c.id, Action: "hook"})
			c.must(err)
			var inUse, looks int32
			for len(hook.seen()) < size-slots && sleep.For(c.ctx, 100*time.Millisecond) {
				if len(hook.seen()) > 2*slots {
					inUse, looks = inUse+c.pool().Status.Budget.InUse, looks+1
				}
			}
			c.must(run.Get(c.ctx, nil))
			cost := float64((c.usage().cpu - before.cpu).Milliseconds()) / float64(size)
			firstCost = cmp.Or(firstCost, cost)
			b.ReportMetric(float64(inUse)/float64(looks)/slots*100, "slots-in-use-%")
			b.ReportMetric(cost, "cpu-ms/node")
			b.ReportMetric(cost/firstCost, "x-cpu/node")
			b.ReportMetric(float64(size)/time.Since(began).Seconds(), "nodes/s")
			b.ReportMetric(float64(len(c.history(run.GetID(), ""))), "history-events")
		})
	}
}
