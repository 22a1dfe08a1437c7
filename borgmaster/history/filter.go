package history

import (
	"bytes"
	"slices"
	"time"

	"borgcell/cell"
)

// Filter chooses the events that match each of its fields that is set.
type Filter struct {
	Job string
	// Index narrows Job to one task.
	Index                 *uint32
	Machine, Owner, Actor string
	// Any of these will do.
	Kinds, Causes []string
	// At or after the one, and before the other.
	Since, Until time.Time
	// Before leaves out the event at a place, and all later ones.
	Before Place
}

// A term is something that events are looked up by. The zero one is none.
type term struct {
	field  byte
	number uint32
	text   string
}

// terms has a place for each field.
type terms [7]term

func textTerm(field byte, text string) term {
	if text == "" {
		return term{}
	}
	return term{field: field, text: text}
}

func kindTerm(kind string) term   { return textTerm('k', kind) }
func causeTerm(cause string) term { return textTerm('c', cause) }

// indexTerm is shared by neighbouring tasks, which tend to be placed together, and by all jobs.
func indexTerm(index *uint32) term {
	if index == nil {
		return term{}
	}
	return term{field: 'n', number: *index / 64}
}

func termsOf(event *cell.Event) terms {
	return terms{
		textTerm('j', event.Job), indexTerm(event.Index), textTerm('m', event.Machine), textTerm('o', event.Concerns()), textTerm('a', event.Actor),
		kindTerm(event.Kind), causeTerm(event.Cause),
	}
}

// clauses returns sets of terms. An event that matches has one of each set.
func (f *Filter) clauses() (clauses [][]term) {
	for _, t := range termsOf(&cell.Event{Job: f.Job, Index: f.Index, Machine: f.Machine, Owner: f.Owner, Actor: f.Actor}) {
		if t.field != 0 {
			clauses = append(clauses, []term{t})
		}
	}
	anyOf := func(texts []string, termOf func(string) term) {
		var clause []term
		for _, text := range texts {
			clause = append(clause, termOf(text))
		}
		if clause != nil {
			clauses = append(clauses, clause)
		}
	}
	anyOf(f.Kinds, kindTerm)
	anyOf(f.Causes, causeTerm)
	return clauses
}

// promising rules most events out without decoding them, since an event holds the text of each of its terms.
func promising(clauses [][]term) func(encoded []byte) bool {
	texts := make([][][]byte, len(clauses))
	for i, clause := range clauses {
		for _, t := range clause {
			texts[i] = append(texts[i], []byte(t.text))
		}
	}
	return func(encoded []byte) bool {
		return !slices.ContainsFunc(texts, func(choices [][]byte) bool {
			return !slices.ContainsFunc(choices, func(text []byte) bool { return bytes.Contains(encoded, text) })
		})
	}
}

func (f *Filter) overlaps(earliestMs, latestMs int64) bool {
	return (f.Since.IsZero() || !time.UnixMilli(latestMs).Before(f.Since)) && (f.Until.IsZero() || time.UnixMilli(earliestMs).Before(f.Until))
}

func (f *Filter) matches(event *cell.Event) bool {
	is := func(wanted, found string) bool { return wanted == "" || wanted == found }
	isOneOf := func(wanted []string, found string) bool { return len(wanted) == 0 || slices.Contains(wanted, found) }
	return is(f.Job, event.Job) && (f.Index == nil || event.Index != nil && *event.Index == *f.Index) &&
		is(f.Machine, event.Machine) && is(f.Owner, event.Concerns()) && is(f.Actor, event.Actor) &&
		isOneOf(f.Kinds, event.Kind) && isOneOf(f.Causes, event.Cause) && f.overlaps(event.AtMs, event.AtMs)
}
