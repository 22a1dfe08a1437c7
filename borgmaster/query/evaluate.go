package query

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"

	"borgcell/constraints"
)

// mostRemembered bounds, in bytes, the results that one expression keeps.
const mostRemembered = 4 << 20

type evaluator func(*row) value

// expression is compiled for one query, and is not safe for concurrent use.
type expression struct {
	evaluate evaluator
	unit     string
	needs    needs
	grain    grain
	// terms holds the operands, if it is a chain of &&.
	terms []*expression
}

// planner makes functions of a checked expression. CEL takes about a microsecond to evaluate one, which is all that a
// query has for a task. So the common operators are worked out directly, and the rest once for each distinct input.
type planner struct {
	*compiler
	env    *cel.Env
	tree   *ast.AST
	fields map[string]*field
	err    error
}

func (p *planner) expression(e ast.Expr) *expression {
	result := &expression{}
	for _, name := range p.variablesOf(e) {
		result.needs, result.grain = result.needs|p.fields[name].needs, max(result.grain, p.fields[name].grain)
	}
	if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != operators.LogicalAnd {
		result.evaluate, result.terms = p.plan(e), []*expression{result}
		return result
	}
	left, right := p.expression(e.AsCall().Args()[0]), p.expression(e.AsCall().Args()[1])
	result.evaluate, result.terms = logic(false, left.evaluate, right.evaluate), slices.Concat(left.terms, right.terms)
	return result
}

func (p *planner) variablesOf(e ast.Expr) (names []string) {
	ast.PreOrderVisit(e, ast.NewExprVisitor(func(e ast.Expr) {
		if p.fields[e.AsIdent()] != nil {
			names = append(names, e.AsIdent())
		}
	}))
	return names
}

func (p *planner) plan(e ast.Expr) evaluator {
	if constant, ok := p.constant(e); ok {
		return func(*row) value { return constant }
	} else if e.Kind() == ast.IdentKind {
		return p.fields[e.AsIdent()].read
	} else if e.Kind() == ast.CallKind && !p.onlyCEL {
		if direct := p.planCall(e); direct != nil {
			return direct
		}
	}
	return p.interpret(e)
}

func (p *planner) constant(e ast.Expr) (value, bool) {
	if e.Kind() == ast.LiteralKind {
		return fromCEL(e.AsLiteral()), true
	} else if len(p.variablesOf(e)) > 0 {
		return value{}, false
	}
	program := p.program(e)
	if program == nil {
		return value{}, true
	}
	result, _, err := program.Eval(cel.NoVars())
	p.err = cmp.Or(p.err, err)
	return fromCEL(result), true
}

// formOf is absent unless e is known to be a scalar.
func (p *planner) formOf(e ast.Expr) form {
	return map[types.Kind]form{
		types.BoolKind: truthForm, types.DoubleKind: numberForm, types.StringKind: textForm, types.TimestampKind: timeForm, types.DurationKind: durationForm,
	}[p.tree.GetType(e.ID()).Kind()]
}

var (
	// comparisons says whether each holds when its left side is less, equal and greater.
	comparisons = map[string][3]bool{
		operators.Equals: {false, true, false}, operators.NotEquals: {true, false, true}, operators.Less: {true, false, false},
		operators.LessEquals: {true, true, false}, operators.Greater: {false, false, true}, operators.GreaterEquals: {false, true, true},
	}
	arithmetic = map[string]func(a, b float64) float64{
		operators.Add: func(a, b float64) float64 { return a + b }, operators.Subtract: func(a, b float64) float64 { return a - b },
		operators.Multiply: func(a, b float64) float64 { return a * b }, operators.Divide: func(a, b float64) float64 { return a / b },
	}
	searches = map[string]func(s, part string) bool{overloads.Contains: strings.Contains, overloads.StartsWith: strings.HasPrefix, overloads.EndsWith: strings.HasSuffix}
)

