//go:build upgrade

package tests

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// lastRelease is the commit whose open runs, records and agents must work with this one.
const lastRelease = "7ba80f700ed7d644663988fb80951122d344d135"

func buildLastRelease(t testing.TB) string {
	if exec.Command("git", "cat-file", "-e", lastRelease+"^{commit}").Run() != nil {
		t.Fatalf("this clone lacks the last release; fetch it with: git fetch --depth=1 origin %s", lastRelease)
	}
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", `git -C .. archive "$1" | tar -x -C "$2"; cd "$2"; go build -o gpuward .`, "sh", lastRelease, dir)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("cannot build commit %s: %v\n%s", lastRelease, err, output)
	}
	return filepath.Join(dir, "gpuward")
}

// openWork has a story for each kind of wait. It leaves a node waiting, and returns what ends the wait and checks the outcome.
var openWork = map[string]func(w *world) (finish func()){
	"approval": func(w *world) func() {
		m := w.poolWithMachine(`{}`)
		w.runPod(m.Name(), "training", 8, ``)
		w.must(m.Xid(0, 79))
		w.awaitStatus(m.Name(), "waits for approve")
		return func() {
			w.apply(m.Name(), contract.Approve, contract.Command{By: "ana"})
			w.awaitRecovery(m, reboot, dev.Start)
		}
	},
	"command-and-slot": func(w *world) func() {
		running, queued := w.poolWithMachine(`{budget: {max: 1}, repair: {ladder: [{action: reinstall}]}}`), w.machine("queued")
		proceed := w.block(running, reinstall)
		w.must(running.Break(reinstall))
		w.awaitOperation(running, reinstall)
		w.must(queued.Break(reinstall))
		w.awaitStatus(queued.Name(), "waits for a slot")
		return func() {
			proceed()
			w.awaitRecovery(running, reinstall)
			w.awaitRecovery(queued, reinstall)
		}
	},
	"job": func(w *world) func() {
		m := w.poolWithMachine(`{repair: {` + drainingRestart + `, drain: {rules: [{mode: Finish}]}}}`)
		w.runPod(m.Name(), "training", 8, ``)
		w.must(m.Break(restart))
		w.awaitStatus(m.Name(), "letting jobs finish", "training")
		return func() {
			w.must(w.Kube.Delete(w.ctx, w.pod("training")))
			w.awaitRecovery(m, restart)
		}
	},
	"drain": func(w *world) func() {
		m := w.poolWithMachine(`{repair: {` + drainingRestart + `}}`)
		w.runPod(m.Name(), "database", 1, `labels: {guarded: "yes"}`)
		w.guardPods()
		w.must(m.Break(restart))
		w.awaitStatus(m.Name(), "draining", "database")
		return func() {
			w.patch(w.pod("database"), `{metadata: {labels: {guarded: null}}}`)
			w.awaitRecovery(m, restart)
		}
	},
	"window": func(w *world) func() {
		m := w.poolWithMachine(`{repair: {windows: [{start: "` + time.Now().UTC().Add(3*time.Hour).Format("15:04") + `", duration: 1h}]}}`)
		w.must(m.Break(reinstall))
		w.awaitStatus(m.Name(), "maintenance window")
		return func() {
			w.changePool(`{repair: {windows: null}}`)
			w.awaitRecovery(m, restart, reinstall)
		}
	},
	"reboot": func(w *world) func() {
		m := w.poolWithMachine(`{repair: {ladder: [{action: reboot, approval: false}]}}`)
		m.StayDown(true)
		w.must(m.Xid(0, 79))
		w.awaitHolds(m.Name(), "xid-79/"+m.Address(0), "not-ready")
		return func() {
			m.StayDown(false)
			w.must(m.Reboot())
			w.awaitRecovery(m, reboot, dev.Start)
		}
	},
	"agent-and-caller": func(w *world) func() {
		m := w.poolWithMachine(`{}`)
		m.KillAgent()
		request := w.start("", contract.WorkflowReboot, m.Name())
		w.awaitStatus(m.Name(), "waiting for the agent")
		return func() {
			w.must(m.StartAgent())
			equal(w.t, "the caller's outcome", w.outcome(request).Result, contract.Ready)
		}
	},
	"pause": func(w *world) func() {
		m := w.poolWithMachine(`{}`)
		w.operate("pause", m.Name())
		w.must(m.Break(restart))
		w.awaitStatus(m.Name(), "paused", "service")
		return func() {
			w.apply(m.Name(), contract.Resume, contract.Command{})
			w.awaitRecovery(m, restart)
		}
	},
	"person": func(w *world) func() {
		m := w.poolWithMachine(`{repair: {ladder: [{action: restart}]}}`)
		w.must(m.Break(dev.Incurable))
		w.awaitStatus(m.Name(), "the ladder is spent")
		return func() {
			w.must(m.Heal())
			w.awaitRecovery(m, restart)
		}
	},
	"proof": func(w *world) func() {
		w.createPool(`{agent: None, proof: {after: [Enrollment], namespace: ` + w.id + `, job: {template: {spec: {containers: [{name: c, image: c}]}}}}}`)
		var passed atomic.Bool
		kubelet := w.register(w.registration("a"))
		kubelet.OnJob(func(*corev1.Pod) dev.JobResult {
			return map[bool]dev.JobResult{false: dev.JobRuns, true: dev.JobSucceeds}[passed.Load()]
		})
		w.awaitStatus(kubelet.Name(), "waiting for Job")
		return func() {
			passed.Store(true)
			w.awaitServing(kubelet.Name())
		}
	},
	"certification": func(w *world) func() {
		w.createPool(`{agent: None}`)
		name := w.bare("a").Name()
		w.publish(w.failed("first", 10, name))
		w.awaitStatus(name, loopback)
		return func() {
			w.publish(w.passed("second", 20, name))
			w.awaitServing(name)
		}
	},
	"maintenance": func(w *world) func() {
		m := w.poolWithMachine(`{}`)
		w.operate("maintenance", "begin", m.Name())
		return func() { contains(w.t, "the end", w.operate("maintenance", "end", m.Name()), "in service") }
	},
}

