package doctor

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/activities/power"
	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/node/ladder"
)

// bmcSample is how many of a pool's BMCs are read, spread over its nodes.
const bmcSample = 3

// bmcs only reads. It does so from where it runs, which may be further from the BMCs than the controller is.
func (d *Doctor) bmcs(ctx context.Context) (problems []string, err error) {
	for _, pool := range d.snapshot.Pools {
		nodes := slices.DeleteFunc(slices.Clone(d.nodes), func(n status.Node) bool { return n.Pool != pool.Name })
		for _, rung := range pool.Spec.Repair.Ladder {
			if rung.Redfish == nil || len(nodes) == 0 {
				continue
			}
			err := d.Kube.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: rung.Redfish.SecretName}, &corev1.Secret{})
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			sample := min(bmcSample, len(nodes))
			for i := range sample {
				node := nodes[i*len(nodes)/sample].Object
				if _, err := power.Find(ctx, d.Kube, d.Namespace, rung.Redfish, node.Name, node.Status.NodeInfo.SystemUUID); err != nil {
					problems = append(problems, fmt.Sprintf("the rung %s of pool %s could not cycle node %s: %v", ladder.NameOf(rung), pool.Name, node.Name, err))
				}
			}
		}
	}
	return problems, nil
}
