package policy

import (
	"reflect"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Default is in force where a pool names no policy.
var Default = []v1alpha1.Policy{{
	Name:  "default",
	Match: `failedNode.reason == "ThresholdViolation" || failedNode.reason == "WorkloadFailed"`,
}}

// FailedNode is the variable failedNode.
type FailedNode struct {
	Name    string `cel:"name"`
	Reason  string `cel:"reason"`
	Message string `cel:"message"`
}

// Category is the variable category.
type Category struct {
	Domain  string `cel:"domain"`
	Variant string `cel:"variant"`
}

// Set is a pool's certification policies.
type Set struct{ expressions }

// Compile returns a Set even with an error. That one fails on every row, and so neither raises a hold nor releases one.
func Compile(policies []v1alpha1.Policy) (*Set, error) {
	if len(policies) == 0 {
		policies = Default
	}
	set := &Set{compileAll("policy", "policies", policies,
		ext.NativeTypes(reflect.TypeFor[FailedNode](), reflect.TypeFor[Category](), ext.ParseStructTags(true)),
		cel.Variable("failedNode", cel.ObjectType("policy.FailedNode")),
		cel.Variable("category", cel.ObjectType("policy.Category")))}
	return set, set.broken
}

// Match reports whether any policy matches. It fails only if none does and one could not be evaluated.
func (s *Set) Match(node FailedNode, category Category) (bool, error) {
	i, err := s.first(map[string]any{"failedNode": node, "category": category})
	if i >= 0 {
		return true, nil
	}
	return false, err
}
