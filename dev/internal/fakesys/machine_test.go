package fakesys_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakesys"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/kernlog"
	"github.com/gpuward/gpuward/internal/host/sysfs"
	"github.com/gpuward/gpuward/internal/node/record"
)

// machine joins the agent's readers and its judgement to a tree, with skipped time.
type machine struct {
	*fakesys.Tree
	t      *testing.T
	reader *sysfs.Reader
	memory health.Memory
	meter  health.Meter
	now    time.Time
	uptime time.Duration
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: &fakesys.Tree{Root: t.TempDir()}, t: t, now: time.Unix(1e9, 0)}
	m.AddBasics()
	for i := range 2 {
		m.AddAMDGPU(i, fmt.Sprintf("%016x", i+1))
		m.AddCard(fmt.Sprint("mlx5_", i), fakesys.NIC(i))
	}
	m.reboot()
	return m
}

func (m *machine) reboot() {
	m.reader, m.meter, m.uptime = sysfs.New(hostfs.Root(m.Root)), health.Meter{}, 0
	stored, _ := json.Marshal(m.memory)
	m.memory = health.Memory{}
	if err := json.Unmarshal(stored, &m.memory); err != nil {
		m.t.Fatal(err)
	}
	m.memory = m.memory.For(m.now.String(), "")
}

// pass looks every 30 seconds.
func (m *machine) pass(span time.Duration) {
	const interval, sustained = 30 * time.Second, 2 * time.Minute
	for end := m.now.Add(span); m.now.Before(end); {
		m.now, m.uptime = m.now.Add(interval), m.uptime+interval
		network, devices, hardware := m.reader.Network(), m.reader.Devices(), &m.memory.Hardware
		hardware.Ports.Observe(network, health.Patience{Sustained: sustained, Training: 10 * time.Minute, Uptime: m.uptime}, m.now)
		for _, event := range slices.Concat(m.meter.Observe(network.Ports, sustained, m.now), hardware.Risen(devices), devices.Failed) {
			event.At = m.uptime
			m.memory.Log.Observe(event, m.now)
		}
		hardware.Observe(devices)
		probe, _ := m.reader.AMD(m.memory.GPUs.AMD)
		m.memory.GPUs.Observe(probe, sustained, m.now)
	}
}

func (m *machine) log(lines ...string) {
	_, err := kernlog.Read(strings.NewReader(strings.Join(lines, "\n")), func(event kernlog.Event, _ int) {
		event.At = m.uptime
		m.memory.Log.Observe(m.reader.Place(event), m.now)
	})
	if err != nil {
		m.t.Fatal(err)
	}
}

// summary has each finding with its action, and then what is in doubt.
func (m *machine) summary() string {
	var parts []string
	report := m.memory.Report(nil)
	for _, f := range report.Findings {
		row, _ := finding.Of(f.Code, f.Detail)
		parts = append(parts, record.FaultID(f)+"="+string(row.Action))
	}
	for _, doubt := range report.Hardware.Settling {
		parts = append(parts, "settling:"+doubt.Device)
	}
	for _, doubt := range report.Hardware.Unknown {
		parts = append(parts, "unknown:"+string(doubt.Source))
	}
	if report.GPUsUnknown+report.ChecksUnknown != "" {
		parts = append(parts, "unknown:gpus")
	}
	return strings.Join(parts, " ")
}

type story struct {
	// want is the summary three minutes after the story.
	want string
	play func(*machine)
}

// playAll begins each story with a healthy machine. With seen, its agent has had a look.
func playAll(t *testing.T, seen bool, stories map[string]story) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			if seen {
				m.pass(time.Second)
			}
			s.play(m)
			if m.pass(3 * time.Minute); m.summary() != s.want || m.Err() != nil {
				t.Fatalf("got %q, want %q (%v)", m.summary(), s.want, m.Err())
			}
		})
	}
}
