package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	starresolve "go.starlark.net/resolve"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"borgcell/cell"
	"borgcell/cell/plaintext"
)

const (
	// maxSteps is far above what the most jobs need, and stops a runaway loop within seconds.
	maxSteps = 50_000_000
	// The parser bounds brackets, but not a + b + ..., on which the compiler would overflow its stack.
	maxDepth     = 10_000
	maxLoadDepth = 100

	tooCostly = "the file takes too much to evaluate"
)

var dialect = &syntax.FileOptions{Set: true, TopLevelControl: true, GlobalReassign: true}

// errReported ends an evaluation whose problem has been recorded.
var errReported = errors.New("the problem has been reported")

// An evaluator runs a job file and the files that it loads.
type evaluator struct {
	*builder
	thread   *starlark.Thread
	watchdog watchdog
	builtins starlark.StringDict
	modules  map[string]*module
	// loading is the chain of files being evaluated, the job file first.
	loading []string
	owner   string
	packed  map[string]packing
	// lineFiles holds the files of for_each by path, so that each is read once.
	lineFiles map[string]*cell.Lines
	// missingVars are calls of var() that had nothing to return.
	missingVars Problems
}

type module struct {
	globals starlark.StringDict
	// calls finds the syntax of a call from its position in a call stack.
	calls map[[2]int32]*syntax.CallExpr
}

// evaluate returns what watchdog.watch does.
func evaluate(b *builder, text string) (abandoned string) {
	e := &evaluator{builder: b, modules: map[string]*module{}, packed: map[string]packing{}, lineFiles: map[string]*cell.Lines{}}
	e.builtins = e.predeclared()
	e.thread = &starlark.Thread{
		Load: e.load,
		Print: func(_ *starlark.Thread, message string) {
			if b.options.Print != nil {
				b.options.Print(message)
			}
		},
		OnMaxSteps: func(thread *starlark.Thread) {
			thread.Cancel(fmt.Sprintf("it is over the limit of %d steps", maxSteps))
		},
	}
	e.thread.SetMaxExecutionSteps(maxSteps)
	e.watchdog.budget = *cmp.Or(b.options.budget, &budget{maxMemory, maxTime})
	var err error
	if abandoned = e.watchdog.watch(e.thread, func() { _, err = e.run(b.name, text) }); abandoned != "" {
		return abandoned
	}
	b.cutShort = err != nil
	if len(e.missingVars) > 0 {
		// Evaluation went on only to find the rest of them: all else followed from made-up values.
		b.problems, b.drafts = e.missingVars, nil
	}
	for _, job := range b.drafts {
		if job.spec.Owner == "" {
			job.spec.Owner = e.owner
		}
	}
	return ""
}

func (e *evaluator) run(path, text string) (starlark.StringDict, error) {
	m := &module{calls: map[[2]int32]*syntax.CallExpr{}}
	e.modules[path] = m
	e.loading = append(e.loading, path)
	defer func() { e.loading = e.loading[:len(e.loading)-1] }()

	tree, err := dialect.Parse(path, text, 0)
	if bad, ok := errors.AsType[syntax.Error](err); ok {
		e.fail(placeOf(bad.Pos), "%s%s", bad.Msg, syntaxHint(bad, lineOf(text, int(bad.Pos.Line))))
		return nil, errReported
	} else if err != nil {
		e.fail(Place{File: path}, "%v", err)
		return nil, errReported
	}
	if tooDeep(tree) {
		e.fail(Place{File: path}, "an expression is over the limit of %d operations in a row", maxDepth)
		return nil, errReported
	}
	e.index(m, tree)
	boundOperations(tree)
	program, err := starlark.FileProgram(tree, e.builtins.Has)
	if err != nil {
		e.reportUnresolved(path, err)
		return nil, errReported
	}
	if m.globals, err = program.Init(e.thread, e.builtins); err != nil {
		e.reportFailure(path, err)
		return nil, errReported
	}
	m.globals.Freeze()
	return m.globals, nil
}

func tooDeep(tree *syntax.File) bool {
	depth, deepest := 0, 0
	syntax.Walk(tree, func(node syntax.Node) bool {
		if node == nil {
			depth--
			return true
		}
		depth++
		deepest = max(deepest, depth)
		return deepest <= maxDepth
	})
	return deepest > maxDepth
}

