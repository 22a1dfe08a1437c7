// Package tracefile reads the tables that workload traces come in.
package tracefile

import (
	"bufio"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const gzipMagic = "\x1f\x8b"

// largest is above any real quantity or timestamp, and low enough that sums of many fit an int64.
const largest = 1e12

// Row is one line of a trace. It is valid only until the function that was given it returns.
type Row struct {
	columns, fields []string
	err             error
}

// Text returns a field as it was written, or nothing for an optional column that the file lacks.
func (r *Row) Text(column int) string {
	if column >= len(r.fields) {
		return ""
	}
	return r.fields[column]
}

// Number returns a field that must be a number, and not negative. If it is not, Read fails.
func (r *Row) Number(column int) float64 { return r.NumberUpTo(column, largest) }

// NumberUpTo is Number with a limit of its own.
func (r *Row) NumberUpTo(column int, largest float64) float64 {
	number, err := strconv.ParseFloat(strings.TrimSpace(r.fields[column]), 64)
	if err != nil || math.IsNaN(number) || number < 0 || number > largest {
		r.Reject(fmt.Errorf("%s is %.40q, not a number from 0 to %g", r.columns[column], r.fields[column], largest))
		return 0
	}
	return number
}

// Reject makes Read fail at this row. The first reason is the one reported.
func (r *Row) Reject(reason error) {
	if r.err == nil {
		r.err = reason
	}
}

// Layout is the form of a table.
type Layout struct {
	Columns []string
	// Optional is how many of the last columns a file may leave out, all together.
	Optional int
	// Comment is set for a table whose fields are separated by blanks. It is given each line that starts with a semicolon.
	Comment func(text string)
}

// Read calls visit with each row of a CSV file, plain or gzipped, that has the given columns and
// at least one row. A first line that starts with the first column's name is the header.
func Read(path string, columns []string, visit func(*Row)) error {
	return Layout{Columns: columns}.Read(path, visit)
}

// Read is the function Read for any layout.
func (l Layout) Read(path string, visit func(*Row)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := decompressed(file)
	if err == nil {
		err = l.readRows(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), visit)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decompressed(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(file)
	// An error here comes back at the first read.
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func (l Layout) readRows(text io.Reader, visit func(*Row)) error {
	columns, reader := l.Columns, csv.NewReader(text)
	reader.ReuseRecord, reader.FieldsPerRecord, reader.LazyQuotes = true, -1, l.Comment != nil
	row, rows := Row{columns: columns}, 0
	for {
		var err error
		if row.fields, err = reader.Read(); l.Comment != nil {
			line := strings.TrimSpace(strings.Join(row.fields, ","))
			if comment, is := strings.CutPrefix(line, ";"); is {
				l.Comment(comment)
				line = ""
			}
			row.fields = strings.Fields(line)
		}
		switch {
		case errors.Is(err, io.EOF) && rows == 0:
			return errors.New("it has no rows")
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("it is cut short")
		case err != nil:
			return err
		case len(row.fields) == 0:
		case len(row.fields) != len(columns) && len(row.fields) != len(columns)-l.Optional:
			row.Reject(fmt.Errorf("expected %d columns (%s), found %d", len(columns), strings.Join(columns, ", "), len(row.fields)))
		case rows > 0 || row.fields[0] != columns[0]:
			rows++
			visit(&row)
		}
		if row.err != nil {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("line %d: %w", line, row.err)
		}
	}
}
