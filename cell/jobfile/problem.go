package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"borgcell/cell"
)

// Place is a line of a file, or all of it if Line is zero.
type Place struct {
	File string
	Line int
	// Caller is the "file:line" that led here, if this is inside a template.
	Caller string
}

// String writes the place as "file:line".
func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

func (p Place) outermost() string { return cmp.Or(p.Caller, p.String()) }

// Problem is one thing wrong with a job file.
type Problem struct {
	Place
	// Job is the name of the job that it concerns, if any.
	Job     string
	Message string
}

// String writes the problem in the form that editors can jump to.
func (p Problem) String() string {
	text := p.Place.String() + ": "
	if p.Job != "" {
		text += "job " + p.Job + ": "
	}
	text += p.Message
	if p.Caller != "" {
		text += " (called from " + p.Caller + ")"
	}
	return text
}

// Problems is the error of an invalid job file.
type Problems []Problem

// Error lists the problems, one on each line.
func (problems Problems) Error() string {
	lines := make([]string, len(problems))
	for i, problem := range problems {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// tidy sorts the problems by place, the main file's first, and drops those that a loop repeated.
func (problems Problems) tidy(main string) Problems {
	seen := map[Problem]bool{}
	problems = slices.DeleteFunc(problems, func(p Problem) bool {
		p.Job = ""
		repeated := seen[p]
		seen[p] = true
		return repeated
	})
	order := func(p Problem) string {
		if p.File == main {
			return ""
		}
		return p.File
	}
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(order(a), order(b)), cmp.Compare(a.Line, b.Line))
	})
	return problems
}

// suggest returns the end of a message about an unknown word.
func suggest(word string, candidates []string) string {
	return didYouMean(cell.Nearest(word, candidates))
}

func didYouMean(word string) string {
	if word == "" {
		return ""
	}
	return ": did you mean " + word + "?"
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
