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
var openWork = map[string]func(f *fixture) (finish func()){
	"approval": func(f *fixture) func() {
		m := f.poolWithMachine(`{}`)
		f.runPod(m.Name(), "training", 8, ``)
		f.must(m.Xid(0, 79))
		f.awaitStatus(m.Name(), "waits for approve")
		return func() {
			f.apply(m.Name(), contract.Approve, contract.Command{By: "ana"})
			f.awaitRecovery(m, reboot, dev.Start)
		}
	},
	"command-and-slot": func(f *fixture) func() {
		running, queued := f.poolWithMachine(`{budget: {max: 1}, repair: {ladder: [{action: reinstall}]}}`), f.machine("queued")
		proceed := f.block(running, reinstall)
		f.must(running.Break(reinstall))
		f.awaitOperation(running, reinstall)
		f.must(queued.Break(reinstall))
		f.awaitStatus(queued.Name(), "waits for a slot")
		return func() {
			proceed()
			f.awaitRecovery(running, reinstall)
			f.awaitRecovery(queued, reinstall)
		}
	},
	"job": func(f *fixture) func() {
		m := f.poolWithMachine(`{repair: {` + drainingRestart + `, drain: {rules: [{mode: Finish}]}}}`)
		f.runPod(m.Name(), "training", 8, ``)
		f.must(m.Break(restart))
		f.awaitStatus(m.Name(), "letting jobs finish", "training")
		return func() {
			f.must(f.Kube.Delete(f.ctx, f.pod("training")))
			f.awaitRecovery(m, restart)
		}
	},
	"drain": func(f *fixture) func() {
		m := f.poolWithMachine(`{repair: {` + drainingRestart + `}}`)
		f.runPod(m.Name(), "database", 1, `labels: {guarded: "yes"}`)
		f.guardPods()
		f.must(m.Break(restart))
		f.awaitStatus(m.Name(), "draining", "database")
		return func() {
			f.patch(f.pod("database"), `{metadata: {labels: {guarded: null}}}`)
			f.awaitRecovery(m, restart)
		}
	},
	"window": func(f *fixture) func() {
		m := f.poolWithMachine(`{repair: {windows: [{start: "` + time.Now().UTC().Add(3*time.Hour).Format("15:04") + `", duration: 1h}]}}`)
		f.must(m.Break(reinstall))
		f.awaitStatus(m.Name(), "maintenance window")
		return func() {
			f.changePool(`{repair: {windows: null}}`)
			f.awaitRecovery(m, restart, reinstall)
		}
	},
	"reboot": func(f *fixture) func() {
		m := f.poolWithMachine(`{repair: {ladder: [{action: reboot, approval: false}]}}`)
		m.StayDown(true)
		f.must(m.Xid(0, 79))
		f.awaitHolds(m.Name(), "xid-79/"+m.Address(0), "not-ready")
		return func() {
			m.StayDown(false)
			f.must(m.Reboot())
			f.awaitRecovery(m, reboot, dev.Start)
		}
	},
	"agent-and-caller": func(f *fixture) func() {
		m := f.poolWithMachine(`{}`)
		m.KillAgent()
		request := f.start("", contract.WorkflowReboot, m.Name())
		f.awaitStatus(m.Name(), "waiting for the agent")
		return func() {
			f.must(m.StartAgent())
			equal(f.t, "the caller's outcome", f.outcome(request).Result, contract.Ready)
		}
	},
	"pause": func(f *fixture) func() {
		m := f.poolWithMachine(`{}`)
		f.operate("pause", m.Name())
		f.must(m.Break(restart))
		f.awaitStatus(m.Name(), "paused", "service")
		return func() {
			f.apply(m.Name(), contract.Resume, contract.Command{})
			f.awaitRecovery(m, restart)
		}
	},
	"person": func(f *fixture) func() {
		m := f.poolWithMachine(`{repair: {ladder: [{action: restart}]}}`)
		f.must(m.Break(dev.Incurable))
		f.awaitStatus(m.Name(), "the ladder is spent")
		return func() {
			f.must(m.Heal())
			f.awaitRecovery(m, restart)
		}
	},
	"proof": func(f *fixture) func() {
		f.createPool(`{agent: None, proof: {after: [Enrollment], namespace: ` + f.id + `, job: {template: {spec: {containers: [{name: c, image: c}]}}}}}`)
		var passed atomic.Bool
		kubelet := f.register(f.registration("a"))
		kubelet.OnJob(func(*corev1.Pod) dev.JobResult {
			return map[bool]dev.JobResult{false: dev.JobRuns, true: dev.JobSucceeds}[passed.Load()]
		})
		f.awaitStatus(kubelet.Name(), "waiting for Job")
		return func() {
			passed.Store(true)
			f.awaitServing(kubelet.Name())
		}
	},
	"certification": func(f *fixture) func() {
		f.createPool(`{agent: None}`)
		name := f.bare("a").Name()
		f.publish(f.failed("first", 10, name))
		f.awaitStatus(name, loopback)
		return func() {
			f.publish(f.passed("second", 20, name))
			f.awaitServing(name)
		}
	},
	"maintenance": func(f *fixture) func() {
		m := f.poolWithMachine(`{}`)
		f.operate("maintenance", "begin", m.Name())
		return func() { contains(f.t, "the end", f.operate("maintenance", "end", m.Name()), "in service") }
	},
}

