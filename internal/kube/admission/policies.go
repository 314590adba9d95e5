// Package admission narrows the race with the scheduler. A watcher can gate a node only after the
// scheduler has seen it too, so each enforcing pool has the API server act in the write itself.
package admission

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	api "k8s.io/api/admissionregistration/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/pool/capacity"
	"github.com/gpuward/gpuward/internal/pool/ownership"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxRivals stays within the 64 conditions of a policy. Beyond it, tidy removes a gate that the owner does not want.
const maxRivals = 50

// active reports whether the pool takes in new nodes.
func active(pool *v1alpha1.GPUPool) bool {
	return ownership.Selector(pool) != nil && ownership.Enforces(pool) && pool.DeletionTimestamp == nil
}

// policiesOf returns the pool's policies by name.
func policiesOf(pool *v1alpha1.GPUPool, all []v1alpha1.GPUPool) map[string]api.MutatingAdmissionPolicySpec {
	if !active(pool) || pool.Spec.Admission.Disabled {
		return nil
	}
	policies := map[string]api.MutatingAdmissionPolicySpec{"gpuward-join-" + pool.Name: join(pool, all)}
	if capacity.Resource(pool) != "" {
		policies["gpuward-reboot-"+pool.Name] = reboot(pool)
	}
	return policies
}

// join gates a node in the write that creates it, or that makes the pool select it.
func join(pool *v1alpha1.GPUPool, all []v1alpha1.GPUPool) api.MutatingAdmissionPolicySpec {
	key := string(pool.Spec.Taints.Unverified)
	newer := fmt.Sprintf("timestamp(object.metadata.creationTimestamp) >= timestamp(%q)", pool.Status.EnforcingSince.UTC().Format(time.RFC3339))
	if earlier := pool.Status.EnforcingAfter; len(earlier) > 0 {
		newer += " && !(object.metadata.name in " + list(earlier) + ")"
	}
	// A value that is a list of objects makes the API server of Kubernetes 1.34 panic, whatever the failure policy.
	patch := fmt.Sprintf(`(has(object.spec.taints) ? [] : [JSONPatch{op: "add", path: "/spec/taints", value: []}]) +
(has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) + [
JSONPatch{op: "add", path: "/spec/taints/-", value: {"key": %[1]q, "effect": "NoSchedule"}},
JSONPatch{op: "add", path: "/metadata/annotations/" + jsonpatch.escapeKey(%[2]q), value: %[1]q}]`, key, v1alpha1.AnnotationGatedOnAdmission)
	return policy("nodes", []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}, patch, append([]api.MatchCondition{
		{Name: "in-the-pool", Expression: selects(pool, "object")},
		{Name: "not-opted-out", Expression: managed("object")},
		{Name: "not-gated", Expression: ungated(key)},
		// The chart's policy would take the annotation for the kubelet's own doing, and refuse its write.
		{Name: "no-update-by-a-kubelet", Expression: `request.operation == "CREATE" || !request.userInfo.?username.orValue("").startsWith("system:node:")`},
		{Name: "new-and-not-to-be-adopted", Expression: fmt.Sprintf(`request.operation == "CREATE" || (%s == "" && %s && !(%s && %s))`,
			annotation(v1alpha1.AnnotationRecord), newer, selects(pool, "oldObject"), managed("oldObject"))},
	}, yieldTo(pool, all)...))
}

// yieldTo leaves a node to an older pool that selects it too. Each gets a condition of its own, since
// the API server's time to compile an expression grows much faster than its length.
func yieldTo(pool *v1alpha1.GPUPool, all []v1alpha1.GPUPool) (conditions []api.MatchCondition) {
	for i := range all {
		if other := &all[i]; active(other) && ownership.Older(other, pool) && !disjoint(other, pool) {
			conditions = append(conditions, api.MatchCondition{Name: "not-in.gpuward.io/" + other.Name, Expression: "!(" + selects(other, "object") + ")"})
		}
	}
	slices.SortFunc(conditions, func(a, b api.MatchCondition) int { return strings.Compare(a.Name, b.Name) })
	return conditions[:min(len(conditions), maxRivals)]
}

// disjoint is true only where it is plain that no node is in both pools.
func disjoint(a, b *v1alpha1.GPUPool) bool {
	for key, value := range ownership.Selector(a).MatchLabels {
		if other, ok := ownership.Selector(b).MatchLabels[key]; ok && other != value {
			return true
		}
	}
	return false
}

