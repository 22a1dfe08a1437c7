package query

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// row is one thing that a query looks at.
type row struct {
	// status is nil for a task, until something needs it.
	status proto.Message
	// key is set for an event, and machine for a machine.
	key     string
	machine *cell.Machine
	task    task
}

func (r *row) message() proto.Message {
	if r.status == nil {
		r.status = r.task.describe()
	}
	return r.status
}

// needs is what must be fetched before a field can be read.
type needs uint8

const (
	needsUsage needs = 1 << iota
	needsEnd
	needsWhy
	needsAll = needsUsage | needsEnd | needsWhy
)

// grain says among which tasks a field can differ, so that a filter can rule out many at once.
type grain uint8

const (
	perJob grain = iota
	perState
	perRow
)

const jobShape, taskShape = "OWNER/JOB", "OWNER/JOB/INDEX"

type field struct {
	name string
	// unit is one of api's types of column. It is empty for a message, which can only be tested with has().
	unit string
	// element is the unit of what a list or a map holds.
	element string
	read    func(*row) value
	// key reads one entry of a map.
	key   func(*row, string) value
	needs needs
	grain grain
	// words is all that it can be besides empty, if that is known.
	words []string
	// shape names the parts of a name that has slashes.
	shape string
	// unlisted marks JSON's spelling of a field that has a better one.
	unlisted bool
}

func celType(unit, element string) *cel.Type {
	switch unit {
	case api.TextType:
		return cel.StringType
	case api.BoolType:
		return cel.BoolType
	case api.TimeType:
		return cel.TimestampType
	case api.DurationType:
		return cel.DurationType
	case api.ListType:
		return cel.ListType(celType(element, ""))
	case api.MapType:
		return cel.MapType(cel.StringType, celType(element, ""))
	}
	return cel.DoubleType
}

// entry makes a field of one key of a map, so that rows which agree on it count as the same.
func (f *field) entry(key string) *field {
	read := func(r *row) value { return f.key(r, key) }
	if f.key == nil {
		read = func(r *row) value {
			if table, ok := f.read(r).collection.(traits.Mapper); ok {
				found, _ := table.Find(types.String(key))
				return fromCEL(found)
			}
			return value{}
		}
	}
	return &field{name: f.name + "." + key, unit: f.element, read: read, needs: f.needs, grain: f.grain}
}

// textMap makes a field of a map that is at hand.
func textMap(name string, g grain, n needs, of func(*row) map[string]string) *field {
	return &field{
		name: name, unit: api.MapType, element: api.TextType, grain: g, needs: n,
		read: func(r *row) value { return fromCEL(types.NewStringStringMap(types.DefaultTypeAdapter, of(r))) },
		key: func(r *row, key string) value {
			if found, ok := of(r)[key]; ok {
				return text(found)
			}
			return value{}
		},
	}
}

func (f *field) presence() *field {
	return &field{name: "has(" + f.name + ")", unit: api.BoolType, needs: f.needs, grain: f.grain, read: func(r *row) value { return truth(f.read(r).form != absent) }}
}

// schema is a kind's fields by name.
type schema map[string]*field

// isSampled reports whether a field of a status changes all the time, and with no commit.
func isSampled(name string) bool {
	top, _, _ := strings.Cut(name, ".")
	return top == "used" || top == "wasted" || top == "reclaimed" || strings.HasSuffix(top, "_fraction")
}

// addMessage adds the fields of a message that is reached from a row's status by path.
func (s schema) addMessage(message protoreflect.MessageDescriptor, prefix string, path []protoreflect.FieldDescriptor) {
	for i := range message.Fields().Len() {
		described := message.Fields().Get(i)
		path := append(slices.Clip(path), described)
		f := &field{name: prefix + string(described.Name()), unit: unitOf(described), grain: perRow, read: func(r *row) value { return readPath(r.message().ProtoReflect(), path) }}
		if isSampled(f.name) {
			f.needs = needsUsage
		}
		switch {
		case described.IsMap():
			f.unit, f.element = api.MapType, unitOf(described.MapValue())
		case described.IsList():
			f.unit, f.element = api.ListType, f.unit
		case f.unit == "" && described.Message() != nil:
			holdsItself := func(step protoreflect.FieldDescriptor) bool { return step.ContainingMessage() == described.Message() }
			if s[f.name] = f; !slices.ContainsFunc(path, holdsItself) {
				s.addMessage(described.Message(), f.name+".", path)
			}
		}
		if f.unit != "" && (f.element != "" || described.Cardinality() != protoreflect.Repeated) {
			s.add(f)
		}
	}
}

