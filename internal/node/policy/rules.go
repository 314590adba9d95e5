package policy

import (
	"reflect"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Finding is the variable finding.
type Finding struct {
	Code    string `cel:"code"`
	Detail  string `cel:"detail"`
	Device  string `cel:"device"`
	Message string `cel:"message"`
	Logged  bool   `cel:"logged"`
}

// Node is the variable node.
type Node struct {
	Name   string            `cel:"name"`
	Labels map[string]string `cel:"labels"`
}

// Rules are a pool's fault rules.
type Rules struct {
	expressions
	rules []v1alpha1.FaultRule
}

// CompileRules returns Rules even with an error. Those fail on every finding.
func CompileRules(rules []v1alpha1.FaultRule) (*Rules, error) {
	var sources []v1alpha1.Policy
	for _, rule := range rules {
		sources = append(sources, rule.Policy)
	}
	compiled := &Rules{rules: rules, expressions: compileAll("rule", "faults.rules", sources,
		ext.NativeTypes(reflect.TypeFor[Finding](), reflect.TypeFor[Node](), ext.ParseStructTags(true)),
		cel.Variable("finding", cel.ObjectType("policy.Finding")),
		cel.Variable("node", cel.ObjectType("policy.Node")))}
	return compiled, compiled.broken
}

// Judge returns the verdict of the first rule that matches, or nil. A rule that fails is passed over, and returned as the error.
func (r *Rules) Judge(finding Finding, node Node) (*v1alpha1.Verdict, error) {
	i, err := r.first(map[string]any{"finding": finding, "node": node})
	if i < 0 {
		return nil, err
	}
	return &r.rules[i].Verdict, err
}
