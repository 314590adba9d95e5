package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The sources that an agent may be unable to read.
const (
	SourceGPUs      = "gpus"
	SourceChecks    = "checks"
	SourceKernelLog = "kernel_log"
	SourceService   = "service"
)

// Sources lists them all.
var Sources = []string{
	SourceGPUs, SourceChecks, SourceKernelLog, SourceService, string(v1alpha1.FaultSourceNetwork), string(v1alpha1.FaultSourceMemory),
	string(v1alpha1.FaultSourcePCIe), string(v1alpha1.FaultSourceDisks), string(v1alpha1.FaultSourceExtraChecks),
}

// BlindSpots says, by source, why the agent of a node in service cannot tell whether it has a fault.
// A node that is out has a deadline for that.
func BlindSpots(node *corev1.Node, report *v1alpha1.NodeHealthStatus) map[string]string {
	phase := v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase])
	if report == nil || report.BootID != node.Status.NodeInfo.BootID || !Ready(node) || (phase != "" && phase != v1alpha1.PhaseReady) {
		return nil
	}
	spots := map[string]string{SourceGPUs: report.GPUsUnknown, SourceChecks: report.ChecksUnknown, SourceKernelLog: report.KernelLogUnknown}
	if report.Service.State == v1alpha1.ServiceUnknown {
		spots[SourceService] = cmp.Or(report.Service.Message, "its check gives no answer")
	}
	for _, doubt := range cmp.Or(report.Hardware, &v1alpha1.Hardware{}).Unknown {
		if source := string(doubt.Source); slices.Contains(Sources, source) {
			spots[source] = cmp.Or(spots[source], doubt.Message)
		}
	}
	maps.DeleteFunc(spots, func(_, why string) bool { return why == "" })
	return spots
}

// Watched leaves out the blind spots of the sources that the pool has turned off.
func Watched(spots map[string]string, pool *v1alpha1.GPUPool) map[string]string {
	maps.DeleteFunc(spots, func(source, _ string) bool {
		return pool.Spec.Faults.Sources.Mode(v1alpha1.FaultSource(source)) == v1alpha1.SourceOff
	})
	return spots
}
