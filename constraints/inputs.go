package constraints

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"borgcell/cell"
)

// inputs is the part of a machine that an expression reads. Machines that agree on it share one evaluation.
type inputs struct {
	facts, attrs []string
	// allAttrs is set if it loops over attrs, or computes a key.
	allAttrs bool
}

func inputsOf(tree *cel.Ast) inputs {
	var in inputs
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), ast.KindMatcher(ast.IdentKind)) {
		name := strings.TrimPrefix(ident.AsIdent(), ".")
		if _, ok := facts[name]; ok {
			in.facts = append(in.facts, name)
		} else if name == attrsVariable {
			if key, ok := constantKey(ident); ok {
				in.attrs = append(in.attrs, key)
			} else {
				in.allAttrs = true
			}
		}
	}
	slices.Sort(in.facts)
	slices.Sort(in.attrs)
	in.facts, in.attrs = slices.Compact(in.facts), slices.Compact(in.attrs)
	return in
}

// constantKey recognises attrs.key and attrs["key"].
func constantKey(attrs ast.NavigableExpr) (string, bool) {
	parent, ok := attrs.Parent()
	switch {
	case ok && parent.Kind() == ast.SelectKind:
		return parent.AsSelect().FieldName(), true
	case ok && parent.Kind() == ast.CallKind && parent.AsCall().FunctionName() == operators.Index:
		key, ok := parent.AsCall().Args()[1].AsLiteral().(types.String)
		return string(key), ok
	}
	return "", false
}

// fingerprint is equal for two machines only if the expression cannot tell them apart.
func (in inputs) fingerprint(machine *cell.Machine) string {
	var key []byte
	attrs := machine.GetInfo().GetAttrs()
	for _, name := range in.facts {
		key = fmt.Appendf(key, "%#v,", facts[name].value(machine))
	}
	if in.allAttrs {
		return string(fmt.Appendf(key, "%q", attrs))
	}
	for _, name := range in.attrs {
		if value, ok := attrs[name]; ok {
			key = append(append(key, byte(len(value)), byte(len(value)>>8)), value...)
		} else {
			key = append(key, 0xff, 0xff)
		}
	}
	return string(key)
}
