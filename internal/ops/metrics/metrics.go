// Package metrics defines the controller's Prometheus metrics. No label grows with the fleet.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are the controller's.
type Metrics struct {
	Registry *prometheus.Registry
	Service

	Nodes, BudgetInUse, BudgetLimit, BreakerOpen       *prometheus.GaugeVec
	SchedulableGPUs                                    *prometheus.GaugeVec
	Transitions, Findings, Errors, CertificationErrors *prometheus.CounterVec
}

// New registers them all.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: "gpuward", Name: name, Help: help}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Namespace: "gpuward", Name: name, Help: help}, labels)
	}
	m := &Metrics{
		Registry:    registry,
		Service:     newService(registry),
		Nodes:       gauge("nodes", "Nodes that a pool owns, by phase.", "pool", "phase"),
		BudgetInUse: gauge("budget_in_use", "Slots of the disruption budget that are taken.", "pool"),
		BudgetLimit: gauge("budget_limit", "Slots that the disruption budget has.", "pool"),
		BreakerOpen: gauge("breaker_open", "1 while the pool's breaker is open.", "pool"),

		SchedulableGPUs: gauge("schedulable_gpus", "GPUs that a pool offers, by zone and type.", "pool", "zone", "type"),

		Transitions:         counter("transitions_total", "Entries added to nodes' histories, by their Event's reason.", "pool", "reason"),
		Findings:            counter("findings_total", "Findings, by code and by the action that they got.", "pool", "code", "action"),
		Errors:              counter("errors_total", "Errors, by cause.", "cause"),
		CertificationErrors: counter("certification_errors_total", "Results that could not be read or judged, by cause.", "cause"),
	}
	return m.startAtZero()
}

// CountQueue serves the number of nodes that wait for their turn to be verified.
func (m *Metrics) CountQueue(waiting func() int) {
	promauto.With(m.Registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "gpuward_verifications_queued", Help: "Gated nodes that wait for their turn to be verified.",
	}, func() float64 { return float64(waiting()) })
}

// ForgetPool removes the gauges of a pool that is gone.
func (m *Metrics) ForgetPool(pool string) {
	m.Outage.forget(pool)
	for _, gauge := range []*prometheus.GaugeVec{m.Nodes, m.BudgetInUse, m.BudgetLimit, m.BreakerOpen, m.SchedulableGPUs, m.AgentsMissing, m.Blind} {
		gauge.DeletePartialMatch(prometheus.Labels{"pool": pool})
	}
}
