package query

import (
	"encoding/json"
	"hash/fnv"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"borgcell/cell/api"
)

const (
	pageRows  = 1000
	pageBytes = 512 << 10
)

var canonical = proto.MarshalOptions{Deterministic: true}

// output takes rows in their final order, and sends those from offset up to end in pages.
type output struct {
	*run
	send    func(*api.QueryPage) error
	matched int
	// waiting rows are completed together, which takes fewer calls.
	waiting []row
	page    []*api.QueryRow
	bytes   int
}

func (o *output) take(next *row) (more bool, err error) {
	if o.matched++; o.matched > o.end {
		return o.request.Count, nil
	} else if o.matched > o.offset {
		o.waiting = append(o.waiting, *next)
	}
	if o.showsLatest() && len(o.waiting) > mostHeld {
		return false, status.Errorf(codes.InvalidArgument, "the limit is at most %d %s", mostHeld, o.kind.name)
	} else if !o.showsLatest() && len(o.waiting) == pageRows {
		err = o.addWaiting()
	}
	return true, err
}

func (o *output) addWaiting() error {
	if err := o.fetch(o.waiting, o.shownNeeds); err != nil {
		return err
	}
	for i := range o.waiting {
		if i%rowsPerPace == 0 {
			if err := o.pace(); err != nil {
				return err
			}
		}
		if err := o.addRow(&o.waiting[i]); err != nil {
			return err
		}
	}
	o.waiting = o.waiting[:0]
	return nil
}

func (o *output) addRow(r *row) error {
	shown := &api.QueryRow{Key: o.kind.keyOf(r)}
	for _, column := range o.shown {
		shown.Values = append(shown.Values, column.evaluate(r).toProto())
	}
	if o.columns != nil {
		return o.add(shown, shown)
	}
	shown.Status = &anypb.Any{}
	if err := anypb.MarshalFrom(shown.Status, r.message(), canonical); err != nil {
		return err
	}
	return o.add(shown, r.message())
}

func (o *output) addGroup(g *group) error {
	shown := &api.QueryRow{}
	for i, v := range g.values {
		if i > len(o.shown) && o.columns[i].Type == api.CoresType { // Thousandths do not add up exactly in binary.
			v.number = math.Round(v.number*1e6) / 1e6
		}
		shown.Values = append(shown.Values, v.toProto())
	}
	by := make([]any, len(o.shown))
	for i := range by {
		by[i] = shown.Values[i].AsInterface()
	}
	key, err := json.Marshal(by)
	if err != nil {
		return err
	}
	shown.Key = string(key)
	return o.add(shown, shown)
}

// add takes a row, and the message from which a watch tells whether it has changed.
func (o *output) add(shown *api.QueryRow, content proto.Message) error {
	if o.request.Watch {
		shown.Digest = digestOf(content)
	}
	size := proto.Size(shown)
	if len(o.page) == pageRows || len(o.page) > 0 && o.bytes+size > pageBytes {
		if err := o.flush(&api.QueryPage{}); err != nil {
			return err
		}
	}
	o.page, o.bytes = append(o.page, shown), o.bytes+size
	return nil
}

func digestOf(content proto.Message) uint64 {
	steady := content.ProtoReflect().New()
	for described, v := range content.ProtoReflect().Range {
		if name := described.Name(); !isSampled(string(name)) && name != "why" {
			steady.Set(described, v)
		}
	}
	encoded, _ := canonical.Marshal(steady.Interface()) // If it fails, so does sending the row.
	digest := fnv.New64a()
	digest.Write(encoded)
	return digest.Sum64()
}

func (o *output) flush(page *api.QueryPage) error {
	if err := o.pace(); err != nil {
		return err
	}
	page.Columns, page.Rows, o.page, o.bytes = o.columns, o.page, nil, 0
	return o.meter.excuse(func() error { return o.send(page) })
}

func (o *output) finish() error {
	if o.showsLatest() {
		slices.Reverse(o.waiting)
	}
	if err := o.addWaiting(); err != nil {
		return err
	}
	last := &api.QueryPage{Last: true, More: o.matched > o.end}
	if o.request.Count {
		last.Matched = uint32(o.matched)
	}
	return o.flush(last)
}