// index records the file's calls. It also reports and corrects a misspelt
// service() or batch(), so that the problems inside it are found in the same pass.
func (e *evaluator) index(m *module, tree *syntax.File) {
	uses := map[string]int{}
	var calls []*syntax.CallExpr
	syntax.Walk(tree, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Ident:
			uses[node.Name]++
		case *syntax.CallExpr:
			m.calls[[2]int32{node.Lparen.Line, node.Lparen.Col}] = node
			if callee, ok := node.Fn.(*syntax.Ident); ok {
				uses[callee.Name]--
				calls = append(calls, node)
			}
		}
		return true
	})
	for _, call := range calls {
		// A name that is only ever called is defined nowhere in the file.
		callee := call.Fn.(*syntax.Ident)
		if uses[callee.Name] > 0 || e.builtins.Has(callee.Name) || starlark.Universe.Has(callee.Name) {
			continue
		}
		if meant := cell.Nearest(callee.Name, []string{"service", "batch"}); meant != "" {
			e.fail(placeOf(callee.NamePos), "undefined: %s%s", callee.Name, didYouMean(meant))
			callee.Name = meant
		}
	}
}

func (e *evaluator) reportUnresolved(path string, err error) {
	list, ok := errors.AsType[starresolve.ErrorList](err)
	if !ok {
		e.fail(Place{File: path}, "%v", err)
	}
	known := slices.Concat(slices.Sorted(maps.Keys(e.builtins)), starlark.Universe.Keys())
	for _, bad := range list {
		// The resolver suggests only among the file's own names.
		if name, ok := strings.CutPrefix(bad.Msg, "undefined: "); ok && !strings.Contains(name, " ") {
			bad.Msg += suggest(name, known)
		}
		e.fail(placeOf(bad.Pos), "%s", bad.Msg)
	}
}

func (e *evaluator) reportFailure(path string, err error) {
	if errors.Is(err, errReported) {
		return
	}
	at := Place{File: path}
	if failure, ok := errors.AsType[*starlark.EvalError](err); ok {
		at = sourceFrames(failure.CallStack).place()
	}
	e.fail(at, "%s", strings.Replace(err.Error(), "Starlark computation cancelled", tooCostly, 1))
}

var formatString = regexp.MustCompile(`(^|[^\w"'])f["']`)

func syntaxHint(bad syntax.Error, line string) string {
	switch {
	case strings.HasPrefix(bad.Msg, "unexpected input character"):
		if character, err := strconv.Unquote(strings.TrimPrefix(bad.Msg, "unexpected input character ")); err == nil {
			return plaintext.Hint(character)
		}
	case strings.Contains(bad.Msg, "escape sequence"):
		return ` (for a backslash write \\, or use a raw string: r"...")`
	case strings.Contains(line, "**") && strings.Contains(bad.Msg, "**"):
		return " (Starlark has no powers: for 2**n write 1 << n)"
	case strings.HasPrefix(bad.Msg, "got string literal") && formatString.MatchString(line):
		return ` (Starlark has no f-strings: write "{}".format(value))`
	case strings.HasSuffix(bad.Msg, "want ','") && !strings.HasPrefix(bad.Msg, "got '") && !strings.Contains(bad.Msg, "end of file"):
		return " (is a comma missing before this?)" + plaintext.Hint(line)
	}
	return plaintext.Hint(line)
}

func (e *evaluator) load(_ *starlark.Thread, name string) (starlark.StringDict, error) {
	path := resolve(filepath.Dir(e.loading[len(e.loading)-1]), name)
	if start := slices.IndexFunc(e.loading, func(p string) bool { return filepath.Clean(p) == path }); start >= 0 {
		return nil, fmt.Errorf("the files load each other: %s", strings.Join(slices.Concat(e.loading[start:], []string{path}), " -> "))
	}
	if m := e.modules[path]; m != nil {
		return m.globals, nil
	}
	if len(e.loading) > maxLoadDepth {
		return nil, fmt.Errorf("the loads are over the limit of %d deep", maxLoadDepth)
	}
	text, err := plaintext.ReadFile(path, maxFileSize)
	if _, ok := errors.AsType[*plaintext.NotText](err); ok {
		e.problems = append(e.problems, unreadable(path, err))
		return nil, errReported
	} else if err != nil {
		return nil, cause(err)
	}
	return e.run(path, text)
}
