package query

import (
	"cmp"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"google.golang.org/protobuf/types/known/structpb"

	"borgcell/cell/api"
)

// value is what a field or an expression comes to for one row. Unlike CEL's own, it costs no allocation.
type value struct {
	form form
	// number is 0 or 1 for a truth, and milliseconds for a time or a duration.
	number float64
	text   string
	// collection is set for a list or a map.
	collection ref.Val
}

type form uint8

const (
	// absent is a field that the row lacks, or a calculation that fails. It spreads as an error does in CEL.
	absent form = iota
	truthForm
	numberForm
	textForm
	timeForm
	durationForm
	collectionForm
)

func truth(is bool) value {
	if is {
		return value{form: truthForm, number: 1}
	}
	return value{form: truthForm}
}

func text(s string) value { return value{form: textForm, text: s} }

func number[N uint32 | int32 | int64 | uint64 | float64](n N) value {
	return value{form: numberForm, number: float64(n)}
}

// finite is absent for what a division by zero gives.
func finite(as form, n float64) value {
	if math.IsNaN(n) || math.IsInf(n, 0) {
		return value{}
	}
	return value{form: as, number: n}
}

// moment is absent for zero, as in records.
func moment(ms int64) value {
	if ms == 0 {
		return value{}
	}
	return value{form: timeForm, number: float64(ms)}
}

func (v value) is(wanted bool) bool { return v.form == truthForm && (v.number != 0) == wanted }

func fromCEL(v ref.Val) value {
	switch v := v.(type) {
	case types.Bool:
		return truth(bool(v))
	case types.Double:
		return finite(numberForm, float64(v))
	case types.Int:
		return number(int64(v))
	case types.Uint:
		return number(uint64(v))
	case types.String:
		return text(string(v))
	case types.Timestamp:
		return value{form: timeForm, number: float64(v.UnixMilli())}
	case types.Duration:
		return value{form: durationForm, number: float64(v.Milliseconds())}
	case traits.Lister, traits.Mapper:
		return value{form: collectionForm, collection: v}
	}
	return value{}
}

var errAbsent = types.NewErr("the row has no such value")

func (v value) toCEL() ref.Val {
	switch v.form {
	case truthForm:
		return types.Bool(v.number != 0)
	case numberForm:
		return types.Double(v.number)
	case textForm:
		return types.String(v.text)
	case timeForm:
		return types.Timestamp{Time: time.UnixMilli(int64(v.number)).UTC()}
	case durationForm:
		return types.Duration{Duration: time.Duration(v.number) * time.Millisecond}
	case collectionForm:
		return v.collection
	}
	return errAbsent
}

func (v value) toProto() *structpb.Value {
	switch v.form {
	case truthForm:
		return structpb.NewBoolValue(v.number != 0)
	case numberForm:
		return structpb.NewNumberValue(v.number)
	case textForm:
		return structpb.NewStringValue(strings.ToValidUTF8(v.text, "\uFFFD"))
	case timeForm:
		return structpb.NewStringValue(time.UnixMilli(int64(v.number)).UTC().Format(time.RFC3339Nano))
	case durationForm:
		return structpb.NewNumberValue(v.number / 1000)
	case collectionForm:
		list, fields := &structpb.ListValue{}, map[string]*structpb.Value{}
		table, isMap := v.collection.(traits.Mapper)
		for items := v.collection.(traits.Iterable).Iterator(); items.HasNext() == types.True; {
			if item := items.Next(); isMap {
				fields[fromCEL(item).String()] = fromCEL(table.Get(item)).toProto()
			} else {
				list.Values = append(list.Values, fromCEL(item).toProto())
			}
		}
		if isMap {
			return structpb.NewStructValue(&structpb.Struct{Fields: fields})
		}
		return structpb.NewListValue(list)
	}
	return structpb.NewNullValue()
}

func (v value) String() string { return (*api.QueryColumn)(nil).Format(v.toProto()) }

// weight is about how many bytes it takes to keep.
func (v value) weight() int {
	if v.form == collectionForm {
		return 64 + 4*len(v.appendKey(nil))
	}
	return 64 + len(v.text)
}

// appendKey appends bytes that are equal only for equal values.
func (v value) appendKey(key []byte) []byte {
	switch key = append(key, byte(v.form)); v.form {
	case textForm:
		return append(binary.AppendUvarint(key, uint64(len(v.text))), v.text...)
	case collectionForm:
		encoded, _ := canonical.Marshal(v.toProto()) // Its text is valid.
		return append(binary.AppendUvarint(key, uint64(len(encoded))), encoded...)
	}
	return binary.LittleEndian.AppendUint64(key, math.Float64bits(v.number))
}

// order is for sorting, where people expect task 2 before task 10.
func order(a, b value) int {
	switch {
	case a.form != b.form:
		return cmp.Compare(a.form, b.form)
	case a.form == textForm:
		return compareNaturally(a.text, b.text)
	case a.form == collectionForm:
		return compareNaturally(a.String(), b.String())
	}
	return cmp.Compare(a.number, b.number)
}

// compareNaturally puts the shorter run of digits first.
func compareNaturally(a, b string) int {
	if a == b {
		return 0
	}
	same := 0
	for same < len(a) && same < len(b) && a[same] == b[same] {
		same++
	}
	digits := func(s string) (n int) {
		for n < len(s) && '0' <= s[n] && s[n] <= '9' {
			n++
		}
		return n
	}
	inA, inB := digits(a[same:]), digits(b[same:])
	if inA != inB && (inA > 0 && inB > 0 || same > 0 && digits(a[same-1:]) > 0) {
		return cmp.Compare(inA, inB)
	}
	return strings.Compare(a[same:], b[same:])
}
