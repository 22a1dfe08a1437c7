package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/plaintext"
)

const (
	strangersBody = 16 << 10
	bodyPatience  = time.Minute
	// MaxObjects bounds the messages inside a request, which take far more memory than they take room in it.
	MaxObjects = 250_000
)

// ErrTooManyObjects refuses a request before it is decoded.
var ErrTooManyObjects = status.Errorf(codes.InvalidArgument, "the request is over the limit of %d objects: split it", MaxObjects)

// streamsIn holds the paths whose bodies are streams.
var streamsIn = map[string]bool{"/v1/exec": true, "/v1/packages": true}

// strict refuses unknown fields.
var strict runtime.JSONPb

// codec reads a body, and writes what render has made.
type codec struct{ runtime.HTTPBodyMarshaler }

func (*codec) NewDecoder(from io.Reader) runtime.Decoder { return from.(*body) }
func (*codec) Delimiter() []byte                         { return nil }

// body stands in for that of the request. It looks empty to whoever only drains it.
type body struct {
	io.ReadCloser
	fail func(error)
	// unread is all of a body that is no stream, until it is decoded.
	unread   []byte
	messages *json.Decoder
}

func (x *exchange) openBody(limit int64) (err error) {
	bounded := http.MaxBytesReader(nil, x.request.Body, limit)
	x.body = &body{ReadCloser: http.NoBody, fail: x.fail}
	x.request.Body = x.body
	// These fail only where HTTP/2, or a test's recorder, has no need of them.
	control := http.NewResponseController(x.writer)
	if streamsIn[x.request.URL.Path] {
		if x.body.messages = json.NewDecoder(bounded); x.request.ProtoMajor == 1 {
			_ = control.EnableFullDuplex()
			x.writer.Header().Set("Connection", "close") // The call may end before its body does.
		}
		return nil
	}
	_ = control.SetReadDeadline(time.Now().Add(bodyPatience))
	data, err := io.ReadAll(bounded)
	if err != nil {
		return cmp.Or(overLimit(err), status.Errorf(codes.InvalidArgument, "the body did not arrive: %v", err))
	}
	_ = control.SetReadDeadline(time.Time{})
	text, err := plaintext.Read(bytes.NewReader(data), limit)
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "the body is not text: %v", err)
	}
	x.body.unread = []byte(strings.TrimSpace(text))
	return nil
}

// TooLarge is the error for a body over a limit.
func TooLarge(limit int64) error {
	return &runtime.HTTPStatusError{
		HTTPStatus: http.StatusRequestEntityTooLarge, Err: status.Errorf(codes.InvalidArgument, "the request is over the limit of %s", cell.FormatSize(limit)),
	}
}

// overLimit returns nil unless it is one of the server's limits that kept a body from being read.
func overLimit(err error) error {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return TooLarge(large.Limit)
	} else if _, busy := api.RetryAfter(err); busy {
		return err
	}
	return nil
}

// Decode reads the next message. It reports a bad one by itself, since the route of a stream would only log it.
func (b *body) Decode(into any) error {
	data, err := b.next()
	if _, scales := into.(*api.ScaleRequest); scales && !namesACount(data) {
		err = status.Error(codes.InvalidArgument, `the body needs "replicas" or "remove"`)
	} else if hasTooManyObjects(data) {
		err = ErrTooManyObjects
	} else if err == nil {
		err = invalidBody(strict.Unmarshal(data, into))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		b.fail(err)
	}
	return err
}

func (b *body) next() (data json.RawMessage, err error) {
	if b.messages == nil {
		if len(b.unread) == 0 {
			return nil, io.EOF
		}
		err, b.unread = json.Unmarshal(b.unread, &data), nil
		return data, invalidBody(err)
	}
	err = b.messages.Decode(&data)
	return data, cmp.Or(overLimit(err), invalidBody(err))
}

// hasTooManyObjects takes valid JSON.
func hasTooManyObjects(data []byte) bool {
	objects, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == '{' && !quoted:
			objects++
		}
	}
	return objects > MaxObjects
}

// namesACount keeps a forgotten field from scaling a job to zero. What is malformed is left to the decoder.
func namesACount(data []byte) bool {
	var fields map[string]*json.RawMessage
	return len(data) > 0 && (json.Unmarshal(data, &fields) != nil || fields["replicas"] != nil || fields["remove"] != nil)
}

func invalidBody(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	// protojson varies its spaces on purpose.
	return status.Error(codes.InvalidArgument, "the body is not this route's JSON: "+strings.TrimPrefix(strings.ReplaceAll(err.Error(), "\u00a0", " "), "proto: "))
}

// checkAllWasUsed refuses a body or a parameter that the route has passed over. It might have been dry_run.
func (x *exchange) checkAllWasUsed(request proto.Message) error {
	if len(x.body.unread) > 0 {
		return status.Error(codes.InvalidArgument, "this route takes no body: put its fields in the query")
	}
	query, err := url.ParseQuery(x.request.URL.RawQuery)
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "the query is malformed: %v", err)
	}
	sent := request.ProtoReflect()
	meant := sent.New()
	if err := runtime.PopulateQueryParameters(meant.Interface(), query, utilities.NewDoubleArray(nil)); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	for _, parameter := range slices.Sorted(maps.Keys(query)) {
		field, err := findField(sent.Descriptor(), parameter)
		if err != nil {
			return err
		}
		if !meant.Get(field).Equal(sent.Get(field)) {
			return status.Errorf(codes.InvalidArgument, "this route takes %s in its body or its path, and not in the query", field.Name())
		}
	}
	return nil
}

// findField returns the field that a parameter such as limits.cpu or labels[tier] begins with, if it has all its parts.
func findField(message protoreflect.MessageDescriptor, parameter string) (protoreflect.FieldDescriptor, error) {
	path, _, _ := strings.Cut(parameter, "[")
	name, rest, nested := strings.Cut(path, ".")
	names := []string{}
	for i := 0; message != nil && i < message.Fields().Len(); i++ {
		field := message.Fields().Get(i)
		if names = append(names, string(field.Name())); name != string(field.Name()) && name != field.JSONName() {
			continue
		}
		if !nested {
			return field, nil
		}
		_, err := findField(field.Message(), rest)
		return field, err
	}
	return nil, status.Errorf(codes.InvalidArgument, "%q is not a parameter here: the fields are %v", parameter, names)
}
