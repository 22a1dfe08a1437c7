package jobfile

import (
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"borgcell/cell"
)

// These bound the operations that ask for all their memory at once, which would end the process before the watchdog could look.
const (
	maxStringSize = 64 * cell.MiB
	maxItems      = 4_000_000
	maxNumberBits = 65_536
)

// boundName is that of the builtin that makes a bounded. No file can spell it.
const boundName = "(operand to be bounded)"

// boundOperations has each * and .replace() in a file go through a bounded.
func boundOperations(tree *syntax.File) {
	bound := func(operand *syntax.Expr) {
		start, end := (*operand).Span()
		*operand = &syntax.CallExpr{Fn: &syntax.Ident{NamePos: start, Name: boundName}, Lparen: start, Args: []syntax.Expr{*operand}, Rparen: end}
	}
	syntax.Walk(tree, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.BinaryExpr:
			if node.Op == syntax.STAR {
				bound(&node.Y)
			}
		case *syntax.AssignStmt:
			if node.Op == syntax.STAR_EQ {
				bound(&node.RHS)
			}
		case *syntax.DotExpr:
			if node.Name.Name == "replace" {
				bound(&node.X)
			}
		}
		return true
	})
}

// addBounds adds what boundOperations needs, and hides the builtins that go through all of a sequence behind ones that look at its length first.
func addBounds(builtins starlark.StringDict) {
	builtins[boundName] = starlark.NewBuiltin(boundName, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, _ []starlark.Tuple) (starlark.Value, error) {
		return bounded{args[0]}, nil
	})
	for _, name := range []string{"all", "any", "dict", "enumerate", "list", "max", "min", "reversed", "set", "sorted", "tuple", "zip"} {
		builtins[name] = starlark.NewBuiltin(name, func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
			long := func(arg starlark.Value) bool { return starlark.Len(arg) > maxItems }
			short := func(arg starlark.Value) bool { return starlark.Len(arg) >= 0 && !long(arg) } // It is where zip() stops.
			if slices.ContainsFunc(args, long) && !slices.ContainsFunc(args, short) {
				return nil, fmt.Errorf("%s: the sequence is over the limit of %d items", name, maxItems)
			}
			return starlark.Call(thread, starlark.Universe[name], args, kwargs)
		})
	}
}

// bounded is a value that is about to be multiplied by, or to have replace() called.
type bounded struct{ starlark.Value }

// Binary is that of starlark.HasBinary.
func (b bounded) Binary(op syntax.Token, left starlark.Value, _ starlark.Side) (starlark.Value, error) {
	repeated, times := left, b.Value
	if _, ok := repeated.(starlark.Int); ok {
		repeated, times = times, repeated
	}
	if count, ok := times.(starlark.Int); ok {
		length := float64(count.Float()) * float64(starlark.Len(repeated))
		switch repeated := repeated.(type) {
		case starlark.Int:
			if repeated.BigInt().BitLen()+count.BigInt().BitLen() > maxNumberBits {
				return nil, fmt.Errorf("the product is over the limit of %d bits", maxNumberBits)
			}
		case starlark.String, starlark.Bytes:
			if length > float64(maxStringSize) {
				return nil, errLongString
			}
		case *starlark.List, starlark.Tuple:
			if length > maxItems {
				return nil, fmt.Errorf("the list would be over the limit of %d items", maxItems)
			}
		}
	}
	return starlark.Binary(op, left, b.Value)
}

var errLongString = fmt.Errorf("the string would be over the limit of %s", cell.FormatSize(maxStringSize))

// AttrNames is that of starlark.HasAttrs.
func (bounded) AttrNames() []string { return nil }

// Attr is that of starlark.HasAttrs. Only strings have a replace().
func (b bounded) Attr(name string) (starlark.Value, error) {
	text, ok := b.Value.(starlark.String)
	if !ok {
		return nil, nil
	}
	replace, err := text.Attr(name)
	return starlark.NewBuiltin(name, func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		var old, replacement string
		most := -1
		if err := starlark.UnpackPositionalArgs(name, args, kwargs, 2, &old, &replacement, &most); err != nil {
			return nil, err
		}
		count := strings.Count(string(text), old)
		if most >= 0 {
			count = min(count, most)
		}
		if int64(len(text))+int64(count)*int64(len(replacement)-len(old)) > maxStringSize {
			return nil, errLongString
		}
		return starlark.Call(thread, replace, args, kwargs)
	}), err
}
