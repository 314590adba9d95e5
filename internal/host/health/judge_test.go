package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestAProblemThatMayPassMustLast(t *testing.T) {
	events := map[rune]uint64{'.': 0x1, 't': 0x48, 'p': 0x88}
	for probes, want := range map[string]string{ // 30 seconds apart; ? gives no answer
		"tttt": "", "ttttt": "thermal/120", "tttt.tttt": "", "tttt?tttt": "", "tptptp": "thermal/120", "ttttt?": "thermal/120", "ttttt.": "",
	} {
		var g GPUs
		for i, c := range probes {
			p := probe("?")
			if c != '?' {
				p = probe("a")
				p.Devices[0].Readings.ClockEvents = new(events[c])
			}
			g.Observe(p, 2*time.Minute, time.Unix(int64(30*i), 0))
		}
		var got string
		for _, f := range g.Findings {
			got += fmt.Sprintf("%s/%d", f.Detail, f.Since.Unix())
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", probes, got, want)
		}
	}
}

func TestLinksAreJudgedByTheGPUsOwnPast(t *testing.T) {
	for steps, faulty := range map[string]bool{ // a number is so many links up, for some time
		"18 17": true, "18 0": true, "18 17 18": false, "0": false, "12": false,
		"18 boot 17": true, "18 boot 0": true, "18 boot 0 18": false, "18 boot swap 17": false, "18 unload 0": true,
	} {
		var g GPUs
		uuid := "GPU-a"
		for step := range strings.FieldsSeq(steps) {
			switch step {
			case "boot":
				g = g.NextBoot()
			case "swap":
				uuid = "GPU-new"
			case "unload":
				g.Observe(probe("?"), 0, time.Now())
			default:
				p, up := probe("a"), 0
				_, _ = fmt.Sscan(step, &up)
				p.Devices[0].UUID, p.Devices[0].Readings.NVLinks = uuid, &up
				for range confirmations {
					g.Observe(p, 0, time.Now())
				}
			}
		}
		if faulty != (len(g.Findings) > 0) {
			t.Errorf("%s gave %+v", steps, g.Findings)
		}
	}
}

func TestAFullReportKeepsTheServiceAndTheMostSerious(t *testing.T) {
	m := Memory{}.For("boot", "command")
	for i := range 200 {
		m.Log.Observe(kernlog.Event{Code: finding.Xid(1000 + i)}, time.Now())
	}
	m.Log.Observe(kernlog.Event{Code: finding.Xid(48)}, time.Now())
	m.GPUs.Observe(probe("aL"), 0, time.Now())
	m.Service.Observe(Check{Verdict: Bad}, Debounce{Failures: 1}, time.Now())
	f := m.Report(nil).Findings
	if len(f) != MaxFindings || f[0].Code != finding.GPULost || f[1].Code != "xid-48" || !f[1].Logged || f[2].Code != v1alpha1.FindingServiceUnhealthy {
		t.Fatalf("%d findings, from %+v", len(f), f[:3])
	}
	if next := m.For("next", "command"); len(next.Report(nil).Findings) > 0 {
		t.Fatalf("the next boot has %+v", next.Log)
	}
}

func TestARecurrenceIsLaterEvenIfTheClockWasSetBack(t *testing.T) {
	var l Log
	l.Observe(kernlog.Event{Code: "xid-48"}, time.Unix(100, 0))
	l.AfterAttempt(1)
	l.Observe(kernlog.Event{Code: "xid-48"}, time.Unix(50, 0))
	if since := l.findings()[0].Since; !since.After(time.Unix(100, 0)) {
		t.Fatalf("since %v", since)
	}
}
