package view

import (
	"bufio"
	"cmp"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/width"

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
func (t *Table) Write(w io.Writer) error {
	var shown []int
	widths := make([]int, len(t.header))
	for column, title := range t.header {
		for _, row := range t.rows {
			widths[column] = max(widths[column], displayWidth(row[column]))
		}
		if widths[column] > 0 {
			shown, widths[column] = append(shown, column), max(widths[column], len(title))
		}
	}
	out := bufio.NewWriter(w)
	for _, row := range slices.Concat([][]string{t.header}, t.rows) {
		var line strings.Builder
		for _, column := range shown {
			text := cmp.Or(row[column], "-")
			line.WriteString(text + strings.Repeat(" ", widths[column]-displayWidth(text)+2))
		}
		if _, err := out.WriteString(strings.TrimRight(line.String(), " ") + "\n"); err != nil {
			return err
		}
	}
	return out.Flush()
}

// displayWidth counts the two columns that East Asian characters take, which text/tabwriter does not.
func displayWidth(text string) int {
	columns := 0
	for _, r := range text {
		if columns++; r >= utf8.RuneSelf {
			if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
				columns++
			}
		}
	}
	return columns
}
