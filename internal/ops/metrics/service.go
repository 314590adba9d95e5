package metrics

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/plan"
)

// The causes for which a node is out of service.
const (
	CauseFault         = "fault"
	CauseCertification = "certification"
	CauseNotReady      = "not_ready"
	CauseVerification  = "verification"
)

// The outcomes of an attempt.
const (
	Succeeded = "succeeded"
	Failed    = "failed"
	Withdrawn = "withdrawn"
)

// Service measures how well the fleet is kept in service.
type Service struct {
	TimeToHold, TimeToReturn *prometheus.HistogramVec
	Attempts, Notifications  *prometheus.CounterVec
	Waiting, AgentsMissing   *prometheus.GaugeVec
	Blind                    *prometheus.GaugeVec
	Leader                   prometheus.Gauge
	Outage                   *Outage
}

func newService(registry *prometheus.Registry) Service {
	with, outage := promauto.With(registry), &Outage{pools: map[string]*poolOutage{}}
	registry.MustRegister(outage)
	s := Service{
		Outage: outage,
		TimeToHold: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gpuward_time_to_hold_seconds", Help: "From the time of the evidence to the hold.",
			Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 900},
		}, []string{"pool", "cause"}),
		TimeToReturn: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gpuward_time_to_return_seconds", Help: "From a node's hold to its release.",
			Buckets: []float64{1, 5, 15, 60, 180, 600, 1800, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600},
		}, []string{"pool", "cause"}),
		Attempts: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuward_attempts_total", Help: "Repair attempts that have ended, by rung and outcome.",
		}, []string{"pool", "rung", "outcome"}),
		Notifications: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuward_notifications_total", Help: "Tries to deliver a notification, by outcome.",
		}, []string{"outcome"}),
		Waiting: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gpuward_waiting_for_person", Help: "Matters that wait for a person, by reason.",
		}, []string{"pool", "reason"}),
		AgentsMissing: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gpuward_agents_missing", Help: "Ready nodes whose agent is not Ready, or has not reported on this boot.",
		}, []string{"pool"}),
		Blind: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gpuward_nodes_blind", Help: "Nodes in service whose agent cannot read a source.",
		}, []string{"pool", "source"}),
		Leader: with.NewGauge(prometheus.GaugeOpts{Name: "gpuward_leader", Help: "1 on the replica that runs the watchers."}),
	}
	s.Notifications.WithLabelValues(Succeeded)
	s.Notifications.WithLabelValues(Failed)
	return s
}

// startAtZero makes the series of errors, since increase() cannot see the step that creates one.
func (m *Metrics) startAtZero() *Metrics {
	for cause := range strings.FieldsSeq("capacity hold machines record_refused record_unreadable registry rule setting teardown temporal") {
		m.Errors.WithLabelValues(cause)
	}
	for cause := range strings.FieldsSeq("bad_annotation bad_status dated_ahead list missing not_gzip not_json " +
		"outside_target policy too_large unreadable") {
		m.CertificationErrors.WithLabelValues(cause)
	}
	return m
}

// KnowPool does the same for a pool's series.
func (s *Service) KnowPool(pool string) {
	s.AgentsMissing.WithLabelValues(pool)
	for _, source := range plan.Sources {
		s.Blind.WithLabelValues(pool, source)
	}
	for _, cause := range []string{CauseFault, CauseCertification, CauseNotReady} {
		s.TimeToHold.WithLabelValues(pool, cause)
		s.TimeToReturn.WithLabelValues(pool, cause)
	}
	s.TimeToReturn.WithLabelValues(pool, CauseVerification)
	for _, rung := range ladder.Actions() {
		for _, outcome := range []string{Succeeded, Failed, Withdrawn} {
			s.Attempts.WithLabelValues(pool, string(rung), outcome)
		}
	}
}

var (
	gpusOut     = prometheus.NewDesc("gpuward_gpus_out_of_service", "GPUs on held nodes.", []string{"pool"}, nil)
	gpuTimeLost = prometheus.NewDesc("gpuward_gpu_out_of_service_seconds_total", "GPU-seconds spent on held nodes.", []string{"pool"}, nil)
)

// Outage has the GPUs that are out of service, and their sum over time, which grows between updates too.
type Outage struct {
	mu    sync.Mutex
	pools map[string]*poolOutage
}

type poolOutage struct {
	gpus, seconds float64
	at            time.Time
}

func (p *poolOutage) advance() {
	now := time.Now()
	p.seconds, p.at = p.seconds+p.gpus*now.Sub(p.at).Seconds(), now
}

// Set says how many of a pool's GPUs are out from now on.
func (o *Outage) Set(pool string, gpus int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pools[pool] == nil {
		o.pools[pool] = &poolOutage{}
	}
	o.pools[pool].advance()
	o.pools[pool].gpus = float64(gpus)
}

func (o *Outage) forget(pool string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.pools, pool)
}

// Describe is for the registry.
func (o *Outage) Describe(out chan<- *prometheus.Desc) {
	out <- gpusOut
	out <- gpuTimeLost
}

// Collect is for the registry.
func (o *Outage) Collect(out chan<- prometheus.Metric) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, p := range o.pools {
		p.advance()
		out <- prometheus.MustNewConstMetric(gpusOut, prometheus.GaugeValue, p.gpus, name)
		out <- prometheus.MustNewConstMetric(gpuTimeLost, prometheus.CounterValue, p.seconds, name)
	}
}
