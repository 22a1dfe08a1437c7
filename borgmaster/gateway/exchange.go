package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// exchange is one request and its response. The generated routes reach it through the context.
type exchange struct {
	writer     http.ResponseWriter
	request    *http.Request
	connection grpc.ClientConnInterface
	body       *body
	response
	// fail ends the call. finish reports the first error that it was given.
	fail context.CancelCauseFunc
}

type exchangeKey struct{}

func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{writer: w}
	ctx, fail := context.WithCancelCause(context.WithValue(r.Context(), exchangeKey{}, x))
	x.request, x.fail = r.Clone(ctx), fail
	x.request.Header.Del("Content-Type") // It is JSON, though curl calls it a form.
	return x
}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// relay is what the routes call. It checks each request, and passes it to the connection of its exchange.
type relay struct{}

func (relay) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	x := exchangeOf(ctx)
	if err := x.checkAllWasUsed(request.(proto.Message)); err != nil {
		return err
	}
	return x.connection.Invoke(ctx, method, request, reply, options...)
}

func (relay) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	x := exchangeOf(ctx)
	x.streams = description.ServerStreams
	stream, err := x.connection.NewStream(ctx, description, method, options...)
	return relayedStream{stream, x}, err
}

type relayedStream struct {
	grpc.ClientStream
	*exchange
}

func (s relayedStream) SendMsg(request any) error {
	if err := s.checkAllWasUsed(request.(proto.Message)); err != nil {
		s.fail(err)
		return err
	}
	return s.ClientStream.SendMsg(request)
}

// RecvMsg keeps a stream's error for finish, since the library would give it another status and shape than any other.
func (s relayedStream) RecvMsg(reply any) error {
	err := s.ClientStream.RecvMsg(reply)
	if s.streams && err != nil && !errors.Is(err, io.EOF) {
		s.fail(err)
		return io.EOF
	}
	if s.streams {
		s.last = reply.(proto.Message)
	}
	return err
}
