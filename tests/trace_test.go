//go:build soak

package tests

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var (
	tracePath    = flag.String("fault-trace", "", "a fault trace to replay") // go test would take -trace, and overwrite the file
	traceDay     = flag.Duration("day", 2*time.Second, "how long a day of the trace lasts")
	traceServers = flag.Int("servers", 400, "how many servers the fleet has, with those that never fail")
	traceReport  = flag.String("report", "", "file that gets the page of gpuward stats")
	tracePlot    = flag.String("plot", "", "file that gets the plot, as SVG")
)

// traceStep is the time between two counts, in days.
const traceStep = 0.1

// What becomes of the trace's faults on a simulated host is an assumption. Each lasts until the trace ends it.
var (
	deadGPU = faultKind{
		name: "a GPU is gone", fault: dev.Fault{GPU: true, Lasting: true},
		strike: does(func(m *dev.Machine) error { return errors.Join(m.RemoveGPU(7), m.Xid(7, 79)) }),
		mend:   does(func(m *dev.Machine) error { return errors.Join(m.Heal(), m.Reboot()) }),
	}
	crash = faultKind{name: "the host is down", fault: dev.Fault{Lasting: true}, strike: staysDown(true), mend: staysDown(false)}
	alarm = faultKind{name: "a Node condition", fault: dev.Fault{Lasting: true}, strike: condition(corev1.ConditionTrue), mend: condition(corev1.ConditionFalse)}
)

func ailmentFor(o dev.Outage) faultKind {
	switch {
	case o.Class == "GPU":
		return deadGPU
	case o.Class == "Stress Test Failure":
		return failedTest
	case slices.Contains([]string{"System Crash", "Operating System", "Motherboard", "CPU"}, o.Class):
		return crash
	case o.Class == "Software Tool":
		return incurable
	}
	return alarm
}

func staysDown(stay bool) func(*checked, *dev.Machine) bool {
	return does(func(m *dev.Machine) error {
		m.StayDown(stay)
		return m.Reboot()
	})
}

