package doctor

import (
	"context"
	"fmt"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// maxAgentsAsked bounds the calls to Temporal while a whole fleet is being verified.
const maxAgentsAsked = 50

// agentPods is empty where the agents are no pods, or may not be listed.
type agentPods struct {
	sets   []appsv1.DaemonSet
	byNode map[string]*corev1.Pod
}

func (d *Doctor) agentPods(ctx context.Context) (agentPods, error) {
	var sets appsv1.DaemonSetList
	pods, err := d.ownPods(ctx, "agent")
	if err == nil {
		err = d.Kube.List(ctx, &sets, client.InNamespace(d.Namespace), ownLabels("agent"))
	}
	if apierrors.IsForbidden(err) { // other checks tell of that
		err = nil
	}
	found := agentPods{sets: sets.Items, byNode: map[string]*corev1.Pod{}}
	for i := range pods {
		if pod := &pods[i]; found.byNode[pod.Spec.NodeName] == nil || objects.PodReady(pod) {
			found.byNode[pod.Spec.NodeName] = pod
		}
	}
	return found, err
}

// problemOn says what is wrong with the agent's pod on a node, or "".
func (a agentPods) problemOn(node *corev1.Node) string {
	switch pod := a.byNode[node.Name]; {
	case pod != nil && !objects.PodReady(pod):
		return fmt.Sprintf("the agent of node %s is not Ready; look at pod %s/%s and its log", node.Name, pod.Namespace, pod.Name)
	case pod == nil && len(a.sets) > 0:
		return fmt.Sprintf("node %s has no agent: %s", node.Name, a.whyNoneOn(node))
	}
	return ""
}

func (a agentPods) whyNoneOn(node *corev1.Node) string {
	i := slices.IndexFunc(a.sets, func(set appsv1.DaemonSet) bool { return placement(&set.Spec.Template.Spec)(node) })
	if i < 0 {
		return "no DaemonSet of agents selects it; widen the chart's gpuNodes or agent.nodeSelector"
	}
	set := a.sets[i]
	if taint := repellingTaint(&set.Spec.Template.Spec, node.Spec.Taints); taint != "" {
		return fmt.Sprintf("it has the taint %s; add that to the chart's agent.tolerations", taint)
	}
	return fmt.Sprintf("look at the Events of DaemonSet %s/%s and of its Pending pods", set.Namespace, set.Name)
}

// silentAgents has three signs to go by, since an idle agent neither writes nor polls.
func (d *Doctor) silentAgents(ctx context.Context) (problems []string, err error) {
	pods, err := d.agentPods(ctx)
	if err != nil {
		return nil, err
	}
	asked := 0
	for _, n := range d.nodes {
		if pool := d.poolOf(n); pool == nil || pool.Spec.Agent == v1alpha1.AgentNone || !plan.Ready(n.Object) {
			continue
		}
		wanted := n.Object.Annotations[v1alpha1.AnnotationAgentWanted] == "true"
		if problem := pods.problemOn(n.Object); problem != "" {
			problems = append(problems, problem)
		} else if report := d.snapshot.Reports[n.Name]; report != nil && report.BootID == "" {
			problems = append(problems, fmt.Sprintf("for node %s, %s; delete that NodeHealth, and look at who wrote it", n.Name, report.GPUsUnknown))
		} else if d.report(n) == nil {
			problems = append(problems, fmt.Sprintf("the agent of node %s has not reported on this boot; look at its pod and its log", n.Name))
		} else if wanted && d.TemporalErr == nil && asked < maxAgentsAsked && n.Record.AttemptIn(record.Started) == nil {
			asked++ // one that is running a command may have no poll open
			if polled, err := d.polled(ctx, contract.HostQueue(n.Name), enumspb.TASK_QUEUE_TYPE_ACTIVITY); err != nil {
				return nil, err
			} else if !polled {
				problems = append(problems, fmt.Sprintf("the agent of node %s is wanted, and does not poll Temporal; look at its pod and its log", n.Name))
			}
		}
	}
	return problems, nil
}

// poolOf returns the pool that enforces on the node or observes it, or nil.
func (d *Doctor) poolOf(n status.Node) *v1alpha1.GPUPool {
	if n.Managed {
		return d.snapshot.Pool(n.Pool)
	}
	return ownership.Observer(d.snapshot.Pools, n.Object)
}

// report returns the agent's report of this boot, or nil.
func (d *Doctor) report(n status.Node) *v1alpha1.NodeHealthStatus {
	if report := d.snapshot.Reports[n.Name]; report != nil && report.BootID == n.Object.Status.NodeInfo.BootID {
		return report
	}
	return nil
}
