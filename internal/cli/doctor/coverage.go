package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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

// gpuCount goes by the commonest count above the pool's, since a node that has lost a GPU has another.
func (d *Doctor) gpuCount(context.Context) (problems []string, err error) {
	for _, pool := range d.snapshot.Pools {
		nodesWith := map[int32]int{}
		for _, n := range d.reporting(&pool) {
			if gpus := d.report(n).GPUCount; gpus > pool.Spec.Verification.GPUs {
				nodesWith[gpus]++
			}
		}
		if len(nodesWith) == 0 {
			continue
		}
		usual := slices.MaxFunc(slices.Collect(maps.Keys(nodesWith)), func(a, b int32) int {
			return cmp.Or(cmp.Compare(nodesWith[a], nodesWith[b]), cmp.Compare(a, b))
		})
		problems = append(problems, fmt.Sprintf("pool %s expects %d of the %d GPUs that %d of its nodes have, so a new node that lacks one would pass; "+
			"set its verification.gpus to %[3]d, with a pool for each kind of node", pool.Name, pool.Spec.Verification.GPUs, usual, nodesWith[usual]))
	}
	return problems, nil
}
