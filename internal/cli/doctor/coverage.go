package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// unwatchedNodes have GPUs, and no pool.
func (d *Doctor) unwatchedNodes(context.Context) (problems []string, err error) {
	for _, n := range d.nodes {
		hasGPUs := capacityOf(n.Object, "nvidia.com/gpu")+capacityOf(n.Object, "amd.com/gpu") > 0
		if hasGPUs && d.poolOf(n) == nil && !ownership.OptedOut(n.Object) {
			problems = append(problems, fmt.Sprintf("node %s has GPUs, and no pool selects it; widen the chart's gpuNodes, or label the node %s=false",
				n.Name, v1alpha1.LabelManaged))
		}
	}
	return problems, nil
}

func capacityOf(node *corev1.Node, resource string) int {
	quantity := node.Status.Capacity[corev1.ResourceName(resource)]
	return int(quantity.Value())
}

// reporting returns the pool's nodes whose agents have reported on this boot.
func (d *Doctor) reporting(pool *v1alpha1.GPUPool) (nodes []status.Node) {
	for _, n := range d.nodes {
		if n.Pool == pool.Name && d.poolOf(n) != nil && pool.Spec.Agent != v1alpha1.AgentNone && d.report(n) != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// rungs are those of a ladder that would be skipped.
func (d *Doctor) rungs(context.Context) (problems []string, err error) {
	const remedy = "give the agents a command in the chart's agent.config, or shorten the pool's repair.ladder"
	for _, pool := range d.snapshot.Pools {
		nodes := d.reporting(&pool)
		var nowhere []string
		for _, rung := range pool.Spec.Repair.Ladder {
			lacking := slices.DeleteFunc(slices.Clone(nodes), func(n status.Node) bool {
				return ladder.Offered(pool.Spec.Repair, d.report(n).Service, rung.Action)
			})
			switch len(lacking) {
			case 0:
			case len(nodes):
				nowhere = append(nowhere, string(rung.Action))
			default:
				problems = append(problems, fmt.Sprintf("in pool %s, %d of %d agents do not offer %s, such as that of node %s; %s",
					pool.Name, len(lacking), len(nodes), rung.Action, lacking[0].Name, remedy))
			}
		}
		if len(nowhere) > 0 {
			problems = append(problems, fmt.Sprintf("in pool %s, no agent offers %s; %s", pool.Name, strings.Join(nowhere, ", "), remedy))
		}
	}
	return problems, nil
}

// usualCount is the commonest count above the pool's, since a node that has lost a device has another. Nodes is 0 if there is none.
func (d *Doctor) usualCount(pool *v1alpha1.GPUPool, expected int32, count func(*v1alpha1.NodeHealthStatus) int32) (usual int32, nodes int) {
	nodesWith := map[int32]int{}
	for _, n := range d.reporting(pool) {
		if has := count(d.report(n)); has > expected {
			nodesWith[has]++
		}
	}
	for has, n := range nodesWith {
		if n > nodes || (n == nodes && has > usual) {
			usual, nodes = has, n
		}
	}
	return usual, nodes
}

const countAdvice = "pool %s expects %d of the %d %s that %d of its nodes have, so a new node that lacks one would pass; " +
	"set its verification.%s to %[3]d, with a pool for each kind of node"

func (d *Doctor) gpuCount(context.Context) (problems []string, err error) {
	for _, pool := range d.snapshot.Pools {
		expected := pool.Spec.Verification.GPUs
		if usual, nodes := d.usualCount(&pool, expected, func(r *v1alpha1.NodeHealthStatus) int32 { return r.GPUCount }); nodes > 0 {
			problems = append(problems, fmt.Sprintf(countAdvice, pool.Name, expected, usual, "GPUs", nodes, "gpus"))
		}
	}
	return problems, nil
}

func (d *Doctor) portCount(context.Context) (problems []string, err error) {
	active := func(r *v1alpha1.NodeHealthStatus) int32 { return cmp.Or(r.Hardware, &v1alpha1.Hardware{}).RDMAPorts }
	for _, pool := range d.snapshot.Pools {
		expected := pool.Spec.Verification.RDMAPorts
		usual, nodes := d.usualCount(&pool, expected, active)
		if nodes > 0 && pool.Spec.Faults.Sources.Mode(v1alpha1.FaultSourceNetwork) != v1alpha1.SourceOff {
			problems = append(problems, fmt.Sprintf(countAdvice, pool.Name, expected, usual, "active RDMA ports", nodes, "rdmaPorts"))
		}
	}
	return problems, nil
}
