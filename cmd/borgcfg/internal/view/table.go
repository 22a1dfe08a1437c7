package view

import (
	"bufio"
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"borgcell/cmd/internal/console"
)

// Table is text in aligned columns. A column in which no row has anything is left out.
type Table struct {
	header []string
	rows   [][]string
}

func tableOf[T any](items []T, row func(T) []string, header ...string) *Table {
	table := &Table{header: header}
	for _, item := range items {
		cells := row(item)
		for i, text := range cells {
			cells[i] = console.Escape(text)
		}
		table.rows = append(table.rows, cells)
	}
	return table
}

// Write writes the table. An empty cell is a hyphen, so that the columns can be counted.
func (t *Table) Write(w io.Writer) error { return (&Sheet{Out: w}).Add(t) }

// Prefixed puts the same cells before each row.
func (t *Table) Prefixed(titles []string, cells ...string) *Table {
	prefixed := &Table{header: slices.Concat(titles, t.header)}
	for _, row := range t.rows {
		prefixed.rows = append(prefixed.rows, slices.Concat(cells, row))
	}
	return prefixed
}

// Sheet writes tables of one kind as if they were one, without keeping their rows. It repeats the header only if a column is added.
type Sheet struct {
	Out io.Writer
	// AllColumns leaves none out, so that there is only one header.
	AllColumns bool
	// widths is zero for a column that is left out.
	widths []int
}

// Add writes the rows of some tables.
func (s *Sheet) Add(tables ...*Table) error {
	header := tables[0].header
	var rows [][]string
	for _, table := range tables {
		rows = append(rows, table.rows...)
	}
	if s.widths == nil {
		s.widths = make([]int, len(header))
	}
	grown := false
	for column, title := range header {
		widest := s.widths[column]
		for _, row := range rows {
			widest = max(widest, uniseg.StringWidth(row[column]))
		}
		if widest > 0 || s.AllColumns {
			grown, s.widths[column] = grown || s.widths[column] == 0, max(widest, uniseg.StringWidth(title), 1)
		}
	}
	if grown {
		rows = slices.Insert(rows, 0, header)
	}
	out := bufio.NewWriter(s.Out)
	for _, row := range rows {
		var line strings.Builder
		for column, width := range s.widths {
			if text := cmp.Or(row[column], "-"); width > 0 {
				line.WriteString(text + strings.Repeat(" ", width-uniseg.StringWidth(text)+2))
			}
		}
		if _, err := out.WriteString(strings.TrimRight(line.String(), " ") + "\n"); err != nil {
			return err
		}
	}
	return out.Flush()
}