// finishedWork has stories that end before the upgrade. They are there for their histories.
var finishedWork = map[string]func(f *fixture){
	"climb": func(f *fixture) {
		m := f.poolWithMachine(`{}`)
		f.must(m.Break(rollback))
		f.awaitRecovery(m, restart, reinstall, rollback)
	},
	"xid-79":          func(f *fixture) { openWork["approval"](f)() },
	"end-maintenance": func(f *fixture) { openWork["maintenance"](f)() },
	"let-go": func(f *fixture) {
		openWork["certification"](f)
		f.relabel(f.id+"-a", `{`+v1alpha1.LabelManaged+`: "false"}`)
		f.awaitUnmarked(f.id + "-a")
	},
}

func TestWorkThatTheLastReleaseLeftOpenEndsAfterAnUpgrade(t *testing.T) {
	servers := aloneWith(t, buildLastRelease(t), dev.Servers{Scheduler: true, ControllerManager: true})
	servers.must(servers.installNVCRE())
	servers.startController()
	finishers := map[string]func(){}
	for _, name := range slices.Sorted(maps.Keys(openWork)) {
		f := newFixture(t, servers.cluster)
		finishers[name] = openWork[name](f)
		f.recordAs("open-" + name)
	}
	for name, play := range finishedWork {
		if *recordInto != "" {
			f := newFixture(t, servers.cluster)
			play(f)
			f.awaitClosed(f.id + "-a")
			f.recordAs(name)
		}
	}

	servers.Upgrade(binary) // the hosts keep their agents
	servers.restartController()
	for name, finish := range finishers {
		t.Log("finishing", name)
		finish()
	}
	for _, run := range servers.runs() {
		servers.await(run.Execution.WorkflowId+" has closed", func() bool { return !servers.open(run.Execution.WorkflowId) })
		for _, event := range servers.history(run.Execution.WorkflowId, run.Execution.RunId) {
			failure := event.GetWorkflowTaskFailedEventAttributes()
			if failure.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR || event.GetWorkflowExecutionFailedEventAttributes() != nil {
				t.Errorf("%s: %v", run.Execution.WorkflowId, event)
			}
		}
	}
}

// recordAs saves the newest run of each type that the fixture's nodes have had, if histories are being recorded.
func (f *fixture) recordAs(story string) {
	if *recordInto == "" {
		return
	}
	saved := map[string]bool{}
	for _, run := range f.runs() {
		_, node, _ := strings.Cut(run.Execution.WorkflowId, "/"+f.id+"-")
		if name := fmt.Sprintf("%.7s-%s-%s-%s", lastRelease, story, node, run.Type.Name); node != "" && !saved[name] {
			saved[name] = true
			f.must(writeHistory(name, &historypb.History{Events: f.history(run.Execution.WorkflowId, run.Execution.RunId)}))
		}
	}
}

func BenchmarkHistoryEventsOfTheLastRelease(b *testing.B) { countHistoryEvents(b, buildLastRelease(b)) }
