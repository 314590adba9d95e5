package doctor

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// storeTime is far longer than a controller takes to store a hold.
const storeTime = 5 * time.Second

// unstoredHolds looks twice, since a hold is always unstored for a moment.
func (d *Doctor) unstoredHolds(ctx context.Context) (problems []string, err error) {
	pending := map[string]string{}
	for _, n := range d.nodes {
		if n.StillServes() {
			pending[n.Name] = n.Holds[0].ID
		}
	}
	if len(pending) == 0 || !sleep.For(ctx, storeTime) {
		return nil, ctx.Err()
	}
	later, err := status.Load(ctx, d.Kube, status.Scope{})
	if err != nil {
		return nil, err
	}
	for _, n := range later.Assess() {
		if n.StillServes() && pending[n.Name] == n.Holds[0].ID {
			problems = append(problems, fmt.Sprintf("node %s should be held for %s, and is still in service; "+
				"look at its RecordRefused Events and at the controller's log", n.Name, n.Holds[0].ID))
		}
	}
	return problems, nil
}

// certificationNamespaces has nothing to say of a cluster without NVCRE.
func (d *Doctor) certificationNamespaces(context.Context) (problems []string, err error) {
	if _, err := d.Kube.RESTMapper().RESTMapping(nvcre.Kind.GroupKind()); meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, pool := range d.snapshot.Pools {
		if len(pool.Spec.Certification.Namespaces) == 0 {
			problems = append(problems, fmt.Sprintf("in pool %s, a Certification in any namespace can hold or release a node; "+
				"set its certification.namespaces to those that only operators can write to", pool.Name))
		}
	}
	return problems, nil
}
