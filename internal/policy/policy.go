// Package policy compiles and evaluates the CEL rules that say which certification failures hold a node.
package policy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/ext"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// MaxInput is the most bytes of any string that a policy sees. It makes a policy's cost knowable.
	MaxInput = 4096
	// maxCost is in CEL's cost units, about one for each basic operation.
	maxCost = 100_000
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

// Set is a list of compiled policies.
type Set struct {
	names    []string
	programs []cel.Program
	failure  error
}

// Failing returns a set that fails on every row, and so neither raises a hold nor releases one.
func Failing(err error) *Set { return &Set{failure: err} }

// Compile refuses the whole list if one policy is bad, and names each bad one with its position.
func Compile(policies []v1alpha1.Policy) (*Set, error) {
	if len(policies) == 0 {
		policies = Default
	}
	env, err := cel.NewEnv(
		ext.NativeTypes(reflect.TypeFor[FailedNode](), reflect.TypeFor[Category](), ext.ParseStructTags(true)),
		ext.Strings(),
		cel.Variable("failedNode", cel.ObjectType("policy.FailedNode")),
		cel.Variable("category", cel.ObjectType("policy.Category")),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
	)
	if err != nil {
		return nil, err
	}
	set := &Set{}
	var refused []string
	for i, p := range policies {
		program, err := compile(env, p.Match)
		if err != nil {
			refused = append(refused, fmt.Sprintf("policy %q (policies[%d]): %v", p.Name, i, err))
		}
		set.names, set.programs = append(set.names, p.Name), append(set.programs, program)
	}
	if len(refused) > 0 {
		return nil, errors.New(strings.Join(refused, "; "))
	}
	return set, nil
}

func compile(env *cel.Env, source string) (cel.Program, error) {
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("line %d, column %d: %s", first.Location.Line(), first.Location.Column()+1, first.Message)
	}
	if !ast.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("it gives a %s, and must give true or false", ast.OutputType())
	}
	cost, err := env.EstimateCost(ast, boundedInputs{})
	if err != nil {
		return nil, err
	}
	if cost.Max > maxCost {
		return nil, fmt.Errorf("it is too costly: up to %d units, and the limit is %d", cost.Max, maxCost)
	}
	return env.Program(ast, cel.CostLimit(maxCost))
}

// Match reports whether any policy matches. It fails only if none does and one could not be evaluated.
func (s *Set) Match(node FailedNode, category Category) (bool, error) {
	failure := s.failure
	variables := map[string]any{"failedNode": node, "category": category}
	for i, program := range s.programs {
		value, _, err := program.Eval(variables)
		if err != nil {
			failure = fmt.Errorf("policy %q (policies[%d]) failed: %w", s.names[i], i, err)
		} else if value.Value() == true {
			return true, nil
		}
	}
	return false, failure
}

// boundedInputs tells the estimator how long a string can be; it would assume no bound.
type boundedInputs struct{}

func (boundedInputs) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: MaxInput}
}

func (boundedInputs) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}
