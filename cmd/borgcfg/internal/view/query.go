package view

import (
	"encoding/json"
	"fmt"
	"strings"

	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// Values makes the table of chosen columns, or of groups.
func Values(columns []*api.QueryColumn, rows []*api.QueryRow) *Table {
	var titles []string
	for _, column := range columns {
		titles = append(titles, console.Escape(strings.ToUpper(column.Title)))
	}
	return tableOf(rows, func(row *api.QueryRow) []string {
		cells := make([]string, len(columns))
		for i, value := range row.Values {
			cells[i] = columns[i].Format(value)
		}
		return cells
	}, titles...)
}

// Fields makes the table of `get KIND --fields`.
func Fields(fields []*api.FieldStatus) *Table {
	return tableOf(fields, func(field *api.FieldStatus) []string {
		return []string{field.Name, field.Type, strings.Join(field.Values, ", ")}
	}, "FIELD", "TYPE", "ONE OF")
}

type rowJSON struct {
	columns []*api.QueryColumn
	*api.QueryRow
}

// RowJSON returns a row as its status, or as an object with a member for each column.
func RowJSON(columns []*api.QueryColumn, row *api.QueryRow) json.Marshaler {
	return rowJSON{columns, row}
}

func (r rowJSON) MarshalJSON() ([]byte, error) {
	if r.Status != nil {
		status, err := r.Status.UnmarshalNew()
		if err != nil {
			return nil, err
		}
		return object{status}.MarshalJSON()
	}
	var members []string
	for i, value := range r.Values {
		title, _ := json.Marshal(r.columns[i].Title) // Text always can be.
		data, err := json.Marshal(value.AsInterface())
		if err != nil {
			return nil, err
		}
		members = append(members, fmt.Sprintf("%s:%s", title, data))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

// ChangeJSON is one line of a watch.
type ChangeJSON struct {
	Change string         `json:"change"`
	Key    string         `json:"key,omitempty"`
	Row    json.Marshaler `json:"row,omitempty"`
}

// MarshalJSON leaves out what the line has not.
func (c ChangeJSON) MarshalJSON() ([]byte, error) {
	type plain ChangeJSON
	return json.Marshal(plain(c))
}