func condition(status corev1.ConditionStatus) func(*checked, *dev.Machine) bool {
	return func(c *checked, m *dev.Machine) bool {
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"HardwareFault","status":%q,"lastTransitionTime":%q}]}}`, status, time.Now().Format(time.RFC3339))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name()}}
		return c.try(c.Kube.Status().Patch(c.ctx, node, client.RawPatch(types.StrategicMergePatchType, patch)))
	}
}

type replay struct {
	*checked
	began time.Time
	// toHold and toRelease have, for each outage, how long gpuward took.
	toHold, toRelease []time.Duration
}

func TestNoRuleIsBrokenInTheReplayOfATrace(t *testing.T) {
	outages, f := readTrace(t), alone(t, dev.Servers{})
	byServer := map[string][]dev.Outage{}
	for _, o := range outages {
		byServer[o.Server] = append(byServer[o.Server], o)
	}
	// Those that never fail were there first, and so are adopted, which needs no agent.
	f.loop(*traceServers-len(byServer), func(i int) error {
		_, err := f.Kubelets.Register(f.ctx, f.registration(fmt.Sprint("sound-", i)))
		return err
	})
	f.startController("--resync=20s")
	r := &replay{checked: f.check(dev.Bounds{Budget: max(*traceServers/10, 1), Patience: patience})}
	r.hardware = dev.Hardware{CheckInterval: 5 * time.Second, ProbeInterval: time.Hour, ProbeTimeout: time.Minute}
	var lives []func()
	for _, own := range byServer {
		m := r.join(fmt.Sprint(len(lives)))
		lives = append(lives, func() { r.live(m, own) })
	}
	for _, m := range r.hosts() {
		r.untilSettled(m)
	}
	held := r.play(lives)
	r.mustPass()
	r.report(outages, held)
	r.checkStats(outages)
}

// play counts the nodes that are held at each step, until every server's last outage is over.
func (r *replay) play(lives []func()) (held []int) {
	r.began = time.Now()
	var living sync.WaitGroup
	for _, life := range lives {
		living.Go(life)
	}
	over := make(chan struct{})
	go func() {
		living.Wait()
		close(over)
	}()
	for {
		select {
		case <-over:
			return held
		case <-time.After(r.left(float64(len(held)) * traceStep)):
			held = append(held, r.checker.Out())
		}
	}
}

func (r *replay) left(day float64) time.Duration {
	return time.Until(r.began.Add(time.Duration(day * float64(*traceDay))))
}

// live never mends a fault before its node is held, and starts none before the last is over.
func (r *replay) live(m *dev.Machine, outages []dev.Outage) {
	for _, o := range outages {
		a := ailmentFor(o)
		if !sleep.For(r.ctx, r.left(o.From)) {
			return
		}
		struck := time.Now()
		_ = r.inject(m, a) && r.untilNode(m, func(node *corev1.Node) bool { return !serving(node) })
		toHold := time.Since(struck)
		if !sleep.For(r.ctx, r.left(o.To)) {
			return
		}
		mended := time.Now()
		_ = r.cure(m, a) && r.untilSettled(m)
		r.mu.Lock()
		r.toHold, r.toRelease = append(r.toHold, toHold), append(r.toRelease, time.Since(mended))
		r.mu.Unlock()
	}
}

func (r *replay) report(outages []dev.Outage, held []int) {
	if r.t.Failed() {
		return
	}
	var ours, theirs, apart float64
	peak, faults, reboots := 0, 0, 0
	for i, count := range held {
		faulty := dev.CountOutages(outages, float64(i)*traceStep)
		ours, theirs, apart, peak = ours+float64(count), theirs+float64(faulty), apart+math.Abs(float64(count-faulty)), max(peak, faulty)
	}
	for _, o := range outages {
		faults += o.Faults
	}
	for _, m := range r.hosts() {
		reboots += len(m.Reboots())
	}
	steps := float64(len(held))
	r.t.Logf("%d faults in %d outages of %d servers, over %.0f days; gpuward rebooted a host %d times", faults, len(outages), len(r.hosts()), steps*traceStep, reboots)
	r.t.Logf("out of service: mean %.1f and peak %d, against the trace's %.1f and %d; %.1f apart on average", ours/steps, slices.Max(held), theirs/steps, peak, apart/steps)
	r.t.Logf("median from a fault to its hold: %.0f ms; from its end to the release: %.0f ms", medianMillis(r.toHold), medianMillis(r.toRelease))
	if *tracePlot != "" {
		r.must(os.WriteFile(*tracePlot, dev.PlotTrace(outages, held, traceStep), 0o644))
	}
}

// checkStats compares gpuward's own account with sums over the trace. A crash is left to the gate, and makes no incident.
// An incident's times are whole seconds, and each also lasts for as long as gpuward takes to release its node.
func (r *replay) checkStats(outages []dev.Outage) {
	var spans []float64
	total := 0.0
	for _, o := range outages {
		if ailmentFor(o).name != crash.name {
			spans = append(spans, (o.To-o.From)*traceDay.Seconds())
			total += spans[len(spans)-1]
		}
	}
	slices.Sort(spans)
	var s incidents.Stats
	r.await("every incident has ended", func() bool {
		return !slices.ContainsFunc(r.incidents(), func(i incidents.Incident) bool { return i.Ended == nil })
	})
	r.must(json.Unmarshal([]byte(r.operate("stats", "-o", "json")), &s))
	nodeSeconds := float64(*traceServers) * s.To.Sub(s.From).Seconds()
	for _, c := range []struct {
		what              string
		got, want, within float64
	}{
		{"incidents", float64(s.Fleet.Incidents), float64(len(spans)), 0.03 * float64(len(spans))},
		{"GPU-hours lost", s.Fleet.UnplannedGPUHours, 8 * total / 3600, 8 * 2 * float64(len(spans)) / 3600},
		{"availability", s.Fleet.Availability, 1 - total/nodeSeconds, 2 * float64(len(spans)) / nodeSeconds},
		{"median seconds to repair", s.Fleet.RepairMedianSeconds, spans[len(spans)/2], 3},
		{"90th percentile", s.Fleet.RepairP90Seconds, spans[len(spans)*9/10], 3},
	} {
		if r.t.Logf("%s: %.4g, and by the trace %.4g", c.what, c.got, c.want); math.Abs(c.got-c.want) > c.within {
			r.t.Errorf("%s differ by more than %.3g", c.what, c.within)
		}
	}
}

func readTrace(t *testing.T) []dev.Outage {
	file, err := os.Open(*tracePath)
	if err != nil {
		t.Fatalf("name a trace with -fault-trace: %v", err)
	}
	defer file.Close()
	outages, err := dev.ReadTrace(file)
	if err != nil {
		t.Fatal(err)
	}
	return outages
}

func TestTheRuleForLemonsThatFitsTheFirstHalfOfATraceBeatsChanceInTheSecond(t *testing.T) {
	outages := readTrace(t)
	end := slices.MaxFunc(outages, func(a, b dev.Outage) int { return cmp.Compare(a.To, b.To) }).To
	rule := dev.FitLemons(outages, end/2, *traceServers)
	p := dev.PredictLemons(outages, end/2, end, *traceServers, rule)
	t.Logf("%d incidents within %s: %+v, %.1f times chance", rule.Incidents, rule.Window, p, p.Lift())
	if p.Lift() < 2 {
		t.Error("the rule predicts too little")
	}
}

// Here the trace's outages are stored as incidents, with their real lengths, so that the figures must agree exactly.
func TestTheStatsOfATraceAreItsOwnSums(t *testing.T) {
	outages, f := readTrace(t), alone(t, dev.Servers{NoTemporal: true})
	days := func(count float64) time.Duration {
		return time.Duration(count * 24 * float64(time.Hour)).Round(time.Second)
	}
	start := time.Now().Add(-days(365)).Truncate(time.Second)
	f.loop(*traceServers, func(i int) error {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i), Labels: map[string]string{v1alpha1.LabelPhase: "Ready"}}}
		if err := f.Kube.Create(f.ctx, node); err != nil {
			return err
		}
		node.Annotations = map[string]string{v1alpha1.AnnotationRecord: fmt.Sprintf(`{"version":1,"uid":%q,"pool":%q}`, node.UID, f.id)}
		return f.Kube.Update(f.ctx, node)
	})
	f.must(f.Create(f.ctx, f.manifest(f.id, `{}`)))
	pool := f.pool()
	pool.Status.EnforcingSince = new(metav1.NewTime(start))
	f.must(f.Kube.Status().Update(f.ctx, pool))
	var spans []float64
	total, servers := 0.0, []string{}
	for i, o := range outages {
		if !slices.Contains(servers, o.Server) {
			servers = append(servers, o.Server)
		}
		spans = append(spans, days(o.To-o.From).Seconds())
		total += spans[i]
		f.must(f.storeIncident(fmt.Sprint("i-", i), start.Add(days(o.From)), days(o.To-o.From), func(s *v1alpha1.IncidentSpec) {
			s.Node, s.Faults[0].Code = fmt.Sprint("n", slices.Index(servers, o.Server)), o.Class
		}))
	}
	slices.Sort(spans)
	var s incidents.Stats
	f.must(json.Unmarshal([]byte(f.operate("stats", "--since", "400d", "-o", "json")), &s))
	const words = "%d incidents, %.0f GPU-hours, %.4f available, %.0f s and %.0f s to repair"
	got := fmt.Sprintf(words, s.Fleet.Incidents, s.Fleet.UnplannedGPUHours, s.Fleet.Availability, s.Fleet.RepairMedianSeconds, s.Fleet.RepairP90Seconds)
	rank := func(share float64) float64 { return spans[int(math.Ceil(share*float64(len(spans))))-1] }
	t.Log(got)
	equal(t, "the figures", got, fmt.Sprintf(words, len(spans), 8*total/3600, 1-total/days(365).Seconds()/float64(*traceServers), rank(0.5), rank(0.9)))
	if *traceReport != "" {
		f.must(os.WriteFile(*traceReport, []byte(f.operate("stats", "--since", "400d", "--by", "code", "-o", "html")), 0o644))
	}
}
