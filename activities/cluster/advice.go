package cluster

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/certification/index"
	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxBisected keeps the advice small, since it stands in the history of each node of the group.
const maxBisected = 512

// advice is a Certification that bisects the group with which the node failed a multi-node variant.
func (c *Cluster) advice(e edit.Result) string {
	if e.Pool == nil || !e.Step.Final {
		return ""
	}
	for _, h := range e.Record.HoldsOf(record.Certification) {
		if e.SingleNode(h) || len(h.Sources) == 0 {
			continue
		}
		source := h.Sources[len(h.Sources)-1]
		if entry, ok := c.Certifications.Get(source.Namespace, source.Name); ok {
			taints := slices.DeleteFunc(testTaints(e.Node), func(t corev1.Taint) bool { return t.Key == string(e.Pool.Spec.Taints.Unverified) })
			if manifest, err := bisection(entry, h, plan.WithTaint(taints, e.Record.Quarantine.Key)); err == nil {
				return manifest
			}
		}
	}
	return ""
}

// bisection has the same name for every node of the group, so that applying it twice makes one run.
func bisection(entry index.Entry, h record.Hold, taints []corev1.Taint) (string, error) {
	var group []string
	for _, node := range entry.Result.Failed() {
		if run, _ := entry.Result.For(node); slices.ContainsFunc(run.Failures, func(f certification.Failure) bool { return f.Variant == h.Variant }) {
			group = append(group, node)
		}
	}
	heading := ""
	if len(group) > maxBisected {
		heading, group = fmt.Sprintf("# The first %d of the group's %d nodes.\n", maxBisected, len(group)), group[:maxBisected]
	}
	run := entry.Result.Run
	spec, err := nvcre.SpecOf(entry.Object, h.Variant)
	if err != nil {
		return "", err
	}
	spec.Bisecting()
	name := contract.Shorten(run.Name, 40) + "-bisect-" + text.Digest(run.UID, h.Variant, run.Ended.String())
	object, err := nvcre.New(run.Namespace, name, spec, group, taints)
	if err != nil {
		return "", err
	}
	manifest, err := yaml.Marshal(object.Object)
	return heading + string(manifest), err
}