// finishedWork has stories that end before the upgrade. They are there for their histories.
var finishedWork = map[string]func(w *world){
	"climb": func(w *world) {
		m := w.poolWithMachine(`{}`)
		w.must(m.Break(rollback))
		w.awaitRecovery(m, restart, reinstall, rollback)
	},
	"xid-79":          func(w *world) { openWork["approval"](w)() },
	"end-maintenance": func(w *world) { openWork["maintenance"](w)() },
	"let-go": func(w *world) {
		openWork["certification"](w)
		w.relabel(w.id+"-a", `{`+v1alpha1.LabelManaged+`: "false"}`)
		w.awaitUnmarked(w.id + "-a")
	},
}

func TestWorkThatTheLastReleaseLeftOpenEndsAfterAnUpgrade(t *testing.T) {
	site := aloneWith(t, buildLastRelease(t), dev.Servers{Scheduler: true, ControllerManager: true})
	site.must(site.installNVCRE())
	site.startController()
	finishers := map[string]func(){}
	for _, name := range slices.Sorted(maps.Keys(openWork)) {
		w := newWorld(t, site.site)
		finishers[name] = openWork[name](w)
		w.recordAs("open-" + name)
	}
	for name, play := range finishedWork {
		if *recordInto != "" {
			w := newWorld(t, site.site)
			play(w)
			w.awaitClosed(w.id + "-a")
			w.recordAs(name)
		}
	}

	site.Upgrade(binary) // the hosts keep their agents
	site.restartController()
	for name, finish := range finishers {
		t.Log("finishing", name)
		finish()
	}
	for _, run := range site.runs() {
		site.await(run.Execution.WorkflowId+" has closed", func() bool { return !site.open(run.Execution.WorkflowId) })
		for _, event := range site.history(run.Execution.WorkflowId, run.Execution.RunId) {
			failure := event.GetWorkflowTaskFailedEventAttributes()
			if failure.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR || event.GetWorkflowExecutionFailedEventAttributes() != nil {
				t.Errorf("%s: %v", run.Execution.WorkflowId, event)
			}
		}
	}
}

// recordAs saves the newest run of each type that the world's nodes have had, if histories are being recorded.
func (w *world) recordAs(story string) {
	if *recordInto == "" {
		return
	}
	saved := map[string]bool{}
	for _, run := range w.runs() {
		_, node, _ := strings.Cut(run.Execution.WorkflowId, "/"+w.id+"-")
		if name := fmt.Sprintf("%.7s-%s-%s-%s", lastRelease, story, node, run.Type.Name); node != "" && !saved[name] {
			saved[name] = true
			w.must(writeHistory(name, &historypb.History{Events: w.history(run.Execution.WorkflowId, run.Execution.RunId)}))
		}
	}
}

func BenchmarkHistoryEventsOfTheLastRelease(b *testing.B) { countHistoryEvents(b, buildLastRelease(b)) }
