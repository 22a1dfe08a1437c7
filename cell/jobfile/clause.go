package jobfile

import (
	"errors"
	"slices"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

// A clause is a call such as http_check(...). Its arguments are read with the
// job that it is given to, so that their problems are found and placed with the job's.
type clause struct {
	function string
	args     starlark.Tuple
	kwargs   []starlark.Tuple
}

func (c *clause) String() string        { return c.function + "(...)" }
func (c *clause) Type() string          { return c.function }
func (c *clause) Truth() starlark.Bool  { return true }
func (c *clause) Hash() (uint32, error) { return 0, errors.New("unhashable type: " + c.function) }

func (c *clause) Freeze() {
	c.args.Freeze()
	for _, pair := range c.kwargs {
		pair.Freeze()
	}
}

func clauseMaker(function string) func(starlark.Tuple, []starlark.Tuple) (starlark.Value, error) {
	return func(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		return &clause{function, slices.Clone(args), slices.Clone(kwargs)}, nil
	}
}

// parameters says how to read each argument of a clause.
type parameters map[string]func(starlark.Value)

// argumentAliases are what other systems call them. They are suggested, not accepted.
var argumentAliases = map[string]string{
	"initial_delay": "start_within", "start_period": "start_within", "grace": "start_within", "period": "interval",
	"retries": "failures", "failure_threshold": "failures", "success_threshold": "passes", "url": "path", "https": "tls",
}

// arguments reads those of a clause. The one called first needs no keyword.
func (r *reader) arguments(c *clause, first string, takes parameters) {
	defer func(outer string) { r.element = outer }(r.element)
	pairs := c.kwargs
	if len(c.args) > 1 {
		r.fail("in %s(), only %s can go without its keyword", c.function, first)
	} else if len(c.args) == 1 {
		pairs = append([]starlark.Tuple{{starlark.String(first), c.args[0]}}, pairs...)
	}
	given := map[string]bool{}
	for _, pair := range pairs {
		keyword := string(pair[0].(starlark.String))
		switch r.element = keyword; {
		case takes[keyword] == nil && takes[argumentAliases[keyword]] != nil:
			r.fail("%s() has no such field%s", c.function, didYouMean(argumentAliases[keyword]))
		case takes[keyword] == nil:
			r.fail("%s() has no such field%s", c.function, suggest(keyword, sortedKeys(takes)))
		case given[keyword]:
			r.fail("is given twice")
		case pair[1] != starlark.None:
			takes[keyword](pair[1])
		}
		given[keyword] = true
	}
}

// command reads a command as the job's own is read.
func (r *reader) command(value starlark.Value) (shell string, argv []string) {
	var holder cell.JobSpec
	readCommand(r, &holder, value)
	return holder.Shell, holder.Argv
}
