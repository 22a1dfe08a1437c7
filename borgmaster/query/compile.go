package query

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
)

const remainderFunction = "remainder"

var environment = sync.OnceValues(func() (*cel.Env, error) {
	// Here has() takes any field, so it is no macro.
	macros := slices.DeleteFunc(slices.Clone(cel.StandardMacros), func(m cel.Macro) bool { return m.Function() == operators.Has })
	remainder := cel.Overload(remainderFunction, []*cel.Type{cel.DoubleType, cel.DoubleType}, cel.DoubleType, cel.BinaryBinding(func(a, b ref.Val) ref.Val {
		return types.Double(math.Mod(float64(a.(types.Double)), float64(b.(types.Double))))
	}))
	return cel.NewEnv(append(constraints.Language(), cel.ClearMacros(), cel.Macros(macros...), cel.Function(remainderFunction, remainder))...)
})

// compiler turns the expressions of one query into functions of a row.
type compiler struct {
	kind *kind
	// now is in the caller's zone.
	now time.Time
	// readsClock is set once an expression has named now.
	readsClock bool
	// overspent is set once an evaluation has gone over the limit of cost.
	overspent error
	// onlyCEL turns off direct evaluation, for tests to compare with.
	onlyCEL bool
}

// translation rewrites one parsed expression, so that each field is a variable and every number a double.
// Then 2 and 2.0 mix freely, division keeps its fraction, and CEL still checks the types.
type translation struct {
	*compiler
	make   ast.ExprFactory
	lastID int64
	// fields is by the name of the variable.
	fields map[string]*field
	// bound holds the variables of the loops around the node in hand.
	bound []string
	err   error
}

func (c *compiler) compile(source string) (*expression, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("an expression is missing")
	}
	tree, issues := env.Parse(toPlainCEL(source))
	if issues.Err() != nil {
		return nil, syntaxError(issues.Errors()[0].Message)
	}
	t := &translation{compiler: c, make: ast.NewExprFactory(), lastID: ast.MaxID(tree.NativeRep()), fields: map[string]*field{}}
	unit := t.rewrite(tree.NativeRep().Expr(), "")
	if t.err != nil {
		return nil, t.err
	}
	var variables []cel.EnvOption
	for name, f := range t.fields {
		variables = append(variables, cel.Variable(name, celType(f.unit, f.element)))
	}
	if env, err = env.Extend(variables...); err != nil {
		return nil, err
	}
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, typeError(issues.Errors()[0].Message)
	}
	if err := constraints.CheckCost(env, tree); err != nil {
		return nil, err
	}
	p := &planner{compiler: c, env: env, tree: tree.NativeRep(), fields: t.fields}
	e := p.expression(p.tree.Expr())
	e.unit = unitFor(tree.OutputType(), unit)
	return e, p.err
}

func unitFor(checked *cel.Type, guessed string) string {
	if unit, ok := map[types.Kind]string{
		types.StringKind: api.TextType, types.BoolKind: api.BoolType, types.TimestampKind: api.TimeType,
		types.DurationKind: api.DurationType, types.ListKind: api.ListType, types.MapKind: api.MapType,
	}[checked.Kind()]; ok {
		return unit
	} else if guessed == api.SizeType || guessed == api.CoresType || guessed == api.FractionType {
		return guessed
	}
	return api.NumberType
}

func syntaxError(message string) error {
	message, _, _ = strings.Cut(strings.TrimPrefix(message, "Syntax error: "), " expecting")
	switch lower := strings.ToLower(message); {
	case strings.Contains(message, "at: '="):
		return errors.New("write == to compare")
	case strings.Contains(message, "'<EOF>'"):
		return errors.New("it ends too soon")
	case strings.Contains(lower, "'and'"), strings.Contains(lower, "'or'"):
		return errors.New("write && for and, and || for or")
	}
	return errors.New(message)
}

var typeWords = strings.NewReplacer("double", "number", "string", "text", "timestamp", "time", "found no matching overload for", "cannot apply",
	"applied to", "to", "'_", "'", "_'", "'", "'@", "'", "undeclared reference to", "there is no function")

func typeError(message string) error {
	message, _, _ = strings.Cut(message, " (in container")
	if message = typeWords.Replace(message); strings.Contains(message, "(text, number)") {
		message += ": quote the number, or convert the text with int()"
	}
	return errors.New(message)
}

func (t *translation) id() int64 {
	t.lastID++
	return t.lastID
}

func (t *translation) fail(err error) { t.err = cmp.Or(t.err, err) }

