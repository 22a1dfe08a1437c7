package api

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"borgcell/cell"
)

// The types of a query's fields and columns.
const (
	TextType     = "text"
	BoolType     = "bool"
	NumberType   = "number"
	CoresType    = "cores"
	SizeType     = "size"
	FractionType = "fraction"
	DurationType = "duration"
	TimeType     = "time"
	ListType     = "list"
	MapType      = "map"
)

// MostWatched is the most rows that a watch follows.
const MostWatched = 10_000

// StatusesOf unpacks the rows of a query that has no columns.
func StatusesOf[T proto.Message](rows []*QueryRow) ([]T, error) {
	statuses := make([]T, len(rows))
	for i, row := range rows {
		statuses[i] = statuses[i].ProtoReflect().Type().New().Interface().(T)
		if err := row.Status.UnmarshalTo(statuses[i]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// Format writes one of the column's values for people, with times in the local zone. It escapes nothing.
func (c *QueryColumn) Format(value *structpb.Value) string {
	var parts []string
	var inner *QueryColumn
	switch v := value.GetKind().(type) {
	case *structpb.Value_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *structpb.Value_NumberValue:
		return formatNumber(v.NumberValue, c.GetType())
	case *structpb.Value_StringValue:
		if c.GetType() == TimeType {
			if at, err := time.Parse(time.RFC3339, v.StringValue); err == nil {
				return at.Local().Format(time.DateTime)
			}
		}
		return v.StringValue
	case *structpb.Value_ListValue:
		for _, item := range v.ListValue.Values {
			parts = append(parts, inner.Format(item))
		}
	case *structpb.Value_StructValue:
		for _, key := range slices.Sorted(maps.Keys(v.StructValue.Fields)) {
			parts = append(parts, key+"="+inner.Format(v.StructValue.Fields[key]))
		}
	}
	return strings.Join(parts, ",")
}

func formatNumber(number float64, as string) string {
	rounded := func(number, steps float64) string {
		return strconv.FormatFloat(math.Round(number*steps)/steps, 'f', -1, 64)
	}
	switch {
	case number < 0:
		return "-" + formatNumber(-number, as)
	case as == FractionType:
		return rounded(100*number, 10) + "%"
	case as == SizeType && number >= 1 && number < math.MaxInt64:
		return cell.RAM.Format(int64(number))
	case as == DurationType && number < math.MaxInt64/1e9:
		return cell.FormatDuration(time.Duration(math.Round(number)) * time.Second)
	}
	return rounded(number, 1000)
}

// AddressOf describes a healthy task.
func AddressOf(endpoint *cell.Endpoint) *AddressStatus {
	address := &AddressStatus{Index: endpoint.Index, Host: endpoint.Host, Ports: map[string]uint32{}}
	for _, port := range endpoint.Ports {
		address.Ports[port.Name] = port.Number
	}
	return address
}
