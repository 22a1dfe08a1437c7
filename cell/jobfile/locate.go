package jobfile

import (
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// frames is the calls that led somewhere, the innermost first.
type frames []syntax.Position

// sourceFrames keeps the frames that have a line, back to the top level of the
// file being evaluated. Those beyond it only say who loaded that file.
func sourceFrames(stack starlark.CallStack) frames {
	var positions frames
	for _, frame := range slices.Backward(stack) {
		if frame.Pos.Line > 0 {
			positions = append(positions, frame.Pos)
		}
		if frame.Name == "<toplevel>" {
			break
		}
	}
	return positions
}

func placeOf(position syntax.Position) Place {
	return Place{File: position.Filename(), Line: int(position.Line)}
}

func (f frames) place() Place {
	if len(f) == 0 {
		return Place{}
	}
	return f.placeIn(0, f[0])
}

// placeIn returns a position within the call at that depth.
func (f frames) placeIn(depth int, position syntax.Position) Place {
	place := placeOf(position)
	if outermost := len(f) - 1; depth < outermost {
		place.Caller = placeOf(f[outermost]).String()
	}
	return place
}

// locate finds where a field of a job was written. When a template passes on
// its own argument, the value to correct is in the call to the template.
func (e *evaluator) locate(stack frames, field, element string) Place {
	place := stack.place()
	for depth, position := range stack {
		argument := e.keywordArgument(position, field)
		if argument == nil {
			continue
		}
		literal, fromNames := inspect(argument.Y, element)
		if literal != nil {
			return stack.placeIn(depth, literal.TokenPos)
		}
		place = stack.placeIn(depth, syntax.Start(argument))
		if !fromNames {
			break
		}
	}
	return place
}

func (e *evaluator) keywordArgument(position syntax.Position, keyword string) *syntax.BinaryExpr {
	call := e.modules[position.Filename()].calls[[2]int32{position.Line, position.Col}]
	if call == nil {
		return nil
	}
	for _, argument := range call.Args {
		if pair, ok := argument.(*syntax.BinaryExpr); ok && pair.Op == syntax.EQ && pair.X.(*syntax.Ident).Name == keyword {
			return pair
		}
	}
	return nil
}

// inspect finds the literal in value that spells element, and says whether value depends on any name.
func inspect(value syntax.Expr, element string) (literal *syntax.Literal, fromNames bool) {
	syntax.Walk(value, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Ident:
			fromNames = true
		case *syntax.Literal:
			if element != "" && node.Value == element {
				literal = node // The last, which is the one at fault if it is repeated.
			}
		}
		return true
	})
	return literal, fromNames
}