// rewrite returns the unit of e, if it can tell. Quantities in e are read in the unit that is expected.
func (t *translation) rewrite(e ast.Expr, expected string) (unit string) {
	if name, ok := t.nameOf(e); ok {
		return t.rewriteName(e, name)
	}
	switch e.Kind() {
	case ast.LiteralKind:
		return t.rewriteLiteral(e, expected)
	case ast.CallKind:
		return t.rewriteCall(e, expected)
	case ast.SelectKind:
		t.rewrite(e.AsSelect().Operand(), "")
	case ast.ListKind:
		for _, item := range e.AsList().Elements() {
			t.rewrite(item, expected)
		}
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			t.rewrite(entry.AsMapEntry().Key(), "")
			t.rewrite(entry.AsMapEntry().Value(), "")
		}
	case ast.ComprehensionKind:
		loop := e.AsComprehension()
		t.rewrite(loop.IterRange(), "")
		t.bound = append(t.bound, loop.IterVar(), loop.AccuVar())
		for _, part := range []ast.Expr{loop.AccuInit(), loop.LoopCondition(), loop.LoopStep(), loop.Result()} {
			t.rewrite(part, "")
		}
		t.bound = t.bound[:len(t.bound)-2]
	case ast.StructKind:
		t.fail(errors.New("a query cannot make messages"))
	}
	return ""
}

// nameOf recognises a.b.c, unless a is the variable of a loop.
func (t *translation) nameOf(e ast.Expr) (string, bool) {
	if e.Kind() == ast.SelectKind {
		name, ok := t.nameOf(e.AsSelect().Operand())
		return name + "." + e.AsSelect().FieldName(), ok
	}
	return e.AsIdent(), e.Kind() == ast.IdentKind && !slices.Contains(t.bound, e.AsIdent())
}

func (t *translation) rewriteName(e ast.Expr, name string) (unit string) {
	if bytes, ok := constraints.Sizes[name]; ok {
		t.setConstant(e, number(bytes))
		return api.SizeType
	} else if name == "now" {
		t.readsClock = true
		t.setConstant(e, moment(t.now.UnixMilli()))
		return api.TimeType
	}
	f, err := t.kind.find(name)
	if err == nil && f.unit == "" {
		err = t.kind.noSuchField(name)
	}
	if err != nil {
		t.fail(err)
		return ""
	}
	return t.setField(e, f)
}

func (t *translation) setField(e ast.Expr, f *field) (unit string) {
	variable := "$" + strconv.Itoa(len(t.fields))
	t.fields[variable] = f
	e.SetKindCase(t.make.NewIdent(0, variable))
	return f.unit
}

func (t *translation) setConstant(e ast.Expr, v value) {
	convert := func(function, from string) {
		e.SetKindCase(t.make.NewCall(0, function, t.make.NewLiteral(t.id(), types.String(from))))
	}
	switch v.form {
	case timeForm:
		convert(overloads.TypeConvertTimestamp, v.String())
	case durationForm:
		convert(overloads.TypeConvertDuration, fmt.Sprintf("%.0fms", v.number))
	default:
		e.SetKindCase(t.make.NewLiteral(0, v.toCEL()))
	}
}

func (t *translation) rewriteLiteral(e ast.Expr, expected string) (unit string) {
	switch v := fromCEL(e.AsLiteral()); {
	case e.AsLiteral() == types.NullValue:
		t.fail(errors.New("write has(FIELD) to ask whether a field is set"))
	case v.form == numberForm:
		t.setConstant(e, v)
	case v.form == textForm && expected == api.TimeType:
		at, err := cell.ParseMoment(v.text, t.now)
		t.fail(err)
		t.setConstant(e, value{form: timeForm, number: float64(at.UnixMilli())})
		return expected
	case v.form == textForm && (expected == api.SizeType || expected == api.CoresType || expected == api.DurationType):
		return t.rewriteQuantity(e, v.text, expected)
	}
	return ""
}

func (t *translation) rewriteQuantity(e ast.Expr, written, expected string) string {
	v, unit, err := parseQuantity(written, expected)
	t.fail(err)
	t.setConstant(e, v)
	return unit
}

// These are CEL's functions that give or take whole numbers.
var (
	givesInt = []string{"size", "int", "uint", "indexOf", "lastIndexOf", "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds"}
	takesInt = map[string][]int{"charAt": {0}, "substring": {0, 1}, "indexOf": {1}, "lastIndexOf": {1}, "split": {1}, "replace": {2}}
)

func (t *translation) wrap(e ast.Expr, function string) {
	inner := t.make.NewUnspecifiedExpr(t.id())
	inner.SetKindCase(e)
	e.SetKindCase(t.make.NewCall(0, function, inner))
}

