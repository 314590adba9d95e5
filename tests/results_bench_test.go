package tests

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// BenchmarkFinishedCertifications has 100 Nodes, and runs that each list 5,000 names.
func BenchmarkFinishedCertifications(b *testing.B) {
	c := certifiedCrowd(b, 100)
	measure := func() (mebibytes, millisPerWrite float64) {
		c.witness()
		const writes = 3000
		before := c.usage()
		c.loop(writes, func(i int) error {
			return c.setCondition(c.names[i%len(c.names)], "Heartbeat", corev1.ConditionStatus(fmt.Sprint(i)))
		})
		after := c.usage()
		return after.resident, float64((after.cpu - before.cpu).Milliseconds()) / writes
	}
	memory, cpu := measure()
	report := func(stage string) {
		more, slower := measure()
		b.ReportMetric(more-memory, "more-MiB-"+stage)
		b.ReportMetric(slower/cpu, "x-cpu/write-"+stage)
	}
	for i := range 300 {
		c.publish(c.passed(fmt.Sprint("pass-", i), 1000+i, slices.Concat(c.names, numbered(fmt.Sprint("elsewhere-", i), 4900))...))
	}
	report("300-passes")
	for i := range 200 {
		c.publish(c.failed(fmt.Sprint("failure-", i), i, c.names...))
	}
	report("200-failures")
	b.ReportMetric(memory, "MiB")
	b.ReportMetric(cpu, "cpu-ms/write")
}
