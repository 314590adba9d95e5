package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/sdk/client"
)

// sdkLabels are the tags that are kept. task_queue is not among them, since each host has a queue.
var sdkLabels = [...]string{"operation", "status_code", "workflow_type", "activity_type", "worker_type", "poller_type", "failure_reason"}

const sdkHelp = "From the Temporal SDK."

// SDK takes the Temporal SDK's metrics, and is a collector of them.
type SDK struct {
	// families has a collector for each name that the SDK has used.
	families *sync.Map
	values   [len(sdkLabels)]string
}

// NewSDK returns a handler without tags.
func NewSDK() *SDK { return &SDK{families: &sync.Map{}} }

// WithTags is for the SDK.
func (s *SDK) WithTags(tags map[string]string) client.MetricsHandler {
	tagged := *s
	for i, label := range sdkLabels {
		if value, ok := tags[label]; ok && value == "none" {
			tagged.values[i] = ""
		} else if ok {
			tagged.values[i] = value
		}
	}
	return &tagged
}

func family[T prometheus.Collector](s *SDK, name string, build func(name string) T) T {
	found, ok := s.families.Load(name)
	if !ok {
		found, _ = s.families.LoadOrStore(name, build(name))
	}
	return found.(T) // each type has a suffix of its own
}

type (
	sdkCounter struct{ prometheus.Counter }
	sdkGauge   struct{ prometheus.Gauge }
	sdkTimer   struct{ prometheus.Observer }
)

func (c sdkCounter) Inc(by int64)         { c.Add(float64(max(by, 0))) }
func (g sdkGauge) Update(value float64)   { g.Set(value) }
func (t sdkTimer) Record(d time.Duration) { t.Observe(d.Seconds()) }

// Counter is for the SDK.
func (s *SDK) Counter(name string) client.MetricsCounter {
	return sdkCounter{family(s, name+"_total", func(name string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: sdkHelp}, sdkLabels[:])
	}).WithLabelValues(s.values[:]...)}
}

// Gauge is for the SDK.
func (s *SDK) Gauge(name string) client.MetricsGauge {
	return sdkGauge{family(s, name, func(name string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: sdkHelp}, sdkLabels[:])
	}).WithLabelValues(s.values[:]...)}
}

// Timer is for the SDK.
func (s *SDK) Timer(name string) client.MetricsTimer {
	return sdkTimer{family(s, name+"_seconds", func(name string) *prometheus.HistogramVec {
		buckets := []float64{.01, .05, .25, 1, 5, 30, 300}
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: sdkHelp, Buckets: buckets}, sdkLabels[:])
	}).WithLabelValues(s.values[:]...)}
}

// Describe names nothing, since the SDK makes its metrics as it goes.
func (s *SDK) Describe(chan<- *prometheus.Desc) {}

// Collect is for the registry.
func (s *SDK) Collect(out chan<- prometheus.Metric) {
	for _, found := range s.families.Range {
		found.(prometheus.Collector).Collect(out)
	}
}
