package jobfile

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"go.starlark.net/starlark"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
)

// A reader converts the Starlark value of one field. After a problem it goes
// on with a zero value, so that one pass finds them all.
type reader struct {
	job   *draft
	field string
	// element is the key whose value is being read.
	element string
	archive func(path string) (*Archive, error)
	lines   func(path string) (*cell.Lines, error)
}

func (r *reader) fail(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if r.element != "" {
		message = strconv.Quote(r.element) + ": " + message
	}
	r.job.problems = append(r.job.problems, cell.Problem{Field: r.field, Element: r.element, Message: message})
}

func (r *reader) expected(what string, got starlark.Value) {
	r.fail("expected %s, not %s", what, describe(got))
}

func describe(value starlark.Value) string {
	const most = 40
	switch value.(type) {
	case starlark.String, starlark.Int, starlark.Float, starlark.Bool, starlark.NoneType:
		if text := value.String(); len(text) <= most {
			return text
		}
	case *starlark.Builtin, *starlark.Function:
		return "a function: call it, with ()"
	}
	return "a value of type " + value.Type()
}

func (r *reader) text(value starlark.Value) string {
	text, ok := value.(starlark.String)
	if !ok {
		r.expected("a string", value)
	}
	return string(text)
}

func (r *reader) truth(value starlark.Value) bool {
	truth, ok := value.(starlark.Bool)
	if !ok {
		r.expected("True or False", value)
	}
	return bool(truth)
}

// word is text that may be written as a whole number. Other values have more than one spelling.
func (r *reader) word(value starlark.Value) string {
	if number, ok := value.(starlark.Int); ok {
		return number.String()
	}
	return r.text(value)
}

// integer also takes a string of digits, which is what var() gives.
func (r *reader) integer(value starlark.Value, least, most int64) int64 {
	number, err := strconv.ParseInt(strings.TrimSpace(scalarText(value)), 10, 64)
	switch _, isInt := value.(starlark.Int); {
	case err != nil && !isInt:
		r.expected("a whole number", value)
	case number < 0 && least == 0:
		r.fail("must not be negative")
	case number < least || number > most:
		r.fail("%s is too large", describe(value))
	default:
		return number
	}
	return 0
}

func (r *reader) count(value starlark.Value) uint32 {
	return uint32(r.integer(value, 0, math.MaxUint32))
}

func (r *reader) weight(value starlark.Value) int32 {
	return int32(r.integer(value, math.MinInt32, math.MaxInt32))
}

func (r *reader) pack(value starlark.Value) *cell.Package {
	path, ok := value.(starlark.String)
	if !ok || path == "" {
		r.expected("the path of a file or folder", value)
		return nil
	}
	archive, err := r.archive(string(path))
	if err != nil {
		r.job.problems = append(r.job.problems, cell.Problem{Field: r.field, Element: string(path), Message: err.Error()})
		return nil
	}
	return archive.Package()
}

// scalarText returns a string or number as it would be typed on a command line, and "" for anything else.
func scalarText(value starlark.Value) string {
	switch value := value.(type) {
	case starlark.String:
		return string(value)
	case starlark.Int:
		return value.String()
	case starlark.Float:
		return strconv.FormatFloat(float64(value), 'f', -1, 64)
	}
	return ""
}

// parsed reads a quantity. A number goes to parse too, which knows what unit to suggest.
func parsed[T any](r *reader, value starlark.Value, parse func(string) (T, error)) (quantity T) {
	text := scalarText(value)
	if _, isString := value.(starlark.String); text == "" && !isString {
		r.expected("a string or a number", value)
		return quantity
	}
	quantity, err := parse(text)
	if err != nil {
		r.fail("%v", err)
	}
	return quantity
}

func listOf[T any](r *reader, value starlark.Value, read func(starlark.Value) T) []T {
	switch list := value.(type) {
	case *starlark.List, starlark.Tuple:
		var items []T
		for item := range starlark.Elements(list.(starlark.Iterable)) {
			items = append(items, read(item))
		}
		return items
	case starlark.String:
		r.fail("expected a list: write [%s]", describe(value))
	default:
		r.expected("a list", value)
	}
	return nil
}

func dictOf[T any](r *reader, value starlark.Value, read func(starlark.Value) T) map[string]T {
	entries := map[string]T{}
	r.eachEntry(value, func(key string, item starlark.Value) { entries[key] = read(item) })
	return entries
}

func (r *reader) eachEntry(value starlark.Value, visit func(key string, item starlark.Value)) {
	dict, ok := value.(*starlark.Dict)
	if !ok {
		r.expected(`a dict, {"key": value}`, value)
		return
	}
	for key, item := range dict.Entries() {
		name, ok := key.(starlark.String)
		if !ok {
			r.expected("a string as the key", key)
			continue
		}
		r.element = string(name)
		visit(string(name), item)
		r.element = ""
	}
}

func (r *reader) duration(value starlark.Value) *durationpb.Duration {
	return durationpb.New(parsed(r, value, cell.ParseDuration))
}
