package tests

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/lane"
	"github.com/gpuward/gpuward/workflows/contract"
)

// eventsSince counts by their types the events that all runs of the world's nodes have had since a time.
func (w *world) eventsSince(began time.Time) map[string]int {
	events := map[string]int{}
	for _, run := range w.runs() {
		if !strings.Contains(run.Execution.WorkflowId, "/"+w.id+"-") {
			continue
		}
		for _, event := range w.history(run.Execution.WorkflowId, run.Execution.RunId) {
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
	site := aloneWith(b, binary, dev.Servers{})
	site.startController("--resync=333ms")
	count := func(name, spec string, story func(w *world, m *dev.Machine) (began time.Time)) {
		w := newWorld(b, site.site)
		m := w.poolWithMachine(spec)
		w.awaitClosed(m.Name())
		began := story(w, m)
		lane.Pause(w.ctx, 3*time.Second) // the list of runs is a little behind
		events := w.eventsSince(began)
		b.Log(name, events)
		b.ReportMetric(float64(total(events)), name)
	}
	watch := func(w *world) time.Time {
		lane.Pause(w.ctx, 5*time.Second)
		began := time.Now()
		lane.Pause(w.ctx, 57*time.Second)
		return began
	}
	count("job-180-resyncs", `{repair: {`+drainingRestart+`, drain: {rules: [{mode: Finish}]}}}`, func(w *world, m *dev.Machine) time.Time {
		w.runPod(m.Name(), "training", 8, ``)
		w.must(m.Break(restart))
		w.awaitStatus(m.Name(), "letting jobs finish", "training")
		return watch(w)
	})
	count("dead-agent-180-resyncs", defaultPool, func(w *world, m *dev.Machine) time.Time {
		m.KillAgent()
		w.must(m.Kubelet.Reboot(w.ctx, "boot-2"))
		w.awaitStatus(m.Name(), "waiting for the agent")
		return watch(w)
	})

	site.controller.Kill()
	site.startController("--resync=20s")
	for name, story := range map[string]func(w *world, m *dev.Machine){
		"restart": func(w *world, m *dev.Machine) {
			w.must(m.Break(restart))
			w.awaitRecovery(m, restart)
		},
		"reboot": func(w *world, m *dev.Machine) {
			w.must(m.Reboot())
			w.await("the boot is verified", func() bool { return w.record(m.Name()).VerifiedBoot == m.BootID() })
		},
		"xid-79": func(w *world, m *dev.Machine) {
			w.runPod(m.Name(), "training", 8, ``)
			w.must(m.Xid(0, 79))
			w.awaitStatus(m.Name(), "waits for approve")
			w.apply(m.Name(), contract.Approve, contract.Command{By: "ana"})
			w.awaitRecovery(m, reboot, dev.Start)
		},
	} {
		count(name, defaultPool, func(w *world, m *dev.Machine) time.Time {
			began := time.Now()
			story(w, m)
			w.awaitClosed(m.Name())
			return began
		})
	}
	b.ReportMetric(0, "ns/op")
}