func (t *translation) rewriteCall(e ast.Expr, expected string) (unit string) {
	call := e.AsCall()
	function, args := call.FunctionName(), call.Args()
	switch function {
	case operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals, operators.In:
		t.rewritePair(args, "")
		t.fail(cmp.Or(t.checkComparison(function, args[0], args[1]), t.checkComparison(function, args[1], args[0])))
		return ""
	case operators.Add, operators.Subtract, operators.Multiply, operators.Divide:
		left, right := t.rewritePair(args, expected)
		return unitOfArithmetic(function, left, right)
	case operators.Negate:
		return t.rewrite(args[0], expected)
	case operators.Conditional:
		t.rewrite(args[0], "")
		left, right := t.rewritePair(args[1:], expected)
		return cmp.Or(left, right)
	case operators.Modulo:
		e.SetKindCase(t.make.NewCall(0, remainderFunction, args...))
		args = e.AsCall().Args()
	case operators.Index:
		if f := t.entryOf(e); f != nil {
			return t.setField(e, f)
		}
		t.rewrite(args[0], "")
		t.rewrite(args[1], "")
		t.wrap(args[1], overloads.TypeConvertDyn) // A list then takes a double that is whole.
		return ""
	case operators.Has:
		return t.rewriteHas(e, args)
	case quantityFunction:
		if len(args) == 1 && args[0].Kind() == ast.LiteralKind {
			return t.rewriteQuantity(e, fromCEL(args[0].AsLiteral()).text, expected)
		}
	}
	if call.IsMemberFunction() {
		t.rewrite(call.Target(), "")
	}
	for i, arg := range args {
		if t.rewrite(arg, ""); slices.Contains(takesInt[function], i) {
			t.wrap(arg, overloads.TypeConvertInt)
		}
	}
	if slices.Contains(givesInt, function) {
		t.wrap(e, overloads.TypeConvertDouble)
	}
	return ""
}

// entryOf recognises labels["key"].
func (t *translation) entryOf(e ast.Expr) *field {
	if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != operators.Index {
		return nil
	}
	name, named := t.nameOf(e.AsCall().Args()[0])
	key, constant := e.AsCall().Args()[1].AsLiteral().(types.String)
	if f := t.kind.fields()[name]; named && constant && f != nil && f.unit == api.MapType {
		return f.entry(string(key))
	}
	return nil
}

func (t *translation) rewriteHas(e ast.Expr, args []ast.Expr) (unit string) {
	var f *field
	err := errors.New("has() takes one field, as in has(labels.team)")
	if len(args) == 1 {
		if name, ok := t.nameOf(args[0]); ok {
			f, err = t.kind.find(name)
		} else {
			f = t.entryOf(args[0])
		}
	}
	if f == nil {
		t.fail(err)
		return ""
	}
	return t.setField(e, f.presence())
}

// rewritePair reads the quantities of each operand in the unit of the other.
func (t *translation) rewritePair(pair []ast.Expr, expected string) (left, right string) {
	hasNames := false
	ast.PreOrderVisit(pair[0], ast.NewExprVisitor(func(e ast.Expr) { hasNames = hasNames || e.Kind() == ast.IdentKind }))
	if !hasNames {
		right = t.rewrite(pair[1], expected)
		return t.rewrite(pair[0], cmp.Or(right, expected)), right
	}
	left = t.rewrite(pair[0], expected)
	return left, t.rewrite(pair[1], cmp.Or(left, expected))
}

func unitOfArithmetic(function, left, right string) string {
	isPlain := func(unit string) bool { return unit == "" || unit == api.NumberType || unit == api.FractionType }
	switch {
	case function == operators.Subtract && left == api.TimeType && right == api.TimeType:
		return api.DurationType
	case function == operators.Divide && left == right && !isPlain(left):
		return api.FractionType
	case function == operators.Divide && !isPlain(right):
		return api.NumberType
	case !isPlain(left):
		return left
	case !isPlain(right), function == operators.Add, function == operators.Subtract:
		return cmp.Or(right, left)
	}
	return api.NumberType
}

// checkComparison catches what would quietly match nothing.
func (t *translation) checkComparison(function string, variable, other ast.Expr) error {
	f, constants := t.fields[variable.AsIdent()], []ast.Expr{other}
	if other.Kind() == ast.ListKind {
		constants = other.AsList().Elements()
	}
	for _, constant := range constants {
		switch v := fromCEL(constant.AsLiteral()); {
		case f == nil:
		case f.unit == api.FractionType && v.number > 2:
			return fmt.Errorf("%s is a fraction of 1: did you mean %s%%?", f.name, v)
		case v.form != textForm || v.text == "" || function != operators.Equals && function != operators.NotEquals && function != operators.In:
		case f.words != nil && !slices.Contains(f.words, v.text):
			return fmt.Errorf("%s is never %q: it is one of %s", f.name, v.text, strings.Join(f.words, ", "))
		case f.shape != "" && strings.Count(v.text, "/") != strings.Count(f.shape, "/"):
			return fmt.Errorf("%s is never %q: it is written %s", f.name, v.text, f.shape)
		}
	}
	return nil
}
