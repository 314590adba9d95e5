package status

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/rollout"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Preview is what a rollout would do.
type Preview struct {
	contract.RolloutCounts
	Waves []Wave `json:"waves"`
}

// Wave is nodes that would be out together.
type Wave struct {
	Canary bool     `json:"canary,omitempty"`
	Nodes  []string `json:"nodes"`
	// Jobs use their GPUs now. Each is namespace/kind/name, or namespace/name for a pod on its own.
	Jobs []string `json:"jobs"`
}

// PreviewRollout changes nothing.
func PreviewRollout(ctx context.Context, kube client.Reader, name string, spec contract.Rollout) (Preview, error) {
	selector, err := rollout.Check(spec)
	if err != nil {
		return Preview{}, err
	}
	s, err := Load(ctx, kube, Scope{})
	if err != nil {
		return Preview{}, err
	}
	jobs, err := gpuJobs(ctx, kube)
	if err != nil {
		return Preview{}, err
	}
	nodes, refusal := s.rolloutNodes(name, spec, selector, jobs)
	waves, counts, err := rollout.Waves(task.RolloutStep{Name: name, Spec: spec}, nodes, s.Pools)
	preview := Preview{RolloutCounts: counts, Waves: []Wave{}}
	for i, together := range waves {
		wave := Wave{Canary: i == 0 && counts.Done < ptr.Deref(spec.Canary, 1)}
		disturbed := sets.New[string]()
		for _, n := range together {
			wave.Nodes = append(wave.Nodes, n.Name)
			disturbed.Insert(jobs[n.Name]...)
		}
		wave.Jobs = sets.List(disturbed)
		preview.Waves = append(preview.Waves, wave)
	}
	return preview, cmp.Or(err, refusal)
}

// rolloutNodes also returns an error if no selected node could carry the action out.
func (s *Snapshot) rolloutNodes(
	name string, spec contract.Rollout, selector labels.Selector, jobs map[string][]string,
) (nodes []rollout.Node, err error) {
	possible := false
	for _, n := range s.Assess() {
		if !n.Managed || n.facts == nil {
			continue
		}
		node := rollout.Node{
			Name: n.Name, Pool: n.Pool, Out: n.Out || n.Object.Spec.Unschedulable, Paused: n.Paused != "",
			Busy: len(jobs[n.Name]) > 0, Works: n.Record.Works(),
		}
		node.Place(spec, selector, s.Pool(n.Pool), n.Object.Labels)
		if _, refusal := n.facts.DraftWork(record.Order{Action: spec.Action}); node.Selected && refusal != nil {
			err = fmt.Errorf("node %s: %w", n.Name, refusal)
		} else if node.Selected {
			possible = true
		}
		if node.Selected && record.WorkOf(node.Works, name) == nil && n.facts.Meets(spec.Expect) {
			node.Works = append(node.Works, record.Work{Order: record.Order{Rollout: name, Action: spec.Action}, State: record.WorkSkipped})
		}
		nodes = append(nodes, node)
	}
	if possible {
		err = nil
	}
	return nodes, err
}

// gpuJobs has, by node, the jobs whose pods take a device there.
func gpuJobs(ctx context.Context, kube client.Reader) (map[string][]string, error) {
	jobs := map[string][]string{}
	for next := ""; ; {
		var pods corev1.PodList
		if err := kube.List(ctx, &pods, client.Limit(500), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("cannot list the pods: %w", err)
		}
		for i := range pods.Items {
			if pod := &pods.Items[i]; drain.Workload(pod) && len(capacity.Devices(pod))+len(pod.Spec.ResourceClaims) > 0 {
				jobs[pod.Spec.NodeName] = append(jobs[pod.Spec.NodeName], pod.Namespace+"/"+cmp.Or(drain.JobOf(pod).Name, pod.Name))
			}
		}
		if next = pods.Continue; next == "" {
			return jobs, nil
		}
	}
}
