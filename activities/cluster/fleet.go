package cluster

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
)

// watchLag is the longest that a workflow over many nodes waits for the watch to show its own write.
const watchLag = 5 * time.Second

// changeNode is for such a workflow. It passes over a node that is out of reach.
func (c *Cluster) changeNode(ctx context.Context, name string, change plan.Transition) error {
	before := c.Roster.Get(name)
	_, err := c.editor().Edit(ctx, edit.Request{Node: name, Read: edit.ReadNodeLive}, func(s *plan.NodeState) error {
		if s.Pool != nil {
			change(s)
		}
		return nil
	})
	if edit.OutOfReach(err) {
		return nil
	}
	if err == nil {
		_ = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, watchLag, true, func(context.Context) (bool, error) {
			return c.Roster.Get(name) != before, nil
		}) // without it a round may only pick the same node again
	}
	return err
}

// gpuUser names a pod that uses the node's GPUs and is no test of gpuward's, or is empty.
func (c *Cluster) gpuUser(ctx context.Context, node, resource string, test *record.TestRun) (string, error) {
	pods, err := c.podsOn(ctx, node)
	for i := range pods {
		pod := &pods[i]
		own := test != nil && pod.Namespace == test.Namespace && (!test.Job || pod.Labels[batchv1.JobNameLabel] == test.Name)
		if drain.Workload(pod) && drain.UsesGPU(pod, resource) && !own {
			return pod.Namespace + "/" + pod.Name, nil
		}
	}
	return "", err
}
