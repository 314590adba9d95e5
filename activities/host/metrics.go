package host

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	checks, probes, attempts *prometheus.CounterVec
	findings                 prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) metrics {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := metrics{
		checks:   counter("gpuward_agent_checks_total", "Checks of the host service.", "verdict"),
		probes:   counter("gpuward_agent_probes_total", "Probes of the GPUs through NVML.", "result"),
		attempts: counter("gpuward_agent_attempts_total", "Attempts started on the host.", "action"),
		findings: prometheus.NewGauge(prometheus.GaugeOpts{Name: "gpuward_agent_findings", Help: "Open findings."}),
	}
	registry.MustRegister(m.checks, m.probes, m.attempts, m.findings)
	return m
}
