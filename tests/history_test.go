package tests

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/workflows/contract"
)

// eventsSince counts by their types the events that all runs of the fixture's nodes have had since a time.
func (f *fixture) eventsSince(began time.Time) map[string]int {
	events := map[string]int{}
	for _, run := range f.runs() {
		if !strings.Contains(run.Execution.WorkflowId, "/"+f.id+"-") {
			continue
		}
		for _, event := range f.history(run.Execution.WorkflowId, run.Execution.RunId) {
			if event.EventTime.AsTime().After(began) {
				events[cmp.Or(event.GetMarkerRecordedEventAttributes().GetMarkerName(), event.EventType.String())]++
			}
		}
	}
	return events
}

func BenchmarkHistoryEvents(b *testing.B) { countHistoryEvents(b, binary) }

// countHistoryEvents plays each story with the pool's defaults. A wait is watched for a minute, with a resync of a third
// of a second: that is as many resyncs as an hour has by default.
func countHistoryEvents(b *testing.B, binary string) {
	servers := aloneWith(b, binary, dev.Servers{})
	servers.startController("--resync=333ms")
	count := func(name, spec string, story func(f *fixture, m *dev.Machine) (began time.Time)) {
		f := newFixture(b, servers.cluster)
		m := f.poolWithMachine(spec)
		f.awaitClosed(m.Name())
		began := story(f, m)
		sleep.For(f.ctx, 3*time.Second) // the list of runs is a little behind
		events := f.eventsSince(began)
		b.Log(name, events)
		b.ReportMetric(float64(total(events)), name)
	}
	watch := func(f *fixture) time.Time {
		sleep.For(f.ctx, 5*time.Second)
		began := time.Now()
		sleep.For(f.ctx, 57*time.Second)
		return began
	}
	count("job-180-resyncs", `{repair: {`+drainingRestart+`, drain: {rules: [{mode: Finish}]}}}`, func(f *fixture, m *dev.Machine) time.Time {
		f.runPod(m.Name(), "training", 8, ``)
		f.must(m.Break(restart))
		f.awaitStatus(m.Name(), "letting jobs finish", "training")
		return watch(f)
	})
	count("dead-agent-180-resyncs", defaultPool, func(f *fixture, m *dev.Machine) time.Time {
		m.KillAgent()
		f.must(m.Kubelet.Reboot(f.ctx, "boot-2"))
		f.awaitStatus(m.Name(), "waiting for the agent")
		return watch(f)
	})

	servers.controller.Kill()
	servers.startController("--resync=20s")
	for name, story := range map[string]func(f *fixture, m *dev.Machine){
		"restart": func(f *fixture, m *dev.Machine) {
			f.must(m.Break(restart))
			f.awaitRecovery(m, restart)
		},
		"reboot": func(f *fixture, m *dev.Machine) {
			f.must(m.Reboot())
			f.await("the boot is verified", func() bool { return f.record(m.Name()).VerifiedBoot == m.BootID() })
		},
		"xid-79": func(f *fixture, m *dev.Machine) {
			f.runPod(m.Name(), "training", 8, ``)
			f.must(m.Xid(0, 79))
			f.awaitStatus(m.Name(), "waits for approve")
			f.apply(m.Name(), contract.Approve, contract.Command{By: "ana"})
			f.awaitRecovery(m, reboot, dev.Start)
		},
	} {
		count(name, defaultPool, func(f *fixture, m *dev.Machine) time.Time {
			began := time.Now()
			story(f, m)
			f.awaitClosed(m.Name())
			return began
		})
	}
	b.ReportMetric(0, "ns/op")
}
