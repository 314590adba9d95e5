package health

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestChecksAreDebounced(t *testing.T) {
	verdicts := map[rune]Verdict{'g': Good, 'b': Bad, 'm': Missing, 't': Transitional, '?': CannotTell}
	for checks, want := range map[string]string{ // "|" begins an inspection
		"b": "Unhealthy service-unhealthy", "|bb": "Unknown", "t": "Unknown", "??????": "Unknown",
		"gbb": "Healthy", "gbbgbb": "Healthy", "gbbb": "Unhealthy service-unhealthy", "gb?b?b": "Unhealthy service-unhealthy",
		"gtttt": "Healthy", "gttttt": "Unhealthy service-unhealthy", "gbbm": "Unhealthy service-missing",
		"g??": "Healthy", "g???": "Unknown", "gbb|bb": "Healthy",
		"b???": "Unknown service-unhealthy", "b???g": "Healthy",
	} {
		var s Service
		for _, c := range checks {
			if c == '|' {
				s.Afresh()
			} else {
				s.Observe(Check{Verdict: verdicts[c]}, Debounce{Failures: 3, Transitional: 5}, time.Now())
			}
		}
		got := string(s.State)
		if s.Finding != nil {
			got += " " + s.Finding.Code
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", checks, got, want)
		}
	}
}

func TestOutputThatChangesDoesNotChangeTheReport(t *testing.T) {
	for _, verdict := range []Verdict{Bad, CannotTell} {
		m := Memory{}.For("boot", "command")
		observe := func(i int) v1alpha1.NodeHealthStatus {
			check := Check{Verdict: verdict, Reason: "odd", Output: fmt.Sprint(i, strings.Repeat("é", 600))}
			m.Service.Observe(check, Debounce{Failures: 1}, time.Unix(int64(i), 0))
			return m.Report(nil)
		}
		first, second := observe(1), observe(2)
		if message := first.Service.Message; !reflect.DeepEqual(first, second) || len(message) > MaxMessage || !utf8.ValidString(message) {
			t.Errorf("got %+v, then %+v", first, second)
		}
	}
}

func TestANewBootIsNeitherHealthyNorFaulty(t *testing.T) {
	m := Memory{}.For("old", "command")
	m.Service.Observe(Check{Verdict: Good}, Debounce{}, time.Now())
	m.GPUs.Observe(probe("aL"), 0, time.Now())
	report := m.For("new", "command").Report(nil)
	if report.Service.State != v1alpha1.ServiceUnknown || report.GPUsUnknown == "" || len(report.Findings)+len(report.GPUs) > 0 {
		t.Fatalf("got %+v", report)
	}
}

// probe has a GPU for each small letter, L for a nameless lost one, R for a nameless one that
// needs a reset, B for b needing a reset, and ? for no answer.
func probe(devices string) Probe {
	var p Probe
	for _, c := range devices {
		device := Device{GPU: v1alpha1.GPU{UUID: "GPU-" + string(c), Address: string(c)}}
		switch c {
		case '?':
			p.Unknown = "no answer"
			continue
		case 'L':
			device = Device{Fault: v1alpha1.FindingGPULost}
		case 'R':
			device = Device{Fault: v1alpha1.FindingGPUResetRequired}
		case 'B':
			device = Device{GPU: v1alpha1.GPU{Address: "b"}, Fault: v1alpha1.FindingGPUResetRequired}
		}
		p.Devices = append(p.Devices, device)
	}
	return p
}

func TestAFaultyGPUIsNamedFromMemory(t *testing.T) {
	for probes, want := range map[string]string{ // the GPUs present, then code@device/since
		"abc aLc aLc":    "ac gpu-lost@b/1",
		"abc ac":         "ac gpu-lost@b/1",
		"abc LRc":        "bc gpu-lost@a/1 gpu-reset-required@b/1",
		"abc aL":         "a gpu-lost@b/1 gpu-lost@c/1",
		"abc aB":         "ab gpu-lost@c/1 gpu-reset-required@b/1",
		"aLc":            "ac gpu-lost@/0",
		"abc aLc ?":      "ac gpu-lost@b/1",
		"abc aLc ? abc":  "abc",
		"abc ?":          "abc",
		"abc L?":         "abc gpu-lost@/1",
		"abc boot aLc":   "ac gpu-lost@b/2",
		"abc ac boot ac": "ac",
	} {
		var g GPUs
		for i, step := range strings.Fields(probes) {
			if step == "boot" {
				g = g.NextBoot()
			} else {
				g.Observe(probe(step), 0, time.Unix(int64(i), 0))
			}
		}
		var got string
		for _, gpu := range g.Present {
			got += strings.TrimPrefix(gpu.UUID, "GPU-")
		}
		for _, f := range g.Findings {
			got += fmt.Sprintf(" %s@%s/%d", f.Code, f.Device, f.Since.Unix())
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", probes, got, want)
		}
	}
}