// planCall returns nil for what it leaves to CEL.
func (p *planner) planCall(e ast.Expr) evaluator {
	function, args, result := e.AsCall().FunctionName(), e.AsCall().Args(), p.formOf(e)
	if e.AsCall().IsMemberFunction() {
		args = append([]ast.Expr{e.AsCall().Target()}, args...)
	}
	if len(args) == 0 || p.formOf(args[0]) == absent {
		return nil
	}
	if test := p.constantTest(function, args); test != nil {
		operand := p.plan(args[0])
		return func(r *row) value {
			if v := operand(r); v.form != absent {
				return truth(test(v))
			}
			return value{}
		}
	}
	if len(args) != 2 || p.formOf(args[1]) == absent {
		return nil
	}
	holds, compares := comparisons[function]
	switch calculate := arithmetic[function]; {
	case function == operators.LogicalAnd, function == operators.LogicalOr:
		return logic(function == operators.LogicalOr, p.plan(args[0]), p.plan(args[1]))
	case compares:
		left, right := p.plan(args[0]), p.plan(args[1])
		return func(r *row) value {
			switch a, b := left(r), right(r); {
			case a.form == absent || b.form == absent:
				return value{}
			case a.form == textForm:
				return truth(holds[1+strings.Compare(a.text, b.text)])
			default:
				return truth(holds[1+cmp.Compare(a.number, b.number)])
			}
		}
	case calculate != nil && result != textForm:
		left, right := p.plan(args[0]), p.plan(args[1])
		return func(r *row) value {
			if a, b := left(r), right(r); a.form != absent && b.form != absent {
				return finite(result, calculate(a.number, b.number))
			}
			return value{}
		}
	}
	return nil
}

// constantTest recognises the calls that ask something fixed of their first operand.
func (p *planner) constantTest(function string, args []ast.Expr) func(value) bool {
	search := searches[function]
	if function == operators.LogicalNot {
		return func(v value) bool { return v.is(false) }
	} else if search == nil && function != overloads.Matches && function != operators.In {
		return nil
	}
	switch fixed, ok := p.constant(args[1]); {
	case !ok || fixed.form == absent:
		return nil
	case search != nil:
		return func(v value) bool { return search(v.text, fixed.text) }
	case function == overloads.Matches:
		pattern, err := regexp.Compile(fixed.text)
		p.err = cmp.Or(p.err, err)
		return func(v value) bool { return pattern.MatchString(v.text) }
	case fixed.form == collectionForm:
		var key []byte
		members := map[string]bool{}
		for items := fixed.collection.(traits.Iterable).Iterator(); items.HasNext() == types.True; {
			members[string(fromCEL(items.Next()).appendKey(nil))] = true
		}
		return func(v value) bool {
			key = v.appendKey(key[:0])
			return members[string(key)]
		}
	}
	return nil
}

// logic is || if true decides it, and && if false does. As in CEL, one side may decide even where the other is absent.
func logic(decisive bool, left, right evaluator) evaluator {
	return func(r *row) value {
		a := left(r)
		if a.is(decisive) {
			return a
		}
		if b := right(r); b.is(decisive) || a.form != absent {
			return b
		}
		return value{}
	}
}

// program returns nil if it fails.
func (p *planner) program(e ast.Expr) cel.Program {
	part := ast.NewCheckedAST(ast.NewAST(e, p.tree.SourceInfo()), p.tree.TypeMap(), p.tree.ReferenceMap())
	program, err := p.env.PlanProgram(part, cel.CostLimit(constraints.MaxCost))
	p.err = cmp.Or(p.err, err)
	return program
}

func (p *planner) interpret(e ast.Expr) evaluator {
	program, names := p.program(e), p.variablesOf(e)
	fields, inputs := make([]*field, len(names)), make([]value, len(names))
	for i, name := range names {
		fields[i] = p.fields[name]
	}
	var key []byte
	known, room := map[string]value{}, mostRemembered
	return func(r *row) value {
		key = key[:0]
		for i, f := range fields {
			inputs[i] = f.read(r)
			key = inputs[i].appendKey(key)
		}
		if result, ok := known[string(key)]; ok || p.overspent != nil {
			return result
		}
		computed, _, err := program.Eval(activation{names, inputs})
		if _, cut := errors.AsType[interpreter.EvalCancelledError](err); cut {
			p.overspent = fmt.Errorf("an expression takes more than the limit of %d steps to evaluate", constraints.MaxCost)
		}
		result := fromCEL(computed)
		if size := len(key) + result.weight(); size <= room {
			known[string(key)], room = result, room-size
		}
		return result
	}
}

type activation struct {
	names  []string
	values []value
}

func (a activation) ResolveName(name string) (any, bool) {
	if i := slices.Index(a.names, name); i >= 0 {
		return a.values[i].toCEL(), true
	}
	return nil, false
}

func (activation) Parent() cel.Activation { return nil }