// reboot hides the GPUs of a boot that is not verified, since a write of the status cannot add a
// taint. Once the gate is on, the kubelet's next write brings them back.
func reboot(pool *v1alpha1.GPUPool) api.MutatingAdmissionPolicySpec {
	resource, verified := string(capacity.Resource(pool)), annotation(v1alpha1.AnnotationVerifiedBoot)
	isGPU := "name in " + list([]string{resource, resource + stack.SharedSuffix})
	for _, prefix := range stack.OtherNames(resource) {
		isGPU += fmt.Sprintf(" || name.startsWith(%q)", prefix)
	}
	patch := fmt.Sprintf(`object.status.allocatable.map(name, %s,
JSONPatch{op: "replace", path: "/status/allocatable/" + jsonpatch.escapeKey(name), value: "0"})`, isGPU)
	return policy("nodes/status", []admissionv1.OperationType{admissionv1.Update}, patch, []api.MatchCondition{
		// By the record, not by labels: another pool would wait for ever for a gate with its own key.
		{Name: "owned-by-the-pool", Expression: fmt.Sprintf("%s.contains(%q) && %s",
			annotation(v1alpha1.AnnotationRecord), `"pool":"`+pool.Name+`"`, managed("object"))},
		{Name: "rebooted", Expression: fmt.Sprintf(`%[1]s != "" && !(object.?status.?nodeInfo.?bootID.orValue("") in ["", %[1]s])`, verified)},
		{Name: "not-gated", Expression: ungated(string(pool.Spec.Taints.Unverified))},
		{Name: "offers-gpus", Expression: fmt.Sprintf("object.?status.?allocatable.orValue({}).exists(name, %s)", isGPU)},
	})
}

// policy spells out every default, so that what is read back equals what was written.
func policy(resource string, operations []admissionv1.OperationType, patch string, conditions []api.MatchCondition) api.MutatingAdmissionPolicySpec {
	rule := admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}, Scope: new(admissionv1.ClusterScope)}
	return api.MutatingAdmissionPolicySpec{
		MatchConstraints: &api.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{}, MatchPolicy: new(api.Equivalent),
			ResourceRules: []api.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{Operations: operations, Rule: rule}}},
		},
		MatchConditions: conditions,
		Mutations:       []api.Mutation{{PatchType: api.PatchTypeJSONPatch, JSONPatch: &api.JSONPatch{Expression: patch}}},
		// No error here may keep a kubelet from registering or reporting.
		FailurePolicy: new(api.Ignore), ReinvocationPolicy: admissionv1.NeverReinvocationPolicy,
	}
}

// selects is the pool's selector in CEL.
func selects(pool *v1alpha1.GPUPool, node string) string {
	selector, terms := ownership.Selector(pool), []string{}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		terms = append(terms, labelIn(node, key, selector.MatchLabels[key]))
	}
	for _, e := range selector.MatchExpressions {
		term := labelIn(node, e.Key, e.Values...)
		if len(e.Values) == 0 {
			term = fmt.Sprintf("%s.metadata.?labels[?%q].hasValue()", node, e.Key)
		}
		if e.Operator == metav1.LabelSelectorOpNotIn || e.Operator == metav1.LabelSelectorOpDoesNotExist {
			term = "!" + term
		}
		terms = append(terms, term)
	}
	return strings.Join(terms, " && ")
}

func managed(node string) string {
	var terms []string
	for _, key := range ownership.OptOutLabels() {
		terms = append(terms, "!"+labelIn(node, key, "false"))
	}
	return strings.Join(terms, " && ")
}

// labelIn stands a space in for a label that is absent, since no label can have that value.
func labelIn(node, key string, values ...string) string {
	return fmt.Sprintf(`(%s.metadata.?labels[?%q].orValue(" ") in %s)`, node, key, list(values))
}

func annotation(key string) string {
	return fmt.Sprintf(`object.metadata.?annotations[?%q].orValue("")`, key)
}

func ungated(key string) string {
	return fmt.Sprintf(`!object.?spec.?taints.orValue([]).exists(t, t.key == %q && t.effect == "NoSchedule")`, key)
}

func list(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
