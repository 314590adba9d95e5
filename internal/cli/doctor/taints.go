package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// keysOn returns the gates and the quarantine taints that the picked nodes can get. Pools that only
// observe count too, so that the answer is there before they are switched to Enforce.
func (d *Doctor) keysOn(picked func(*corev1.Node) bool) (gates, quarantines []string) {
	for _, n := range d.nodes {
		if !picked(n.Object) {
			continue
		}
		if pool := d.poolOf(n); pool != nil {
			gates, quarantines = with(gates, pool.Spec.Taints.Unverified), with(quarantines, pool.Spec.Taints.Quarantined)
		}
	}
	return gates, quarantines
}

func with(keys []string, key v1alpha1.TaintKey) []string {
	if slices.Contains(keys, string(key)) {
		return keys
	}
	return append(keys, string(key))
}

func (d *Doctor) daemonSets(ctx context.Context) (problems []string, err error) {
	var sets appsv1.DaemonSetList
	if err := d.Kube.List(ctx, &sets); err != nil {
		return nil, err
	}
	for _, set := range sets.Items {
		if missing := d.untolerated(&set.Spec.Template.Spec); missing != "" {
			problems = append(
				problems,
				fmt.Sprintf("DaemonSet %s/%s does not tolerate %s; add that if a node needs it to become fit, as with drivers, network and storage",
					set.Namespace, set.Name, missing),
			)
		}
	}
	return problems, nil
}

// untolerated lists the pools' taints that would keep the pod off nodes that it selects.
func (d *Doctor) untolerated(pod *corev1.PodSpec) string {
	keys := slices.Concat(d.keysOn(placement(pod)))
	return strings.Join(slices.DeleteFunc(keys, func(key string) bool { return drain.Tolerates(pod, key) }), ", ")
}

// repellingTaint returns the key of a taint that keeps the pod out for good, or "". Kubernetes' own come and go.
func repellingTaint(pod *corev1.PodSpec, taints []corev1.Taint) string {
	for _, taint := range taints {
		passing := taint.Effect == corev1.TaintEffectPreferNoSchedule || strings.HasPrefix(taint.Key, "node.kubernetes.io/")
		if !passing && !slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) }) {
			return taint.Key
		}
	}
	return ""
}

var operators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpIn: selection.In, corev1.NodeSelectorOpNotIn: selection.NotIn,
	corev1.NodeSelectorOpExists: selection.Exists, corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt: selection.GreaterThan, corev1.NodeSelectorOpLt: selection.LessThan,
}

// placement tells the nodes whose labels the pod's selector and required affinity accept.
func placement(pod *corev1.PodSpec) func(*corev1.Node) bool {
	terms := []corev1.NodeSelectorTerm{{}}
	if a := pod.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	var selectors []labels.Selector
	for _, term := range terms {
		selector := labels.SelectorFromSet(pod.NodeSelector)
		for _, e := range term.MatchExpressions {
			if requirement, err := labels.NewRequirement(e.Key, operators[e.Operator], e.Values); err == nil {
				selector = selector.Add(*requirement)
			}
		}
		selectors = append(selectors, selector)
	}
	return func(node *corev1.Node) bool {
		return slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(node.Labels)) })
	}
}

func (d *Doctor) karpenter(ctx context.Context) (problems []string, err error) {
	var nodePools unstructured.UnstructuredList
	nodePools.SetGroupVersionKind(schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: "NodePoolList"})
	if err := d.Kube.List(ctx, &nodePools); meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, nodePool := range nodePools.Items {
		gates, _ := d.keysOn(func(node *corev1.Node) bool { return node.Labels["karpenter.sh/nodepool"] == nodePool.GetName() })
		startup, _, _ := unstructured.NestedSlice(nodePool.Object, "spec", "template", "spec", "startupTaints")
		for _, gate := range gates {
			if !slices.ContainsFunc(startup, func(taint any) bool { fields, _ := taint.(map[string]any); return fields["key"] == gate }) {
				problems = append(
					problems,
					fmt.Sprintf("NodePool %s will launch duplicates of gated nodes; add %s to its startupTaints", nodePool.GetName(), gate),
				)
			}
		}
	}
	return problems, nil
}

func (d *Doctor) clusterAutoscaler(ctx context.Context) (problems []string, err error) {
	var deployments appsv1.DeploymentList
	if err := d.Kube.List(ctx, &deployments); err != nil {
		return nil, err
	}
	gates, quarantines := d.keysOn(func(*corev1.Node) bool { return true })
	for _, deployment := range deployments.Items {
		for _, c := range deployment.Spec.Template.Spec.Containers {
			if !strings.Contains(c.Image, "cluster-autoscaler") {
				continue
			}
			words := slices.Concat(c.Command, c.Args)
			if missing := slices.Concat(missingFlags(words, "startup-taint", gates), missingFlags(words, "status-taint", quarantines)); len(missing) > 0 {
				problems = append(problems, fmt.Sprintf("Deployment %s/%s takes gpuward's taints for lasting ones, and will misjudge its node groups; add %s",
					deployment.Namespace, deployment.Name, strings.Join(missing, " ")))
			}
		}
	}
	return problems, nil
}

// missingFlags allows for the prefix by which the autoscaler knows a taint without any flag.
func missingFlags(words []string, flag string, keys []string) (missing []string) {
	line := " " + strings.ReplaceAll(strings.Join(strings.Fields(strings.Join(words, " ")), " "), "=", " ") + " "
	for _, key := range keys {
		if !strings.Contains(line, " --"+flag+" "+key+" ") && !strings.HasPrefix(key, flag+".cluster-autoscaler.kubernetes.io/") {
			missing = append(missing, "--"+flag+"="+key)
		}
	}
	return missing
}
