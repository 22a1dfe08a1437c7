package sigma

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

const (
	rowsPerPage = 50
	// lastPage keeps an offset within its field.
	lastPage = 1 << 20
)

func receiveAll[Page any](stream grpc.ServerStreamingClient[Page], err error, take func(*Page)) error {
	for err == nil {
		var page *Page
		if page, err = stream.Recv(); err == nil {
			take(page)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// query returns the whole answer as one page.
func (v *visit) query(request *api.QueryRequest) (*api.QueryPage, error) {
	_, offset := time.Now().In(v.zone).Zone()
	request.UtcOffset = int32(offset)
	whole := &api.QueryPage{}
	stream, err := v.master.Query(v.ctx, request)
	return whole, receiveAll(stream, err, func(page *api.QueryPage) {
		if len(page.Columns) > 0 {
			whole.Columns = page.Columns
		}
		whole.Rows, whole.More, whole.Matched = append(whole.Rows, page.Rows...), page.More, page.Matched
	})
}

// A listing is the rows of a table, and the way to its other pages.
type listing[Row any] struct {
	Rows []Row
	// First and Last count from 1. Total is zero if it is not known.
	First, Last, Total uint32
	Previous, Next     string
}

// paged has a request ask for the page that the URL names.
func (v *visit) paged(request *api.QueryRequest) *api.QueryRequest {
	number, _ := strconv.Atoi(v.param("page")) // Anything else is the first.
	request.Limit = cmp.Or(request.Limit, rowsPerPage)
	request.Offset = uint32(min(max(number, 1), lastPage)-1) * request.Limit
	return request
}

func listingOf[Row any](v *visit, request *api.QueryRequest, answer *api.QueryPage, rows []Row) listing[Row] {
	l := listing[Row]{Rows: rows, First: request.Offset + 1, Last: request.Offset + uint32(len(rows)), Total: answer.Matched}
	number := int(request.Offset/max(request.Limit, 1)) + 1
	if number > 1 {
		l.Previous = v.with("page", strconv.Itoa(number-1))
	}
	if answer.More {
		l.Next = v.with("page", strconv.Itoa(number+1))
	}
	return l
}

type message[T any] interface {
	*T
	proto.Message
}

func list[T any, M message[T]](v *visit, request *api.QueryRequest) (listing[*T], error) {
	answer, err := v.query(request)
	rows := make([]*T, len(answer.Rows))
	for i, row := range answer.Rows {
		rows[i] = new(T)
		err = cmp.Or(err, row.Status.UnmarshalTo(M(rows[i])))
	}
	return listingOf(v, request, answer, rows), err
}

func loadList[T any, M message[T]](v *visit, request *api.QueryRequest) *part[listing[*T]] {
	return load(v, func() (listing[*T], error) { return list[T, M](v, request) })
}

func loadOne[T any, M message[T]](v *visit, kind, name string) *part[*T] {
	return load(v, func() (*T, error) {
		found, err := list[T, M](v, &api.QueryRequest{Kind: kind, Name: name, Limit: 1})
		if len(found.Rows) == 0 {
			return nil, cmp.Or(err, status.Errorf(codes.NotFound, "there is no %s %s", strings.TrimSuffix(kind, "s"), name))
		}
		return found.Rows[0], err
	})
}

// loadEvents puts the latest first.
func (v *visit) loadEvents(request *api.ListEventsRequest) *part[listing[*api.EventStatus]] {
	return load(v, func() (events listing[*api.EventStatus], err error) {
		stream, err := v.master.ListEvents(v.ctx, request)
		err = receiveAll(stream, err, func(page *api.EventPage) { events.Rows = append(events.Rows, page.Events...) })
		slices.Reverse(events.Rows)
		return events, err
	})
}

// A filter is a CEL condition, built so that what users type stays a string.
type filter []string

// and adds a condition, in which ? stands for the value, unless that is empty.
func (f filter) and(condition, value string) filter {
	if value == "" {
		return f
	}
	return append(f, "("+strings.ReplaceAll(condition, "?", strconv.Quote(value))+")")
}

func (f filter) String() string { return strings.Join(f, " && ") }
