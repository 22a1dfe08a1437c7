package query

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"borgcell/cell/api"
)

const (
	// mostItems bounds each list of expressions.
	mostItems     = 32
	defaultEvents = 100
	countTitle    = "count"
)

// plan is a request, compiled.
type plan struct {
	*compiler
	// A row must pass all the terms of the filter. The coarse ones rule out a job's tasks in one state, or all of them, at once.
	coarse, fine []*expression
	// shown has the columns, or else what is grouped by.
	shown, sums []*expression
	columns     []*api.QueryColumn
	sort        []sortKey
	grouped     bool
	// The answer is the rows from offset up to end.
	offset, end int
	// needs is for each row that is looked at, and shownNeeds for those of the answer.
	needs, shownNeeds needs
}

type sortKey struct {
	// expression is nil for a key of groups, which is one of their columns.
	*expression
	column     int
	descending bool
}

func newPlan(request *api.QueryRequest, now time.Time) (*plan, error) {
	k, err := findKind(request.Kind)
	if err != nil {
		return nil, err
	}
	p := &plan{compiler: &compiler{kind: k, now: now.In(time.FixedZone("", int(request.UtcOffset)))}, offset: int(request.Offset), end: math.MaxInt}
	p.grouped = request.GroupBy != "" || request.Sum != ""
	switch {
	case p.grouped && request.Columns != "":
		return nil, errors.New("groups have no other columns than what they go by, their count and their sums")
	case request.Events != nil && !k.latestFirst:
		return nil, fmt.Errorf("%s take no filter of events", k.name)
	}
	if err := cmp.Or(p.addFilter(request.Where), p.addColumns(request)); err != nil {
		return nil, err
	}
	if err := p.addSort(request.Sort); err != nil {
		return nil, err
	}
	if request.Limit > 0 {
		p.end = p.offset + int(request.Limit)
	} else if p.showsLatest() {
		p.end = p.offset + defaultEvents
	}
	if p.shownNeeds = needsAll; p.columns != nil {
		p.shownNeeds = needsOf(p.shown) | needsOf(p.sums)
	}
	if p.needs |= needsOf(p.fine); p.grouped {
		p.needs |= p.shownNeeds
	}
	return p, nil
}

// showsLatest reports whether the answer is the end of a history, rather than the start of a list.
func (p *plan) showsLatest() bool { return p.kind.latestFirst && !p.grouped && len(p.sort) == 0 }

func needsOf(expressions []*expression) (all needs) {
	for _, e := range expressions {
		all |= e.needs
	}
	return all
}

// wrong names the part of the request that a problem is in.
func wrong(part, source string, err error) error {
	return fmt.Errorf("%s `%.80s`: %w", part, source, err)
}

func (p *plan) addFilter(where string) error {
	if strings.TrimSpace(where) == "" {
		return nil
	}
	filter, err := p.compile(where)
	if err == nil && filter.unit != api.BoolType {
		err = errors.New(`it must be true or false, as in state == "running"`)
	}
	if err != nil {
		return wrong("where", where, err)
	}
	for _, term := range filter.terms {
		if p.kind.hasGrain && term.grain < perRow {
			p.coarse = append(p.coarse, term)
		} else {
			p.fine = append(p.fine, term)
		}
	}
	// What costs a call to the leader is asked only of rows that pass the rest.
	slices.SortStableFunc(p.fine, func(a, b *expression) int { return cmp.Compare(a.needs, b.needs) })
	return nil
}

func (p *plan) addColumns(request *api.QueryRequest) (err error) {
	if !p.grouped {
		p.shown, err = p.addList("column", request.Columns)
		return err
	}
	if p.shown, err = p.addList("group by", request.GroupBy); err != nil {
		return err
	}
	p.columns = append(p.columns, &api.QueryColumn{Title: countTitle, Type: api.NumberType})
	p.sums, err = p.addList("sum", request.Sum)
	return err
}

var summable = []string{api.NumberType, api.CoresType, api.SizeType, api.FractionType, api.DurationType}

func (p *plan) addList(part, list string) (expressions []*expression, err error) {
	for i, item := range splitList(list) {
		title, source := cutTitle(item)
		e, err := p.compile(source)
		switch {
		case err != nil:
		case i == mostItems:
			err = fmt.Errorf("there may be only %d", mostItems)
		case part == "sum" && !slices.Contains(summable, e.unit):
			err = errors.New("only numbers and durations add up")
		case p.columnTitled(title) >= 0:
			err = errors.New("two columns have that title: write TITLE= before one")
		}
		if err != nil {
			return nil, wrong(part, item, err)
		}
		expressions, p.columns = append(expressions, e), append(p.columns, &api.QueryColumn{Title: title, Type: e.unit})
	}
	return expressions, nil
}

func (p *plan) columnTitled(title string) int {
	return slices.IndexFunc(p.columns, func(c *api.QueryColumn) bool { return c.Title == title })
}

func (p *plan) addSort(list string) (err error) {
	for i, item := range splitList(list) {
		source, descending := strings.CutPrefix(item, "-")
		key := sortKey{column: p.columnTitled(source), descending: descending}
		switch {
		case i == mostItems:
			err = fmt.Errorf("there may be only %d", mostItems)
		case p.grouped && key.column < 0:
			var titles []string
			for _, column := range p.columns {
				titles = append(titles, column.Title)
			}
			err = fmt.Errorf("groups sort by their columns, which are %s", strings.Join(titles, ", "))
		case p.grouped:
		case key.column >= 0:
			key.expression = p.shown[key.column]
		default:
			key.expression, err = p.compile(source)
		}
		if err != nil {
			return wrong("sort", item, err)
		}
		if p.sort = append(p.sort, key); !p.grouped {
			p.needs |= key.needs
		}
	}
	if p.grouped { // Ties, and groups with no order of their own, go by size and then by what they are.
		p.sort = append(p.sort, sortKey{column: len(p.shown), descending: true})
		for i := range p.shown {
			p.sort = append(p.sort, sortKey{column: i})
		}
	}
	return nil
}

// compare puts what is absent last, in either direction.
func (k sortKey) compare(a, b value) int {
	if k.descending || a.form == absent || b.form == absent {
		return order(b, a)
	}
	return order(a, b)
}