// add also gives cpu_millis the name cpu, in cores, and ram_bytes the name ram.
func (s schema) add(f *field) {
	s[f.name] = f
	better := *f
	if name, ok := strings.CutSuffix(f.name, "_millis"); ok && f.unit == api.NumberType {
		better.name, better.unit = name, api.CoresType
		better.read = func(r *row) value {
			v := f.read(r)
			v.number /= 1000
			return v
		}
	} else if better.name, ok = strings.CutSuffix(f.name, "_bytes"); !ok {
		return
	}
	f.unlisted, s[better.name] = true, &better
}

func unitOf(described protoreflect.FieldDescriptor) string {
	name := string(described.Name())
	switch kind := described.Kind(); {
	case kind == protoreflect.StringKind || kind == protoreflect.EnumKind:
		return api.TextType
	case kind == protoreflect.BoolKind:
		return api.BoolType
	case kind == protoreflect.BytesKind:
		return ""
	case kind == protoreflect.MessageKind:
		return map[protoreflect.FullName]string{"google.protobuf.Timestamp": api.TimeType, "google.protobuf.Duration": api.DurationType}[described.Message().FullName()]
	case strings.HasSuffix(name, "_bytes"):
		return api.SizeType
	case strings.HasSuffix(name, "_fraction"), strings.HasSuffix(name, "_share"):
		return api.FractionType
	}
	return api.NumberType
}

func readPath(message protoreflect.Message, path []protoreflect.FieldDescriptor) value {
	last := path[len(path)-1]
	for _, step := range path {
		if step.HasPresence() && !message.Has(step) {
			return value{}
		} else if step != last {
			message = message.Get(step).Message()
		}
	}
	switch got := message.Get(last); {
	case last.IsMap():
		entries := map[ref.Val]ref.Val{}
		for key, item := range got.Map().Range {
			entries[types.String(key.String())] = scalar(last.MapValue(), item).toCEL()
		}
		return fromCEL(types.NewRefValMap(types.DefaultTypeAdapter, entries))
	case last.IsList():
		items := make([]ref.Val, got.List().Len())
		for i := range items {
			items[i] = scalar(last, got.List().Get(i)).toCEL()
		}
		return fromCEL(types.NewRefValList(types.DefaultTypeAdapter, items))
	default:
		return scalar(last, got)
	}
}

func scalar(described protoreflect.FieldDescriptor, got protoreflect.Value) value {
	switch got := got.Interface().(type) {
	case protoreflect.EnumNumber:
		if known := described.Enum().Values().ByNumber(got); known != nil {
			return text(string(known.Name()))
		}
		return value{}
	case protoreflect.Message:
		switch known := got.Interface().(type) {
		case *timestamppb.Timestamp:
			return moment(known.AsTime().UnixMilli())
		case *durationpb.Duration:
			return value{form: durationForm, number: float64(known.AsDuration().Milliseconds())}
		}
		return truth(true)
	default:
		return fromCEL(types.DefaultTypeAdapter.NativeToValue(got))
	}
}

// listed returns the names that users are shown, in order.
func (s schema) listed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return s[name].unlisted || s[name].unit == "" })
}

// find resolves a dotted name, whose last part may be the key of a map.
func (k *kind) find(name string) (*field, error) {
	s := k.fields()
	if f := s[name]; f != nil {
		return f, nil
	}
	if at := strings.LastIndex(name, "."); at > 0 && s[name[:at]] != nil && s[name[:at]].unit == api.MapType {
		return s[name[:at]].entry(name[at+1:]), nil
	}
	return nil, k.noSuchField(name)
}

func (k *kind) noSuchField(name string) error {
	listed := k.fields().listed()
	top, _, _ := strings.Cut(name, ".")
	related := slices.DeleteFunc(slices.Clone(listed), func(other string) bool {
		return !strings.HasPrefix(other, top+".") && !strings.HasSuffix(other, "."+name)
	})
	if nearest := cell.Nearest(name, listed); nearest != "" && (len(related) == 0 || top != name) {
		related = []string{nearest}
	}
	if len(related) > 0 {
		return fmt.Errorf("%s have no field %s: did you mean %s? `borgcfg get %[1]s --fields` lists them", k.name, name, strings.Join(related, ", "))
	}
	for i, other := range listed {
		if top, _, nested := strings.Cut(other, "."); nested {
			listed[i] = top + ".*"
		}
	}
	return fmt.Errorf("%s have no field %s, and text needs quotes; they have %s", k.name, name, strings.Join(slices.Compact(listed), ", "))
}
