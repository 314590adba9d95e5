// Package policy compiles and evaluates a pool's CEL: the policies that say which certification
// failures hold a node, and the rules that judge findings.
package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/ext"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// MaxInput is the most bytes of any string that an expression sees. It makes the cost knowable.
	MaxInput = 4096
	// maxCost is in CEL's cost units, about one for each basic operation.
	maxCost = 100_000
)

// expressions is a list of compiled expressions. One that is broken fails on every input.
type expressions struct {
	labels   []string
	programs []cel.Program
	broken   error
}

// compileAll refuses the whole list if one expression is bad, and names each bad one with its position.
func compileAll(noun, field string, sources []v1alpha1.Policy, options ...cel.EnvOption) expressions {
	env, err := cel.NewEnv(append(options, ext.Strings(), cel.OptionalTypes(), cel.ASTValidators(cel.ValidateRegexLiterals()))...)
	if err != nil {
		return expressions{broken: err}
	}
	var all expressions
	var refused []string
	for i, source := range sources {
		label := fmt.Sprintf("%s %q (%s[%d])", noun, source.Name, field, i)
		program, err := compile(env, source.Match)
		if err != nil {
			refused = append(refused, fmt.Sprintf("%s: %v", label, err))
		}
		all.labels, all.programs = append(all.labels, label), append(all.programs, program)
	}
	if len(refused) > 0 {
		return expressions{broken: errors.New(strings.Join(refused, "; "))}
	}
	return all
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

// first returns the index of the first expression that matches, or -1, and the failure of any before it.
func (e expressions) first(variables map[string]any) (int, error) {
	failure := e.broken
	for i, program := range e.programs {
		value, _, err := program.Eval(variables)
		if err != nil {
			failure = fmt.Errorf("%s failed: %w", e.labels[i], err)
		} else if value.Value() == true {
			return i, failure
		}
	}
	return -1, failure
}

// boundedInputs tells the estimator how long a string can be; it would assume no bound.
type boundedInputs struct{}

func (boundedInputs) EstimateSize(node checker.AstNode) *checker.SizeEstimate {
	if path := node.Path(); len(path) > 0 && path[0] == "@items" {
		return nil // the items of a literal list, whose sizes it knows
	}
	return &checker.SizeEstimate{Max: MaxInput}
}

func (boundedInputs) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}
