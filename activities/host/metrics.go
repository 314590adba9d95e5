package host

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	checks, probes, attempts *prometheus.CounterVec
	faultLines, missedLines  prometheus.Counter
	findings                 prometheus.Gauge
	corrected                *prometheus.GaugeVec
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
		corrected: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gpuward_agent_corrected_errors", Help: "Corrected errors of the memory and of PCIe since the boot.",
		}, []string{"source"}),
		faultLines: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "gpuward_agent_kernel_fault_lines_total", Help: "Lines of the kernel log that tell of a fault.",
		}),
		missedLines: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "gpuward_agent_kernel_missed_lines_total", Help: "Lines that the kernel overwrote before they were read.",
		}),
	}
	registry.MustRegister(m.checks, m.probes, m.attempts, m.findings, m.corrected, m.faultLines, m.missedLines)
	return m
}
