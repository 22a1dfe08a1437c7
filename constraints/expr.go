// Package constraints compiles the CEL expressions of job files, and keeps for
// each the set of machines that it matches.
package constraints

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	lru "github.com/hashicorp/golang-lru/v2"

	"borgcell/cell"
)

const (
	// MaxLength is the most characters in an expression.
	MaxLength = 16 << 10
	// MaxCost bounds an evaluation, in CEL's units: about one for each operation.
	MaxCost = 100_000
	// The estimate assumes at most this many attributes, and characters in each.
	assumedSize = 128
)

// fact is something measured of a machine, as an expression sees it.
type fact struct {
	kind  *cel.Type
	value func(*cell.Machine) ref.Val
}

// Quantities are dyn so that they compare with 4 and with 4.0 alike.
var facts = map[string]fact{
	"machine.name":      {cel.StringType, func(m *cell.Machine) ref.Val { return types.String(m.GetName()) }},
	"machine.arch":      {cel.StringType, func(m *cell.Machine) ref.Val { return types.String(m.GetInfo().GetArch()) }},
	"machine.os":        {cel.StringType, func(m *cell.Machine) ref.Val { return types.String(m.GetInfo().GetOs()) }},
	"machine.runtime":   {cel.StringType, func(m *cell.Machine) ref.Val { return types.String(m.GetInfo().GetRuntime()) }},
	"machine.gpu_model": {cel.StringType, func(m *cell.Machine) ref.Val { return types.String(m.GetInfo().GetGpuModel()) }},
	"machine.gpu": {cel.DynType, func(m *cell.Machine) ref.Val {
		return types.Int(m.GetInfo().GetCapacity().GetGpuMillis() / cell.WholeGPU)
	}},
	"machine.cpu": {cel.DynType, func(m *cell.Machine) ref.Val {
		return types.Double(m.GetInfo().GetCapacity().GetCpuMillis()) / 1000
	}},
	"machine.ram":  {cel.DynType, func(m *cell.Machine) ref.Val { return types.Int(m.GetInfo().GetCapacity().GetRamBytes()) }},
	"machine.disk": {cel.DynType, func(m *cell.Machine) ref.Val { return types.Int(m.GetInfo().GetCapacity().GetDiskBytes()) }},
}

const attrsVariable = "attrs"

// Sizes holds the constants that an expression may name.
var Sizes = map[string]int64{"KiB": cell.KiB, "MiB": cell.MiB, "GiB": cell.GiB, "TiB": cell.TiB}

// Language returns the functions and limits that queries share with job files.
func Language() []cel.EnvOption {
	return []cel.EnvOption{cel.CrossTypeNumericComparisons(true), cel.ParserExpressionSizeLimit(MaxLength), cel.ASTValidators(cel.ValidateRegexLiterals()), ext.Strings()}
}

// Facts yields the name of each fact of a machine, such as machine.cpu, and how to read it.
func Facts(yield func(string, func(*cell.Machine) ref.Val) bool) {
	for name, fact := range facts {
		if !yield(name, fact.value) {
			return
		}
	}
}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := append(Language(), cel.Variable(attrsVariable, cel.MapType(cel.StringType, cel.StringType)))
	for name, bytes := range Sizes {
		options = append(options, cel.Constant(name, cel.IntType, types.Int(bytes)))
	}
	for name, fact := range facts {
		options = append(options, cel.Variable(name, fact.kind))
	}
	return cel.NewEnv(options...)
})

// expr is a compiled expression. It is immutable, and shared by every copy of the cell.
type expr struct {
	program cel.Program
	inputs  inputs
}

var compiled, _ = lru.New[string, *expr](4096) // Fails only for a size below 1.

// Check reports why text cannot serve as a constraint or a preference.
func Check(text string) error {
	_, err := compile(text)
	return err
}

func compile(text string) (*expr, error) {
	if known, ok := compiled.Get(text); ok {
		return known, nil
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Compile(text)
	if issues.Err() != nil {
		return nil, explain(issues.Errors()[0])
	}
	if !tree.OutputType().IsExactType(cel.BoolType) {
		return nil, errors.New(`it must be true or false, as in attrs.zone == "a"`)
	}
	if err := CheckCost(env, tree); err != nil {
		return nil, err
	}
	program, err := env.Program(tree, cel.CostLimit(MaxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	result := &expr{program: program, inputs: inputsOf(tree)}
	compiled.Add(text, result)
	return result, nil
}

// CheckCost refuses an expression that could go over MaxCost.
func CheckCost(env *cel.Env, tree *cel.Ast) error {
	cost, err := env.EstimateCost(tree, sizeEstimate{})
	if err == nil && cost.Max > MaxCost {
		return fmt.Errorf("it could take more than the limit of %d steps to evaluate: nest fewer loops", MaxCost)
	}
	return err
}

func explain(problem *cel.Error) error {
	message, _, _ := strings.Cut(problem.Message, " (in container")
	if column := problem.Location.Column(); column >= 0 {
		message += fmt.Sprintf(" at character %d", column+1)
	}
	known := strings.Join(slices.Sorted(maps.Keys(facts)), ", ")
	switch {
	case strings.HasPrefix(message, "undeclared reference to 'machine'"):
		message = "it names a fact that machines do not have; they have " + known
	case strings.HasPrefix(message, "undeclared reference"):
		message += "; text needs quotes, and a machine has attrs.NAME, " + known
	case strings.Contains(message, "(string, int)"), strings.Contains(message, "(string, double)"):
		message += "; attributes are text, so compare with a quoted value or write int(attrs.NAME)"
	}
	return errors.New(message)
}

type sizeEstimate struct{}

func (sizeEstimate) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: assumedSize}
}

func (sizeEstimate) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}

// activation shows a machine to CEL.
type activation struct{ machine *cell.Machine }

func (a activation) ResolveName(name string) (any, bool) {
	if name == attrsVariable {
		return types.NewStringStringMap(types.DefaultTypeAdapter, a.machine.GetInfo().GetAttrs()), true
	}
	if fact, ok := facts[name]; ok {
		return fact.value(a.machine), true
	}
	return nil, false
}

func (activation) Parent() cel.Activation { return nil }

func (e *expr) evaluate(machine *cell.Machine) Verdict {
	value, _, err := e.program.Eval(activation{machine})
	switch {
	case err != nil && strings.HasPrefix(err.Error(), "no such key"):
		return Lacks
	case err != nil:
		return Fails
	case value == types.True:
		return Matches
	}
	return Differs
}
